// Elementwise functions on the host, of numbers and of formulas of run-time sizes.
#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <optional>
#include <set>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

/// Exporters compute some sizes in reals, as in `floor(0.5 * height)`.
struct Ratio {
  Size numerator;
  std::int64_t denominator = 1;
};

/// One element. It is nothing if only a call can tell, as for `batch == 1`.
using Folded = std::variant<std::monostate, ir::Scalar, Ratio>;

/// The symbols of sizes are never freed, and each product can double their text.
inline bool is_short(Size size) { return size.is_fixed() || size.symbol()->text.size() <= 500; }

inline std::optional<double> as_real(const Folded& x) {
  const auto* number = std::get_if<ir::Scalar>(&x);
  if (number == nullptr) return std::nullopt;
  return std::visit([](auto value) { return static_cast<double>(value); }, *number);
}

/// A real must be whole.
inline std::optional<Size> as_size(const Folded& x) {
  if (const auto* ratio = std::get_if<Ratio>(&x))
    return ratio->denominator == 1 ? std::optional(ratio->numerator) : std::nullopt;
  const std::optional<double> real = as_real(x);
  if (!real || *real != std::floor(*real)) return std::nullopt;
  return std::get<std::int64_t>(ir::convert(std::get<ir::Scalar>(x), ElementType::int64));
}

class Formulas {
 public:
  /// The size of an axis, which is known from then on not to be negative.
  Folded extent(Size size, ElementType element) {
    extents_.insert(size);
    return folded({size}, element);
  }

  /// Whether that is known for all calls.
  [[nodiscard]] bool at_most(Size a, Size b) const {
    return a.never_exceeds(b) || (a.is_fixed() && a.factor() <= 0 && extents_.contains(b));
  }

  [[nodiscard]] Folded cast(const Folded& x, ElementType element) const {
    if (const auto* number = std::get_if<ir::Scalar>(&x)) return ir::convert(*number, element);
    const auto* ratio = std::get_if<Ratio>(&x);
    if (ratio == nullptr) return {};
    return is_real(element) ? folded(*ratio, element) : truncated(*ratio, element);
  }

  [[nodiscard]] Folded apply(const ir::Elementwise& function, const std::vector<Folded>& operands, ElementType from,
                             ElementType to) const {
    if (std::ranges::all_of(operands, [](const Folded& x) { return std::holds_alternative<ir::Scalar>(x); }))
      return is_real(from) ? compute(function.host_real, operands, to) : compute(function.host_integer, operands, to);
    if (from == ElementType::boolean) return settle_logic(function, operands);
    const std::optional<Ratio> a = as_ratio(operands.front());
    const std::optional<Ratio> b = as_ratio(operands.back());
    if (!a || !b) return {};
    return operands.size() == 1 ? unary(function, *a, to) : binary(function, *a, *b, to);
  }

 private:
  static constexpr std::int64_t largest_denominator = 1 << 16;
  static constexpr std::int64_t largest_factor = std::int64_t{1} << 40;

  static bool is(const ir::Elementwise& function, ir::Arithmetic arithmetic) {
    return &function == ir::definition_of(arithmetic).get();
  }

  template <Element T>
  static Folded compute(const std::function<T(std::span<const T>)>& function, const std::vector<Folded>& operands,
                        ElementType to) {
    std::vector<T> numbers(operands.size());
    std::ranges::transform(operands, numbers.begin(),
                           [](const Folded& x) { return std::get<T>(std::get<ir::Scalar>(x)); });
    return function ? Folded(ir::convert(function(numbers), to)) : Folded();
  }

  /// "And" is a minimum and "or" a maximum, so one operand may decide.
  static Folded settle_logic(const ir::Elementwise& function, const std::vector<Folded>& operands) {
    for (const Folded& x : operands) {
      const std::optional<double> truth = as_real(x);
      if (truth && is(function, *truth == 0 ? ir::Arithmetic::minimum : ir::Arithmetic::maximum)) return x;
    }
    return {};
  }

  static std::optional<Ratio> as_ratio(const Folded& x) {
    if (const auto* ratio = std::get_if<Ratio>(&x)) return *ratio;
    const std::optional<double> real = as_real(x);
    for (std::int64_t denominator = 1; real && denominator <= largest_denominator; denominator *= 2) {
      const double scaled = *real * static_cast<double>(denominator);
      if (scaled == std::floor(scaled) && std::abs(scaled) <= static_cast<double>(largest_factor))
        return Ratio{static_cast<std::int64_t>(scaled), denominator};
    }
    return std::nullopt;
  }

  /// Narrow types would wrap or round a size.
  static Folded folded(Ratio x, ElementType element) {
    if (x.numerator.divisible_by(x.denominator)) x = {x.numerator / x.denominator};
    if (x.numerator.is_fixed() && x.denominator == 1) return ir::convert(x.numerator.factor(), element);
    const bool fits = bytes_of(element) >= 4 && is_short(x.numerator) && x.denominator <= largest_denominator &&
                      std::abs(x.numerator.factor()) <= largest_factor;
    return fits ? Folded(x) : Folded();
  }

  [[nodiscard]] Folded truncated(const Ratio& x, ElementType element) const {
    if (!x.numerator.divisible_by(x.denominator) && !at_most(0, x.numerator)) return {};
    return folded({floor_div(x.numerator, x.denominator)}, element);
  }

  [[nodiscard]] Folded unary(const ir::Elementwise& function, const Ratio& x, ElementType element) const {
    const auto& [numerator, denominator] = x;
    if (is(function, ir::Arithmetic::negate)) return folded({0 - numerator, denominator}, element);
    if (function.name == "floor") return folded({floor_div(numerator, denominator)}, element);
    if (function.name == "ceil") return folded({floor_div(numerator + (denominator - 1), denominator)}, element);
    return function.name == "abs" && at_most(0, numerator) ? Folded(x) : Folded();
  }

  [[nodiscard]] Folded binary(const ir::Elementwise& function, const Ratio& a, const Ratio& b, ElementType to) const {
    using enum ir::Arithmetic;
    const Size left = a.numerator * b.denominator;
    const Size right = b.numerator * a.denominator;
    const std::int64_t common = a.denominator * b.denominator;
    if (is(function, add)) return folded({left + right, common}, to);
    if (is(function, subtract)) return folded({left - right, common}, to);
    if (is(function, multiply)) return folded({a.numerator * b.numerator, common}, to);
    if (is(function, divide)) return quotient(left, right, to);
    if (!is(function, maximum) && !is(function, minimum)) return compared(function, left, right);
    if (!at_most(left, right) && !at_most(right, left)) return {};
    return folded(at_most(left, right) == is(function, minimum) ? a : b, to);
  }

  [[nodiscard]] Folded quotient(Size a, Size b, ElementType element) const {
    if (a.divisible_by(b)) return folded({a / b}, element);
    if (!b.is_fixed() || b.factor() < 1) return {};
    return is_real(element) ? folded({a, b.factor()}, element) : truncated({a, b.factor()}, element);
  }

  [[nodiscard]] Folded compared(const ir::Elementwise& function, Size a, Size b) const {
    const auto verdict = [](bool holds, bool fails) {
      return holds || fails ? Folded(ir::Scalar(std::int64_t{holds ? 1 : 0})) : Folded();
    };
    const bool is_below = at_most(a + 1, b);
    const bool is_above = at_most(b + 1, a);
    if (is(function, ir::Arithmetic::less)) return verdict(is_below, at_most(b, a));
    if (is(function, ir::Arithmetic::less_equal)) return verdict(at_most(a, b), is_above);
    if (is(function, ir::Arithmetic::equal)) return verdict(a == b, is_below || is_above);
    return is(function, ir::Arithmetic::not_equal) ? verdict(is_below || is_above, a == b) : Folded();
  }

  std::set<Size> extents_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
