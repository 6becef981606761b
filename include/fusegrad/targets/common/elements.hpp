// How elements are held, written as literals, converted and combined, in scalars and vectors alike.
#pragma once

#include <cmath>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/targets/common/vocabulary.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// In registers, a boolean is an int that is 0 or 1, a byte is a uint below 256, and a 16-bit real is a float.
inline Type register_type(ElementType element, std::int64_t lanes = 1) {
  using namespace kir;  // NOLINT(*-using-namespace)
  constexpr std::array types{i32, u32, i32, u32, i64, f32, f64, f32, f32};
  return types.at(static_cast<std::size_t>(element)).x(lanes);
}

inline Type memory_type(ElementType element, std::int64_t lanes = 1) {
  return (is_short_real(element) ? kir::u16 : bytes_of(element) == 1 ? kir::u8 : register_type(element)).x(lanes);
}

inline std::int64_t register_bytes(ElementType element) { return std::max<std::int64_t>(bytes_of(element), 4); }

/// Exact, and the same in every locale.
inline Expr literal(ir::Scalar value, ElementType element) {
  const Type type = register_type(element);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    if (*integer == std::numeric_limits<std::int64_t>::min()) return constant(type, "LONG_MIN");
    if (*integer == std::numeric_limits<std::int32_t>::min() && type == i32) return constant(type, "INT_MIN");
    return constant(type, std::to_string(*integer) + (type == kir::i64 ? "L" : type == kir::u32 ? "u" : ""));
  }
  const double real = std::get<double>(value);
  if (!std::isfinite(real)) {
    const std::string sign = std::signbit(real) ? "-" : "";
    return cast(type, constant(kir::f32, sign + (std::isnan(real) ? "NAN" : "INFINITY")));
  }
  std::string text = type == kir::f32 ? fmt::format("{}", static_cast<float>(real)) : fmt::format("{}", real);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return constant(type, type == kir::f32 ? text + "f" : text);
}

/// A vector or a scalar of zeros, of the type of `x`.
inline Expr zero_like(const Expr& x) { return cast(x.type(), 0); }

/// 0 or 1 from a comparison.
inline Expr truth_of(const Expr& mask) { return mask.lanes() == 1 ? mask : convert(i32, mask) & 1; }

inline std::int64_t widest(std::span<const Expr> operands) {
  std::int64_t lanes = 1;
  for (const Expr& operand : operands) lanes = std::max(lanes, operand.lanes());
  return lanes;
}

/// What stands for `{field}` in an elementwise function's expression, unless that is an operand. A type is left to
/// the printer, unless it is the suffix of a name.
inline std::optional<std::string> expand_field(std::string_view field, Type type, bool is_suffix) {
  if (field == "T") return is_suffix ? name_of(type) : "{T}";
  if (field == "U") return is_suffix ? name_of(type.as_unsigned()) : "{U}";
  if (field == "N") return kir::with_lanes("", type.lanes);
  if (field.find('.') == std::string_view::npos || !type.is_real()) return std::nullopt;
  return "(({T})" + std::string(field) + (type.is_wide() ? ")" : "f)");
}

/// Where a call such as `exp_{T}` starts, if `text` ends with its stem.
inline std::size_t start_of_callee(std::string_view text) {
  return text.ends_with('_') ? text.find_last_not_of("abcdefghijklmnopqrstuvwxyz_") + 1 : std::string_view::npos;
}

inline bool is_costly(const Instruction& value) {
  return value.is<tile::Map>() && !value.as<tile::Map>()->function->cheap;
}

/// How a kernel gets the library's math functions.
enum class MathCalls : std::uint8_t {
  inlined,
  paired_sines,  ///< The sine and the cosine of one operand are a single call. For vectors of up to 8 lanes.
  outlined,      ///< All are calls.
  approximate,   ///< Those of floats are inlined with fewer digits. The target defines them as `approximate_exp` and so
                 ///< on.
};

inline std::string name_of_callee(const std::string& function, MathCalls math_calls) {
  const std::string_view stem = std::string_view(function).substr(0, function.rfind('_'));
  const bool is_sine = stem == "sin" || stem == "cos";
  const bool is_math =
      is_sine || stem == "exp" || stem == "erfc" || stem == "sigmoid" || stem == "tanh";  // unlike as_{T}
  if (math_calls == MathCalls::outlined && is_math) return "outlined_" + function;
  if (math_calls == MathCalls::approximate && is_math && stem != "sigmoid" &&
      function.find("float") != std::string::npos)
    return "approximate_" + function;
  return math_calls == MathCalls::paired_sines && is_sine ? "paired_" + function : function;
}

/// An elementwise function of operands of this element type.
inline Expr apply(const ir::Elementwise& function, ElementType element, std::vector<Expr> operands,
                  MathCalls math_calls = MathCalls::inlined) {
  const Type type = register_type(element, widest(operands));
  const std::size_t arity = operands.size();
  for (Expr& operand : operands) operand = cast(type, operand);

  std::string text;
  std::string_view rest = is_real(element) ? function.opencl_real : function.opencl_integer;
  for (std::size_t open = 0; (open = rest.find('{')) != std::string_view::npos;) {
    const std::size_t close = rest.find('}', open);
    const std::string_view field = close == std::string_view::npos ? "" : rest.substr(open + 1, close - open - 1);
    const bool is_operand = field.size() == 1 && field[0] >= '0' && std::cmp_less(field[0] - '0', arity);
    const std::optional<std::string> expansion =
        is_operand ? "{" + std::string(field) + "}" : expand_field(field, type, rest.substr(0, open).ends_with('_'));
    if (!expansion) {
      throw Error(ErrorCode::invalid_option, function.name + ": its OpenCL expression has no operand or type at \"" +
                                                 std::string(rest.substr(open)) + "\"");
    }
    text += rest.substr(0, open);
    const std::size_t callee = field == "T" ? start_of_callee(text) : std::string::npos;
    text += *expansion;
    if (callee != std::string::npos) {
      operands.push_back(make(kir::Op::symbol, kir::none, {}, name_of_callee(text.substr(callee), math_calls)));
      text = text.substr(0, callee) + numbered("{", operands.size() - 1) + "}";
    }
    rest.remove_prefix(close + 1);
  }
  const Expr result(
      kir::Node{kir::Op::formula, function.predicate ? mask_of(type) : type, std::move(operands), text.append(rest)});
  if (function.predicate) return truth_of(result);
  if (element == ElementType::boolean) return truth_of(ne(result, 0));
  return element == ElementType::uint8 ? result & 255 : result;
}

/// One step of a reduction.
struct Combiner {
  ir::Reduction kind = ir::Reduction::sum;
  ElementType element = ElementType::float32;

  /// That of a reduction, or else of a sum.
  static Combiner of(const Instruction& value) {
    const auto* reduce = value.as<tile::Reduce>();
    return {reduce != nullptr ? reduce->kind : ir::Reduction::sum, value.element};
  }

  [[nodiscard]] Type type(std::int64_t lanes = 1) const { return register_type(element, lanes); }
  [[nodiscard]] Expr identity() const { return literal(ir::identity_of(kind, element), element); }
  [[nodiscard]] bool loses_digits() const { return kind == ir::Reduction::sum && is_real(element); }
  Expr operator()(const Expr& a, const Expr& b) const { return apply(*ir::definition_of(kind), element, {a, b}); }
  void accumulate(Builder& out, const Expr& total, const Expr& term) const { out.assign(total, (*this)(total, term)); }

  /// Folds the lanes of a variable into a new one.
  Expr across_lanes(Builder& out, Expr lanes) const {
    for (const std::string name = lanes->text + "_"; lanes.lanes() > 1;) {
      const std::int64_t half = lanes.lanes() / 2;
      lanes = out.var(type(half), numbered(name, half), (*this)(low_half(lanes), high_half(lanes)));
    }
    return lanes;
  }
};

/// What rounding dropped when `next` was computed as `total + term`, for Kahan's summation.
inline Expr rounding_error(const Expr& total, const Expr& term, const Expr& next) {
  return select(is_finite(next), term - (next - total), zero_like(next));
}

/// `condition` is 0 or 1 in each lane.
inline Expr choose(const Expr& condition, const Expr& a, const Expr& b) {
  const std::int64_t lanes = widest(std::array{condition, a, b});
  const Expr mask = condition.lanes() == 1 ? condition : ne(convert(a.type().is_wide() ? kir::i64 : i32, condition), 0);
  return select(mask, broadcast(a, lanes), broadcast(b, lanes));
}

inline Expr from_bfloat16(const Expr& bits) { return bitcast(kir::f32.x(bits.lanes()), convert(kir::u32, bits) << 16); }

/// The nearest value that a 16-bit real can hold, as a float.
inline Expr round_to(ElementType element, const Expr& number) {
  const Expr x = convert(kir::f32, number);
  const Expr bits = bitcast(kir::u32.x(x.lanes()), x);
  const auto mask = [](std::string_view text) { return constant(kir::u32, text); };
  const auto real = [](std::string_view text) { return constant(kir::f32, text); };
  if (element == ElementType::bfloat16) {  // adds just under half a unit, and one more to an odd number
    const Expr rounded = (bits + mask("0x7FFFu") + ((bits >> 16) & 1)) & mask("0xFFFF0000u");
    return select(ne(x, x), cast(x.type(), real("NAN")), bitcast(x.type(), rounded));
  }
  // The adder itself rounds, next to a power of two that leaves ten bits.
  const Expr power = call(x.type(), "fmax", {bitcast(x.type(), bits & mask("0x7F800000u")), real("0x1p-14f")}) * 8192;
  const Expr size = select(fabs(x) >= real("65520.0f"), cast(x.type(), real("INFINITY")), fabs(x) + power - power);
  return call(x.type(), "copysign", {size, x});
}

/// What `ir::op::Cast` means.
inline Expr cast_to(ElementType to, const Expr& x) {
  if (is_short_real(to)) return round_to(to, x);
  if (to == ElementType::boolean) return truth_of(ne(x, zero_like(x)));
  if (!x.type().is_real() || is_real(to)) {
    const Expr converted = convert(register_type(to), x);
    return to == ElementType::uint8 ? converted & 255 : converted;
  }
  // Saturation should make 0 of a NaN, but not every driver does.
  return convert(register_type(to), convert(memory_type(to), select(eq(x, x), x, zero_like(x)), true));
}

/// `a * b + sum`, rounded once where the device can do that at full speed. `fma` is emulated where it cannot.
inline Expr multiply_add(const Expr& a, const Expr& b, const Expr& sum) {
  return sum.type().is_real() ? call(sum.type(), "multiply_add_" + name_of(sum.type()), {a, b, sum}) : sum + a * b;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
