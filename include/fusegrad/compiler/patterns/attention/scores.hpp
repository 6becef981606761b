// Finds the scores of attention: large matrices that shallow products make, and that elementwise work carries into
// nothing but sums along their lines and narrow products. They never reach memory. Each of those sums makes the blocks
// that it needs anew, forward and backward alike.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/regions.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class ScoreFinder {
 public:
  ScoreFinder(const ir::Graph& graph, const TargetInfo& machine, const Regions& regions)
      : order_(ir::topological_order(graph)), users_(users_of(graph, order_)), machine_(&machine), regions_(&regions) {}

  /// The search starts from the maximum of a softmax.
  NodeSet find() && {
    for (const ir::Value& value : order_) {
      const auto* reduce = value->as<ir::op::Reduce>();
      if (reduce == nullptr || reduce->kind != ir::Reduction::max || !sums_lines(*value)) continue;
      if (seen_.contains(value->operands[0].get())) continue;
      NodeSet family = spread(*value->operands[0]);
      if (is_closed(family)) scores_.merge(family);
    }
    // What only serves them, such as the random bits of a dropout, goes the same way.
    for (const ir::Value& value : std::views::reverse(order_)) {
      const auto is_served = [&](const ir::Node* user) { return scores_.contains(user) && passes_on(*user, true); };
      if (passes_on(*value, true) && std::ranges::all_of(users_.at(value.get()), is_served))
        scores_.insert(value.get());
    }
    return std::move(scores_);
  }

 private:
  static bool sums_lines(const ir::Node& node) {
    const auto* reduce = node.as<ir::op::Reduce>();
    return reduce != nullptr && reduce->first + 1 == node.rank() && reduce->last == node.rank() && reduce->parts == 1;
  }

  /// Whether each element comes from one place of the operands.
  static bool passes_on(const ir::Node& node, bool in_any_shape = false) {
    using namespace ir::op;  // NOLINT(*-using-namespace)
    return node.is<Map, Select, Cast, Bitcast>() || turns_matrices(node) || (in_any_shape && node.is<Reshape>());
  }

  static bool is_broad(const ir::Node& node) {
    constexpr std::int64_t least_length = 32;
    if (!node.is<ir::op::Matmul>() || node.as<ir::op::Matmul>()->parts > 1 || !is_real(node.element())) return false;
    const Domain own = domain_of(node);
    const auto is_long = [](Size length) { return !length.at_most(least_length - 1); };
    return own.k.is_fixed() && is_long(own.m) && is_long(own.n);
  }

  /// The products behind `start` and all that is made of them, with any other products that meet those on the way.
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
        std::ranges::copy_if(users_.at(node), std::back_inserter(ahead),
                             [](const ir::Node* user) { return user != nullptr && passes_on(*user); });
      } else if (is_broad(*node)) {
        ahead.push_back(node);
      } else if (passes_on(*node)) {
        std::ranges::transform(node->operands, std::back_inserter(behind), &ir::Value::get);
      }
    }
    return family;
  }

  /// Whether nothing needs the family in memory, and the machine has room for its products.
  [[nodiscard]] bool is_closed(const NodeSet& family) const {
    AttentionShape heads;
    const auto takes_left_factor = [&](const ir::Node& user) {
      if (!user.is<ir::op::Matmul>() || family.contains(&user) || family.contains(user.operands[1].get())) return false;
      heads.n = std::max(heads.n, user.shape().back().factor());
      return user.shape().back().is_fixed() && user.as<ir::op::Matmul>()->parts == 1;
    };
    const auto is_welcome = [&](const ir::Node* user) {
      if (user == nullptr || regions_->find(*user) != nullptr) return false;
      return passes_on(*user) || sums_lines(*user) || takes_left_factor(*user);
    };
    std::optional<ElementType> element;
    for (const ir::Node* node : family) {
      if (regions_->find(*node) != nullptr || !std::ranges::all_of(users_.at(node), is_welcome)) return false;
      if (is_real(node->element()) && std::exchange(element, node->element()).value_or(node->element()) != element)
        return false;
      if (node->is<ir::op::Matmul>()) heads.head_dims.push_back(domain_of(*node).k.factor());
    }
    constexpr std::size_t most_nodes = 64;  // all of which one kernel may have to compute
    constexpr std::size_t most_products = 3;
    constexpr std::int64_t widest_head = 256;  // beyond it, making the scores again costs more than storing them
    return element && family.size() <= most_nodes && heads.head_dims.size() <= most_products &&
           std::max(heads.n, std::ranges::max(heads.head_dims)) <= widest_head &&
           machine_->can_fuse_attention(heads, *element);
  }

  std::vector<ir::Value> order_;
  Users users_;
  const TargetInfo* machine_;
  const Regions* regions_;
  NodeSet seen_;
  NodeSet scores_;
};

inline NodeSet find_scores(const ir::Graph& graph, const TargetInfo& machine, const Regions& regions) {
  return ScoreFinder(graph, machine, regions).find();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
