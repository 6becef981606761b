#pragma once

#include <bit>
#include <cmath>
#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/positions.hpp>
#include <fusegrad/dsl/operations/sorting.hpp>
#include <fusegrad/ir/order.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

// Here keys are integers [rows, n], and each row is put in ascending order.
namespace ranking {

inline Size length(const Value& keys) { return keys->shape()[1]; }

inline Value count_of(const Value& conditions, std::size_t axis) {
  return without_axes(ir::reduce(ir::Reduction::sum, ir::cast(conditions, ElementType::int32), {axis}), {axis});
}

/// Puts each element at its place, where no two meet.
inline Value placed(const Value& x, const Value& places) {
  return ir::scatter(ir::Reduction::sum, places, x, 1, length(x));
}

/// Whether key j of a row, along axis 1, comes earlier than its key i, along axis 2.
inline Value is_earlier(Size length) {
  const Value positions = ir::iota(length, ElementType::int32);
  return with_axis(positions, 1) < positions;
}

/// [rows, blocks, width]. The padding comes last, and so stays last in a stable sort.
inline Value in_blocks(const Value& keys, std::int64_t width) {
  const Size blocks = floor_div(length(keys) + (width - 1), width);
  return split_axis(ir::pad(keys, 1, 0, (blocks * width) - length(keys), infinity), 1, {blocks, width});
}

/// Each key counts those that go before it.
inline Matching by_comparison(const Value& keys) {
  const Value other = with_axis(keys, 2);
  const Value own = with_axis(keys, 1);
  const Value ranks =
      count_of(where(is_earlier(length(keys)), combine(ir::Arithmetic::less_equal, other, own), other < own), 1);
  return {placed(positions_in(keys->shape(), 1), ranks), ranks};
}

inline constexpr std::int64_t digit_bits = 4;  // wider digits save passes, but each compares more
inline constexpr std::int64_t radix = 1 << digit_bits;

/// Where a stable sort puts `digits` [rows, blocks, radix]: after all smaller digits, and after the equal ones in
/// earlier blocks and in its own.
inline Value places_of(const Value& digits) {
  const Value counts = ir::scatter(ir::Reduction::sum, digits, ir::constant_like(digits, 1), 2, radix);
  const Value totals = ir::reduce(ir::Reduction::sum, counts, {1});
  const Value starts = (ir::cumsum(totals, 2) - totals) + (ir::cumsum(counts, 1) - counts);
  const Value nearby = count_of(both(is_earlier(radix), equal(with_axis(digits, 3), with_axis(digits, 2))), 2);
  return ir::merge_axes(ir::gather(starts, digits, 2) + nearby, 1);
}

/// A radix sort, from the least significant digit on.
inline Matching by_digits(const Value& given) {
  const ElementType type = given->element();
  Value keys = ir::merge_axes(in_blocks(given, radix), 1);
  Value order = positions_in(keys->shape(), 1);
  const std::int64_t bits = 8 * bytes_of(type);
  for (std::int64_t shift = 0; shift < bits; shift += digit_bits) {
    const Value high = shift_right(keys, scalar(shift, type));
    const Value digits = shift + digit_bits < bits ? bit_and(high, scalar(radix - 1, type))
                                                   : high + scalar(radix / 2, type);  // which has the sign
    const Value places = places_of(split_axis(converted(digits, ElementType::int32), 1, {length(keys) / radix, radix}));
    keys = placed(keys, places);
    order = placed(order, places);
  }
  order = ir::slice(order, 1, 0, length(given));
  return {order, last_writers(order, 1, length(given))};
}

inline Matching sorted(const Value& keys) {
  constexpr std::int64_t short_row = 1024;  // up to here the passes of a radix sort cost more
  return length(keys).at_most(short_row) ? by_comparison(keys) : by_digits(keys);
}

/// The positions of the `k` smallest keys. Those lie in the `k` blocks that have the smallest minima.
inline Value smallest(const Value& keys, std::int64_t k) {
  constexpr std::int64_t short_row = 64;
  if (k == 0 || !length(keys).is_fixed() || length(keys).at_most(std::max(8 * k, short_row)))
    return ir::slice(sorted(keys).sources, 1, 0, k);
  const auto width =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::sqrt(length(keys).number() / k))));
  const Value blocks = in_blocks(keys, width);
  const Value best = smallest(without_axes(ir::reduce(ir::Reduction::min, blocks, {2}), {2}), k);
  const Value in_order = with_axis(ir::gather(best, sorted(best).sources, 1), 2);  // which keeps ties stable
  const Value candidates = ir::merge_axes((in_order * position(width)) + ir::iota(width, ElementType::int32), 1);
  const Value own = where(candidates < position(length(keys)), ir::gather(keys, candidates, 1), infinity);
  return ir::gather(candidates, smallest(own, k), 1);
}

/// One axis of a tensor as the rows of a matrix, and back.
class Rows {
 public:
  Rows(std::string_view operation, const Value& x, std::int64_t axis) : axis_(index_of(operation, x, axis)) {
    const Size size = x->shape()[axis_];
    require_layout(size.factor() <= std::numeric_limits<std::int32_t>::max() - radix, operation, x,
                   "shorter than 2^31 along the axis");
    const Value last = move_axis(x, axis_, x->rank() - 1);
    leading_.assign(last->shape().begin(), last->shape().end() - 1);
    matrix_ = ir::reshape(last, {element_count(leading_), size});
  }

  [[nodiscard]] const Value& matrix() const { return matrix_; }
  [[nodiscard]] Value keys(bool descending) const {
    return descending ? ir::reverse_order(ir::order_key(matrix_)) : ir::order_key(matrix_);
  }
  [[nodiscard]] Value restored(const Value& rows) const {
    return move_axis(split_axis(rows, 0, leading_), leading_.size(), axis_);
  }
  [[nodiscard]] Ordered taken(const Matching& order) const {
    return {restored(moved(matrix_, order, 1)), restored(order.sources)};
  }

 private:
  std::size_t axis_;
  Dims leading_;
  Value matrix_;
};

/// How many of each row's keys lie before each of its values.
inline Value search(const Value& keys, const Value& values, ir::Arithmetic lies_before) {
  constexpr std::int64_t short_row = 16;
  if (length(keys).at_most(short_row))
    return count_of(combine(lies_before, with_axis(keys, 2), with_axis(values, 1)), 1);
  const std::int64_t most = length(keys).is_fixed() ? length(keys).number() : std::numeric_limits<std::int32_t>::max();
  Value count = ir::constant(0.0, {values->shape(), ElementType::int32});
  for (auto step = std::bit_floor(static_cast<std::uint64_t>(most)); step > 0; step /= 2) {
    const Value probe = count + static_cast<double>(step - 1);
    const Value passes = both(probe < position(length(keys)), combine(lies_before, peek(keys, probe, 1), values));
    count = where(passes, probe + 1, count);
  }
  return count;
}

}  // namespace ranking

FUSEGRAD_FUNC Ordered sort(const Value& x, std::int64_t axis, bool descending) {
  const ir::OriginScope origin("sort");
  const ranking::Rows rows("sort", x, axis);
  return rows.taken(ranking::sorted(rows.keys(descending)));
}

FUSEGRAD_FUNC Ordered topk(const Value& x, std::int64_t k, std::int64_t axis, bool largest) {
  const ir::OriginScope origin("topk");
  const ranking::Rows rows("topk", x, axis);
  const Size length = ranking::length(rows.matrix());
  require_layout(!length.at_most(k - 1), "topk", x, fmt::format("at least {} long on the axis", k));
  const Value sources = ranking::smallest(rows.keys(largest), k);
  return rows.taken({sources, last_writers(sources, 1, length)});
}

FUSEGRAD_FUNC Value searchsorted(const Value& sorted, const Value& values, bool right) {
  const ir::OriginScope origin("searchsorted");
  const ranking::Rows rows("searchsorted", sorted, -1);
  const Size length = sorted->rank() == 1 || values->rank() == 0 ? values->count() : values->shape().back();
  if (sorted->rank() > 1)
    require_shape("searchsorted: the values", values, resized(sorted->shape(), sorted->rank() - 1, length));
  const Value keys = ir::reshape(ir::order_key(values), {rows.matrix()->shape()[0], length});
  return ir::reshape(ranking::search(rows.keys(false), keys, right ? ir::Arithmetic::less_equal : ir::Arithmetic::less),
                     values->shape());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
