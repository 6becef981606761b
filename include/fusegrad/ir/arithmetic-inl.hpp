#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/core/error.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::ir {
namespace arithmetic {

using Reals = std::span<const double>;
using Integers = std::span<const std::int64_t>;

/// Computes in unsigned, on the device and on the host, because signed overflow is undefined on both.
template <std::invocable<double, double> Function>
Elementwise wrapping(const std::string& name, const std::string& symbol, Function function,
                     Value (*derivative)(const Chain&, std::size_t)) {
  return {.name = name,
          .opencl_real = "{0} " + symbol + " {1}",
          .opencl_integer = "as_{T}(as_{U}({0}) " + symbol + " as_{U}({1}))",
          .host_real = [=](Reals x) { return function(x[0], x[1]); },
          .host_integer =
              [=](Integers x) {
                return static_cast<std::int64_t>(
                    function(static_cast<std::uint64_t>(x[0]), static_cast<std::uint64_t>(x[1])));
              },
          .derivative = derivative,
          .cheap = true};
}

inline std::int64_t negated(std::int64_t x) { return static_cast<std::int64_t>(0 - static_cast<std::uint64_t>(x)); }

inline Elementwise divide() {
  // The two divisors that can trap, 0 and a signed -1, multiply instead.
  const std::string traps = "({1} == ({T})0 || ({1} == ({T})-1 && {1} < ({T})0))";
  return {.name = "divide",
          .opencl_real = "{0} / {1}",
          .opencl_integer = traps + " ? as_{T}(as_{U}({0}) * as_{U}({1})) : {0} / (" + traps + " ? ({T})1 : {1})",
          .host_real = [](Reals x) { return x[0] / x[1]; },
          .host_integer = [](Integers x) { return x[1] == 0    ? 0
                                                  : x[1] == -1 ? negated(x[0])
                                                               : x[0] / x[1]; },
          .derivative =
              [](const Chain& c, std::size_t i) {
                return i == 0 ? c.seed / c.operands[1] : -(c.seed / c.operands[1]) * c.result;
              },
          .cheap = true};
}

inline Elementwise negate() {
  return {.name = "negate",
          .opencl_real = "-{0}",
          .opencl_integer = "as_{T}(-as_{U}({0}))",
          .host_real = [](Reals x) { return -x[0]; },
          .host_integer = [](Integers x) { return negated(x[0]); },
          .derivative = [](const Chain& c, std::size_t) { return -c.seed; },
          .cheap = true};
}

/// `fmax` and `fmin` would drop a NaN.
inline Elementwise extremum(bool largest) {
  return {.name = largest ? "maximum" : "minimum",
          .opencl_real = largest ? "({0} > {1} || {0} != {0}) ? {0} : {1}" : "({0} < {1} || {0} != {0}) ? {0} : {1}",
          .opencl_integer = largest ? "max({0}, {1})" : "min({0}, {1})",
          .host_real = [=](Reals x) { return (largest ? x[0] > x[1] : x[0] < x[1]) || std::isnan(x[0]) ? x[0] : x[1]; },
          .host_integer = [=](Integers x) { return largest ? std::max(x[0], x[1]) : std::min(x[0], x[1]); },
          .derivative =
              [=](const Chain& c, std::size_t i) {
                const Value& own = c.operands[i];
                const Value& other = c.operands[1 - i];
                const Value share = select(equal(own, other), c.seed * constant_like(c.seed, 0.5), c.seed);
                return select(largest ? less(own, other) : less(other, own), constant_like(c.seed, 0), share);
              },
          .cheap = true};
}

template <std::predicate<double, double> Relation>
Elementwise comparison(const std::string& name, const std::string& symbol, Relation relation) {
  return {.name = name,
          .opencl_real = "{0} " + symbol + " {1}",
          .opencl_integer = "{0} " + symbol + " {1}",
          .host_real = [=](Reals x) { return relation(x[0], x[1]) ? 1.0 : 0.0; },
          .host_integer = [=](Integers x) -> std::int64_t { return relation(x[0], x[1]) ? 1 : 0; },
          .predicate = true,
          .cheap = true};
}

inline Elementwise define(Arithmetic function) {
  switch (function) {
    case Arithmetic::add: return wrapping("add", "+", std::plus{}, [](const Chain& c, std::size_t) { return c.seed; });
    case Arithmetic::subtract:
      return wrapping("subtract", "-", std::minus{},
                      [](const Chain& c, std::size_t i) { return i == 0 ? c.seed : -c.seed; });
    case Arithmetic::multiply:
      return wrapping("multiply", "*", std::multiplies{},
                      [](const Chain& c, std::size_t i) { return c.seed * c.operands[1 - i]; });
    case Arithmetic::divide: return divide();
    case Arithmetic::negate: return negate();
    case Arithmetic::maximum: return extremum(true);
    case Arithmetic::minimum: return extremum(false);
    case Arithmetic::less: return comparison("less", "<", std::less{});
    case Arithmetic::less_equal: return comparison("less_equal", "<=", std::less_equal{});
    case Arithmetic::equal: return comparison("equal", "==", std::equal_to{});
    case Arithmetic::not_equal: return comparison("not_equal", "!=", std::not_equal_to{});
  }
  detail::internal_error("unknown arithmetic");
}

}  // namespace arithmetic

FUSEGRAD_FUNC const std::shared_ptr<const Elementwise>& definition_of(Arithmetic function) {
  static const auto definitions = [] {
    std::array<std::shared_ptr<const Elementwise>, static_cast<std::size_t>(Arithmetic::not_equal) + 1> all;
    for (std::size_t i = 0; i < all.size(); ++i) {
      all.at(i) = std::make_shared<const Elementwise>(arithmetic::define(static_cast<Arithmetic>(i)));
    }
    return all;
  }();
  return definitions.at(static_cast<std::size_t>(function));
}

FUSEGRAD_FUNC const std::shared_ptr<const Elementwise>& definition_of(Reduction kind) {
  constexpr std::array folds{Arithmetic::add, Arithmetic::multiply, Arithmetic::maximum, Arithmetic::minimum};
  return definition_of(folds.at(static_cast<std::size_t>(kind)));
}

FUSEGRAD_FUNC bool applies(const Node& node, Arithmetic function) {
  const auto* applied = node.as<op::Map>();
  return applied != nullptr && applied->function == definition_of(function);
}

FUSEGRAD_FUNC Value map(Arithmetic function, std::vector<Value> operands) {
  return map(definition_of(function), std::move(operands));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
