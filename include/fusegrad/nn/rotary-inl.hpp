#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/rotary.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

FUSEGRAD_FUNC Value rotary_embedding(const Value& x, const Value& positions, const RotaryOptions& options) {
  const ir::OriginScope origin("rotary");
  require_layout(x->rank() >= 2 && x->shape().back().is_fixed() && x->shape().back().divisible_by(2),
                 "rotary_embedding", x, "[..., length, width], with an even width");
  require_option(options.base > 0 && options.base < infinity, "rotary_embedding: base", options.base,
                 "finite and above 0");
  const std::size_t last = x->rank() - 1;
  const std::int64_t half = length_of(x, last) / 2;
  const Value wide = widened(x);
  const ElementType real = wide->element();
  if (positions) stretched("rotary_embedding: the positions", positions, {x->shape().begin(), x->shape().end() - 1});
  const Value places = positions ? converted(positions, real) : ir::iota(x->shape()[last - 1], real);
  const Value rates =
      untyped::apply<Pow>(scalar(options.base, real), ir::iota(half, real) / -static_cast<double>(half));
  const Value angles = with_axis(places, places->rank()) * rates;

  // Each pair lies along an axis of its own, so its partner is a flip away.
  const std::size_t within = options.interleaved ? last + 1 : last;
  const Value pairs = split_axis(wide, last, options.interleaved ? Dims{half, 2} : Dims{2, half});
  const Value own = with_axis(angles, angles->rank() - (options.interleaved ? 0 : 1));
  const Value signs = laid_along((2 * ir::iota(2, real)) - 1, within, pairs->rank());
  const Value rotated =
      (pairs * untyped::apply<Cos>(own)) + (ir::flip(pairs, within) * (signs * untyped::apply<Sin>(own)));
  return converted(ir::merge_axes(rotated, last), x->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
