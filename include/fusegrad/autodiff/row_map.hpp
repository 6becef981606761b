// For each element of a tensor, the row of some source that it depends on. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// It broadcasts to its tensor, and keeps only the axes along which it varies. So it is seldom larger than the number
/// of rows, and maps that say the same are equal.
class RowMap {
 public:
  using Row = std::int64_t;
  using Place = std::vector<std::int64_t>;  ///< A position or a size for each axis.

  static constexpr Row none = -1;
  static constexpr Row several = -2;

  RowMap() = default;
  explicit RowMap(Row everywhere) : rows_{everywhere} {}

  /// `row_at` gets the places in row-major order.
  template <std::invocable<Place&> RowAt>
  RowMap(Place extents, const RowAt& row_at) : extents_(std::move(extents)), rows_(count_of(extents_)) {
    Place place;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      unflatten(static_cast<std::int64_t>(i), extents_, place);
      rows_[i] = row_at(place);
    }
    shrink();
  }

  /// Its extents as those of a tensor with `rank` axes: 1 along those where it does not vary.
  [[nodiscard]] Place extents(std::size_t rank) const {
    Place all(rank - extents_.size(), 1);
    all.insert(all.end(), extents_.begin(), extents_.end());
    return all;
  }

  [[nodiscard]] Row at(std::span<const std::int64_t> place) const {
    const std::span own = place.last(extents_.size());
    std::int64_t index = 0;
    for (std::size_t axis = 0; axis < own.size(); ++axis) {
      if (extents_[axis] != 1) index = (index * extents_[axis]) + own[axis];
    }
    return rows_[static_cast<std::size_t>(index)];
  }

  [[nodiscard]] bool mixes_rows() const { return std::ranges::count(rows_, several) != 0; }

  /// For what depends on both.
  [[nodiscard]] RowMap joined(const RowMap& other) const {
    if (other == *this || other == RowMap()) return *this;
    if (*this == RowMap()) return other;
    const std::size_t rank = std::max(extents_.size(), other.extents_.size());
    return {cover(extents(rank), other.extents(rank)),
            [&](const Place& place) { return join(at(place), other.at(place)); }};
  }

  /// For what depends on all elements up to its own along an axis.
  [[nodiscard]] RowMap accumulated(std::size_t rank, std::size_t axis) const {
    RowMap sums = *this;
    const Place all = extents(rank);
    const std::size_t stride = count_of(std::span(all).subspan(axis + 1));
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (i % (stride * static_cast<std::size_t>(all[axis])) >= stride)
        sums.rows_[i] = join(rows_[i], sums.rows_[i - stride]);
    }
    sums.shrink();
    return sums;
  }

  /// For what depends on all elements along an axis.
  [[nodiscard]] RowMap folded(std::size_t rank, std::size_t axis) const {
    Place all = extents(rank);
    const std::int64_t last = std::exchange(all[axis], 1) - 1;
    if (last == 0) return *this;
    const RowMap sums = accumulated(rank, axis);
    return {all, [&](Place& place) {
              place[axis] = last;
              return sums.at(place);
            }};
  }

  /// For the same elements in another shape.
  [[nodiscard]] RowMap reshaped(const Place& from, const Place& to) const {
    if (extents_.empty() || from == to) return *this;
    // The row depends only on an element's index modulo `period`, divided by `run`.
    const auto constant_axes = std::ranges::find_if(extents_.rbegin(), extents_.rend(), [](auto n) { return n != 1; });
    const std::size_t period = count_of(std::span(from).last(extents_.size()));
    const std::size_t run = count_of(std::span(from).last(static_cast<std::size_t>(constant_axes - extents_.rbegin())));
    Place varying = to;
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      const std::span inner = std::span(to).subspan(axis);
      if (run % count_of(inner) == 0 || count_of(inner.subspan(1)) % period == 0) varying[axis] = 1;
    }
    Place source;
    return {varying, [&](const Place& place) {
              std::int64_t index = 0;
              for (std::size_t axis = 0; axis < to.size(); ++axis) index = (index * to[axis]) + place[axis];
              unflatten(index, from, source);
              return at(source);
            }};
  }

  /// Extents that serve for both.
  static Place cover(Place a, const Place& b) {
    std::ranges::transform(a, b, a.begin(), std::ranges::max);
    return a;
  }

  friend bool operator==(const RowMap&, const RowMap&) = default;

 private:
  static Row join(Row a, Row b) { return a == b || b == none ? a : a == none ? b : several; }

  static std::size_t count_of(std::span<const std::int64_t> extents) {
    return static_cast<std::size_t>(
        std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies()));
  }

  static void unflatten(std::int64_t index, const Place& extents, Place& place) {
    place.resize(extents.size());
    for (std::size_t axis = extents.size(); axis-- > 0; index /= extents[axis]) place[axis] = index % extents[axis];
  }

  void shrink() {
    for (std::size_t axis = 0; axis < extents_.size(); ++axis) {
      const std::size_t stride = count_of(std::span(extents_).subspan(axis + 1));
      const std::size_t block = stride * static_cast<std::size_t>(extents_[axis]);
      std::vector<Row> firsts;
      std::size_t i = 0;
      for (; i < rows_.size() && (i % block < stride || rows_[i] == rows_[i - stride]); ++i) {
        if (i % block < stride) firsts.push_back(rows_[i]);
      }
      if (i < rows_.size()) continue;
      rows_ = std::move(firsts);
      extents_[axis] = 1;
    }
    extents_.erase(extents_.begin(), std::ranges::find_if(extents_, [](std::int64_t n) { return n != 1; }));
  }

  Place extents_;  // the first is not 1
  std::vector<Row> rows_{none};
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
