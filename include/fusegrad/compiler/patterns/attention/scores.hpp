// Finds attention scores: large results of matmuls with a short K that, after any elementwise work, go only into
// reductions along their last axis and into matmuls with a short N. Scores are never stored. Each of those consumers,
// forward or backward, recomputes the blocks that it needs.
#pragma once

#include <fusegrad/compiler/analysis/graph.hpp>
#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class ScoreFinder {
 public:
  ScoreFinder(const AnalyzedGraph& graph, const TargetInfo& target, const NodeSet& claimed)
      : graph_(&graph), target_(&target), claimed_(&claimed) {}

  /// The search starts from the maximum of a softmax.
  NodeSet find() && {
    for (const ir::Value& value : graph_->order()) {
      const auto* reduce = value->as<ir::op::Reduce>();
      if (reduce == nullptr || reduce->kind != ir::Reduction::max || !reduces_last_axis(*value)) continue;
      if (seen_.contains(value->operands[0].get())) continue;
      const NodeSet family = spread(*value->operands[0]);
      if (!adjoins_scores(family) && can_stay_on_chip(family)) scores_.merge(family);
    }
    if (scores_.empty()) return {};
    // Nodes that only scores use, such as the random bits of a dropout, are not stored either.
    for (const ir::Value& value : std::views::reverse(graph_->order())) {
      const auto is_served = [&](const ir::Node* user) { return scores_.contains(user) && is_pointwise(*user, true); };
      if (is_pointwise(*value, true) && std::ranges::all_of(graph_->users(value.get()), is_served))
        scores_.insert(value.get());
    }
    return std::move(scores_);
  }

 private:
  static bool reduces_last_axis(const ir::Node& node) {
    const auto* reduce = node.as<ir::op::Reduce>();
    return reduce != nullptr && reduce->first + 1 == node.rank() && reduce->last == node.rank() && reduce->splits == 1;
  }

  /// Whether each element depends on one element of each operand.
  static bool is_pointwise(const ir::Node& node, bool in_any_shape = false) {
    using namespace ir::op;  // NOLINT(*-using-namespace)
    return node.is<Map, Select, Cast, Bitcast>() || swaps_last_axes(node) || (in_any_shape && node.is<Reshape>());
  }

  static bool could_make_scores(const ir::Node& node) {
    constexpr std::int64_t least_length = 32;
    if (!node.is<ir::op::Matmul>() || node.as<ir::op::Matmul>()->splits > 1 || !is_real(node.element())) return false;
    const Domain own = domain_of(node);
    const auto is_long = [](Size length) { return !length.at_most(least_length - 1); };
    return own.k.is_fixed() && is_long(own.m) && is_long(own.n);
  }

  /// Collects the matmuls behind `start`, all that is computed pointwise from them, and any other matmuls that feed
  /// that.
  NodeSet spread(const ir::Node& start) {
    NodeSet family;
    std::vector<const ir::Node*> behind{&start};
    std::vector<const ir::Node*> ahead;
    while (!behind.empty() || !ahead.empty()) {
      const bool forward = !ahead.empty();
      std::vector<const ir::Node*>& pending = forward ? ahead : behind;
      const ir::Node* const node = pending.back();
      pending.pop_back();
      if (!(forward ? family : seen_).insert(node).second) continue;
      if (forward) {
        behind.push_back(node);
        std::ranges::copy_if(graph_->users(node), std::back_inserter(ahead),
                             [](const ir::Node* user) { return user != nullptr && is_pointwise(*user); });
      } else if (could_make_scores(*node)) {
        ahead.push_back(node);
      } else if (is_pointwise(*node)) {
        std::ranges::transform(node->operands, std::back_inserter(behind), &ir::Value::get);
      }
    }
    return family;
  }

  /// A matmul cannot both take scores and make them.
  [[nodiscard]] bool adjoins_scores(const NodeSet& family) const {
    const auto is_score = [&](const ir::Node* node) { return node != nullptr && scores_.contains(node); };
    return std::ranges::any_of(family, [&](const ir::Node* node) {
      return std::ranges::any_of(node->operands, is_score, &ir::Value::get) ||
             std::ranges::any_of(graph_->users(node), is_score);
    });
  }

  /// Whether no user needs these nodes in memory, and the target has room for their matmuls.
  [[nodiscard]] bool can_stay_on_chip(const NodeSet& family) const {
    AttentionShape heads;
    const auto is_narrow_matmul = [&](const ir::Node& user) {
      if (!user.is<ir::op::Matmul>() || family.contains(&user) || family.contains(user.operands[1].get())) return false;
      heads.n = std::max(heads.n, user.shape().back().factor());
      return user.shape().back().is_fixed() && user.as<ir::op::Matmul>()->splits == 1;
    };
    const auto can_recompute = [&](const ir::Node* user) {
      if (user == nullptr || claimed_->contains(user)) return false;
      return is_pointwise(*user) || reduces_last_axis(*user) || is_narrow_matmul(*user);
    };
    std::optional<ElementType> element;
    for (const ir::Node* node : family) {
      if (claimed_->contains(node) || !std::ranges::all_of(graph_->users(node), can_recompute)) return false;
      if (is_real(node->element()) && std::exchange(element, node->element()).value_or(node->element()) != element)
        return false;
      if (node->is<ir::op::Matmul>()) heads.head_dims.push_back(domain_of(*node).k.factor());
    }
    constexpr std::size_t most_nodes = 64;  // one kernel may have to compute them all
    constexpr std::size_t most_matmuls = 3;
    constexpr std::int64_t widest_head = 256;  // beyond this, recomputing the scores costs more than storing them
    return element && family.size() <= most_nodes && heads.head_dims.size() <= most_matmuls &&
           std::max(heads.n, std::ranges::max(heads.head_dims)) <= widest_head &&
           target_->can_fuse_attention(heads, *element);
  }

  const AnalyzedGraph* graph_;
  const TargetInfo* target_;
  const NodeSet* claimed_;
  NodeSet seen_;
  NodeSet scores_;
};

/// `claimed` nodes belong to another pattern.
inline NodeSet find_scores(const AnalyzedGraph& graph, const TargetInfo& target, const NodeSet& claimed) {
  return ScoreFinder(graph, target, claimed).find();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
