// Stores less for the backward pass, and for other later work. If that work would read several tensors that are all
// elementwise functions of one, as the intermediates of an activation or a norm are, only that one is stored and the
// others are recomputed.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class Rematerializer {
 public:
  /// `cheap` nodes are recomputed anyway, and `pinned` roots must stay roots.
  Rematerializer(std::span<const ir::Value> order, const NodeMap<int>& cheap, NodeSet pinned, NodeSet& roots)
      : order_(order), cheap_(&cheap), pinned_(std::move(pinned)), roots_(&roots) {}

  /// Returns the nodes that are now recomputed.
  NodeSet run() && {
    pin();
    lineage_.reserve(order_.size());
    for (const ir::Value& value : order_) find_parent(*value);
    NodeMap<std::vector<const ir::Node*>> families;
    for (const ir::Node* root : kept_for_later()) families[lineage_.at(root).origin].push_back(root);
    for (const auto& [origin, family] : families) keep_only_source(family);
    return std::move(recomputed_);
  }

 private:
  /// Each task that reads a family computes it again, so a longer one would swell the kernels.
  static constexpr std::size_t most_recomputed = 128;

  /// A node's parent is the nearest single node that it is a function of, ignoring cheap nodes.
  struct Lineage {
    const ir::Node* parent = nullptr;
    const ir::Node* origin = nullptr;
    int generation = 0;
  };

  [[nodiscard]] bool is_costly(const ir::Node& node) const { return !cheap_->contains(&node); }

  /// A root must stay stored if each element is read many times, or if it is tested for equality and so must keep its
  /// exact bits.
  void pin() {
    NodeSet repeated;
    NodeSet compared;
    for (const ir::Value& value : std::views::reverse(order_)) {
      const ir::Node& node = *value;
      const bool is_root = roots_->contains(&node);
      if (is_root && (repeated.contains(&node) || compared.contains(&node))) pinned_.insert(&node);
      const bool passes_on = (!is_root && repeated.contains(&node)) || node.is<ir::op::Gather, ir::op::Scatter>();
      const bool compares = (!is_root && compared.contains(&node)) || ir::applies(node, ir::Arithmetic::not_equal) ||
                            (ir::applies(node, ir::Arithmetic::equal) && !has_constant_operand(node));
      for (const ir::Value& operand : node.operands) {
        if (passes_on || repeats(node, *operand)) repeated.insert(operand.get());
        if (compares) compared.insert(operand.get());
      }
    }
  }

  [[nodiscard]] const ir::Node* common_parent(const ir::Node* a, const ir::Node* b) const {
    if (lineage_.at(a).origin != lineage_.at(b).origin) return nullptr;
    while (a != b) {
      const ir::Node*& younger = lineage_.at(a).generation > lineage_.at(b).generation ? a : b;
      younger = lineage_.at(younger).parent;
    }
    return a;
  }

  void find_parent(const ir::Node& node) {
    lineage_[&node] = {.origin = &node};
    if (!is_elementwise(node) || pinned_.contains(&node)) return;
    const ir::Node* parent = nullptr;
    for (const ir::Value& operand : node.operands) {
      if (!is_costly(*operand)) continue;
      parent = parent == nullptr ? operand.get() : common_parent(parent, operand.get());
      if (parent == nullptr) return;
    }
    if (parent != nullptr) lineage_[&node] = {parent, lineage_.at(parent).origin, lineage_.at(parent).generation + 1};
  }

  /// The roots that a reduction reads, or that are still read after a later reduction or matmul.
  [[nodiscard]] std::vector<const ir::Node*> kept_for_later() const {
    NodeMap<int> sums;  // how many lie on the longest path to a node
    sums.reserve(order_.size());
    for (const ir::Value& value : order_) {
      int most = 0;
      for (const ir::Value& operand : value->operands) most = std::max(most, sums.at(operand.get()));
      sums[value.get()] = most + (is_sum(*value) ? 1 : 0);
    }
    NodeSet late;
    std::vector<const ir::Node*> kept;
    for (const ir::Value& value : std::views::reverse(order_)) {
      const bool is_root = roots_->contains(value.get());
      if (is_root && late.contains(value.get())) kept.push_back(value.get());
      if (!is_elementwise(*value) && !value->is<ir::op::Reduce>()) continue;
      for (const ir::Value& operand : value->operands) {
        const bool waits = sums.at(operand.get()) < sums.at(value.get());
        if (waits || (!is_root && late.contains(value.get()))) late.insert(operand.get());
      }
    }
    return kept;
  }

  void keep_only_source(std::vector<const ir::Node*> family) {
    const ir::Node* source = family[0];
    std::int64_t bytes = 0;
    for (const ir::Node* root : family) {
      source = common_parent(source, root);
      bytes += bytes_of(root->element());
    }
    while (!roots_->contains(source) && lineage_.at(source).parent != nullptr) source = lineage_.at(source).parent;
    // To mask an input again loads no more bytes, and saves a store.
    const ir::Node* const parent = lineage_.at(source).parent;
    const bool masks_input = source->is<ir::op::Select>() && parent != nullptr && parent->is<ir::op::Input>();
    if (masks_input) source = parent;
    if ((bytes <= bytes_of(source->element()) && !masks_input) || (!roots_->contains(source) && !is_given(*source)))
      return;
    NodeSet between;
    while (!family.empty()) {
      const ir::Node* const node = family.back();
      family.pop_back();
      if (node == source || !is_costly(*node) || !between.insert(node).second) continue;
      std::ranges::transform(node->operands, std::back_inserter(family), &ir::Value::get);
    }
    if (between.size() > most_recomputed) return;
    for (const ir::Node* node : between) roots_->erase(node);
    recomputed_.merge(between);
  }

  std::span<const ir::Value> order_;
  const NodeMap<int>* cheap_;
  NodeSet pinned_;
  NodeSet* roots_;
  NodeSet recomputed_;
  NodeMap<Lineage> lineage_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
