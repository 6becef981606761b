#pragma once

#include <cmath>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/activations.hpp>
#include <numbers>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

// The next three are single functions so that each derivative is one factor, and the backward pass needs one value.

struct Silu {
  static constexpr Name name = "silu";
  static constexpr std::string_view opencl = "{0} * sigmoid_{T}({0})";
  static double host(double x) { return x * Sigmoid::host(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    const AnyTensor<T> gate = elementwise<Sigmoid>(d[0]);
    return d.seed * (gate + (d[0] * gate * (1 - gate)));
  }
};

struct Gelu {
  static constexpr Name name = "gelu";
  static constexpr std::string_view opencl = "{0} * ({T})0.5f * erfc_{T}({0} * {-0.70710678118654752})";
  static double host(double x) { return x * 0.5 * std::erfc(x * -scale); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    const AnyTensor<T> y = d[0] * -scale;
    return d.seed * ((0.5 * elementwise<Erfc>(y)) - (y * elementwise<Exp>(-y * y) * std::numbers::inv_sqrtpi));
  }

  static constexpr double scale = std::numbers::sqrt2 / 2;
};

/// (1 + tanh(y)) / 2 is sigmoid(2 * y), which does not cancel.
struct TanhGelu {
  static constexpr Name name = "tanh_gelu";
  static constexpr std::string_view opencl =
      "{0} * sigmoid_{T}({0} * ({1.5957691216057308} + {0.071354816272600248} * ({0} * {0})))";
  static double host(double x) { return x * Sigmoid::host(x * (linear + (cubic * x * x))); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    // Beyond 30 the gate is flat, and the square could overflow.
    const AnyTensor<T> x = d[0];
    const AnyTensor<T> square = where(x * x > 900, 900, x * x);
    const AnyTensor<T> gate = elementwise<Sigmoid>(x * (linear + (cubic * square)));
    return d.seed * (gate + (x * gate * (1 - gate) * (linear + (3 * cubic * square))));
  }

  static constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = linear * 0.044715;
};

inline Value sigmoid(const Value& x) { return untyped::apply<Sigmoid>(x); }

/// The side that is not taken must not overflow, because its gradient of 0 still meets the exponential.
inline Value exponential_unit(const Value& x, double alpha, double rate) {
  const Value positive = 0 < x;
  return where(positive, x, alpha * untyped::apply<Expm1>(where(positive, 0, x * rate)));
}

FUSEGRAD_FUNC Value leaky_relu(const Value& x, double negative_slope) { return where(0 < x, x, x * negative_slope); }

FUSEGRAD_FUNC Value prelu(const Value& x, const Value& negative_slopes) {
  return where(0 < x, x, x * stretched("prelu: the slopes", negative_slopes, x->shape()));
}

FUSEGRAD_FUNC Value elu(const Value& x, double alpha) { return exponential_unit(x, alpha, 1); }

FUSEGRAD_FUNC Value celu(const Value& x, double alpha) {
  require_option(std::isnormal(alpha), "celu: alpha", alpha, "finite and other than 0");
  return exponential_unit(x, alpha, 1 / alpha);
}

FUSEGRAD_FUNC Value selu(const Value& x) { return 1.0507009873554805 * exponential_unit(x, 1.6732632423543772, 1); }

FUSEGRAD_FUNC Value gelu(const Value& x, GeluForm form) {
  if (form == GeluForm::sigmoid) return x * sigmoid(1.702 * x);
  return form == GeluForm::exact ? untyped::apply<Gelu>(x) : untyped::apply<TanhGelu>(x);
}

FUSEGRAD_FUNC Value silu(const Value& x) { return untyped::apply<Silu>(x); }

FUSEGRAD_FUNC Value mish(const Value& x) { return x * untyped::apply<Tanh>(untyped::apply<Softplus>(x)); }

FUSEGRAD_FUNC Value hard_sigmoid(const Value& x) { return untyped::apply<Relu6>(x + 3) / 6; }

FUSEGRAD_FUNC Value hard_swish(const Value& x) { return x * hard_sigmoid(x); }

FUSEGRAD_FUNC Value softplus(const Value& x, double beta) {
  require_option(std::isnormal(beta), "softplus: beta", beta, "finite and other than 0");
  return untyped::apply<Softplus>(x * beta) / beta;
}

FUSEGRAD_FUNC Value log_sigmoid(const Value& x) { return -untyped::apply<Softplus>(-x); }

FUSEGRAD_FUNC Value step(const Value& x, double threshold) {
  return where(equal(x, x), ir::cast(threshold < x, x->element()), std::numeric_limits<double>::quiet_NaN());
}

FUSEGRAD_FUNC Value glu(const Value& x, std::int64_t axis) {
  const std::size_t index = index_of("glu", x, axis);
  const Size size = x->shape()[index];
  if (!size.divisible_by(2)) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("glu: axis {} of {} has no halves", axis, to_string(x->shape())));
  }
  const auto half = [&](std::int64_t i) { return widened(ir::slice(x, index, size / 2 * i, size / 2)); };
  return converted(half(0) * sigmoid(half(1)), x->element());
}

FUSEGRAD_FUNC Value softmax(const Value& x, std::int64_t axis) {
  const ir::OriginScope origin("softmax");
  const Lines rows("softmax", x, axis);
  const Value weights = exp(x - rows.peak(x));
  return weights / rows.sum(weights);
}

FUSEGRAD_FUNC Value log_softmax(const Value& x, std::int64_t axis) {
  const ir::OriginScope origin("log_softmax");
  const Lines rows("log_softmax", x, axis);
  const Value scores = x - rows.peak(x);
  return scores - log(rows.sum(exp(scores)));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
