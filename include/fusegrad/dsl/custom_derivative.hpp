// A derivative of the user's own for any composition: a more stable one, a cheaper one, or a surrogate.
#pragma once

#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/gradient.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct NoGradient {};
/// What a rule returns for an operand that gets no gradient.
inline constexpr NoGradient no_gradient{};

namespace detail {

inline std::vector<ir::Value> nodes_of(NoGradient) { return {ir::Value()}; }
std::vector<ir::Value> nodes_of(const Expression auto& gradient) { return {gradient.value()}; }
template <class... Gradients>
std::vector<ir::Value> nodes_of(const std::tuple<Gradients...>& gradients) {
  return std::apply([](const auto&... one) { return std::vector<ir::Value>{nodes_of(one).front()...}; }, gradients);
}

}  // namespace detail

/// The value of `result`, differentiated by `rule` alone and as a function of the `operands` alone.
///
/// `rule(seed, result, operands...)` returns `seed` times the Jacobian in each operand: one expression, or a
/// `std::tuple` with one or `no_gradient` for each. Every mode and order uses it. It is called whenever a derivative is
/// taken, so it should get its tensors from its arguments and capture nothing by reference.
template <Name name, Expression Result, class Rule, Expression... X>
  requires std::invocable<const Rule&, typename Result::Plain, typename Result::Plain, typename X::Plain...>
auto with_derivative(const Result& result, Rule rule, const X&... operands) {
  detail::require_differentiable<ElementOf<Result>>();
  static_assert(sizeof...(X) > 0, "with_derivative: list the operands after the rule");
  auto untyped = [rule = std::move(rule)](const ir::Chain& chain) {
    using Plain = typename Result::Plain;
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return detail::nodes_of(rule(Plain(chain.seed), Plain(chain.result), typename X::Plain(chain.operands[i])...));
    }(std::index_sequence_for<X...>());
  };
  return detail::express<name, ShapeOf<Result>, ElementOf<Result>>(
      ir::custom({std::string(name.view()), std::move(untyped)}, result.value(), {operands.value()...}), operands...);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
