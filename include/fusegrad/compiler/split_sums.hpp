// Cuts long sums with few results in two: partial results, and a short reduction over those. The order stays fixed.
#pragma once

#include <fusegrad/compiler/machine.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline ir::Graph split_sums(const ir::Graph& graph, const Machine& machine) {
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (operands.empty()) return old;
    const Domain domain = domain_of(*old);
    const std::int64_t parts = domain.schedule == Schedule::map ? 1 : machine.parts(domain, old->element());
    if (parts == 1) return ir::make(old->operation, std::move(operands), old->type);

    const auto* reduce = old->as<ir::op::Reduce>();
    const ir::Reduction kind = reduce != nullptr ? reduce->kind : ir::Reduction::sum;
    const ir::Operation partial = reduce != nullptr
                                      ? ir::Operation(ir::op::Reduce{kind, reduce->first, reduce->last, parts})
                                      : ir::op::Matmul{parts};
    TensorType type = old->type;
    type.shape.insert(type.shape.begin(), parts);
    return ir::reshape(ir::reduce(kind, ir::make(partial, std::move(operands), type), {0}), old->shape());
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
