// Cuts long sums with few results in two: partial results, and a short reduction over those. The order stays fixed.
#pragma once

#include <fusegrad/compiler/patterns/attention/scores.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline TensorType in_parts(TensorType type, std::int64_t parts) {
  type.shape.insert(type.shape.begin(), parts);
  return type;
}

/// Each part starts from the sum of all before it.
inline ir::Value cumsum_in_parts(const ir::Value& x, std::size_t axis, std::int64_t parts) {
  TensorType type = x->type;
  type.shape[axis] = 1;
  const ir::Value sums =
      ir::make(ir::op::Reduce{ir::Reduction::sum, axis, axis + 1, parts}, {x}, in_parts(type, parts));
  const ir::Value earlier =
      ir::concat({ir::constant(0.0, ir::slice(sums, 0, 0, 1)->type), ir::slice(sums, 0, 0, parts - 1)}, 0);
  return ir::make(ir::op::Cumsum{axis, parts}, {x, ir::cumsum(earlier, 0)}, x->type);
}

inline ir::Value join_parts(ir::Reduction kind, const ir::Value& partial, const Dims& shape) {
  const Size results = element_count(shape);
  return ir::reshape(ir::reduce(kind, ir::reshape(partial, {partial->count() / results, results}), {0}), shape);
}

inline ir::Value split_sum(const ir::Value& old, std::vector<ir::Value> operands, const TargetInfo& machine) {
  const std::int64_t parts = is_sum(*old) ? machine.splits(domain_of(*old), old->element()) : 1;
  if (parts == 1) return with_operands(old, std::move(operands));
  if (const auto* cumsum = old->as<ir::op::Cumsum>()) return cumsum_in_parts(operands[0], cumsum->axis, parts);

  const auto* reduce = old->as<ir::op::Reduce>();
  const ir::Reduction kind = reduce != nullptr ? reduce->kind : ir::Reduction::sum;
  const ir::Operation partial = reduce != nullptr
                                    ? ir::Operation(ir::op::Reduce{kind, reduce->first, reduce->last, parts})
                                    : ir::op::Matmul{parts};
  return join_parts(kind, ir::make(partial, std::move(operands), in_parts(old->type, parts)), old->shape());
}

/// A region's sum along the rows has a part for each of its work-groups.
inline ir::Value sum_by_groups(const ir::Value& old, std::vector<ir::Value> operands, const Regions& regions) {
  const std::int64_t parts = regions.residency.splits;
  if (old->is<ir::op::Reduce>()) {
    const Size width = operands[0]->count() / regions.rows;
    return ir::make(ir::op::Reduce{ir::Reduction::sum, 0, 1, parts}, {ir::reshape(operands[0], {regions.rows, width})},
                    {{parts, 1, width}, old->element()});
  }
  return ir::make(is_sum(*old) ? ir::op::Matmul{parts} : old->operation, std::move(operands),
                  in_parts(old->type, parts));
}

/// Leaves in `regions` the members of the new graph.
inline ir::Graph split_sums(const ir::Graph& graph, const TargetInfo& machine, Regions& regions) {
  const NodeSet scores = find_scores(graph, machine, regions);
  NodeMap<Member> members;
  NodeMap<ir::Value> partials;
  ir::Graph result = rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (scores.contains(old.get()) || sums_scores(*old, scores)) return with_operands(old, std::move(operands));
    const Member* member = regions.find(*old);
    if (member == nullptr) return split_sum(old, std::move(operands), machine);
    const bool sums = sums_rows(member->part);
    for (std::size_t i = 0; i < operands.size() && sums && !is_sum(*old); ++i) {
      operands[i] = partials.at(old->operands[i].get());
    }
    const ir::Value node = sums ? sum_by_groups(old, std::move(operands), regions) : with_operands(old, operands);
    members[node.get()] = *member;
    return sums ? join_parts(ir::Reduction::sum, partials[old.get()] = node, old->shape()) : node;
  });
  regions.members = std::move(members);
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
