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

/// The maximum of each line. Its gradient goes to the first entry that equals it or is NaN, among those that are
/// `inside`, if that has a value.
inline Value first_maximum(const Lines& lines, const Value& x, const Value& inside) {
  const auto rule = [lines, inside](const ir::Chain& c) {
    constexpr double never = std::numeric_limits<std::int32_t>::max();
    const Value& entries = c.operands[0];
    const Value position = inside ? where(inside, lines.positions(), never) : lines.positions();
    const Value found = where(equal(entries, c.result), position,
                              where(equal(entries, entries), scalar(never, ElementType::int32), position));
    return std::vector{where(equal(lines.positions(), lines.reduce(ir::Reduction::min, found)), c.seed, 0)};
  };
  return ir::custom({"max_pool", rule}, lines.reduce(ir::Reduction::max, x), {x});
}

FUSEGRAD_FUNC Value pool(const PoolKind& kind, const Value& x) {
  const ir::OriginScope origin({"pool"});
  const std::string name = fmt::format("{}_pool{}d", kind.largest ? "max" : "avg", kind.axes);
  require_positions(name, x, kind.axes);
  std::vector<Slide> slides;
  for (std::size_t i = 0; i < kind.axes; ++i) {
    require_layout(slides.emplace_back(kind.slide(i)).count(length_of(x, 2 + i)) > 0, name, x,
                   "as large as the kernel");
  }
  const Value cut = windows(widened(x), 2, slides, kind.largest ? -infinity : 0);
  const Lines taps = trailing_lines(name, cut, x->rank());

  Value inside;  // whether a tap is no padding
  if (std::ranges::any_of(slides, &Slide::before)) {
    Dims image = x->shape();
    image[0] = image[1] = 1;
    inside = windows(ir::constant(1.0, {std::move(image), ElementType::boolean}), 2, slides);
  }
  const Value pooled = kind.largest ? first_maximum(taps, cut, inside)
                       : kind.options.count_padding || !inside
                           ? taps.mean(cut)
                           : taps.sum(cut) / taps.sum(ir::cast(inside, cut->element()));
  return converted(taps.finish(pooled), x->element());
}

FUSEGRAD_FUNC Value global_pool(bool largest, const Value& x) {
  const ir::OriginScope origin({"global_pool"});
  const std::string_view name = largest ? "global_max_pool" : "global_avg_pool";
  require_layout(x->rank() > 2, name, x, "[batch, channels, positions...]");
  const Lines positions = trailing_lines(name, x, 2);
  const Value wide = widened(x);
  return converted(positions.finish(largest ? first_maximum(positions, wide, {}) : positions.mean(wide)), x->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
