#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <optional>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// The positions [start, start + count) of `x` repeated for ever along the axis.
inline Value cycle(const Value& x, std::size_t axis, std::int64_t start, std::int64_t count) {
  const std::int64_t period = length_of(x, axis);
  const std::int64_t first = ((start % period) + period) % period;
  if (first + count <= period) return ir::slice(x, axis, first, count);
  const Value once = with_axis(x, axis);
  Dims copies = once->shape();
  copies[axis] = (first + count + period - 1) / period;
  Dims joined = x->shape();
  joined[axis] = copies[axis] * period;
  return ir::slice(ir::reshape(ir::broadcast(once, copies), std::move(joined)), axis, first, count);
}

/// The `count` positions that follow the end of the axis. A run-time size must have enough of them.
inline Value margin_after(const Value& x, std::size_t axis, std::int64_t count, PadMode mode) {
  const Size size = x->shape()[axis];
  if (mode == PadMode::edge || size == 1) return cycle(ir::slice(x, axis, size - 1, 1), axis, 0, count);
  if (mode == PadMode::periodic) return size.is_fixed() ? cycle(x, axis, 0, count) : ir::slice(x, axis, 0, count);
  const Value back = ir::flip(x, axis);
  if (!size.is_fixed() || count < size.number()) return ir::slice(back, axis, 1, count);
  return cycle(ir::concat({back, ir::slice(x, axis, 1, size - 2)}, axis), axis, 1, count);
}

FUSEGRAD_FUNC Value pad(const Value& x, std::int64_t axis, std::int64_t before, std::int64_t after,
                        const PadOptions& options) {
  const std::size_t index = index_of("pad", x, axis);
  const bool constant = options.mode == PadMode::constant;
  require_option(before >= 0 && after >= 0, "pad: a width", static_cast<double>(std::min(before, after)), "at least 0");
  require_option(constant || options.value == 0, "pad: value", options.value, "left out unless the mode is constant");
  if (!constant && x->shape()[index] == 0 && before + after > 0)
    throw Error(ErrorCode::shape_mismatch, fmt::format("pad: axis {} of {} is empty", axis, to_string(x->shape())));
  const auto margin = [&](const Value& source, std::int64_t count) {
    if (!constant) return margin_after(source, index, count, options.mode);
    TensorType type = x->type;
    type.shape[index] = count;
    return ir::literal(options.value, std::move(type), "pad: the value {}");
  };
  std::vector<Value> pieces{x};
  if (before > 0) pieces.insert(pieces.begin(), ir::flip(margin(ir::flip(x, index), before), index));
  if (after > 0) pieces.push_back(margin(x, after));
  return ir::concat(std::move(pieces), index);
}

FUSEGRAD_FUNC Value roll(const Value& x, std::int64_t axis, std::int64_t shift) {
  const std::size_t index = index_of("roll", x, axis);
  if (const Size size = x->shape()[index]; !size.is_fixed()) {
    // The shift may be longer than the axis, so the positions are computed.
    const Value length = ir::size_of(size, ElementType::int64);
    const auto wrapped = [&](const Value& position) { return position - (position / length * length); };
    const Value sources =
        wrapped(ir::iota(size, ElementType::int64) + length - wrapped(scalar(shift, ElementType::int64)));
    return ir::gather(x, ir::broadcast(laid_along(sources, index, x->rank()), x->shape()), index);
  }
  const std::int64_t length = length_of(x, index);
  const std::int64_t moved = length == 0 ? 0 : ((shift % length) + length) % length;
  return ir::concat({ir::slice(x, index, length - moved, moved), ir::slice(x, index, 0, length - moved)}, index);
}

FUSEGRAD_FUNC Value flatten(const Value& x) {
  const Size rows = x->shape()[index_of("flatten", x, 0)];
  return ir::reshape(x, {rows, element_count(std::span(x->shape()).subspan(1))});
}

FUSEGRAD_FUNC Value transpose(const Value& x, Numbers order) {
  return order.empty() ? ir::transpose(x) : ir::transpose(x, indices_of("transpose", x, order));
}

FUSEGRAD_FUNC Value reshape(const Value& x, const Extents& to, const Sizes& sizes) {
  Extents others = to;
  std::optional<std::size_t> open;
  for (std::size_t axis = 0; axis < to.rank; ++axis) {
    if (open || to[axis].kind != Extent::Kind::any || to[axis].formula != nullptr) continue;
    open = axis;
    others[axis] = rule::one;
  }
  Dims shape = sizes.resolve(others);
  if (open && x->count().divisible_by(element_count(shape))) shape[*open] = x->count() / element_count(shape);
  return ir::reshape(x, std::move(shape));
}

FUSEGRAD_FUNC Value slice(const Value& x, std::int64_t axis, Size start, Size stop, std::int64_t step) {
  const std::size_t index = index_of("slice", x, axis);
  const Size length = x->shape()[index];
  const auto from_start = [&](Size bound) { return bound.is_fixed() && bound.number() < 0 ? bound + length : bound; };
  const Size span = (stop == rule::to_end ? length : from_start(stop)) - from_start(start);
  Value whole = ir::slice(x, index, from_start(start), span);
  if (step == 1) return whole;
  const Size count = floor_div(span + (step - 1), step);
  if (span.is_fixed()) return count == 0 ? whole : without_axes(ir::window(whole, {index, step, 1}, 1), {index + 1});
  const Value groups = split_axis(ir::pad(whole, index, 0, (count * step) - span), index, {count, step});
  return without_axes(ir::slice(groups, index + 1, 0, 1), {index + 1});
}

FUSEGRAD_FUNC Value slice_from(const Value& x, std::int64_t axis, const Value& start, Size count) {
  const std::size_t index = index_of("slice_from", x, axis);
  const Dims shape = ir::slice(x, index, 0, count)->shape();
  const Value first = ir::check(start, x->shape()[index] - count + 1, "slice_from: the start");
  const Value positions = ir::cast(first, ElementType::int64) + ir::iota(count, ElementType::int64);
  return ir::gather(x, ir::broadcast(laid_along(positions, index, x->rank()), shape), index);
}

FUSEGRAD_FUNC Value select(const Value& x, std::int64_t axis, std::int64_t position) {
  const std::size_t index = index_of("select", x, axis);
  return without_axes(ir::slice(x, index, position < 0 ? x->shape()[index] + position : position, 1), {index});
}

FUSEGRAD_FUNC Value squeeze(const Value& x, std::int64_t axis) {
  const std::size_t index = index_of("squeeze", x, axis);
  if (x->shape()[index] == 1) return without_axes(x, {index});
  throw Error(ErrorCode::shape_mismatch,
              fmt::format("squeeze: axis {} of {} does not have the size 1", axis, to_string(x->shape())));
}

FUSEGRAD_FUNC Value unsqueeze(const Value& x, std::int64_t axis) {
  return with_axis(x, index_among(x->rank() + 1, "unsqueeze", x, axis));
}

FUSEGRAD_FUNC Value flip(const Value& x, std::int64_t axis) { return ir::flip(x, index_of("flip", x, axis)); }

FUSEGRAD_FUNC Value tile(const Value& x, Numbers copies) {
  Value tiled = ir::reshape(x, x->shape());
  while (tiled->rank() < copies.size()) tiled = with_axis(tiled, 0);
  for (std::size_t axis = tiled->rank() - copies.size(); const std::int64_t count : copies) {
    tiled = ir::merge_axes(repeated(tiled, axis, count), axis);
    ++axis;
  }
  return tiled;
}

FUSEGRAD_FUNC Value concat(std::vector<Value> pieces, std::int64_t axis) {
  const std::size_t index = index_of("concat", pieces.at(0), axis);
  return ir::concat(std::move(pieces), index);
}

FUSEGRAD_FUNC Value stack(std::vector<Value> pieces, std::int64_t axis) {
  const Value first = pieces.at(0);
  const std::size_t index = index_among(first->rank() + 1, "stack", first, axis);
  for (Value& piece : pieces) {
    require_same_shape("stack", first, piece);
    piece = with_axis(piece, index);
  }
  return ir::concat(std::move(pieces), index);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
