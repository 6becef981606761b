// Asks for a tile of a tensor to come into the cache.
#pragma once

#include <fusegrad/targets/common/context.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

struct TilePrefetch {
  compiler::Tensor tensor;
  Expr index;  ///< A function of the axes.
  std::int64_t lines;
  std::int64_t length;  ///< Of a line, whose elements are neighbours in memory.

  /// The work-items share out the lines of the cache. `move_to` binds the axes to a place in the tile, and returns
  /// whether the tensor has an element there.
  void emit(Context& context, const std::function<Expr(const Expr& line, const Expr& position)>& move_to) const {
    const std::int64_t step = 128 / bytes_of(tensor->element());
    const std::int64_t steps = ceil_div(length, step);
    const auto at = context.out.loop(variable(i32, "at"), var::item(), lines * steps, context.items(), Unroll::once);
    const auto inside = context.out.when(move_to(at / steps, at % steps * step));
    context.prefetch(address(context.buffer(tensor), index));
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
