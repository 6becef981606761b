#pragma once

#include <fusegrad/dsl/operations/positions.hpp>
#include <fusegrad/dsl/operations/remainders.hpp>
#include <fusegrad/nn/resampling.hpp>
#include <fusegrad/nn/sliding.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {
namespace resampling {

/// One of the elements along an axis that a point is interpolated from.
struct Tap {
  double offset;  ///< From the element at or before the point.
  Value weight;
};

/// For points that lie `t` beyond an element.
inline std::vector<Tap> taps_of(Interpolation mode, const Value& t) {
  if (mode == Interpolation::nearest) return {{0, {}}};
  if (mode == Interpolation::linear) return {{0, 1 - t}, {1, t}};
  constexpr double a = -0.75;
  const auto inner = [](const Value& d) { return ((((a + 2) * d) - (a + 3)) * d * d) + 1; };
  const auto outer = [](const Value& d) { return a * d * (1 - d) * (1 - d); };
  return {{-1, outer(t)}, {0, inner(t)}, {1, inner(1 - t)}, {2, outer(1 - t)}};
}

inline Value weighted(const Value& x, const Value& weight) { return weight ? x * weight : x; }

/// Each new element's place among the old is a fraction of integers, so none falls on the wrong side of an old one.
inline Value resize_axis(const Value& x, std::size_t axis, Size size, const ResizeOptions& options) {
  constexpr ElementType wide = ElementType::int64;
  const Value from = ir::size_of(x->shape()[axis], wide);
  const Value to = ir::size_of(size, wide);
  const Value i = laid_along(ir::iota(size, wide), axis, x->rank());
  Value numerator = options.align_corners ? i * (from - 1) : (((2 * i) + 1) * from) - to;
  const Value denominator = options.align_corners ? maximum(to - 1, 1) : 2 * to;
  if (options.mode == Interpolation::nearest) numerator = 2 * i * from;
  if (options.mode == Interpolation::linear) numerator = maximum(numerator, 0);
  const Value before = ((numerator + denominator) / denominator) - 1;
  const Value t = ir::cast(numerator - (before * denominator), x->element()) / ir::cast(denominator, x->element());
  Value total;
  for (const auto& [offset, weight] : taps_of(options.mode, t)) {
    const Value source = ir::cast(minimum(maximum(before + offset, 0), from - 1), ElementType::int32);
    const Value term = weighted(ir::gather(x, ir::broadcast(source, resized(x->shape(), axis, size)), axis), weight);
    total = total ? total + term : term;
  }
  return total;
}

/// One axis of an image that a grid samples. Coordinates count its elements.
class Axis {
 public:
  Axis(Size size, ElementType real, const GridSampleOptions& options)
      : last_(ir::size_of(size - 1, real)), options_(options) {}

  [[nodiscard]] Value coordinate(const Value& point) const {
    const Value own = options_.align_corners ? (point + 1) / 2 * last_ : (((point + 1) * (last_ + 1)) - 1) / 2;
    constexpr double reach = 4;  // further out every tap is padding, and an infinity would make a NaN
    if (options_.padding != GridPadding::zeros && options_.mode != Interpolation::cubic) return padded(own);
    return options_.padding == GridPadding::reflection ? own
                                                       : clipped(own, scalar(-reach, own->element()), last_ + reach);
  }

  /// The element that stands for a tap, and whether the tap counts. No value means that it does.
  [[nodiscard]] std::pair<Value, Value> source(const Value& tap) const {
    const Value own = options_.mode == Interpolation::cubic ? padded(tap) : tap;
    const Value inside = maximum(minimum(own, last_), 0);
    const Value is_outside = maximum(own < 0, last_ < own);  // false for a NaN, whose weight then shows it
    return {ir::cast(inside, ElementType::int32),
            options_.padding == GridPadding::zeros ? equal(is_outside, 0) : Value()};
  }

 private:
  /// A NaN passes. As in PyTorch, the gradient on the bounds is 0.
  static Value clipped(const Value& x, const Value& low, const Value& high) {
    constexpr auto at_most = ir::Arithmetic::less_equal;
    return where(combine(at_most, x, low), low, where(combine(at_most, high, x), high, x));
  }

  [[nodiscard]] Value padded(Value x) const {
    if (options_.padding == GridPadding::zeros) return x;
    if (options_.padding == GridPadding::reflection) {
      const double margin = options_.align_corners ? 0 : 0.5;
      const Value span = maximum(last_ + (2 * margin), 1);
      const Value phase = untyped::apply<Fmod>(abs(x + margin), 2 * span);
      x = where(phase < span, phase, (2 * span) - phase) - margin;
    }
    return clipped(x, scalar(0.0, x->element()), last_);
  }

  Value last_;
  GridSampleOptions options_;
};

/// A tap along all the axes so far. The other two members may have no value.
struct Corner {
  Value position;
  Value weight{};
  Value counts{};
};

inline std::vector<Corner> corners_of(const Value& x, const Value& points, const GridSampleOptions& options) {
  const std::size_t axes = x->rank() - 2;
  std::vector<Corner> corners{{scalar(0.0, ElementType::int32)}};
  for (std::size_t i = 0; i < axes; ++i) {
    const Axis axis(x->shape()[2 + i], points->element(), options);
    const Value at = axis.coordinate(ir::slice(points, 1, static_cast<std::int64_t>(axes - 1 - i), 1));
    const Value before = options.mode == Interpolation::nearest ? untyped::apply<Round>(at) : untyped::apply<Floor>(at);
    std::vector<Corner> more;
    for (const auto& [offset, share] : taps_of(options.mode, at - before)) {
      const auto [source, counts] = axis.source(before + offset);
      const Value weight = share ? share : where(equal(at, at), 1, before);
      for (const Corner& corner : corners) {
        more.push_back({(corner.position * position(x->shape()[2 + i])) + source, weighted(weight, corner.weight),
                        corner.counts ? both(corner.counts, counts) : counts});
      }
    }
    corners = std::move(more);
  }
  return corners;
}

}  // namespace resampling

FUSEGRAD_FUNC Value resize(const Value& x, const Dims& sizes, const ResizeOptions& options) {
  const ir::OriginScope origin("resize");
  require_image("resize", x, sizes.size());
  if (options.align_corners && options.mode == Interpolation::nearest)
    throw Error(ErrorCode::invalid_option, "resize: align_corners is for the linear and cubic modes");
  Value y = ir::reshape(widened(x), x->shape());
  for (std::size_t i = sizes.size(); i-- > 0;) {
    if (sizes[i] != x->shape()[2 + i]) y = resampling::resize_axis(y, 2 + i, sizes[i], options);
  }
  return converted(y, x->element());
}

FUSEGRAD_FUNC Value grid_sample(const Value& x, const Value& grid, const GridSampleOptions& options) {
  const ir::OriginScope origin("grid_sample");
  require_positions("grid_sample", x, std::clamp<std::size_t>(x->rank(), 3, 5) - 2);
  const Size batch = x->shape()[0];
  const Size area = element_count(std::span(x->shape()).subspan(2));
  const auto axes = static_cast<std::int64_t>(x->rank()) - 2;
  require_layout(area != 0 && std::in_range<std::int32_t>(area.factor()), "grid_sample", x, "of 1 to 2^31 positions");
  if (grid->rank() != x->rank() || grid->shape()[0] != batch || grid->shape().back() != axes) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("grid_sample: {} is no grid for the input {}",
                                                       to_string(grid->shape()), to_string(x->shape())));
  }
  const Dims sizes(grid->shape().begin() + 1, grid->shape().end() - 1);
  const Value points = ir::transpose(ir::reshape(widened(grid), {batch, element_count(sizes), axes}));
  const Value image = ir::reshape(widened(x), {batch, x->shape()[1], area});
  Value total;
  for (const auto& [source, weight, counts] : resampling::corners_of(x, points, options)) {
    const Value read = ir::gather(image, ir::broadcast(source, resized(image->shape(), 2, element_count(sizes))), 2);
    const Value term = (counts ? where(counts, read, 0) : read) * weight;
    total = total ? total + term : term;
  }
  return converted(split_axis(total, 2, sizes), x->element());
}

FUSEGRAD_FUNC Value affine_grid(const Value& theta, const Dims& sizes, bool align_corners) {
  const std::int64_t axes = std::ssize(sizes);
  require_layout(theta->rank() == 3 && theta->shape()[1] == axes && theta->shape()[2] == axes + 1, "affine_grid", theta,
                 fmt::format("[batch, {}, {}]", axes, axes + 1));
  const Value maps = widened(theta);
  const auto column = [&](std::int64_t j) {
    return split_axis(ir::transpose(ir::slice(maps, 2, j, 1)), 1, Dims(sizes.size(), 1));
  };
  Value grid = column(axes);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const Value n = ir::size_of(sizes[i], maps->element());
    const Value centred = (2 * ir::iota(sizes[i], maps->element())) - (n - 1);
    const Value line = laid_along(centred / (align_corners ? maximum(n - 1, 1) : n), 1 + i, grid->rank());
    grid = grid + (column(axes - 1 - static_cast<std::int64_t>(i)) * line);
  }
  return converted(grid, theta->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
