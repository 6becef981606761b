// Optimizers, with PyTorch's formulas, defaults and names of state. They use nothing that a user's own cannot.
#pragma once

#include <cmath>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/math.hpp>
#include <fusegrad/dsl/operators.hpp>
#include <fusegrad/nn/minimize.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// The gradient of the loss with an L2 penalty added.
template <Real T>
AnyTensor<T> with_decay(const Trained<T>& parameter, double weight_decay) {
  if (checked_option("weight_decay", weight_decay) == 0) return parameter.gradient;
  return parameter.gradient + (weight_decay * parameter.value);
}

/// 1 - beta^count, without the cancellation that leaves `float` four digits of it.
template <Real T>
Tensor<Shape<>, T> bias_correction(double beta, const Tensor<Shape<>, T>& count) {
  return -fusegrad::expm1(count * std::log(beta));
}

/// Moves a slot towards `sample`, and returns its next value.
template <Real T>
AnyTensor<T> moving_average(TrainingStep<T>& step, const AnyTensor<T>& slot, const AnyTensor<T>& sample, double beta) {
  const AnyTensor<T> next = (beta * slot) + ((1 - beta) * sample);
  step.assign(slot, next);
  return next;
}

}  // namespace detail

struct SGD {
  double lr = 1e-3;
  /// The buffer sums gradients, and the learning rate is applied afterwards.
  double momentum = 0;
  double weight_decay = 0;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    for (const Trained<T>& parameter : step.parameters()) {
      AnyTensor<T> direction = detail::with_decay(parameter, weight_decay);
      if (detail::checked_option("momentum", momentum) != 0) {
        const AnyTensor<T> buffer = step.slot(parameter, "momentum_buffer");
        direction = (momentum * buffer) + direction;
        step.assign(buffer, direction);
      }
      step.assign(parameter.value, parameter.value - (step.learning_rate() * direction));
    }
  }
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  /// Added outside the root, after the bias correction.
  double eps = 1e-8;
  double weight_decay = 0;
  /// Shrinks the weights themselves instead of adding to their gradient, which makes this AdamW.
  bool decoupled_weight_decay = false;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    using detail::checked_option;
    // All that does not depend on the element is three scalars, which leaves it one root and one division.
    using Scalar = Tensor<Shape<>, T>;
    const Scalar rate = step.learning_rate() / detail::bias_correction(checked_option("beta1", beta1, 1), step.count());
    const Scalar scale = 1 / fusegrad::sqrt(detail::bias_correction(checked_option("beta2", beta2, 1), step.count()));
    const Scalar shrink = 1 - (step.learning_rate() * checked_option("weight_decay", weight_decay));

    for (const Trained<T>& parameter : step.parameters()) {
      const AnyTensor<T> gradient = detail::with_decay(parameter, decoupled_weight_decay ? 0 : weight_decay);
      const AnyTensor<T> first = detail::moving_average<T>(step, step.slot(parameter, "exp_avg"), gradient, beta1);
      const AnyTensor<T> second =
          detail::moving_average<T>(step, step.slot(parameter, "exp_avg_sq"), square(gradient), beta2);
      const AnyTensor<T> start = decoupled_weight_decay ? detail::erase(parameter.value * shrink) : parameter.value;
      step.assign(parameter.value,
                  start - (rate * first / ((fusegrad::sqrt(second) * scale) + checked_option("eps", eps))));
    }
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
