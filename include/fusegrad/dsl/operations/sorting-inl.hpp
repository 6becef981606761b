#pragma once

#include <bit>
#include <cmath>
#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/positions.hpp>
#include <fusegrad/dsl/operations/sorting.hpp>
#include <fusegrad/ir/order.hpp>
#include <fusegrad/ir/radix_sort.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

// Here keys are integers [rows, n], and each row is put in ascending order.
namespace ranking {

inline Size length(const Value& keys) { return keys->shape()[1]; }

inline Value count_of(const Value& conditions, std::size_t axis) {
  return without_axes(ir::reduce(ir::Reduction::sum, ir::cast(conditions, ElementType::int32), {axis}), {axis});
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
  return {ir::permute(positions_in(keys->shape(), 1), ranks), ranks};
}

/// Wide keys are sorted by their low halves, and then by their high ones.
inline Matching by_digits(const Value& keys) {
  const auto sort_by = [](const Value& half) { return ir::radix_sort(half, 32); };
  const auto from_zero = [](const Value& half) { return ir::from_order_key(half, ElementType::uint32); };
  const bool is_wide = keys->element() == ElementType::int64;
  Value order = sort_by(is_wide ? ir::cast(keys, ElementType::uint32) : from_zero(keys));
  if (is_wide) {
    const Value high = ir::cast(shift_right(keys, scalar(32, ElementType::int64)), ElementType::int32);
    order = peek(order, sort_by(from_zero(peek(high, order, 1))), 1);
  }
  return {order, ir::permute(positions_in(keys->shape(), 1), order)};
}

inline Matching sorted(const Value& keys) {
  constexpr std::int64_t short_row = 512;  // up to here the passes of a radix sort cost more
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
    require_layout(size.factor() <= std::numeric_limits<std::int32_t>::max() - (1 << 16), operation, x,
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
