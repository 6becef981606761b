// Pools over [batch, channels, positions...], for one to three axes of those. A maximum gives its whole gradient to the
// first entry that attains it, in row-major order, and never to padding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/nn/resampling.hpp>
#include <fusegrad/nn/sliding.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// A template argument, since it decides the shape of the result.
struct PoolOptions {
  PerAxis stride = 0;                      ///< 0 stands for the size of the kernel.
  PerAxis padding = 0;                     ///< At most half the kernel.
  PerAxis padding_after = PerAxis::unset;  ///< Another width for the far end, below the kernel's.
  PerAxis dilation = 1;
  bool ceil_mode = false;     ///< A last window may reach beyond the padding, if it starts in the input.
  bool count_padding = true;  ///< Whether an average divides by the padded positions too.
};

namespace detail {

struct PoolKind {
  std::size_t axes;
  bool largest;
  PerAxis kernel;
  PoolOptions options;

  [[nodiscard]] constexpr PerAxis padding_after() const {
    return options.padding_after == PerAxis::unset ? options.padding : options.padding_after;
  }

  [[nodiscard]] constexpr Slide slide(std::size_t axis) const {
    Slide slide{kernel[axis], options.stride[axis] == 0 ? kernel[axis] : options.stride[axis], options.dilation[axis],
                options.padding[axis], padding_after()[axis]};
    if (options.ceil_mode) slide.after = std::min(slide.after + slide.stride, slide.span()) - 1;
    return slide;
  }
  [[nodiscard]] constexpr bool is_valid() const {
    bool valid = kernel.suits(axes, 1) && options.stride.suits(axes, 0) && options.dilation.suits(axes, 1) &&
                 options.padding.suits(axes, 0) && padding_after().suits(axes, 0);
    for (std::size_t axis = 0; valid && axis < axes; ++axis)
      valid = 2 * options.padding[axis] <= kernel[axis] && padding_after()[axis] < kernel[axis];
    return valid;
  }
};

namespace untyped {

FUSEGRAD_FUNC ir::Value pool(const PoolKind& kind, const ir::Value& x);
FUSEGRAD_FUNC ir::Value adaptive_pool(bool largest, const ir::Value& x, Numbers sizes);
FUSEGRAD_FUNC ir::Value global_pool(bool largest, const ir::Value& x);

}  // namespace untyped

namespace rule {

template <PoolKind kind>
struct Pool {
  static constexpr Extents of(Extents x) {
    if (!kind.is_valid() || x.rank != 2 + kind.axes) return unknown_extents;
    for (std::size_t i = 0; i < kind.axes; ++i) {
      if (!slide(x[2 + i], kind.slide(i))) return unknown_extents;
    }
    return x;
  }
};

struct GlobalPool {
  static constexpr Extents of(const Extents& x) { return x.rank > 2 ? leading(x, 2) : unknown_extents; }
};

}  // namespace rule

template <PoolKind kind, Expression X>
auto pool(const X& x) {
  static_assert(kind.is_valid(), "pool: kernel and dilation start at 1, and the padding is at most half the kernel");
  static_assert(!kind.is_valid() || fits<rule::Pool<kind>, ShapeOf<X>>,
                "pool: the input must be [batch, channels, positions...], with room for the kernel");
  require_floating<ElementOf<X>>();
  return express<"pool", ShapeBy<rule::Pool<kind>, ShapeOf<X>>, ElementOf<X>>(untyped::pool(kind, x.value()), x);
}

template <Expression X>
auto global_pool(bool largest, const X& x) {
  static_assert(fits<rule::GlobalPool, ShapeOf<X>>, "global pool: the input must be [batch, channels, positions...]");
  require_floating<ElementOf<X>>();
  return express<"global_pool", ShapeBy<rule::GlobalPool, ShapeOf<X>>, ElementOf<X>>(
      untyped::global_pool(largest, x.value()), x);
}

template <bool largest, int... sizes, Expression X>
auto adaptive_pool(const X& x) {
  static_assert(
      fits<rule::Resample, ShapeOf<X>, Shape<sizes...>> && ((sizes > 0) && ...),
      "adaptive pool: the input must be [batch, channels, positions...], with a size from 1 on for each axis");
  require_floating<ElementOf<X>>();
  return express<"adaptive_pool", ShapeBy<rule::Resample, ShapeOf<X>, Shape<sizes...>>, ElementOf<X>>(
      untyped::adaptive_pool(largest, x.value(), At<sizes...>::value), x);
}

template <PoolKind kind>
struct PoolLayer {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return detail::pool<kind>(x); }
};

}  // namespace detail

template <PerAxis kernel, PoolOptions options = PoolOptions{}, Expression X>
auto max_pool1d(const X& x, FUSEGRAD_CALLER) {
  return detail::pool<detail::PoolKind{1, true, kernel, options}>(x);
}
template <PerAxis kernel, PoolOptions options = PoolOptions{}, Expression X>
auto max_pool2d(const X& x, FUSEGRAD_CALLER) {
  return detail::pool<detail::PoolKind{2, true, kernel, options}>(x);
}
template <PerAxis kernel, PoolOptions options = PoolOptions{}, Expression X>
auto max_pool3d(const X& x, FUSEGRAD_CALLER) {
  return detail::pool<detail::PoolKind{3, true, kernel, options}>(x);
}
template <PerAxis kernel, PoolOptions options = PoolOptions{}, Expression X>
auto avg_pool1d(const X& x, FUSEGRAD_CALLER) {
  return detail::pool<detail::PoolKind{1, false, kernel, options}>(x);
}
template <PerAxis kernel, PoolOptions options = PoolOptions{}, Expression X>
auto avg_pool2d(const X& x, FUSEGRAD_CALLER) {
  return detail::pool<detail::PoolKind{2, false, kernel, options}>(x);
}
template <PerAxis kernel, PoolOptions options = PoolOptions{}, Expression X>
auto avg_pool3d(const X& x, FUSEGRAD_CALLER) {
  return detail::pool<detail::PoolKind{3, false, kernel, options}>(x);
}

/// These two give each axis of positions a size. Result i of m, for an input of n, covers the positions from
/// floor(i n / m) to below ceil((i + 1) n / m).
template <int... sizes, Expression X>
auto adaptive_max_pool(const X& x, FUSEGRAD_CALLER) {
  return detail::adaptive_pool<true, sizes...>(x);
}
template <int... sizes, Expression X>
auto adaptive_avg_pool(const X& x, FUSEGRAD_CALLER) {
  return detail::adaptive_pool<false, sizes...>(x);
}

/// These two take any number of axes of positions, and give [batch, channels].
template <Expression X>
auto global_max_pool(const X& x, FUSEGRAD_CALLER) {
  return detail::global_pool(true, x);
}
template <Expression X>
auto global_avg_pool(const X& x, FUSEGRAD_CALLER) {
  return detail::global_pool(false, x);
}

namespace nn {

template <PerAxis kernel, PoolOptions options = PoolOptions{}>
struct MaxPool1d : detail::PoolLayer<detail::PoolKind{1, true, kernel, options}> {};
template <PerAxis kernel, PoolOptions options = PoolOptions{}>
struct MaxPool2d : detail::PoolLayer<detail::PoolKind{2, true, kernel, options}> {};
template <PerAxis kernel, PoolOptions options = PoolOptions{}>
struct MaxPool3d : detail::PoolLayer<detail::PoolKind{3, true, kernel, options}> {};
template <PerAxis kernel, PoolOptions options = PoolOptions{}>
struct AvgPool1d : detail::PoolLayer<detail::PoolKind{1, false, kernel, options}> {};
template <PerAxis kernel, PoolOptions options = PoolOptions{}>
struct AvgPool2d : detail::PoolLayer<detail::PoolKind{2, false, kernel, options}> {};
template <PerAxis kernel, PoolOptions options = PoolOptions{}>
struct AvgPool3d : detail::PoolLayer<detail::PoolKind{3, false, kernel, options}> {};

template <int... sizes>
struct AdaptiveMaxPool {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return adaptive_max_pool<sizes...>(x); }
};
template <int... sizes>
struct AdaptiveAvgPool {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return adaptive_avg_pool<sizes...>(x); }
};

struct GlobalMaxPool {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return global_max_pool(x); }
};
struct GlobalAvgPool {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return global_avg_pool(x); }
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/pooling-inl.hpp>
#endif
