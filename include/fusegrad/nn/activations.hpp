#pragma once

#include <cmath>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/gradient.hpp>
#include <fusegrad/dsl/math.hpp>
#include <fusegrad/dsl/reductions.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

// Both derivatives are written in the result, so the backward pass needs only the activation in memory.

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

struct Sigmoid {
  static constexpr Name name = "sigmoid";
  static constexpr std::string_view opencl = "({T})1 / (({T})1 + exp(-{0}))";
  static double host(double x) { return 1 / (1 + std::exp(-x)); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * (d.result * (1 - d.result));
  }
};

/// Scores whose exponentials cannot overflow. What uses them does not depend on the shift, so neither does a gradient.
template <int axis, Element T>
AnyTensor<T> below_maximum(const AnyTensor<T>& scores) {
  return scores - stop_gradient(fusegrad::max<axis>(scores, keep_dims));
}

/// `x` as scores to normalise along `axis`.
template <int axis, Expression X>
AnyTensor<ElementOf<X>> scores_along(const X& x) {
  static_assert(fits<rule::Reduce<true>, ShapeOf<X>, At<axis>>, "softmax: the axis does not exist in this shape");
  return below_maximum<axis>(detail::erase(x));
}

}  // namespace detail

/// A NaN passes, and the gradient at 0 is 0.
template <Expression X>
auto relu(const X& x) {
  return elementwise<detail::Relu>(x);
}

template <Expression X>
auto sigmoid(const X& x) {
  return elementwise<detail::Sigmoid>(x);
}

template <int axis = -1, Expression X>
auto softmax(const X& x) {
  const AnyTensor<ElementOf<X>> weights = fusegrad::exp(detail::scores_along<axis>(x));
  const auto shares = weights / sum<axis>(weights, keep_dims);
  return detail::express<"softmax", ShapeOf<X>, ElementOf<X>, detail::At<axis>>(shares.value(), x);
}

template <int axis = -1, Expression X>
auto log_softmax(const X& x) {
  const AnyTensor<ElementOf<X>> scores = detail::scores_along<axis>(x);
  const auto logarithms = scores - fusegrad::log(sum<axis>(fusegrad::exp(scores), keep_dims));
  return detail::express<"log_softmax", ShapeOf<X>, ElementOf<X>, detail::At<axis>>(logarithms.value(), x);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
