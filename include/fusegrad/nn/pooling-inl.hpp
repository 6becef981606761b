#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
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

FUSEGRAD_FUNC Value pool(const PoolKind& kind, const Value& x) {
  const ir::OriginScope origin({"pool"});
  const std::string name = fmt::format("{}_pool{}d", kind.largest ? "max" : "avg", kind.axes);
  require_positions(name, x, kind.axes);
  std::vector<Slide> slides;
  double taps = 1;
  for (std::size_t i = 0; i < kind.axes; ++i) {
    require_layout(slides.emplace_back(kind.slide(i)).count(x->shape()[2 + i]) != 0, name, x, "as large as the kernel");
    taps *= static_cast<double>(slides.back().taps);
  }
  Value inside;  // whether a tap is no padding
  if (std::ranges::any_of(slides, &Slide::before)) {
    Dims image = x->shape();
    image[0] = image[1] = 1;
    inside = windows(ir::constant(1.0, {std::move(image), ElementType::boolean}), 2, slides);
  }
  const Value reduced = reduce_windows(kind, widened(x), slides, inside);
  if (kind.largest) return converted(reduced, x->element());
  if (kind.options.count_padding || !inside) return converted(reduced / taps, x->element());
  const Lines lines = trailing_lines(name, inside, x->rank());
  return converted(reduced / lines.finish(lines.sum(ir::cast(inside, reduced->element()))), x->element());
}

FUSEGRAD_FUNC Value global_pool(bool largest, const Value& x) {
  const ir::OriginScope origin({"global_pool"});
  const std::string_view name = largest ? "global_max_pool" : "global_avg_pool";
  require_layout(x->rank() > 2, name, x, "[batch, channels, positions...]");
  const Lines positions = trailing_lines(name, x, 2);
  const Value wide = widened(x);
  return converted(positions.finish(largest ? maximum_of(positions, wide, {}) : positions.mean(wide)), x->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
