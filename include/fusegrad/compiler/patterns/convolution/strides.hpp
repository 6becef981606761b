// The layout of a dense tensor, as strides. It belongs to the row-major order of the elements and not to a shape, so a
// reshape keeps it.
#pragma once

#include <algorithm>
#include <fusegrad/core/size.hpp>
#include <numeric>
#include <optional>
#include <ranges>
#include <tuple>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A digit of an element's row-major position, and how far apart its values lie in memory.
struct Digit {
  Size extent;
  Size stride;
  friend bool operator==(const Digit&, const Digit&) = default;
};

/// The digits, outermost first.
using Layout = std::vector<Digit>;
using Permutation = std::vector<std::size_t>;

inline bool is_row_major(const Layout& layout) { return layout.size() <= 1; }

inline Permutation inverse(const Permutation& order) {
  Permutation back(order.size());
  for (std::size_t axis = 0; axis < order.size(); ++axis) back[order[axis]] = axis;
  return back;
}

inline Dims permuted(const Dims& shape, const Permutation& order) {
  Dims result(shape.size());
  std::ranges::transform(order, result.begin(), [&](std::size_t axis) { return shape[axis]; });
  return result;
}

/// Has as few digits as can be, so that equal layouts compare equal.
inline Layout canonical(const Layout& digits) {
  Layout layout;
  for (const Digit& digit : digits) {
    if (digit.extent == 1) continue;
    if (layout.empty() || layout.back().stride != digit.extent * digit.stride) layout.push_back({1, 1});
    layout.back() = {layout.back().extent * digit.extent, digit.stride};
  }
  return layout;
}

/// A layout whose digits are cut at the axes of a shape. Each digit is an axis of the tensor as memory holds it.
struct Arrangement {
  Dims extents{};                    ///< Of the digits.
  Permutation order{};               ///< The digits, from the outermost in memory to the innermost.
  std::vector<std::size_t> first{};  ///< The first digit of each axis, and then the number of all.

  /// Nothing if an axis would end inside a digit that it does not divide. An axis of size 1 lies just inside the one
  /// before it.
  static std::optional<Arrangement> of(Layout layout, const Dims& shape) {
    Arrangement cut;
    std::vector<Size> strides;
    auto digit = layout.begin();
    for (Size rest : shape) {
      cut.first.push_back(strides.size());
      if (rest == 1) {
        cut.extents.emplace_back(1);
        strides.push_back(strides.empty() ? element_count(shape) : strides.back());
      }
      for (; rest != 1; rest = rest / cut.extents.back()) {
        const Size part = rest.divisible_by(digit->extent) ? digit->extent : rest;
        if (!digit->extent.divisible_by(part)) return std::nullopt;
        digit->extent = digit->extent / part;
        cut.extents.push_back(part);
        strides.push_back(digit->stride * digit->extent);
        if (digit->extent == 1) ++digit;
      }
    }
    cut.first.push_back(strides.size());
    cut.order.resize(strides.size());
    std::iota(cut.order.begin(), cut.order.end(), std::size_t{0});
    std::ranges::sort(cut.order, {},
                      [&](std::size_t i) { return std::tuple(-strides[i].degree(), -strides[i].factor(), i); });
    return cut;
  }

  /// With an axis for each digit.
  static Arrangement of(const Layout& layout) {
    Dims shape(layout.size());
    std::ranges::transform(layout, shape.begin(), &Digit::extent);
    return of(layout, shape).value_or(Arrangement{});
  }

  [[nodiscard]] Dims physical_shape() const { return permuted(extents, order); }
  [[nodiscard]] std::size_t physical_axis(std::size_t digit) const { return inverse(order)[digit]; }

  [[nodiscard]] Layout layout() const { return canonical(digits()); }

  /// The layout of a transpose of the tensor.
  [[nodiscard]] Layout transposed(const Permutation& axes) const {
    const Layout own = digits();
    Layout moved;
    for (const std::size_t axis : axes) {
      for (std::size_t digit = first[axis]; digit < first[axis + 1]; ++digit) moved.push_back(own[digit]);
    }
    return canonical(moved);
  }

  /// With size 1 on the axes where `shape` has that.
  [[nodiscard]] Arrangement squeezed_like(const Dims& shape) const {
    Arrangement result = *this;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      for (std::size_t digit = first[axis]; digit < first[axis + 1] && shape[axis] == 1; ++digit)
        result.extents[digit] = 1;
    }
    return result;
  }

 private:
  [[nodiscard]] Layout digits() const {
    Layout all(extents.size());
    for (Size stride = 1; const std::size_t digit : std::views::reverse(order)) {
      all[digit] = {extents[digit], stride};
      stride = stride * extents[digit];
    }
    return all;
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
