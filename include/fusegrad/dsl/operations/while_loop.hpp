// A loop that ends when its state says so.
#pragma once

#include <fusegrad/dsl/operations/scan.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What happens if the condition still holds after `max_count` steps.
enum class AtLimit : std::uint8_t { fail, keep_last };

struct WhileOptions {
  AtLimit at_limit = AtLimit::fail;
  bool checkpoint = true;  ///< As for `scan`.
};

namespace detail {

FUSEGRAD_FUNC Values while_loop(const Values& states, const ir::Value& max_count,
                                const std::function<ir::Value(const Values&)>& condition,
                                const std::function<Values(const Values&)>& body, const WhileOptions& options = {});

}  // namespace detail

/// The state after `while (condition(state)) state = body(state)`, for at most `max_count` steps.
template <LoopState State, StepCount Count, std::invocable<detail::StateOf<State>> Condition,
          std::invocable<detail::StateOf<State>> Body>
auto while_loop(const State& first, const Count& max_count, const Condition& condition, const Body& body,
                const WhileOptions& options = {}, FUSEGRAD_CALLER) {
  using Typed = detail::Bundled<detail::StateOf<State>>;
  using Flag = std::invoke_result_t<const Condition&, detail::StateOf<State>>;
  constexpr bool is_flag = std::convertible_to<Flag, Tensor<Shape<>, bool>>;
  static_assert(is_flag, "while_loop: the condition must return one bool, with the shape []");
  const auto holds = [&](const detail::Values& states) {
    if constexpr (is_flag) return Tensor<Shape<>, bool>(condition(Typed::typed(states))).value();
    return ir::Value();
  };
  const auto step = [&](const detail::Values& states) {
    return detail::next_states<detail::StateOf<State>>(body(Typed::typed(states)));
  };
  return Typed::typed(
      detail::while_loop(Typed::nodes(detail::as_tensors(first)), detail::count_node(max_count), holds, step, options));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/while_loop-inl.hpp>
#endif
