#pragma once

#include <fusegrad/dsl/operations/cumulative.hpp>
#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/ir/loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {
namespace prefix {

/// An associative function, and the value that it leaves every other as it is.
struct Monoid {
  Value (*combine)(const Value& earlier, const Value& later);
  double identity;
};

inline Value log_add_exp(const Value& a, const Value& b) {
  const Value peak = ir::stop_gradient(maximum(a, b));
  const Value shift = where(abs(peak) < infinity, peak, 0);  // an infinity less itself would be NaN
  const Value is_empty = equal(peak, -infinity);
  return where(is_empty, -infinity, log(where(is_empty, 1, exp(a - shift) + exp(b - shift))) + shift);
}

template <bool largest>
Value extreme(const Value& a, const Value& b) {
  const Value later_wins = combine(ir::Arithmetic::less_equal, largest ? a : b, largest ? b : a);
  return where(equal(b, b), where(later_wins, b, a), b);
}

inline Monoid monoid_of(Cumulative kind, ElementType element) {
  switch (kind) {
    case Cumulative::sum: return {ir::operator+, 0};
    case Cumulative::prod: return {ir::operator*, 1};
    case Cumulative::max: return {extreme<true>, element == ElementType::boolean ? 0 : -infinity};
    case Cumulative::min: return {extreme<false>, infinity};
    case Cumulative::logsumexp: return {log_add_exp, -infinity};
  }
  internal_error("unknown prefix scan");
}

/// Each element moved one position on.
inline Value shifted(const Value& x, std::size_t axis, double first) {
  return ir::slice(ir::pad(x, axis, 1, 0, first), axis, 0, x->shape()[axis]);
}

// These two scan the first axis.

inline Value in_turn(const Monoid& monoid, const Value& x) {
  const Value first = ir::constant(monoid.identity, ir::step_through(x).argument->type);
  const auto step = [&](const Values& totals, const Values& slices) {
    const Value next = monoid.combine(totals[0], slices[0]);
    return Scanned{{next}, {next}};
  };
  return scan({first}, {x}, {}, step).outputs[0];
}

/// A long axis is cut into blocks, which are scanned side by side, and then combined with the total before them.
inline Value in_blocks(const Monoid& monoid, const Value& x) {
  constexpr std::int64_t width = 256;
  const Size length = x->shape()[0];
  if (length.at_most(width)) return in_turn(monoid, x);
  const Size blocks = floor_div(length + (width - 1), width);
  const Value cut = split_axis(ir::pad(x, 0, 0, (blocks * width) - length, monoid.identity), 0, {blocks, width});
  const Value inner = move_axis(in_turn(monoid, move_axis(cut, 1, 0)), 0, 1);
  const Value totals = ir::slice(inner, 1, width - 1, 1);
  const Value running = length.is_fixed() ? in_blocks(monoid, totals) : in_turn(monoid, totals);
  return ir::slice(ir::merge_axes(monoid.combine(shifted(running, 0, monoid.identity), inner), 0), 0, 0, length);
}

}  // namespace prefix

FUSEGRAD_FUNC Value cumulative(std::string_view operation, Cumulative kind, const Value& x, std::int64_t axis,
                               const CumulativeOptions& options) {
  const std::size_t index = index_of(operation, x, axis);
  const prefix::Monoid monoid = prefix::monoid_of(kind, x->element());
  Value y = options.reverse ? ir::flip(x, index) : x;
  if (options.exclusive) y = prefix::shifted(y, index, monoid.identity);
  if (kind == Cumulative::sum) {
    y = ir::cumsum(y, index);
  } else {
    y = converted(move_axis(prefix::in_blocks(monoid, move_axis(widened(y), index, 0)), 0, index), x->element());
  }
  return options.reverse ? ir::flip(y, index) : y;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
