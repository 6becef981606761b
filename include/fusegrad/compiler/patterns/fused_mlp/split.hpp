// Splits the sums over the batch in a fused MLP. Each work-group leaves a partial sum, which a later kernel adds up.
#pragma once

#include <fusegrad/compiler/passes/split_k.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/regions.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline ir::Value partial_batch_sums(const ir::Value& old, std::vector<ir::Value> operands, const MlpRegions& regions) {
  const std::int64_t splits = regions.config.splits;
  if (old->is<ir::op::Reduce>()) {
    const Size width = operands[0]->count() / regions.rows;
    return ir::make(ir::op::Reduce{ir::Reduction::sum, 0, 1, splits}, {ir::reshape(operands[0], {regions.rows, width})},
                    {{splits, 1, width}, old->element()});
  }
  return ir::make(is_sum(*old) ? ir::op::Matmul{splits} : old->operation, std::move(operands),
                  with_splits(old->type, splits));
}

inline AnalyzedGraph split_batch_sums(const AnalyzedGraph& graph, MlpRegions& regions) {
  if (regions.members.empty() || !regions.config.accumulates()) return graph;
  NodeMap<Member> members;
  NodeMap<ir::Value> partials;
  AnalyzedGraph result = rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    const Member* member = regions.find(*old);
    const bool sums = member != nullptr && sums_rows(member->role);
    // Where two weight gradients are added, their partial sums are.
    for (std::size_t i = 0; i < operands.size() && sums && !is_sum(*old); ++i)
      operands[i] = partials.at(old->operands[i].get());
    const ir::Value node =
        sums ? partial_batch_sums(old, std::move(operands), regions) : with_operands(old, std::move(operands));
    if (member != nullptr) members[node.get()] = *member;
    return sums ? join_splits(ir::Reduction::sum, partials[old.get()] = node, old->shape()) : node;
  });
  regions.members = std::move(members);
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
