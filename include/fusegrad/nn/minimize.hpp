// A training step from a loss, a model and an optimizer.
#pragma once

#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/input.hpp>
#include <fusegrad/dsl/math.hpp>
#include <fusegrad/dsl/reductions.hpp>
#include <fusegrad/nn/training_step.hpp>
#include <optional>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What happens between the gradients and the optimizer, in this order.
template <Real T>
struct MinimizeOptions {
  /// A step with a NaN or an infinity in a gradient changes no state at all, running statistics and generators
  /// included.
  bool skip_non_finite = false;
  /// Updates on every so many calls, from the mean of their gradients.
  std::int64_t accumulate = 1;
  /// Holds each element of a gradient within this of zero.
  std::optional<double> clip_value{};
  /// Scales all gradients down together until their Euclidean norm is at most this.
  std::optional<double> clip_norm{};
  /// A factor for the learning rate, from the number of updates so far. See schedules.hpp.
  std::function<Tensor<Shape<>, T>(const Tensor<Shape<>, T>&)> schedule{};
};

namespace detail {

template <Real T>
Tensor<Shape<>, bool> all_finite(const std::vector<Trained<T>>& parameters) {
  Tensor<Shape<>, T> zero_or_nan = full<Shape<>, T>(0);
  for (const Trained<T>& parameter : parameters) zero_or_nan = zero_or_nan + sum(parameter.gradient * 0);
  return zero_or_nan == 0;
}

template <Real T>
void clip(std::vector<Trained<T>>& parameters, const MinimizeOptions<T>& options) {
  if (options.clip_value) {
    const double limit = positive_option("clip_value", *options.clip_value);
    for (Trained<T>& parameter : parameters) parameter.gradient = clamp(parameter.gradient, -limit, limit);
  }
  if (options.clip_norm) {
    Tensor<Shape<>, T> squares = full<Shape<>, T>(0);
    for (const Trained<T>& parameter : parameters) squares = squares + sum(square(parameter.gradient));
    const Tensor<Shape<>, T> scale =
        minimum(positive_option("clip_norm", *options.clip_norm) / (fusegrad::sqrt(squares) + 1e-6), 1);
    for (Trained<T>& parameter : parameters) parameter.gradient = parameter.gradient * scale;
  }
}

template <Real T, Optimizer<T> O>
void update_from(TrainingStep<T>& step, std::vector<Trained<T>> parameters, const O& optimizer,
                 const MinimizeOptions<T>& options) {
  clip(parameters, options);
  Tensor<Shape<>, T> rate = step.learning_rate();
  if (options.schedule) rate = rate * options.schedule(step.count() - 1);
  step.delegate(optimizer, std::move(parameters), rate);
}

template <Real T, Optimizer<T> O>
void update_in_rounds(TrainingStep<T>& step, const O& optimizer, const MinimizeOptions<T>& options) {
  const double calls = positive_option("accumulate", static_cast<double>(options.accumulate));
  const Tensor<Shape<>, std::int64_t> held(zeroed_state("accumulated", {{}, ElementType::int64}));
  const Tensor<Shape<>, bool> due = held + 1 == options.accumulate;

  std::vector<Trained<T>> means = step.parameters();
  std::vector<std::pair<AnyTensor<T>, AnyTensor<T>>> sums;
  sums.reserve(means.size());
  for (Trained<T>& parameter : means) {
    const AnyTensor<T> earlier = step.slot(parameter, "gradient_sum");
    sums.emplace_back(earlier, earlier + parameter.gradient);
    parameter.gradient = sums.back().second / calls;
  }
  update_from(step, std::move(means), optimizer, options);
  step.only_if(due);
  for (const auto& [earlier, total] : sums) step.assign(earlier, where(due, 0, total));
  step.assign(held, where(due, 0, held + 1));
}

}  // namespace detail

/// Each call makes new optimizer state.
template <Expression Loss, Model M, Optimizer<ElementOf<Loss>> O>
TrainingStep<ElementOf<Loss>> minimize(const Loss& loss, const M& model, const O& optimizer) {
  using T = ElementOf<Loss>;
  detail::require_loss<ShapeOf<Loss>, T>();
  TrainingStep<T> step(Tensor<Shape<>, T>(loss.value()), parameters(model), optimizer.lr);
  optimizer.update(step);
  return step;
}

template <Expression Loss, Model M, Optimizer<ElementOf<Loss>> O>
TrainingStep<ElementOf<Loss>> minimize(const Loss& loss, const M& model, const O& optimizer,
                                       const MinimizeOptions<ElementOf<Loss>>& options) {
  using T = ElementOf<Loss>;
  detail::require_loss<ShapeOf<Loss>, T>();
  TrainingStep<T> step(Tensor<Shape<>, T>(loss.value()), parameters(model), optimizer.lr);
  if (options.skip_non_finite) step.skip_unless(detail::all_finite(step.parameters()));
  if (options.accumulate == 1) {
    detail::update_from(step, step.parameters(), optimizer, options);
  } else {
    detail::update_in_rounds(step, optimizer, options);
  }
  return step;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
