// The step of an online softmax that all its lowerings share.
#pragma once

#include <fusegrad/targets/common/emitter.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

struct Rescaling {
  Expr shift;   ///< To subtract from the next terms.
  Expr factor;  ///< For the sums so far.

  /// Raises the variable `running` to `peak`, if that is larger. It needs a block of its own.
  static Rescaling advance(Context& context, const Task& task, const compiler::OnlineSoftmax& online,
                           const Expr& running, const Expr& peak) {
    Builder& out = context.out;
    const Combiner maximum = Combiner::of(task.values[online.maximum]);
    const Expr next = out.let("next_maximum", maximum(running, peak));
    const Expr shift = out.let("shift", select(eq(next, maximum.identity()), zero_like(next), next));
    const ir::Elementwise& exp = *task.values[online.power].as<tile::Map>()->function;
    const Expr factor = out.let("factor", apply(exp, maximum.element, {out.let("drop", running - shift)},
                                                context.math_calls_for(online.power)));
    out.assign(running, next);
    return {shift, factor};
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
