// Keeps less for the backward pass, and for other later work. Where that would read several tensors that are all
// elementwise functions of one, as the pieces of an activation or a norm are, only that one is stored and the others
// are computed again.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <map>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class Recomputation {
 public:
  /// `light` nodes cost nothing to keep, and `pinned` anchors must stay.
  Recomputation(std::span<const ir::Value> order, const NodeMap<int>& light, NodeSet pinned, NodeSet& anchors)
      : order_(order), light_(&light), pinned_(std::move(pinned)), anchors_(&anchors) {}

  void run() && {
    pin();
    for (const ir::Value& value : order_) find_parent(*value);
    NodeMap<std::vector<const ir::Node*>> families;
    for (const ir::Node* anchor : kept_for_later()) families[lineage_.at(anchor).root].push_back(anchor);
    for (const auto& [root, family] : families) thin_out(family);
  }

 private:
  /// A node's parent is the nearest one that it is a function of, light ones aside.
  struct Lineage {
    const ir::Node* parent = nullptr;
    const ir::Node* root = nullptr;
    int generation = 0;
  };

  [[nodiscard]] bool is_heavy(const ir::Node& node) const { return !light_->contains(&node); }

  /// What is read many times for each element must be stored. What is tested for equality must keep its very bits.
  void pin() {
    NodeSet repeated;
    NodeSet compared;
    for (const ir::Value& value : std::views::reverse(order_)) {
      const ir::Node& node = *value;
      const bool anchored = anchors_->contains(&node);
      if (anchored && (repeated.contains(&node) || compared.contains(&node))) pinned_.insert(&node);
      const bool passes_on = (!anchored && repeated.contains(&node)) || node.is<ir::op::Gather, ir::op::Scatter>();
      const bool compares = (!anchored && compared.contains(&node)) || ir::applies(node, ir::Arithmetic::not_equal) ||
                            (ir::applies(node, ir::Arithmetic::equal) && !has_constant_operand(node));
      for (const ir::Value& operand : node.operands) {
        if (passes_on || repeats(node, *operand)) repeated.insert(operand.get());
        if (compares) compared.insert(operand.get());
      }
    }
  }

  [[nodiscard]] const ir::Node* common_parent(const ir::Node* a, const ir::Node* b) const {
    if (lineage_.at(a).root != lineage_.at(b).root) return nullptr;
    while (a != b) {
      const ir::Node*& younger = lineage_.at(a).generation > lineage_.at(b).generation ? a : b;
      younger = lineage_.at(younger).parent;
    }
    return a;
  }

  void find_parent(const ir::Node& node) {
    lineage_[&node] = {.root = &node};
    if (!is_elementwise(node) || pinned_.contains(&node)) return;
    const ir::Node* parent = nullptr;
    for (const ir::Value& operand : node.operands) {
      if (!is_heavy(*operand)) continue;
      parent = parent == nullptr ? operand.get() : common_parent(parent, operand.get());
      if (parent == nullptr) return;
    }
    if (parent != nullptr) lineage_[&node] = {parent, lineage_.at(parent).root, lineage_.at(parent).generation + 1};
  }

  /// The anchors that a reduction reads, or that are still read after a sum which came after them.
  [[nodiscard]] std::vector<const ir::Node*> kept_for_later() const {
    NodeMap<int> sums;  // on the longest way to a node
    for (const ir::Value& value : order_) {
      int most = 0;
      for (const ir::Value& operand : value->operands) most = std::max(most, sums.at(operand.get()));
      sums[value.get()] = most + (is_sum(*value) ? 1 : 0);
    }
    NodeSet late;
    std::vector<const ir::Node*> kept;
    for (const ir::Value& value : std::views::reverse(order_)) {
      const bool anchored = anchors_->contains(value.get());
      if (anchored && late.contains(value.get())) kept.push_back(value.get());
      if (!is_elementwise(*value) && !value->is<ir::op::Reduce>()) continue;
      for (const ir::Value& operand : value->operands) {
        const bool waits = sums.at(operand.get()) < sums.at(value.get());
        if (waits || (!anchored && late.contains(value.get()))) late.insert(operand.get());
      }
    }
    return kept;
  }

  void thin_out(std::vector<const ir::Node*> family) {
    const ir::Node* source = family[0];
    std::int64_t bytes = 0;
    for (const ir::Node* anchor : family) {
      source = common_parent(source, anchor);
      bytes += bytes_of(anchor->element());
    }
    while (!anchors_->contains(source) && lineage_.at(source).parent != nullptr) source = lineage_.at(source).parent;
    if (bytes <= bytes_of(source->element()) || (!anchors_->contains(source) && !is_given(*source))) return;
    for (NodeSet seen{source}; !family.empty();) {
      const ir::Node* const node = family.back();
      family.pop_back();
      if (!is_heavy(*node) || !seen.insert(node).second) continue;
      anchors_->erase(node);
      std::ranges::transform(node->operands, std::back_inserter(family), &ir::Value::get);
    }
  }

  std::span<const ir::Value> order_;
  const NodeMap<int>* light_;
  NodeSet pinned_;
  NodeSet* anchors_;
  NodeMap<Lineage> lineage_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
