// Finds subgraphs that compute the same from different tensors, as those of equal layers do, so that the work on each
// but the first costs a lookup.
#pragma once

#include <concepts>
#include <fusegrad/compiler/analysis/graph.hpp>
#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/tile/kernel.hpp>
#include <fusegrad/ir/key.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Some nodes, and all that they are computed from, back to tensors in memory.
struct Subgraph {
  /// `in_memory` tells where to stop. It is not asked about the members, inputs or state.
  template <std::predicate<const ir::Node*> InMemory>
  Subgraph(std::span<const ir::Node* const> members, InMemory in_memory) {
    for (const ir::Node* member : members) nodes.insert(member);
    key.add(members.size());
    for (std::size_t next = 0; next < nodes.size(); ++next) {
      const ir::Node& node = *nodes[next];
      const bool is_loaded = is_given(node) || (next >= members.size() && in_memory(&node));
      key.add(is_loaded, node.type);
      if (is_loaded) {
        // A target may ask what made a tensor, for example whether it is already rounded.
        const auto* map = node.as<ir::op::Map>();
        key.add(node.operation.index(), map != nullptr ? map->function.get() : nullptr);
        if (storage_of(&node) != &node) key.add(nodes.insert(storage_of(&node)).first);
        continue;
      }
      key.add(node.operation, node.operands.size());
      for (const ir::Value& operand : node.operands) key.add(nodes.insert(operand.get()).first);
    }
  }

  NodeSet nodes;  ///< The members first. Subgraphs with equal keys have corresponding nodes at equal positions.
  ir::Key key;    ///< A caller adds whatever else its result depends on.
};

/// Maps the nodes of one subgraph to those of an equal one.
struct Correspondence {
  const NodeSet* from;
  const NodeSet* to;

  void apply(Tensor& tensor) const { tensor = (*to)[from->position(tensor)]; }
  void apply(tile::Load& load) const { apply(load.tensor); }
  void apply(LocalCopy& copy) const { apply(copy.tensor); }
  void apply(Task& task) const { apply(task.values); }
  void apply(Instruction& value) const {
    std::visit(
        [&](auto& op) {
          if constexpr (requires { op.tensor; }) this->apply(op.tensor);
          if constexpr (requires { op.root; }) this->apply(op.root);
          if constexpr (requires { op.check; }) this->apply(op.check);
        },
        value.operation);
  }
  void apply(Kernel& kernel) const {
    apply(kernel.tasks);
    apply(kernel.tensors);
    if (kernel.mlp) apply(kernel.mlp->copies);
  }
  template <std::copyable T>
  void apply(std::vector<T>& list) const {
    for (T& each : list) apply(each);
  }
  template <std::copyable T>
  void apply(std::optional<T>& maybe) const {
    if (maybe) apply(*maybe);
  }
};

template <std::copyable Result>
class SubgraphCache {
 public:
  /// The result for the first subgraph with this key, in terms of this one's nodes. `compute` is called for the first
  /// only, and gets a number that stands for all of them.
  template <std::invocable<std::size_t> Compute>
  Result get(const Subgraph& subgraph, Compute compute) {
    const auto [number, is_new] = numbers_.intern(subgraph.key);
    if (is_new) return entries_.emplace_back(subgraph.nodes, compute(number)).second;
    Result result = entries_[number].second;
    Correspondence{&entries_[number].first, &subgraph.nodes}.apply(result);
    return result;
  }

 private:
  ir::Interner numbers_;
  std::vector<std::pair<NodeSet, Result>> entries_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
