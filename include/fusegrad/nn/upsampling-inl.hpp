#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/nn/upsampling.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

inline Value upsample_axis(const Value& x, std::size_t axis, std::int64_t factor, Interpolation interpolation) {
  const Value own = with_axis(x, axis + 1);
  Dims shape = own->shape();
  shape[axis + 1] = factor;
  if (interpolation == Interpolation::nearest || factor == 1) return ir::merge_axes(ir::broadcast(own, shape), axis);

  const Value framed = pad(own, static_cast<std::int64_t>(axis), 1, 1, {.mode = PadMode::edge});
  const auto neighbour = [&](std::int64_t start) { return ir::slice(framed, axis, start, x->shape()[axis]); };
  // How far each new centre lies from the old one, in old elements.
  const Value phase = laid_along(ir::iota(factor, x->element()), axis + 1, shape.size());
  const Value offset = ((phase + 0.5) / static_cast<double>(factor)) - 0.5;
  const Value share = abs(offset);
  return ir::merge_axes(((1 - share) * own) + (share * where(offset < 0, neighbour(0), neighbour(2))), axis);
}

FUSEGRAD_FUNC Value upsample(const Value& x, PerAxis factor, Interpolation interpolation) {
  const std::size_t axes = std::clamp<std::size_t>(x->rank(), 3, 5) - 2;
  require_positions("upsample", x, axes);
  if (!factor.suits(axes, 1))
    throw Error(ErrorCode::invalid_option,
                fmt::format("upsample: the factor must be at least 1 for each of {} axes", axes));
  if (interpolation == Interpolation::cubic) {
    Dims sizes;
    for (std::size_t i = 0; i < axes; ++i) sizes.push_back(x->shape()[2 + i] * factor[i]);
    return resize(x, sizes, {.mode = interpolation});
  }
  Value result = widened(x);
  for (std::size_t i = 0; i < axes; ++i) result = upsample_axis(result, 2 + i, factor[i], interpolation);
  return converted(result, x->element());
}

FUSEGRAD_FUNC Value pixel_shuffle(const Value& x, std::int64_t factor) {
  const std::size_t channels = x->rank() - 3;
  require_layout(x->rank() >= 3 && x->shape()[channels].divisible_by(factor * factor), "pixel_shuffle", x,
                 fmt::format("[..., channels * {}, height, width]", factor * factor));
  const Value cut = split_axis(x, channels, {x->shape()[channels] / (factor * factor), factor, factor});
  const Value paired = move_axis(move_axis(cut, channels + 2, channels + 4), channels + 1, channels + 2);
  return ir::merge_axes(ir::merge_axes(paired, channels + 3), channels + 1);
}

FUSEGRAD_FUNC Value pixel_unshuffle(const Value& x, std::int64_t factor) {
  const std::size_t channels = x->rank() - 3;
  const auto divides = [&](std::size_t axis) { return x->shape()[axis].divisible_by(factor); };
  require_layout(x->rank() >= 3 && divides(channels + 1) && divides(channels + 2), "pixel_unshuffle", x,
                 fmt::format("[..., channels, height * {0}, width * {0}]", factor));
  Value cut = x;
  for (const std::size_t axis : {channels + 2, channels + 1})
    cut = split_axis(cut, axis, {x->shape()[axis] / factor, factor});
  const Value apart = move_axis(move_axis(cut, channels + 2, channels + 1), channels + 4, channels + 2);
  return ir::merge_axes(ir::merge_axes(apart, channels), channels);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
