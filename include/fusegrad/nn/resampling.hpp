// Images [batch, channels, positions...] at other positions than their own, with one to three axes of those.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class Interpolation : std::uint8_t {
  nearest,
  linear,  ///< Along each axis: PyTorch's linear, bilinear and trilinear.
  cubic,   ///< Keys's kernel with a = -0.75: PyTorch's bicubic.
};

/// What lies outside an image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct ResizeOptions {
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;  ///< The centres of the outermost elements stay in place, and not their outer edges.
};

struct GridSampleOptions {
  Interpolation mode = Interpolation::linear;
  GridPadding padding = GridPadding::zeros;
  bool align_corners = false;  ///< -1 and 1 are the centres of the outermost elements, and not their outer edges.
};

struct AffineGridOptions {
  bool align_corners = false;
};

namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value resize(const ir::Value& x, const Dims& sizes, const ResizeOptions& options);
FUSEGRAD_FUNC ir::Value grid_sample(const ir::Value& x, const ir::Value& grid, const GridSampleOptions& options);
FUSEGRAD_FUNC ir::Value affine_grid(const ir::Value& theta, const Dims& sizes, bool align_corners);

}  // namespace untyped

namespace rule {

/// The axes of positions get these sizes.
struct Resample {
  static constexpr Extents of(const Extents& x, const Extents& sizes) {
    return sizes.rank >= 1 && sizes.rank <= 3 && x.rank == 2 + sizes.rank ? splice(x, 2, x.rank, sizes)
                                                                          : unknown_extents;
  }
};

struct GridSample {
  static constexpr Extents of(const Extents& x, const Extents& grid) {
    const bool holds = x.rank >= 3 && grid.rank == x.rank && grid[0] == x[0] &&
                       grid[grid.rank - 1] == Extent{static_cast<std::int64_t>(x.rank) - 2};
    return holds ? Resample::of(x, splice(leading(grid, grid.rank - 1), 0, 1, {})) : unknown_extents;
  }
};

struct AffineGrid {
  static constexpr Extents of(const Extents& theta, const Extents& sizes) {
    const auto axes = static_cast<std::int64_t>(sizes.rank);
    const bool holds =
        axes >= 1 && axes <= 3 && theta.rank == 3 && theta[1] == Extent{axes} && theta[2] == Extent{axes + 1};
    return holds ? splice(leading(theta, 2), 1, 1, sizes) : unknown_extents;
  }
};

}  // namespace rule
}  // namespace detail

/// As PyTorch's `interpolate`, without antialiasing. Each of the `sizes` is any that a `Shape` can have.
template <SizeArgument auto... sizes, Expression X>
auto resize(const X& x, const ResizeOptions& options = {}, Sizes named = {}, FUSEGRAD_CALLER) {
  using Rule = detail::rule::Resample;
  detail::require_floating<ElementOf<X>>();
  static_assert(detail::fits<Rule, ShapeOf<X>, Shape<sizes...>>,
                "resize: the input must be [batch, channels, positions...], with a size for each axis of positions");
  named.learn(ShapeOf<X>::value, x.shape());
  return detail::express<"resize", detail::ShapeBy<Rule, ShapeOf<X>, Shape<sizes...>>, ElementOf<X>>(
      detail::untyped::resize(x.value(), named.resolve(Shape<sizes...>::value), options), x);
}

/// `x` at the points of `grid` [batch, positions..., axes]. A point is (x, y) or (x, y, z), where x runs along the last
/// axis of the image, and the image spans [-1, 1].
template <Expression X, Expression Grid>
auto grid_sample(const X& x, const Grid& grid, const GridSampleOptions& options = {}, FUSEGRAD_CALLER) {
  using Rule = detail::rule::GridSample;
  detail::require_floating<ElementOf<X>>();
  detail::require_same_elements<ElementOf<X>, ElementOf<Grid>>();
  static_assert(detail::fits<Rule, ShapeOf<X>, ShapeOf<Grid>>,
                "grid_sample: an image [batch, channels, h, w] takes a grid [batch, h, w, 2], and a volume one with 3");
  return detail::express<"grid_sample", detail::ShapeBy<Rule, ShapeOf<X>, ShapeOf<Grid>>, ElementOf<X>>(
      detail::untyped::grid_sample(x.value(), grid.value(), options), x, grid);
}

/// The grid of these `sizes` for the affine maps `theta`, which are [batch, 2, 3] or [batch, 3, 4].
template <SizeArgument auto... sizes, Expression Theta>
auto affine_grid(const Theta& theta, const AffineGridOptions& options = {}, const Sizes& named = {}, FUSEGRAD_CALLER) {
  using Rule = detail::rule::AffineGrid;
  detail::require_floating<ElementOf<Theta>>();
  static_assert(detail::fits<Rule, ShapeOf<Theta>, Shape<sizes...>>,
                "affine_grid: theta must be [batch, 2, 3] for a height and a width, or [batch, 3, 4] with a depth");
  return detail::express<"affine_grid", detail::ShapeBy<Rule, ShapeOf<Theta>, Shape<sizes...>>, ElementOf<Theta>>(
      detail::untyped::affine_grid(theta.value(), named.resolve(Shape<sizes...>::value), options.align_corners), theta);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/resampling-inl.hpp>
#endif
