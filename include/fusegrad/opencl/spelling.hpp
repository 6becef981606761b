// Types, literals and elementwise operations in OpenCL C, for scalars and vectors alike.
#pragma once

#include <cmath>
#include <functional>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/node.hpp>
#include <limits>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// A name, a literal or a bracketed expression, with its type.
struct Operand {
  std::string code;
  ElementType element = ElementType::float32;
  std::int64_t width = 1;
};

inline std::string vector_of(std::string_view scalar, std::int64_t width) {
  return width == 1 ? std::string(scalar) : fmt::format("{}{}", scalar, width);
}

/// In registers, a boolean is an int that is 0 or 1, a byte is a uint below 256, and a 16-bit real is a float.
inline std::string type_of(ElementType element, std::int64_t width = 1) {
  constexpr std::array<std::string_view, 9> names{"int",   "uint",   "int",   "uint", "long",
                                                  "float", "double", "float", "float"};
  return vector_of(names.at(static_cast<std::size_t>(element)), width);
}

inline std::string stored_type_of(ElementType element, std::int64_t width = 1) {
  if (is_short_real(element)) return vector_of("ushort", width);
  return bytes_of(element) == 1 ? vector_of("uchar", width) : type_of(element, width);
}

inline std::int64_t register_bytes(ElementType element) { return std::max<std::int64_t>(bytes_of(element), 4); }

/// Exact, and the same in every locale.
inline std::string literal(ir::Scalar value, ElementType element) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    const bool wide = element == ElementType::int64;
    if (*integer == std::numeric_limits<std::int64_t>::min()) return "LONG_MIN";
    if (*integer == std::numeric_limits<std::int32_t>::min() && !wide) return "INT_MIN";
    const std::string text = fmt::format("{}{}", *integer, wide ? "L" : type_of(element) == "uint" ? "u" : "");
    return *integer < 0 ? "(" + text + ")" : text;
  }
  const double real = std::get<double>(value);
  const bool single = element != ElementType::float64;
  std::string text = single ? fmt::format("{}", static_cast<float>(std::abs(real))) : fmt::format("{}", std::abs(real));
  if (std::isfinite(real)) {
    text += fmt::format("{}{}", text.find_first_of(".e") == std::string::npos ? ".0" : "", single ? "f" : "");
  } else {
    text = fmt::format(fmt::runtime(single ? "{}" : "((double){})"), std::isnan(real) ? "NAN" : "INFINITY");
  }
  return std::signbit(real) ? "(-" + text + ")" : text;
}

inline std::string widened(const Operand& x, std::int64_t width) {
  return x.width == width ? x.code : fmt::format("(({}){})", type_of(x.element, width), x.code);
}

inline std::string component(const Operand& x, std::int64_t lane) {
  return x.width == 1 ? x.code : fmt::format("{}.s{:x}", x.code, lane);
}

/// A vector of `scalar`s from the code for each of its lanes.
inline std::string from_lanes(std::string_view scalar, std::int64_t width,
                              const std::function<std::string(std::int64_t)>& lane) {
  std::string lanes = lane(0);
  for (std::int64_t i = 1; i < width; ++i) lanes += ", " + lane(i);
  return width == 1 ? lanes : fmt::format("({}{})({})", scalar, width, lanes);
}

/// 0 or 1 from a comparison of `compared` values, which for vectors gives masks as wide as they are.
inline std::string truth_of(const std::string& comparison, ElementType compared, std::int64_t width) {
  if (width == 1) return comparison;
  return bytes_of(compared) == 8 ? fmt::format("convert_int{}({}) & 1", width, comparison)
                                 : fmt::format("({}) & 1", comparison);
}

inline std::int64_t widest(std::span<const Operand> operands) {
  return std::ranges::max(operands, {}, &Operand::width).width;
}

/// What stands for `{field}` in a function's expression.
inline std::optional<std::string> spell_field(std::string_view field, std::span<const Operand> operands) {
  const ElementType element = operands[0].element;
  const std::int64_t width = widest(operands);
  if (field == "T") return type_of(element, width);
  if (field == "U") return vector_of(bytes_of(element) == 8 ? "ulong" : "uint", width);
  if (field == "N") return vector_of("", width);
  if (field.size() == 1 && field[0] >= '0' && field[0] - '0' < std::ssize(operands)) {
    return widened(operands[static_cast<std::size_t>(field[0] - '0')], width);
  }
  if (field.find('.') == std::string_view::npos || !is_real(element)) return std::nullopt;
  return fmt::format("(({}){}{})", type_of(element, width), field, element == ElementType::float64 ? "" : "f");
}

inline std::string spell_map(const ir::Elementwise& function, std::span<const Operand> operands) {
  const ElementType element = operands[0].element;
  const std::int64_t width = widest(operands);
  std::string_view rest = is_real(element) ? function.opencl_real : function.opencl_integer;
  std::string code;
  for (std::size_t open = rest.find('{'); open != std::string_view::npos; open = rest.find('{')) {
    const std::size_t close = rest.find('}', open);
    const std::string_view field = close == std::string_view::npos ? "" : rest.substr(open + 1, close - open - 1);
    const std::optional<std::string> text = spell_field(field, operands);
    if (!text) {
      throw Error(ErrorCode::invalid_option, fmt::format("{}: its OpenCL expression has no operand or type at \"{}\"",
                                                         function.name, rest.substr(open)));
    }
    code.append(rest.substr(0, open)).append(*text);
    rest.remove_prefix(close + 1);
  }
  code += rest;
  if (function.predicate) return truth_of(code, element, width);
  if (element == ElementType::boolean) return truth_of("(" + code + ") != 0", element, width);
  return element == ElementType::uint8 ? "(" + code + ") & 255u" : code;
}

inline std::string from_bfloat16(std::string_view bits, std::int64_t width) {
  return fmt::format("as_float{0}(convert_uint{0}({1}) << 16)", vector_of("", width), bits);
}

inline std::string spell_select(std::span<const Operand> operands) {
  const Operand& condition = operands[0];
  const std::int64_t width = widest(operands);
  const std::string test = condition.width == 1 ? condition.code
                           : bytes_of(operands[1].element) == 8
                               ? fmt::format("convert_long{}({}) != 0", width, condition.code)
                               : condition.code + " != 0";
  return fmt::format("{} ? {} : {}", test, widened(operands[1], width), widened(operands[2], width));
}

/// The nearest value that a 16-bit real can hold, as a float.
inline std::string spell_rounding(const Operand& x, ElementType to) {
  // To bfloat16, add just under half a unit, and one more to an odd number. To half, the adder itself rounds, next to
  // a power of two that leaves ten bits.
  constexpr std::string_view bfloat16 =
      "{0} != {0} ? (float{1})NAN : as_float{1}((as_uint{1}({0}) + 0x7FFFu + (as_uint{1}({0}) >> 16 & 1u)) & "
      "0xFFFF0000u)";
  constexpr std::string_view float16 =
      "copysign(fabs({0}) >= 65520.0f ? (float{1})INFINITY : fabs({0}) + {2} - {2}, {0})";
  const std::string lanes = vector_of("", x.width);
  const std::string value =
      x.element == ElementType::float32 ? x.code : fmt::format("convert_float{}({})", lanes, x.code);
  const std::string power =
      fmt::format("fmax(as_float{1}(as_uint{1}({0}) & 0x7F800000u), 0x1p-14f) * 8192", value, lanes);
  return fmt::format(fmt::runtime(to == ElementType::bfloat16 ? bfloat16 : float16), value, lanes, power);
}

inline std::string spell_cast(const Operand& x, ElementType to) {
  if (is_short_real(to)) return spell_rounding(x, to);
  const std::string type = type_of(to, x.width);
  if (to == ElementType::boolean) {
    return truth_of(fmt::format("{} != ({})0", x.code, type_of(x.element, x.width)), x.element, x.width);
  }
  if (!is_real(x.element) || is_real(to)) {
    return fmt::format("convert_{}({}){}", type, x.code, to == ElementType::uint8 ? " & 255u" : "");
  }
  // Saturation should make 0 of a NaN, but not every driver does.
  const std::string number = fmt::format("{0} == {0} ? {0} : ({1})0", x.code, type_of(x.element, x.width));
  const std::string whole = fmt::format("convert_{}_sat({})", stored_type_of(to, x.width), number);
  return to == ElementType::uint8 ? fmt::format("convert_{}({})", type, whole) : whole;
}

/// These two leave out a factor of 1. `code` must bind at least as tightly as a product.
inline std::string times(std::string_view code, std::int64_t factor) {
  return factor == 1 ? std::string(code) : fmt::format("{} * {}", code, factor);
}
inline std::string over(std::string_view code, std::int64_t divisor) {
  return divisor == 1 ? std::string(code) : fmt::format("{} / {}", code, divisor);
}

/// Joins two conditions, either of which may be empty.
inline std::string both(const std::string& a, const std::string& b) {
  return a.empty() || b.empty() ? a + b : a + " && " + b;
}

/// The number of tiles along an axis.
inline std::string tiles_along(Size extent, std::int64_t tile) {
  if (extent.is_fixed()) return std::to_string(compiler::ceil_div(extent.factor(), tile));
  if (extent.divisible_by(tile)) return compiler::to_code(extent / tile);
  return fmt::format("(({} + {}) / {})", compiler::to_code(extent), tile - 1, tile);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
