#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/loss.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC ir::Value reduce_loss(LossReduction reduction, const Unreduced& loss) {
  const auto sum = [](const ir::Value& x) { return untyped::reduce(ir::Reduction::sum, x, {}, false); };
  if (reduction == LossReduction::none) return loss.each;
  if (reduction == LossReduction::sum) return sum(loss.each);
  return loss.counts ? sum(loss.each) / sum(loss.counts) : untyped::mean(loss.each, {}, false);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
