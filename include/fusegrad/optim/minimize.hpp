// A training step from a loss, a model and an optimizer.
#pragma once

#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/math.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/dsl/types/input.hpp>
#include <fusegrad/optim/training_step.hpp>
#include <optional>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What happens between the gradients and the optimizer, in this order.
template <Real T>
struct MinimizeOptions {
  /// A step with a NaN or an infinity in its loss, a gradient or an update changes no state at all, running statistics
  /// and generators included, and does not fail.
  bool skip_non_finite = false;
  /// Updates on every so many calls, from the gradient that one batch of all their rows would have.
  std::int64_t accumulate = 1;
  /// With `accumulate`, takes the mean of the calls' gradients instead, each of which counts equally.
  bool mean_of_calls = false;
  /// Holds each element of a gradient within this of zero.
  std::optional<double> clip_value{};
  /// Scales all gradients down together until their Euclidean norm is at most this.
  std::optional<double> clip_norm{};
  /// A factor for the learning rate, from the number of updates so far. See schedules.hpp.
  std::function<Tensor<Shape<>, T>(const Tensor<Shape<>, T>&)> schedule{};
};

namespace detail {

/// The squares of large gradients overflow, so they are also summed at a scale where they cannot.
template <Real T>
void clip_norm(std::vector<Trained<T>>& parameters, double limit) {
  using Scalar = Tensor<Shape<>, T>;
  constexpr double shrink = std::same_as<T, float> ? 0x1p-80 : 0x1p-560;
  Scalar squares = full<Shape<>, T>(0);
  Scalar shrunk = squares;
  for (const Trained<T>& parameter : parameters) {
    squares = squares + sum(square(parameter.gradient));
    shrunk = shrunk + sum(square(parameter.gradient * shrink));
  }
  const Tensor<Shape<>, bool> fits = is_finite(squares);
  const Scalar unit = where(fits, 1, full<Shape<>, T>(shrink));
  const Scalar scale = minimum(limit / where(fits, fusegrad::sqrt(squares) + 1e-6, fusegrad::sqrt(shrunk)), 1 / unit);
  for (Trained<T>& parameter : parameters) parameter.gradient = parameter.gradient * unit * scale;
}

template <Real T>
void clip(std::vector<Trained<T>>& parameters, const MinimizeOptions<T>& options) {
  if (options.clip_value) {
    const double limit = positive_option("clip_value", *options.clip_value);
    for (Trained<T>& parameter : parameters) parameter.gradient = clamp(parameter.gradient, -limit, limit);
  }
  if (options.clip_norm) clip_norm(parameters, positive_option("clip_norm", *options.clip_norm));
}

template <Real T, Optimizer<T> O>
void update_from(TrainingStep<T>& step, std::vector<Trained<T>> parameters, const O& optimizer,
                 const MinimizeOptions<T>& options) {
  clip(parameters, options);
  Tensor<Shape<>, T> rate = step.learning_rate();
  if (options.schedule) rate = rate * options.schedule(step.count() - 1);
  step.delegate(optimizer, std::move(parameters), rate);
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
  if (options.skip_non_finite) step.skip_non_finite();
  const auto update = [&](std::vector<Trained<T>> parameters) {
    detail::update_from(step, std::move(parameters), optimizer, options);
  };
  options.accumulate == 1 ? update(step.parameters())
                          : step.in_rounds(options.accumulate, options.mean_of_calls, update);
  return step;
}

template <Expression Loss, Optimizer<ElementOf<Loss>> O>
TrainingStep<ElementOf<Loss>> minimize(const Loss& loss, const O& optimizer) {
  static_assert(detail::never<O>, "minimize: name what is to learn, as in minimize(loss, model, optimizer)");
  return minimize(loss, Parameter<Shape<>, ElementOf<Loss>>(), optimizer);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
