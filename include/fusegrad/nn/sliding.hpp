// Windows that slide over the positions of a sequence, an image or a volume: the geometry of convolutions and pools.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/types/shape_rules.hpp>
#include <fusegrad/ir/node.hpp>
#include <limits>
#include <span>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

/// One number for all axes of positions, `{height, width}`, or `{depth, height, width}`.
struct PerAxis {
  static constexpr std::int64_t unset = std::numeric_limits<std::int64_t>::min();

  constexpr PerAxis(std::int64_t all) : numbers{all, all, all} {}  // NOLINT(*-explicit-*)
  constexpr PerAxis(std::int64_t height, std::int64_t width)
      : numbers{height, width, height == width ? width : unset} {}
  constexpr PerAxis(std::int64_t depth, std::int64_t height, std::int64_t width) : numbers{depth, height, width} {}

  constexpr std::int64_t operator[](std::size_t axis) const { return numbers.at(axis); }
  friend constexpr bool operator==(const PerAxis&, const PerAxis&) = default;

  /// Whether it suits so many axes, and no number is below `least`.
  [[nodiscard]] constexpr bool suits(std::size_t axes, std::int64_t least) const {
    const bool has_enough = *this == numbers[0] || axes == (numbers[2] == unset ? 2 : 3);
    return has_enough && std::ranges::min(std::span(numbers).first(axes)) >= least;
  }

  std::array<std::int64_t, 3> numbers;
};

namespace detail {

/// How windows slide along one axis.
struct Slide {
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;  ///< Padding. A negative width cuts positions off.
  std::int64_t after = 0;

  [[nodiscard]] constexpr std::int64_t span() const { return ((taps - 1) * dilation) + 1; }
  /// How many windows there are, and the least length that has so many.
  [[nodiscard]] constexpr std::int64_t count(std::int64_t length) const {
    const std::int64_t room = before + length + after - span();
    return room < 0 ? 0 : (room / stride) + 1;
  }
  [[nodiscard]] constexpr std::int64_t length(std::int64_t count) const {
    return ((count - 1) * stride) + span() - before - after;
  }
  [[nodiscard]] Size count(Size length) const {
    return length.is_fixed() ? count(length.number()) : floor_div(length + (before + after - span()), stride) + 1;
  }
  [[nodiscard]] Size length(Size count) const { return (count * stride) + length(0); }
};

/// The adjoint of a slide, as a slide with stride 1 over its windows. The positions that lie a stride apart, a phase,
/// all meet the same taps. Phase `p` of window `i` is position `i * stride + p - skipped`, and its tap `j` is the one
/// at
/// `(back.taps - 1 - j) * stride + p - lead` of the span.
struct Phases {
  Phases(const Slide& slide, Size length) : back{.taps = slide.taps, .dilation = slide.dilation} {
    const std::int64_t stride = slide.stride;
    if (stride > 1) {
      back = {.taps = (slide.span() + stride - 1) / stride};
      // If the taps have room for it, the first position starts a window, and none is skipped.
      const std::int64_t wanted = (stride - (slide.before % stride)) % stride;
      if (slide.span() + wanted <= back.taps * stride) lead = wanted;
    }
    const std::int64_t before = slide.before + lead;
    skipped = before % stride;
    back.before = back.span() - 1 - (before / stride);
    const auto after = [&](std::int64_t own) { return ((before + own - 1) / stride) + 1 - slide.count(own); };
    // A run-time length gets the padding that the least favourable one needs.
    const std::int64_t first = length.is_fixed() ? length.number() : std::max<std::int64_t>(slide.length(1), 1);
    back.after = after(first);
    for (std::int64_t own = first; !length.is_fixed() && own < first + stride; ++own)
      back.after = std::max(back.after, after(own));
  }

  Slide back;
  std::int64_t lead = 0;
  std::int64_t skipped = 0;
};

namespace rule {

/// Turns an axis of positions into one of windows, or back.
constexpr bool slide(Extent& axis, const Slide& how, bool back = false) {
  if (!axis.is_number()) {
    if (how.stride != 1 || how.length(1) != 1) axis = any_extent;
    return true;
  }
  axis.size = back ? how.length(axis.size) : how.count(axis.size);
  return axis.size > 0;
}

}  // namespace rule

namespace untyped {

/// Throws unless `x` is [batch, channels] and so many axes of positions.
FUSEGRAD_FUNC void require_positions(std::string_view operation, const ir::Value& x, std::size_t axes);
/// The same, where no axis of positions may be empty.
FUSEGRAD_FUNC void require_image(std::string_view operation, const ir::Value& x, std::size_t axes);
/// A view of the windows over the axes from `first` on. Those axes count the windows, and are followed by one for the
/// taps along each.
FUSEGRAD_FUNC ir::Value windows(ir::Value x, std::size_t first, std::span<const Slide> slides, double padding = 0);

/// Merges the pairs of axes from `first` on, which count windows and their phases, into axes of these `lengths`.
FUSEGRAD_FUNC ir::Value interleave(ir::Value x, std::size_t first, std::span<const Phases> phases,
                                   std::span<const Size> lengths);

}  // namespace untyped
}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/sliding-inl.hpp>
#endif
