#pragma once

#include <fusegrad/dsl/operations/positions.hpp>
#include <fusegrad/nn/pooling.hpp>
#include <numeric>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// Along all axes from `first` on.
inline Lines trailing_lines(std::string_view operation, const Value& x, std::size_t first) {
  std::vector<std::int64_t> axes(x->rank() - first);
  std::iota(axes.begin(), axes.end(), static_cast<std::int64_t>(first));
  return {operation, x, axes};
}

/// The position in each line of the first entry that equals its maximum or is NaN, among those that are `inside`, if
/// that has a value.
inline Value first_maximum(const Lines& lines, const Value& entries, const Value& maximum, const Value& inside) {
  constexpr double never = std::numeric_limits<std::int32_t>::max();
  const Value position = inside ? where(inside, lines.positions(), never) : lines.positions();
  const Value nan = where(equal(entries, entries), scalar(never, ElementType::int32), position);
  return lines.reduce(ir::Reduction::min, where(equal(entries, maximum), position, nan));
}

/// The maximum of each line, whose gradient goes to its `first_maximum`.
inline Value maximum_of(const Lines& lines, const Value& x, const Value& inside) {
  const auto rule = [lines, inside](const ir::Chain& c) {
    return std::vector{
        where(equal(lines.positions(), first_maximum(lines, c.operands[0], c.result, inside)), c.seed, 0)};
  };
  return ir::custom({"max_pool", rule}, lines.reduce(ir::Reduction::max, x), {x});
}

/// The gradient of a pool whose windows overlap. Each position collects from the few windows that hold it.
class OverlappingPool {
 public:
  OverlappingPool(std::vector<Slide> slides, const Value& x) : slides_(std::move(slides)) {
    for (std::size_t i = 0; i < slides_.size(); ++i)
      back_.push_back(phases_.emplace_back(slides_[i], lengths_.emplace_back(x->shape()[2 + i])).back);
  }

  /// `seed` and `winners` have an element for each window. Without `winners`, every tap gets its window's seed.
  [[nodiscard]] Value gradient(const Value& seed, const Value& winners) const {
    const Value taps = tap_numbers();
    const Value counts =
        winners ? equal(around(ir::cast(winners, taps->element())), taps) : taps < static_cast<double>(none());
    const Value terms = where(counts, around(seed), 0);
    const Lines holders = trailing_lines("pool", terms, 2 + (2 * slides_.size()));
    return interleave(holders.finish(holders.sum(terms)), 2, phases_, lengths_);
  }

 private:
  /// One more than the number of any tap.
  [[nodiscard]] std::int64_t none() const {
    std::int64_t count = 1;
    for (const Slide& slide : slides_) count *= slide.taps;
    return count;
  }

  /// [batch, channels, (windows, 1)..., holders...]
  [[nodiscard]] Value around(const Value& x) const {
    Value cut = windows(x, 2, back_);
    for (std::size_t i = 0; i < slides_.size(); ++i) cut = with_axis(cut, 3 + (2 * i));
    return cut;
  }

  /// [(1, phases)..., holders...]: which tap of the holder a position is, or `none`.
  [[nodiscard]] Value tap_numbers() const {
    const std::size_t rank = 3 * slides_.size();
    const auto number = [](std::int64_t value) { return scalar(value, ElementType::int32); };
    const auto along = [&](std::int64_t count, std::size_t axis) {
      return laid_along(ir::iota(count, ElementType::int32), axis, rank);
    };
    Value tap = number(0);
    Value exists = scalar(1.0, ElementType::boolean);
    for (std::size_t i = 0; i < slides_.size(); ++i) {
      const Slide& slide = slides_[i];
      const Value behind = number(back_[i].taps - 1) - along(back_[i].taps, (2 * slides_.size()) + i);
      const Value offset = (behind * number(slide.stride * back_[i].dilation)) + along(slide.stride, (2 * i) + 1) -
                           number(phases_[i].lead);
      const Value own = offset / number(slide.dilation);
      exists = both(both(exists, equal(own * number(slide.dilation), offset)),
                    both(number(-1) < own, own < number(slide.taps)));
      tap = (tap * number(slide.taps)) + own;
    }
    return ir::cast(where(exists, tap, number(none())),
                    std::in_range<std::uint8_t>(none()) ? ElementType::uint8 : ElementType::int32);
  }

  std::vector<Slide> slides_;
  Dims lengths_;
  std::vector<Phases> phases_;
  std::vector<Slide> back_;
};

/// The maximum or the sum of each window.
inline Value reduce_windows(const PoolKind& kind, const Value& x, const std::vector<Slide>& slides,
                            const Value& inside) {
  const auto cut = [largest = kind.largest, slides](const Value& image) {
    return windows(image, 2, slides, largest ? -infinity : 0);
  };
  const Value entries = cut(x);
  const Lines taps = trailing_lines("pool", entries, x->rank());
  if (std::ranges::all_of(slides, [](const Slide& slide) { return slide.span() <= slide.stride; }))
    return taps.finish(kind.largest ? maximum_of(taps, entries, inside) : taps.sum(entries));
  const auto rule = [largest = kind.largest, cut, taps, inside, pool = OverlappingPool(slides, x)](const ir::Chain& c) {
    if (!largest) return std::vector{pool.gradient(c.seed, {})};
    const Value own = cut(c.operands[0]);
    return std::vector{pool.gradient(c.seed, taps.finish(first_maximum(taps, own, taps.peak(own), inside)))};
  };
  return ir::custom({"pool", rule},
                    taps.finish(taps.reduce(kind.largest ? ir::Reduction::max : ir::Reduction::sum, entries)), {x});
}

/// Whether each tap lies in the image, once that has grown by these widths. No value if all do.
inline Value taps_inside(const Value& x, std::vector<Slide> slides, PerAxis before, PerAxis after) {
  Dims image = x->shape();
  image[0] = image[1] = 1;
  for (std::size_t i = 0; i < slides.size(); ++i) {
    image[2 + i] = image[2 + i] + (before[i] + after[i]);
    slides[i].before -= before[i];
    slides[i].after -= after[i];
  }
  if (std::ranges::none_of(slides, &Slide::before) && std::ranges::none_of(slides, &Slide::after)) return {};
  return windows(ir::constant(1.0, {std::move(image), ElementType::boolean}), 2, slides);
}

inline Value pool_adaptively(bool largest, const Value& x, std::size_t axis, std::int64_t count) {
  const Size length = x->shape()[axis];
  const auto tap_axis = static_cast<std::int64_t>(axis) + 1;
  if (length.divisible_by(count)) {
    const Value entries = split_axis(x, axis, {count, length / count});
    const Lines taps("pool", entries, tap_axis);
    return taps.finish(largest ? maximum_of(taps, entries, {}) : taps.mean(entries));
  }
  constexpr ElementType wide = ElementType::int64;
  const Size most_taps = floor_div(length, count) + 2;
  const auto divisor = static_cast<double>(count);
  const Value i = laid_along(ir::iota(count, wide), axis, x->rank() + 1);
  const Value start = i * ir::size_of(length, wide) / divisor;
  const Value end = (((i + 1) * ir::size_of(length, wide)) + (divisor - 1)) / divisor;
  const Value source = start + laid_along(ir::iota(most_taps, wide), axis + 1, x->rank() + 1);
  const Value line = ir::merge_axes(minimum(source, end - 1), axis);
  const Value entries = split_axis(ir::gather(x, ir::broadcast(line, resized(x->shape(), axis, line->count())), axis),
                                   axis, {count, most_taps});
  const Lines taps("pool", entries, tap_axis);
  return taps.finish(largest ? maximum_of(taps, entries, {})
                             : taps.sum(where(source < end, entries, 0)) / ir::cast(end - start, x->element()));
}

FUSEGRAD_FUNC Value pool(const PoolKind& kind, const Value& x) {
  const ir::OriginScope origin("pool");
  const std::string name = fmt::format("{}_pool{}d", kind.largest ? "max" : "avg", kind.axes);
  require_positions(name, x, kind.axes);
  std::vector<Slide> slides;
  double taps = 1;
  for (std::size_t i = 0; i < kind.axes; ++i) {
    require_layout(slides.emplace_back(kind.slide(i)).count(x->shape()[2 + i]) != 0, name, x, "as large as the kernel");
    taps *= static_cast<double>(slides.back().taps);
  }
  const Value inside = taps_inside(x, slides, 0, 0);
  const Value reduced = reduce_windows(kind, widened(x), slides, inside);
  if (kind.largest) return converted(reduced, x->element());
  const Value counted =
      kind.options.count_padding ? taps_inside(x, slides, kind.options.padding, kind.padding_after()) : inside;
  if (!counted) return converted(reduced / taps, x->element());
  const Lines lines = trailing_lines(name, counted, x->rank());
  return converted(reduced / lines.finish(lines.sum(ir::cast(counted, reduced->element()))), x->element());
}

FUSEGRAD_FUNC Value adaptive_pool(bool largest, const Value& x, Numbers sizes) {
  const ir::OriginScope origin("pool");
  const std::string_view name = largest ? "adaptive_max_pool" : "adaptive_avg_pool";
  require_image(name, x, sizes.size());
  Value y = widened(x);
  // From the last axis on, so that the first of tied maxima is the first in row-major order.
  for (std::size_t i = sizes.size(); i-- > 0;) y = pool_adaptively(largest, y, 2 + i, sizes[i]);
  return converted(y, x->element());
}

FUSEGRAD_FUNC Value global_pool(bool largest, const Value& x) {
  const ir::OriginScope origin("global_pool");
  const std::string_view name = largest ? "global_max_pool" : "global_avg_pool";
  require_layout(x->rank() > 2, name, x, "[batch, channels, positions...]");
  const Lines positions = trailing_lines(name, x, 2);
  const Value wide = widened(x);
  return converted(positions.finish(largest ? maximum_of(positions, wide, {}) : positions.mean(wide)), x->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
