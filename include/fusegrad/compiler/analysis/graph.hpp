// A graph together with the analyses that most passes need. Each is computed once, and shared by all copies.
#pragma once

#include <fusegrad/ir/graph.hpp>
#include <memory>
#include <numeric>
#include <ranges>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

using ir::NodeMap;
using ir::NodeSet;

class AnalyzedGraph {
 public:
  explicit AnalyzedGraph(ir::Graph graph, std::size_t expected_nodes = 0)
      : data_(std::make_shared<Data>(std::move(graph))) {
    data_->nodes.reserve(expected_nodes);
    data_->order = ir::topological_order(ir::roots_of(data_->graph), {}, data_->nodes);
  }

  const ir::Graph& operator*() const { return data_->graph; }
  const ir::Graph* operator->() const { return &data_->graph; }

  /// Every node, after its operands.
  [[nodiscard]] std::span<const ir::Value> order() const { return data_->order; }
  [[nodiscard]] bool contains(const ir::Node* node) const { return data_->nodes.contains(node); }
  /// The node's place in `order()`.
  [[nodiscard]] std::size_t position(const ir::Node* node) const { return data_->nodes.position(node); }

  /// One entry for each use of the node. Null stands for a use as a result of the step.
  [[nodiscard]] std::span<const ir::Node* const> users(const ir::Node* node) const {
    if (data_->first_user.empty()) find_users();
    const std::size_t at = position(node);
    return std::span(data_->users).subspan(data_->first_user[at], data_->first_user[at + 1] - data_->first_user[at]);
  }

 private:
  struct Data {
    explicit Data(ir::Graph source) : graph(std::move(source)) {}

    ir::Graph graph;
    std::vector<ir::Value> order;
    NodeSet nodes;
    std::vector<const ir::Node*> users;   ///< Of all nodes, one node after the other.
    std::vector<std::size_t> first_user;  ///< Where those of each node begin, and then where the last ones end.
  };

  void find_users() const {
    std::vector<std::pair<std::size_t, const ir::Node*>> uses;
    const auto use = [&](const ir::Value& x, const ir::Node* user) { uses.emplace_back(position(x.get()), user); };
    for (const ir::Value& value : order()) {
      for (const ir::Value& operand : value->operands) use(operand, value.get());
    }
    for (const ir::Value& output : data_->graph.outputs) use(output, nullptr);
    for (const ir::Value& kept : data_->graph.kept) use(kept, nullptr);
    for (const ir::Update& update : data_->graph.updates) use(update.next, nullptr);

    std::vector<std::size_t>& first = data_->first_user;
    first.resize(order().size() + 1);
    for (const auto& [used, user] : uses) ++first[used];
    std::partial_sum(first.begin(), first.end(), first.begin());
    data_->users.resize(uses.size());
    for (const auto& [used, user] : std::views::reverse(uses)) data_->users[--first[used]] = user;
  }

  std::shared_ptr<Data> data_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
