// Optimizers, with PyTorch's formulas, defaults and names of state. They use nothing that a user's own cannot.
#pragma once

#include <cmath>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/dsl/operations/math.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/optim/training_step.hpp>
#include <limits>
#include <optional>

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

template <Real T>
void descend(TrainingStep<T>& step, const Trained<T>& parameter, const AnyTensor<T>& direction) {
  step.assign(parameter.value, parameter.value - (step.learning_rate() * direction));
}

/// The weights after a decay that bypasses the gradient.
template <Real T>
AnyTensor<T> shrunk(const TrainingStep<T>& step, const Trained<T>& parameter, double weight_decay) {
  if (checked_option("weight_decay", weight_decay) == 0) return parameter.value;
  return parameter.value * (1 - (step.learning_rate() * weight_decay));
}

}  // namespace detail

struct SGD {
  double lr = 1e-3;
  /// The buffer sums gradients, and the learning rate is applied afterwards.
  double momentum = 0;
  /// The share of each gradient but the first that is kept out of the buffer.
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    if (nesterov && (momentum == 0 || dampening != 0)) {
      throw Error(ErrorCode::invalid_option, "optimizer: nesterov needs a momentum and no dampening");
    }
    for (const Trained<T>& parameter : step.parameters()) {
      AnyTensor<T> direction = detail::with_decay(parameter, weight_decay);
      if (detail::checked_option("momentum", momentum) != 0) {
        const AnyTensor<T> buffer = step.slot(parameter, "momentum_buffer");
        const AnyTensor<T> added =
            detail::checked_option("dampening", dampening) == 0
                ? direction
                : detail::erase(where(step.count() == 1, direction, (1 - dampening) * direction));
        const AnyTensor<T> velocity = (momentum * buffer) + added;
        step.assign(buffer, velocity);
        direction = nesterov ? detail::erase(direction + (momentum * velocity)) : velocity;
      }
      detail::descend<T>(step, parameter, direction);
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
    // All that does not depend on the element is two scalars, which leaves it one root and one division.
    using Scalar = Tensor<Shape<>, T>;
    const Scalar rate = step.learning_rate() / detail::bias_correction(checked_option("beta1", beta1, 1), step.count());
    const Scalar scale = 1 / fusegrad::sqrt(detail::bias_correction(checked_option("beta2", beta2, 1), step.count()));

    for (const Trained<T>& parameter : step.parameters()) {
      const AnyTensor<T> gradient = detail::with_decay(parameter, decoupled_weight_decay ? 0 : weight_decay);
      const AnyTensor<T> first = detail::moving_average<T>(step, step.slot(parameter, "exp_avg"), gradient, beta1);
      const AnyTensor<T> second =
          detail::moving_average<T>(step, step.slot(parameter, "exp_avg_sq"), square(gradient), beta2);
      const AnyTensor<T> start = detail::shrunk(step, parameter, decoupled_weight_decay ? weight_decay : 0);
      step.assign(parameter.value,
                  start - (rate * first / ((fusegrad::sqrt(second) * scale) + checked_option("eps", eps))));
    }
  }
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    Adam{lr, beta1, beta2, eps, weight_decay, true}.update(step);
  }
};

struct Adamax {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    using detail::checked_option;
    const Tensor<Shape<>, T> scale = 1 / detail::bias_correction(checked_option("beta1", beta1, 1), step.count());
    for (const Trained<T>& parameter : step.parameters()) {
      const AnyTensor<T> gradient = detail::with_decay(parameter, weight_decay);
      const AnyTensor<T> first = detail::moving_average<T>(step, step.slot(parameter, "exp_avg"), gradient, beta1);
      const AnyTensor<T> peak = step.slot(parameter, "exp_inf");
      const AnyTensor<T> bound =
          maximum(checked_option("beta2", beta2, 1) * peak, fusegrad::abs(gradient) + checked_option("eps", eps));
      step.assign(peak, bound);
      detail::descend<T>(step, parameter, scale * first / bound);
    }
  }
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double eps = 1e-10;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    using detail::checked_option;
    const Tensor<Shape<>, T> scale = 1 / (1 + ((step.count() - 1) * checked_option("lr_decay", lr_decay)));
    for (const Trained<T>& parameter : step.parameters()) {
      const AnyTensor<T> gradient = detail::with_decay(parameter, weight_decay);
      const AnyTensor<T> squares = step.slot(parameter, "sum");
      const AnyTensor<T> total = squares + square(gradient);
      step.assign(squares, total);
      detail::descend<T>(step, parameter, scale * gradient / (fusegrad::sqrt(total) + checked_option("eps", eps)));
    }
  }
};

struct Adadelta {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    using detail::checked_option;
    for (const Trained<T>& parameter : step.parameters()) {
      const AnyTensor<T> gradient = detail::with_decay(parameter, weight_decay);
      const AnyTensor<T> squares = detail::moving_average<T>(step, step.slot(parameter, "square_avg"), square(gradient),
                                                             checked_option("rho", rho, 1));
      const AnyTensor<T> moves = step.slot(parameter, "acc_delta");
      const AnyTensor<T> move = fusegrad::sqrt((moves + checked_option("eps", eps)) / (squares + eps)) * gradient;
      detail::moving_average<T>(step, moves, square(move), rho);
      detail::descend<T>(step, parameter, move);
    }
  }
};

struct RMSprop {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  /// Divides by the gradient's deviation instead of its root mean square.
  bool centered = false;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    using detail::checked_option;
    for (const Trained<T>& parameter : step.parameters()) {
      const AnyTensor<T> gradient = detail::with_decay(parameter, weight_decay);
      AnyTensor<T> spread = detail::moving_average<T>(step, step.slot(parameter, "square_avg"), square(gradient),
                                                      checked_option("alpha", alpha, 1));
      if (centered) {
        const AnyTensor<T> center = detail::moving_average<T>(step, step.slot(parameter, "grad_avg"), gradient, alpha);
        spread = maximum(spread - square(center), 0);  // rounding can leave it below
      }
      AnyTensor<T> direction = gradient / (fusegrad::sqrt(spread) + checked_option("eps", eps));
      if (checked_option("momentum", momentum) != 0) {
        const AnyTensor<T> buffer = step.slot(parameter, "momentum_buffer");
        direction = (momentum * buffer) + direction;
        step.assign(buffer, direction);
      }
      detail::descend<T>(step, parameter, direction);
    }
  }
};

/// Steps by the sign of a blend of the gradient and its average. The decay is decoupled.
struct Lion {
  double lr = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double weight_decay = 0;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    using detail::checked_option;
    for (const Trained<T>& parameter : step.parameters()) {
      const AnyTensor<T> average = step.slot(parameter, "exp_avg");
      const AnyTensor<T> blend = (checked_option("beta1", beta1, 1) * average) + ((1 - beta1) * parameter.gradient);
      detail::moving_average<T>(step, average, parameter.gradient, checked_option("beta2", beta2, 1));
      step.assign(parameter.value,
                  detail::shrunk(step, parameter, weight_decay) - (step.learning_rate() * sign(blend)));
    }
  }
};

/// Keeps only the row and column means of a matrix's squared gradient, and steps in proportion to the weights' size.
struct Adafactor {
  double lr = 1e-2;
  double beta2_decay = -0.8;
  /// The least root mean square of a gradient. Left out, it is the element type's epsilon.
  std::optional<double> eps1{};
  /// The least root mean square of the weights.
  double eps2 = 1e-3;
  /// The largest root mean square of a step, before it is scaled.
  double d = 1;
  double weight_decay = 0;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    using detail::checked_option;
    using Scalar = Tensor<Shape<>, T>;
    const double least = checked_option("eps1", eps1.value_or(std::numeric_limits<T>::epsilon()));
    const Scalar share = fusegrad::pow(step.count(), -checked_option("minus beta2_decay", -beta2_decay));
    const Scalar rate = minimum(step.learning_rate(), 1 / fusegrad::sqrt(step.count()));
    const auto size_of = [](const AnyTensor<T>& x) -> Scalar { return fusegrad::sqrt(mean(square(x))); };

    for (const Trained<T>& parameter : step.parameters()) {
      const auto follow = [&](const std::string& name, const AnyTensor<T>& sample) {
        const AnyTensor<T> old = step.slot(parameter, name, sample);
        const auto next = old + (share * (sample - old));
        step.assign(old, next);
        return AnyTensor<T>(next);
      };
      AnyTensor<T> variance = square(parameter.gradient);
      if (parameter.value.value()->rank() < 2) {
        variance = follow("variance", variance);
      } else {
        const AnyTensor<T> rows = follow("row_var", mean<-1>(variance, keep_dims));
        const AnyTensor<T> columns = follow("col_var", mean<-2>(variance, keep_dims));
        variance = rows * columns / maximum(mean<-2>(rows, keep_dims), least);
      }
      const AnyTensor<T> direction = parameter.gradient / fusegrad::sqrt(maximum(variance, least * least));
      const Scalar length = rate * maximum(size_of(parameter.value), checked_option("eps2", eps2)) /
                            maximum(size_of(direction) / detail::positive_option("d", d), 1);
      step.assign(parameter.value, detail::shrunk(step, parameter, weight_decay) - (length * direction));
    }
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
