#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/nn/sliding.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class Interpolation : std::uint8_t {
  nearest,
  linear,  ///< Between the centres of the elements: PyTorch's linear and bilinear without `align_corners`.
};

namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value upsample(const ir::Value& x, PerAxis factor, Interpolation interpolation);

}  // namespace untyped

namespace rule {

template <PerAxis factor>
struct Upsample {
  static constexpr Extents of(Extents x) {
    if ((x.rank != 3 && x.rank != 4) || !factor.suits(x.rank - 2, 1)) return unknown_extents;
    for (std::size_t axis = 2; axis < x.rank; ++axis) x[axis] = times(x[axis], {factor[axis - 2]});
    return x;
  }
};

}  // namespace rule
}  // namespace detail

/// Makes the positions of [batch, channels, length] or [batch, channels, height, width] so many times as dense.
template <PerAxis factor, Expression X>
auto upsample(const X& x, Interpolation interpolation = Interpolation::nearest) {
  using Rule = detail::rule::Upsample<factor>;
  static_assert(detail::fits<Rule, ShapeOf<X>>,
                "upsample: the input must be [batch, channels, positions...], with a factor from 1 on for each axis");
  detail::require_floating<ElementOf<X>>();
  return detail::express<"upsample", detail::ShapeBy<Rule, ShapeOf<X>>, ElementOf<X>>(
      detail::untyped::upsample(x.value(), factor, interpolation), x);
}

namespace nn {

template <PerAxis factor, Interpolation interpolation = Interpolation::nearest>
struct Upsample {
  auto operator()(const Expression auto& x) const { return upsample<factor>(x, interpolation); }
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/upsampling-inl.hpp>
#endif
