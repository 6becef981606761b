// Activations, with PyTorch's defaults. They and their derivatives are finite at every finite operand, and a NaN
// passes.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/math.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class GeluForm : std::uint8_t {
  exact,    ///< x times the normal distribution function.
  tanh,     ///< PyTorch's `approximate="tanh"`.
  sigmoid,  ///< x * sigmoid(1.702 * x).
};

namespace detail {

// These three derivatives are written in the result, so the backward pass needs only the activation in memory.

struct Relu {
  static constexpr Name name = "relu";
  static constexpr std::string_view opencl = "{0} <= ({T})0 ? ({T})0 : {0}";
  static constexpr bool cheap = true;
  static double host(double x) { return x <= 0 ? 0 : x; }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return where(d.result <= 0, 0, d.seed);
  }
};

struct Relu6 {
  static constexpr Name name = "relu6";
  static constexpr std::string_view opencl = "{0} <= ({T})0 ? ({T})0 : {0} >= ({T})6 ? ({T})6 : {0}";
  static constexpr bool cheap = true;
  static double host(double x) { return x <= 0 ? 0 : x >= 6 ? 6 : x; }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return where(d.result <= 0 || d.result >= 6, 0, d.seed);
  }
};

struct Sigmoid {
  static constexpr Name name = "sigmoid";
  static constexpr std::string_view opencl = "sigmoid_{T}({0})";
  static double host(double x) { return 1 / (1 + std::exp(-x)); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * (d.result * (1 - d.result));
  }
};

/// The formula has two kinks at 0 that cancel, so it could not be differentiated as it stands.
struct Softplus {
  static constexpr Name name = "softplus";
  static constexpr std::string_view opencl = "fmax({0}, ({T})0) + log1p(exp_{T}(-fabs({0})))";
  static double host(double x) { return std::fmax(x, 0) + std::log1p(std::exp(-std::abs(x))); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Sigmoid>(d[0]);
  }
};

struct Softsign {
  static constexpr Name name = "softsign";
  static constexpr std::string_view opencl = "{0} / (({T})1 + fabs({0}))";
  static double host(double x) { return x / (1 + std::abs(x)); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * fusegrad::square(1 / (1 + fusegrad::abs(d[0])));
  }
};

/// 1 - erf(x), with all its digits in the tail.
struct Erfc {
  static constexpr Name name = "erfc";
  static constexpr std::string_view opencl = "erfc_{T}({0})";
  static double host(double x) { return std::erfc(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return -Erf::derivative(d);
  }
};

namespace untyped {

FUSEGRAD_FUNC ir::Value leaky_relu(const ir::Value& x, double negative_slope);
FUSEGRAD_FUNC ir::Value prelu(const ir::Value& x, const ir::Value& negative_slopes);
FUSEGRAD_FUNC ir::Value elu(const ir::Value& x, double alpha);
FUSEGRAD_FUNC ir::Value celu(const ir::Value& x, double alpha);
FUSEGRAD_FUNC ir::Value selu(const ir::Value& x);
FUSEGRAD_FUNC ir::Value gelu(const ir::Value& x, GeluForm form);
FUSEGRAD_FUNC ir::Value silu(const ir::Value& x);
FUSEGRAD_FUNC ir::Value mish(const ir::Value& x);
FUSEGRAD_FUNC ir::Value hard_sigmoid(const ir::Value& x);
FUSEGRAD_FUNC ir::Value hard_swish(const ir::Value& x);
FUSEGRAD_FUNC ir::Value softplus(const ir::Value& x, double beta);
FUSEGRAD_FUNC ir::Value log_sigmoid(const ir::Value& x);
FUSEGRAD_FUNC ir::Value step(const ir::Value& x, double threshold);
FUSEGRAD_FUNC ir::Value glu(const ir::Value& x, std::int64_t axis);
FUSEGRAD_FUNC ir::Value softmax(const ir::Value& x, std::int64_t axis);
FUSEGRAD_FUNC ir::Value log_softmax(const ir::Value& x, std::int64_t axis);

}  // namespace untyped

/// Applies an untyped formula to `x` in its working type, and gives the result the type of `x`.
template <Name name, RuleArgument... Attributes, Expression X, class... Options>
auto activation(std::invocable<ir::Value, Options...> auto formula, const X& x, const Options&... options) {
  using T = ElementOf<X>;
  require_floating<T>();
  return express<name, ShapeOf<X>, T, Attributes...>(
      untyped::converted(formula(untyped::widened(x.value()), options...), element_type_of<T>), x);
}

}  // namespace detail

/// The gradient at 0 is 0.
template <Expression X>
auto relu(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Relu>(x);
}
/// Between 0 and 6, with a gradient of 0 at both.
template <Expression X>
auto relu6(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Relu6>(x);
}
/// The gradient at 0 is the negative slope.
template <Expression X>
auto leaky_relu(const X& x, double negative_slope = 0.01, FUSEGRAD_CALLER) {
  return detail::activation<"leaky_relu">(detail::untyped::leaky_relu, x, negative_slope);
}
/// `leaky_relu` with slopes that can be learned. They broadcast to `x`.
template <Expression X, Expression Slopes>
auto prelu(const X& x, const Slopes& negative_slopes, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  detail::require_same_elements<ElementOf<X>, ElementOf<Slopes>>();
  static_assert(detail::fits<detail::rule::Stretch, ShapeOf<Slopes>, ShapeOf<X>>,
                "prelu: the slopes do not broadcast to x");
  return detail::express<"prelu", ShapeOf<X>, ElementOf<X>>(detail::untyped::prelu(x.value(), negative_slopes.value()),
                                                            x, negative_slopes);
}

/// alpha * (exp(x) - 1) up to 0, and x from there on.
template <Expression X>
auto elu(const X& x, double alpha = 1, FUSEGRAD_CALLER) {
  return detail::activation<"elu">(detail::untyped::elu, x, alpha);
}
/// alpha * (exp(x / alpha) - 1) up to 0, and x from there on.
template <Expression X>
auto celu(const X& x, double alpha = 1, FUSEGRAD_CALLER) {
  return detail::activation<"celu">(detail::untyped::celu, x, alpha);
}
template <Expression X>
auto selu(const X& x, FUSEGRAD_CALLER) {
  return detail::activation<"selu">(detail::untyped::selu, x);
}

template <Expression X>
auto gelu(const X& x, GeluForm form = GeluForm::exact, FUSEGRAD_CALLER) {
  return detail::activation<"gelu">(detail::untyped::gelu, x, form);
}
/// x * sigmoid(x).
template <Expression X>
auto silu(const X& x, FUSEGRAD_CALLER) {
  return detail::activation<"silu">(detail::untyped::silu, x);
}
/// x * tanh(softplus(x)).
template <Expression X>
auto mish(const X& x, FUSEGRAD_CALLER) {
  return detail::activation<"mish">(detail::untyped::mish, x);
}
/// relu6(x + 3) / 6.
template <Expression X>
auto hard_sigmoid(const X& x, FUSEGRAD_CALLER) {
  return detail::activation<"hard_sigmoid">(detail::untyped::hard_sigmoid, x);
}
/// x * hard_sigmoid(x).
template <Expression X>
auto hard_swish(const X& x, FUSEGRAD_CALLER) {
  return detail::activation<"hard_swish">(detail::untyped::hard_swish, x);
}

template <Expression X>
auto sigmoid(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Sigmoid>(x);
}
template <Expression X>
auto log_sigmoid(const X& x, FUSEGRAD_CALLER) {
  return detail::activation<"log_sigmoid">(detail::untyped::log_sigmoid, x);
}
/// log(1 + exp(beta * x)) / beta.
template <Expression X>
auto softplus(const X& x, double beta = 1, FUSEGRAD_CALLER) {
  return detail::activation<"softplus">(detail::untyped::softplus, x, beta);
}
/// x / (1 + |x|).
template <Expression X>
auto softsign(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Softsign>(x);
}
/// 1 above the threshold, and 0 up to it.
template <Expression X>
auto step(const X& x, double threshold = 0, FUSEGRAD_CALLER) {
  return detail::activation<"step">(detail::untyped::step, x, threshold);
}

/// The first half of the axis times the sigmoid of the second.
template <int axis = -1, Expression X>
auto glu(const X& x, FUSEGRAD_CALLER) {
  using Half = detail::At<axis, 1, 2>;
  detail::require_floating<ElementOf<X>>();
  static_assert(detail::fits<detail::rule::Scale, ShapeOf<X>, Half>,
                "glu: the axis must have a size that is an even number");
  return detail::express<"glu", detail::ShapeBy<detail::rule::Scale, ShapeOf<X>, Half>, ElementOf<X>, detail::At<axis>>(
      detail::untyped::glu(x.value(), axis), x);
}

/// These two give NaN where all scores are minus infinity.
template <int axis = -1, Expression X>
auto softmax(const X& x, FUSEGRAD_CALLER) {
  detail::require_axis<axis, ShapeOf<X>>();
  return detail::activation<"softmax", detail::At<axis>>(detail::untyped::softmax, x, axis);
}
template <int axis = -1, Expression X>
auto log_softmax(const X& x, FUSEGRAD_CALLER) {
  detail::require_axis<axis, ShapeOf<X>>();
  return detail::activation<"log_softmax", detail::At<axis>>(detail::untyped::log_softmax, x, axis);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/activations-inl.hpp>
#endif
