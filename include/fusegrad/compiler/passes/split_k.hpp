// Split-K: turns a long reduction with few results into partial results and a short reduction over those, so that it
// keeps the device busy. The order of the terms stays fixed.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/ir/build.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline TensorType with_splits(TensorType type, std::int64_t splits) {
  type.shape.insert(type.shape.begin(), splits);
  return type;
}

/// Each split starts from the sum of all splits before it.
inline ir::Value split_cumsum(const ir::Value& x, std::size_t axis, std::int64_t splits) {
  TensorType type = x->type;
  type.shape[axis] = 1;
  const ir::Value sums =
      ir::make(ir::op::Reduce{ir::Reduction::sum, axis, axis + 1, splits}, {x}, with_splits(type, splits));
  const ir::Value earlier =
      ir::concat({ir::constant(0.0, ir::slice(sums, 0, 0, 1)->type), ir::slice(sums, 0, 0, splits - 1)}, 0);
  return ir::make(ir::op::Cumsum{axis, splits}, {x, ir::cumsum(earlier, 0)}, x->type);
}

inline ir::Value join_splits(ir::Reduction kind, const ir::Value& partial, const Dims& shape) {
  const Size results = element_count(shape);
  return ir::reshape(ir::reduce(kind, ir::reshape(partial, {partial->count() / results, results}), {0}), shape);
}

/// The rule for a reduction, a matmul or a running sum. It asks the target once for each shape.
class SplitK {
 public:
  /// The sums of a matrix's columns are split as a reduction of its rows would need it to take them along.
  SplitK(const TargetInfo& target, std::span<const ir::Value> order) : target_(&target) {
    for (const ir::Value& value : order) {
      const Domain rows = value->is<ir::op::Reduce>() ? domain_of(*value) : Domain{};
      if (rows.n != 1 || rows.k == 1 || value->element() != ElementType::float32) continue;
      const Domain columns{.schedule = Schedule::reduction, .n = rows.k, .k = rows.m};
      if (const std::int64_t splits = target.row_splits(rows); splits > 1)
        splits_[{columns, value->element()}] = splits;
    }
  }

  ir::Value operator()(const ir::Value& old, std::vector<ir::Value> operands) {
    if (old->is<ir::op::RadixRank>() || sums_operand(*old)) return with_operands(old, std::move(operands));
    const auto [known, is_new] = splits_.try_emplace({domain_of(*old), old->element()});
    if (is_new) known->second = target_->splits(known->first.first, old->element());
    const std::int64_t splits = known->second;
    if (splits == 1) return with_operands(old, std::move(operands));
    if (const auto* cumsum = old->as<ir::op::Cumsum>()) return split_cumsum(operands[0], cumsum->axis, splits);

    const auto* reduce = old->as<ir::op::Reduce>();
    const ir::Reduction kind = reduce != nullptr ? reduce->kind : ir::Reduction::sum;
    const ir::Operation partial = reduce != nullptr
                                      ? ir::Operation(ir::op::Reduce{kind, reduce->first, reduce->last, splits})
                                      : ir::op::Matmul{splits};
    return join_splits(kind, ir::make(partial, std::move(operands), with_splits(old->type, splits)), old->shape());
  }

 private:
  const TargetInfo* target_;
  std::map<std::pair<Domain, ElementType>, std::int64_t> splits_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
