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
  const std::size_t axes = x->rank() == 3 && factor[0] == factor[1] ? 1 : 2;
  require_positions("upsample", x, axes);
  require_option(factor.suits(axes, 1), "upsample: the factor", static_cast<double>(std::min(factor[0], factor[1])),
                 "at least 1");
  Value result = widened(x);
  for (std::size_t i = 0; i < axes; ++i) result = upsample_axis(result, 2 + i, factor[i], interpolation);
  return converted(result, x->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
