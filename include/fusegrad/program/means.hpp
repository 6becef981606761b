// Tells a mean over the batch from a sum, and finds what it is a mean over. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <optional>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Means {
 public:
  Means(const ir::Graph& graph, std::span<const ir::Value> order) {
    for (const ir::Update& update : graph.updates) {
      if (update.state->as<ir::op::State>()->cell->streams == 0) learnt_.insert(update.state.get());
    }
    for (const ir::Value& value : order) {
      measure(*value);
      if (std::ranges::any_of(value->operands, [&](const ir::Value& x) { return learnt_.contains(x.get()); }))
        learnt_.insert(value.get());
    }
  }

  /// Whether the value grows with the batch, as a sum does.
  [[nodiscard]] bool grows(const ir::Value& value) const { return degree(value) > 0; }

  /// What a scalar is a mean over, such as the labels that are not ignored. No value stands for the rows.
  [[nodiscard]] ir::Value count_of(const ir::Value& mean) const {
    std::vector<ir::Value> counts;
    compiler::Anchors seen;
    for (std::vector<ir::Value> pending{mean}; !pending.empty();) {
      const ir::Value value = std::move(pending.back());
      pending.pop_back();
      if (value->count() != 1 || !seen.insert(value.get()).second) continue;
      if (ir::applies(*value, ir::Arithmetic::divide) && grows(value->operands[1])) {
        if (std::ranges::count(counts, value->operands[1]) == 0) counts.push_back(value->operands[1]);
      } else {
        pending.insert(pending.end(), value->operands.begin(), value->operands.end());
      }
    }
    if (counts.size() != 1 || counts[0]->is<ir::op::SizeOf>() || learnt_.contains(counts[0].get())) return {};
    return counts[0];
  }

 private:
  [[nodiscard]] int degree(const ir::Value& value) const { return degrees_.at(value.get()).value_or(0); }

  /// A loop counts as one step of its body.
  void measure(const ir::Node& node) {
    if (degrees_.contains(&node)) return;
    degrees_[&node] = degree_of(node);
    const ir::Body* const body = node.body();
    if (body == nullptr) return;
    for (std::size_t i = 0; i < body->arguments.size(); ++i)
      degrees_[body->arguments[i].get()] = degrees_.at(node.operands[i + 1].get());
    for (const ir::Value& inner : ir::topological_order(body->results)) measure(*inner);
  }

  /// With each row n times over, the value would be about n^degree times as large. A constant goes with any degree.
  [[nodiscard]] std::optional<int> degree_of(const ir::Node& node) const {
    const std::vector<ir::Value>& x = node.operands;
    if (const auto* size = node.as<ir::op::SizeOf>()) return size->size.power();
    if (const auto* sum = node.as<ir::op::Reduce>(); sum != nullptr && sum->kind == ir::Reduction::sum)
      return degree(x[0]) + x[0]->count().power() - node.count().power();
    if (node.is<ir::op::Matmul>()) return degree(x[0]) + degree(x[1]) + x[0]->shape().back().power();
    if (ir::applies(node, ir::Arithmetic::multiply)) return degree(x[0]) + degree(x[1]);
    if (ir::applies(node, ir::Arithmetic::divide)) return degree(x[0]) - degree(x[1]);
    if (node.is<ir::op::Custom, ir::op::Track>()) return degrees_.at(x[0].get());
    if (const auto* result = node.as<ir::op::Result>()) return degree(x[0]->body()->results[result->index]);
    if (compiler::is_given(node)) return 0;
    std::optional<int> most;
    for (std::size_t i = node.is<ir::op::Select>() ? 1 : 0; i < x.size(); ++i)
      most = std::max(most, degrees_.at(x[i].get()));
    return most;
  }

  compiler::NodeMap<std::optional<int>> degrees_;
  compiler::Anchors learnt_;  // depends on state that the step changes
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
