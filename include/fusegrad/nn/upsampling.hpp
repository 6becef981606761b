#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/nn/resampling.hpp>
#include <fusegrad/nn/sliding.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value upsample(const ir::Value& x, PerAxis factor, Interpolation interpolation);
FUSEGRAD_FUNC ir::Value pixel_shuffle(const ir::Value& x, std::int64_t factor);
FUSEGRAD_FUNC ir::Value pixel_unshuffle(const ir::Value& x, std::int64_t factor);

}  // namespace untyped

namespace rule {

template <PerAxis factor>
struct Upsample {
  static constexpr Extents of(Extents x) {
    if (x.rank < 3 || x.rank > 5 || !factor.suits(x.rank - 2, 1)) return unknown_extents;
    for (std::size_t axis = 2; axis < x.rank; ++axis) x[axis] = times(x[axis], {factor[axis - 2]});
    return x;
  }
};

/// The numbers are the numerator and the denominator of the ratio by which the height and the width grow.
struct Shuffle {
  static constexpr Extents of(Extents x, Numbers ratio) {
    if (ratio[0] < 1 || ratio[1] < 1) return unknown_extents;
    x = Scale::of(x, std::array<std::int64_t, 3>{-3, ratio[1] * ratio[1], ratio[0] * ratio[0]});
    for (const std::int64_t axis : {-2, -1}) x = Scale::of(x, std::array{axis, ratio[0], ratio[1]});
    return x;
  }
};

}  // namespace rule
}  // namespace detail

/// Makes the positions of [batch, channels, positions...] so many times as dense.
template <PerAxis factor, Expression X>
auto upsample(const X& x, Interpolation interpolation = Interpolation::nearest, FUSEGRAD_CALLER) {
  using Rule = detail::rule::Upsample<factor>;
  static_assert(detail::fits<Rule, ShapeOf<X>>,
                "upsample: the input must be [batch, channels, positions...], with a factor from 1 on for each axis");
  detail::require_floating<ElementOf<X>>();
  return detail::express<"upsample", detail::ShapeBy<Rule, ShapeOf<X>>, ElementOf<X>>(
      detail::untyped::upsample(x.value(), factor, interpolation), x);
}

/// From [..., channels * factor^2, height, width] to [..., channels, height * factor, width * factor].
template <int factor, Expression X>
auto pixel_shuffle(const X& x, FUSEGRAD_CALLER) {
  using Ratio = detail::At<factor, 1>;
  static_assert(detail::fits<detail::rule::Shuffle, ShapeOf<X>, Ratio>,
                "pixel_shuffle: the input must be [..., channels, height, width], and factor^2 divide the channels");
  return detail::express<"pixel_shuffle", detail::ShapeBy<detail::rule::Shuffle, ShapeOf<X>, Ratio>, ElementOf<X>>(
      detail::untyped::pixel_shuffle(x.value(), factor), x);
}

/// Its inverse.
template <int factor, Expression X>
auto pixel_unshuffle(const X& x, FUSEGRAD_CALLER) {
  using Ratio = detail::At<1, factor>;
  static_assert(
      detail::fits<detail::rule::Shuffle, ShapeOf<X>, Ratio>,
      "pixel_unshuffle: the input must be [..., channels, height, width], and the factor divide the last two");
  return detail::express<"pixel_unshuffle", detail::ShapeBy<detail::rule::Shuffle, ShapeOf<X>, Ratio>, ElementOf<X>>(
      detail::untyped::pixel_unshuffle(x.value(), factor), x);
}

namespace nn {

template <int factor>
struct PixelShuffle {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return pixel_shuffle<factor>(x); }
};

template <PerAxis factor, Interpolation interpolation = Interpolation::nearest>
struct Upsample {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return upsample<factor>(x, interpolation); }
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/upsampling-inl.hpp>
#endif
