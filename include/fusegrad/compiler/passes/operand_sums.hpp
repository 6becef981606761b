// Finds the sums of a matmul's operand along K, as the gradient of a bias is one of the weight gradient's operand. Each
// gets the matmul's own form and splits, so that sibling fusion can make it part of that task.
#pragma once

#include <fusegrad/compiler/passes/split_k.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class OperandSummer {
 public:
  using Value = ir::Value;

  template <std::predicate<const ir::Node&> IsFree>
  OperandSummer(const AnalyzedGraph& graph, const TargetInfo& target, const SizeValues& sizes, IsFree is_free)
      : target_(&target) {
    constexpr std::int64_t least_terms = 1 << 20;  // a smaller sum shares a launch with other work
    NodeMap<Host> hosts;                           // by the node that holds the operand
    NodeSet needed;                                // by some matmul, for which such a sum cannot wait
    std::vector<const ir::Node*> sums;
    for (const Value& value : std::views::reverse(graph.order())) {
      const bool is_matmul = value->is<ir::op::Matmul>();
      if (is_matmul || needed.contains(value.get())) {
        for (const Value& operand : value->operands) needed.insert(operand.get());
      }
      if (!is_sum(*value) || value->element() != ElementType::float32 || !is_free(*value)) continue;
      if (is_matmul) add_host(*value, hosts);
      const auto* reduce = value->as<ir::op::Reduce>();
      if (reduce != nullptr && reduce->kind == ir::Reduction::sum && value->origin.is_backward &&
          !needed.contains(value.get()) && value->operands[0]->count().at(sizes) >= least_terms)
        sums.push_back(value.get());
    }
    for (const ir::Node* sum : sums) {
      const Host* const host = hosts.get(&holder_of(*sum->operands[0]));
      const Domain own = domain_of(*sum);
      if (host != nullptr && own.m == 1 && own.k == host->domain.k && own.n == host->domain.extent(host->outer))
        hosts_[sum] = *host;
    }
  }

  [[nodiscard]] bool has_work() const { return !hosts_.empty(); }

  Value operator()(const Value& old, std::vector<Value> operands) const {
    const Host* const host = hosts_.get(old.get());
    if (host == nullptr) return with_operands(old, std::move(operands));
    const std::int64_t splits = target_->splits(host->domain, old->element());
    const Value lines = ir::reshape(operands[0], {host->domain.k, old->count()});
    const Value terms = host->outer == Axis::m ? ir::transpose(lines) : lines;
    const std::size_t axis = host->outer == Axis::m ? 1 : 0;
    TensorType type = terms->type;
    type.shape[axis] = 1;
    const ir::op::Reduce sum{ir::Reduction::sum, axis, axis + 1, splits, true};
    return splits == 1 ? ir::reshape(ir::make(sum, {terms}, type), old->shape())
                       : join_splits(sum.kind, ir::make(sum, {terms}, with_splits(type, splits)), old->shape());
  }

 private:
  struct Host {
    Domain domain;
    Axis outer = Axis::m;  ///< Of the operand.
  };

  static const ir::Node& holder_of(const ir::Node& node) {
    return node.is<ir::op::Reshape>() || widens(node) ? holder_of(*node.operands[0]) : node;
  }

  /// K must be the outer axis of the operand in memory.
  void add_host(const ir::Node& matmul, NodeMap<Host>& hosts) const {
    const Domain domain = domain_of(matmul);
    if (domain.batch != 1 || domain.m == 1 || domain.n == 1 || !target_->sums_operands(domain, matmul.element()))
      return;
    if (const ir::Node& left = holder_of(*matmul.operands[0]); swaps_last_axes(left))
      hosts[&holder_of(*left.operands[0])] = {domain, Axis::m};
    hosts.try_emplace(&holder_of(*matmul.operands[1]), Host{domain, Axis::n});
  }

  const TargetInfo* target_;
  NodeMap<Host> hosts_;  ///< Of each sum that is to be rewritten.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
