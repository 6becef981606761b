// A derivative of the user's own for any composition: a more stable one, a cheaper one, or a surrogate.
#pragma once

#include <concepts>
#include <cstddef>
#include <fusegrad/autodiff/user_rules.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/derivatives/gradient.hpp>
#include <span>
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

/// Takes the types off the rules for a `Result` of operands `X`.
template <Expression Result, Expression... X>
struct UntypedRules {
  template <std::invocable<Result, Result, X...> Rule>
  static autodiff::ReverseRule reverse(Rule rule) {
    return [rule = std::move(rule)](const ir::Chain& chain) {
      return nodes_of(call(rule, Result(chain.seed), chain.result, chain.operands));
    };
  }

  template <std::copy_constructible Rule>
  static autodiff::ForwardRule forward(Rule rule) {
    return [rule = std::move(rule)](const ir::Value& result, Nodes operands, Nodes tangents) -> ir::Value {
      if constexpr (sizeof...(X) == 1) {
        return call(rule, std::get<0>(typed(tangents)), result, operands).value();
      } else {
        return call(rule, typed(tangents), result, operands).value();
      }
    };
  }

 private:
  using Nodes = std::span<const ir::Value>;

  static std::tuple<X...> typed(Nodes nodes) {
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return std::tuple<X...>(X(nodes[i])...);
    }(std::index_sequence_for<X...>());
  }

  static auto call(const auto& rule, const auto& seed, const ir::Value& result, Nodes operands) {
    return std::apply(
        rule,
        std::tuple_cat(std::tuple<std::remove_cvref_t<decltype(seed)>, Result>(seed, Result(result)), typed(operands)));
  }
};

template <Name name, Expression Result, Expression... X>
auto with_rules(const Result& result, autodiff::ReverseRule reverse, autodiff::ForwardRule forward,
                const X&... operands) {
  require_differentiable<ElementOf<Result>>();
  static_assert(sizeof...(X) > 0, "with_derivative: list the operands after the rule");
  ir::op::Custom rules = autodiff::from_user_rules(std::string(name.view()), std::move(reverse), std::move(forward));
  return express<name, ShapeOf<Result>, ElementOf<Result>>(
      ir::custom(std::move(rules), result.value(), {operands.value()...}), operands...);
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
  using Rules = detail::UntypedRules<typename Result::Plain, typename X::Plain...>;
  return detail::with_rules<name>(result, Rules::reverse(std::move(rule)), {}, operands...);
}

/// The same with a rule for forward mode too. `forward(tangent, result, operands...)` returns the Jacobian times the
/// tangent, which for several operands is a `std::tuple` with one for each.
template <Name name, Expression Result, class Rule, class Forward, Expression... X>
  requires(!Expression<Forward>)
auto with_derivative(const Result& result, Rule rule, Forward forward, const X&... operands) {
  using Rules = detail::UntypedRules<typename Result::Plain, typename X::Plain...>;
  return detail::with_rules<name>(result, Rules::reverse(std::move(rule)), Rules::forward(std::move(forward)),
                                  operands...);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
