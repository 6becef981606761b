// Finds what a graph needs of its loops. If no result depends on a state, the loop does not carry it, and its initial
// value is not computed.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/loop.hpp>
#include <ranges>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class Demand {
 public:
  struct OfLoop {
    NodeSet arguments;               ///< The body's arguments that are needed and not empty.
    std::vector<ir::Value> results;  ///< The Result nodes by their index, or no value.
    std::vector<ir::Value> reverses;
  };

  /// The graph must be simplified.
  explicit Demand(const ir::Graph& graph) : order_(ir::topological_order(graph)) {
    for (const ir::Value& root : graph.outputs) users_[root.get()].push_back(nullptr);
    for (const ir::Value& root : graph.kept) users_[root.get()].push_back(nullptr);
    for (const ir::Update& update : graph.updates) users_[update.next.get()].push_back(nullptr);
    for (const ir::Value& value : std::views::reverse(order_)) {
      if (!users_.contains(value.get())) continue;
      if (const auto* result = value->as<ir::op::Result>()) entry(*value->operands[0]).results[result->index] = value;
      if (value->is<ir::op::ReverseLoop>()) entry(*value->operands[0]).reverses.push_back(value);
      if (value->body() != nullptr) trace_body(*value);
      for (std::size_t i = 0; i < value->operands.size(); ++i) {
        if (needs_operand(*value, i)) users_[value->operands[i].get()].push_back(value.get());
      }
    }
    std::erase_if(order_, [&](const ir::Value& value) { return !users_.contains(value.get()); });
  }

  /// The nodes that are needed, each after its operands.
  [[nodiscard]] const std::vector<ir::Value>& order() const { return order_; }
  /// Null stands for a result of the graph.
  [[nodiscard]] const std::vector<const ir::Node*>& users(const ir::Node& node) const { return users_.at(&node); }
  [[nodiscard]] const OfLoop& of(const ir::Node& loop) const { return loops_.at(&loop); }

  [[nodiscard]] bool needs_operand(const ir::Node& node, std::size_t i) const {
    return node.body() == nullptr || i == 0 || of(node).arguments.contains(node.body()->arguments[i - 1].get());
  }

 private:
  OfLoop& entry(const ir::Node& loop) {
    OfLoop& demand = loops_[&loop];
    demand.results.resize(ir::result_count(loop));
    return demand;
  }

  /// Finds the needed arguments. It starts from the needed results and from the arguments that reverse loops read, and
  /// follows each needed state to its next value.
  void trace_body(const ir::Node& loop) {
    const ir::Body& body = *loop.body();
    OfLoop& own = entry(loop);
    std::vector<const ir::Node*> pending(own.arguments.begin(), own.arguments.end());
    for (std::size_t i = 0; i < body.results.size(); ++i) {
      if (own.results[i]) pending.push_back((i < body.states ? body.arguments : body.results)[i].get());
    }
    if (const auto* how = loop.as<ir::op::Loop>(); how != nullptr && how->condition)
      pending.push_back(body.arguments[*how->condition].get());
    for (NodeSet seen; !pending.empty();) {
      const ir::Node& node = *pending.back();
      pending.pop_back();
      if (node.count() == 0 || !seen.insert(&node).second) continue;
      const std::size_t values = node.is<ir::op::Custom>() ? 1 : node.operands.size();
      for (std::size_t i = 0; i < values; ++i) pending.push_back(node.operands[i].get());
      if (!node.is<ir::op::Input>()) continue;
      const auto position =
          static_cast<std::size_t>(std::ranges::find(body.arguments, &node, &ir::Value::get) - body.arguments.begin());
      (position < body.arguments.size() ? own : entry(ir::forward_of(loop))).arguments.insert(&node);
      if (position < body.states) pending.push_back(body.results[position].get());
    }
  }

  std::vector<ir::Value> order_;
  NodeMap<std::vector<const ir::Node*>> users_;
  std::unordered_map<const ir::Node*, OfLoop> loops_;  ///< References to entries outlive insertions.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
