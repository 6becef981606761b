// Cuts long sums with few results in two: partial results, and a short reduction over those. The order stays fixed.
#pragma once

#include <fusegrad/compiler/machine.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Each part starts from the sum of all before it.
inline ir::Value cumsum_in_parts(const ir::Value& x, std::size_t axis, std::int64_t parts) {
  TensorType type = x->type;
  type.shape[axis] = 1;
  type.shape.insert(type.shape.begin(), parts);
  const ir::Value sums = ir::make(ir::op::Reduce{ir::Reduction::sum, axis, axis + 1, parts}, {x}, type);
  const ir::Value earlier =
      ir::concat({ir::constant(0.0, ir::slice(sums, 0, 0, 1)->type), ir::slice(sums, 0, 0, parts - 1)}, 0);
  return ir::make(ir::op::Cumsum{axis, parts}, {x, ir::cumsum(earlier, 0)}, x->type);
}

inline ir::Graph split_sums(const ir::Graph& graph, const Machine& machine) {
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    const std::int64_t parts = is_sum(*old) ? machine.parts(domain_of(*old), old->element()) : 1;
    if (parts == 1) return with_operands(old, std::move(operands));
    if (const auto* cumsum = old->as<ir::op::Cumsum>()) return cumsum_in_parts(operands[0], cumsum->axis, parts);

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
