// Loops. The body is called once, on stand-ins, and compiled once for any count.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/tensors.hpp>
#include <fusegrad/ir/build.hpp>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct ScanOptions {
  /// For a gradient, keep the states of about twice the square root of the steps, and compute the others again. Off,
  /// all are kept, which saves one run of the loop.
  bool checkpoint = true;
  /// The memory that the loop may use to save time, by keeping values of all its steps.
  std::int64_t budget_bytes = ir::op::Loop().budget;
};

/// An expression, a number, or a `std::tuple` of those.
template <class X>
concept LoopState = requires(const X& state) { detail::as_tensors(state); };

/// A number, or an expression of one integer, such as an input.
template <class X>
concept StepCount = std::integral<X> || (Expression<X> && Integer<ElementOf<X>> && std::same_as<ShapeOf<X>, Shape<>>);

namespace detail {

/// The states after a step, or after all of them, and the outputs.
struct Scanned {
  Values states;
  Values outputs;
};

/// Without a `count`, the loop takes as many steps as the `sequences` are long.
FUSEGRAD_FUNC Scanned scan(const Values& states, const Values& sequences, const ir::Value& count,
                           const std::function<Scanned(const Values& states, const Values& slices)>& body,
                           const ScanOptions& options = {});

/// The integers `x` as int32, with a range check that they lie in [0, most]. `what` opens its message.
FUSEGRAD_FUNC ir::Value at_most(const ir::Value& x, Size most, const std::string& what);

/// The number of the step, or of the lane, in each loop or `vmap` whose body is being called by this thread.
FUSEGRAD_FUNC std::span<const ir::Value> open_steps();

template <LoopState X>
using StateOf = PlainTensors<decltype(detail::as_tensors(std::declval<const X&>()))>;

template <Tensors State, class Next>
Values next_states(const Next& next) {
  constexpr bool fits = requires {
    { detail::as_tensors(next) } -> std::convertible_to<PlainTensors<State>>;
  };
  static_assert(fits, "scan: the body must return the next state, in the shapes and element types of the first");
  if constexpr (fits) return Bundled<PlainTensors<State>>::nodes(detail::as_tensors(next));
  return {};
}

template <StepCount Count>
ir::Value count_node(const Count& count) {
  if constexpr (std::integral<Count>) {
    return ir::constant(static_cast<std::int64_t>(count), {{}, ElementType::int64});
  } else {
    return count.value();
  }
}

template <Tensors State, Tensors Inputs, class Body>
auto scan_over(const State& first, const Inputs& inputs, const ir::Value& count, const Body& body,
               const ScanOptions& options) {
  const auto call = [&](const Values& states, const Values& slices) {
    return body(Bundled<State>::typed(states), Bundled<Inputs>::template typed<rule::WithoutFirst>(slices));
  };
  using Returned = decltype(call({}, {}));
  constexpr bool has_outputs = requires { typename Returned::second_type; };
  const auto step = [&](const Values& states, const Values& slices) -> Scanned {
    const Returned returned = call(states, slices);
    if constexpr (has_outputs) {
      return {next_states<State>(returned.first), Bundled<typename Returned::second_type>::nodes(returned.second)};
    } else {
      return {next_states<State>(returned), {}};
    }
  };
  const Scanned last = scan(Bundled<State>::nodes(first), Bundled<Inputs>::nodes(inputs), count, step, options);
  if constexpr (has_outputs) {
    using Outputs = Bundled<typename Returned::second_type>;
    return std::pair(Bundled<State>::typed(last.states),
                     Outputs::template typed<rule::ForEachOf, typename Bundled<Inputs>::First>(last.outputs));
  } else {
    return Bundled<State>::typed(last.states);
  }
}

}  // namespace detail

/// The state after `count` steps of `state = body(state)`.
template <LoopState State, StepCount Count, std::invocable<detail::StateOf<State>> Body>
auto scan(const State& first, const Count& count, const Body& body, const ScanOptions& options = {}, FUSEGRAD_CALLER) {
  using Typed = detail::Bundled<detail::StateOf<State>>;
  const auto step = [&](const detail::Values& states, const detail::Values& /*slices*/) {
    return detail::Scanned{detail::next_states<detail::StateOf<State>>(body(Typed::typed(states))), {}};
  };
  return Typed::typed(
      detail::scan(Typed::nodes(detail::as_tensors(first)), {}, detail::count_node(count), step, options).states);
}

/// The state after `state = body(state, input)` for each slice along the first axis of the `inputs`. If the body
/// returns a `std::pair` of the next state and some outputs, so does this, with the outputs of all steps along a new
/// first axis.
template <LoopState State, Tensors Inputs, class Body>
  requires(!StepCount<Inputs>)
auto scan(const State& first, const Inputs& inputs, const Body& body, const ScanOptions& options = {},
          FUSEGRAD_CALLER) {
  return detail::scan_over(detail::as_tensors(first), inputs, {}, body, options);
}

/// The same for the first `count` slices. The outputs of the others are zeros.
template <LoopState State, Tensors Inputs, StepCount Count, class Body>
auto scan(const State& first, const Inputs& inputs, const Count& count, const Body& body,
          const ScanOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::scan_over(detail::as_tensors(first), inputs, detail::count_node(count), body, options);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/scan-inl.hpp>
#endif
