// Finds the regions of fused MLPs: the largest parts of a graph that treat the rows of a batch independently, grown
// from matmuls with small weight matrices. The members form numbered partitions, each of which becomes a kernel. A node
// that needs more than its own row of a member, such as a mean over the batch, must wait for the end of that partition,
// and so puts its users into a later one.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/rows.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <map>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Member {
  int partition = 0;
  MlpRole role = MlpRole::rowwise;
  int depth = 0;               ///< The number of matmuls on the longest path to it within its partition.
  bool is_recomputed = false;  ///< A copy of a member of an earlier partition. In its own, it reads only such copies.
};

struct MlpRegions {
  Size rows = 1;
  MlpConfig config{};
  NodeMap<Member> members{};  ///< Views are never among them.
  int most_depth = 0;

  [[nodiscard]] const Member* find(const ir::Node& node) const { return members.get(&node); }
  [[nodiscard]] bool holds(int partition, const ir::Node& node) const {
    const Member* member = find(node);
    return member != nullptr && member->partition == partition;
  }

  /// A partition itself stores the rounded copies of its rows.
  void adopt_copy(const ir::Node& original, const ir::Node& copy) {
    const Member* member = find(original);
    if (member != nullptr && !sums_rows(member->role)) members.emplace(&copy, {.partition = member->partition});
  }

  /// Forgets the members that a pass has dropped from the graph.
  void keep_only(const AnalyzedGraph& graph) {
    members.erase_if([&](const ir::Node* node, const Member&) { return !graph.contains(node); });
  }
};

/// A rewrite in which the node that replaces a member takes its place in the regions.
template <RewriteRule Rule>
AnalyzedGraph rewrite(const AnalyzedGraph& graph, MlpRegions& regions, Rule rule) {
  std::vector<std::pair<const ir::Node*, const ir::Node*>> moves;
  AnalyzedGraph result = rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    ir::Value node = rule(old, std::move(operands));
    if (node != old && regions.members.contains(old.get())) moves.emplace_back(old.get(), node.get());
    return node;
  });
  for (const auto& [old, node] : moves) regions.members.emplace(node, regions.members.at(old));
  if (!moves.empty()) regions.keep_only(result);
  return result;
}

class RegionFinder {
 public:
  RegionFinder(const AnalyzedGraph& graph, const TargetInfo& target) : graph_(graph) {
    choose_rows(target);
    locality_ = RowLocality(regions_.rows);
    if (regions_.config.largest_weights == 0) return;
    for (const ir::Value& value : graph.order()) {
      if (!is_computed(*value)) continue;
      for (const ir::Value& operand : value->operands) users_[&behind_views(*operand)].push_back(value.get());
    }
    for (const ir::Value& output : graph->outputs) users_[&behind_views(*output)].push_back(nullptr);
    for (const ir::Update& update : graph->updates) users_[&behind_views(*update.next)].push_back(nullptr);
  }

  void stop_rounding() { regions_.config.rounds = false; }

  /// No partition gets more than `most_depth` matmuls in a row.
  MlpRegions find(int most_depth) {
    if (regions_.config.largest_weights == 0) return {};
    regions_.most_depth = most_depth;
    regions_.members = {};
    ready_.assign(graph_.order().size(), 0);
    for (const ir::Value& value : graph_.order()) grow(*value);
    limit_gradients();
    for (const ir::Value& value : std::views::reverse(graph_.order())) absorb(*value);

    // A single matmul is faster as an ordinary task.
    std::map<int, int> sums;
    for (const auto& [node, member] : regions_.members) sums[member.partition] += is_sum(*node) ? 1 : 0;
    if (std::ranges::any_of(sums, [](const auto& entry) { return entry.second < 2; }))
      regions_.members.erase_if([&](const ir::Node*, const Member& member) { return sums[member.partition] < 2; });
    return regions_;
  }

  RowLocality& locality() { return locality_; }

 private:
  static constexpr std::int64_t widest = 4096;

  /// The number of weights, if the node could be a matmul of rows with weights.
  static std::optional<std::int64_t> weights_of(const ir::Node& node) {
    if (!node.is<ir::op::Matmul>() || node.rank() != 2 || !is_real(node.element())) return std::nullopt;
    const Size count = node.operands[1]->count();
    return count.is_fixed() && !is_transposed_matrix(*node.operands[0]) ? std::optional(count.factor()) : std::nullopt;
  }

  /// Chooses the number of rows that is multiplied with the most weights, preferring one that depends on the batch.
  void choose_rows(const TargetInfo& target) {
    std::map<std::pair<Size, ElementType>, std::int64_t> weights;
    std::pair<std::int64_t, std::int64_t> best;
    for (const ir::Value& value : graph_.order()) {
      const std::optional<std::int64_t> count = weights_of(*value);
      if (!count) continue;
      const Size rows = value->shape()[0];
      const MlpConfig config = target.mlp_config(rows, value->element());
      if (*count > config.largest_weights) continue;
      if (const std::pair score(rows.degree(), weights[{rows, value->element()}] += *count); score > best) {
        best = score;
        regions_ = {rows, config};
        element_ = value->element();
      }
    }
  }

  [[nodiscard]] bool is_narrow(const ir::Node& node) const {
    return width_of(node, regions_.rows).value_or(widest + 1) <= widest;
  }

  [[nodiscard]] std::optional<MlpRole> role_of(const ir::Node& node) const {
    const Size rows = regions_.rows;
    const bool accumulates = regions_.config.accumulates();
    if (node.is<ir::op::Matmul>()) {
      if (node.rank() != 2 || node.element() != element_) return std::nullopt;
      const std::int64_t limit = regions_.config.largest_weights;
      if (node.shape()[0] == rows && weights_of(node).value_or(limit + 1) <= limit) return MlpRole::matmul;
      const ir::Node& left = *node.operands[0];
      const bool is_weight_gradient =
          is_transposed_matrix(left) && left.shape()[1] == rows && node.count().at_most(limit);
      return is_weight_gradient && accumulates ? std::optional(MlpRole::weight_gradient) : std::nullopt;
    }
    if (const auto* reduce = node.as<ir::op::Reduce>()) {
      const Domain own = domain_of(node);
      if (!is_narrow(*node.operands[0])) return std::nullopt;
      if (own.m.divisible_by(rows)) return MlpRole::rowwise;
      const bool total = own.m == 1 && own.k.divisible_by(rows) && reduce->kind == ir::Reduction::sum;
      return total && accumulates && bytes_of(node.element()) >= 4 ? std::optional(MlpRole::batch_sum) : std::nullopt;
    }
    using namespace ir::op;  // NOLINT(*-using-namespace)
    const bool elementwise = node.is<Map, Select, Cast, Bitcast, Concat, Gather>();
    return elementwise && is_narrow(node) ? std::optional(MlpRole::rowwise) : std::nullopt;
  }

  /// Whether the node adds two weight gradients of one partition that have no other use. Those can share accumulators.
  [[nodiscard]] bool adds_gradients(const ir::Node& node) const {
    return ir::applies(node, ir::Arithmetic::add) && std::ranges::all_of(node.operands, [&](const ir::Value& term) {
             const Member* member = regions_.find(*term);
             return member != nullptr && member->role == MlpRole::weight_gradient &&
                    users_.at(term.get()).size() == 1 && regions_.holds(member->partition, *node.operands[0]);
           });
  }

  /// Admits matmuls, and each node that reads its own row from the latest partition that it depends on.
  void grow(const ir::Node& node) {
    if (!is_computed(node)) return;
    bool touches = false;
    int& ready = ready_[graph_.position(&node)];
    for (const ir::Value& operand : node.operands) {
      ready = std::max(ready, ready_[graph_.position(&behind_views(*operand))]);
      touches = touches || regions_.find(behind_views(*operand)) != nullptr;
    }
    if (adds_gradients(node)) {
      regions_.members.emplace(&node, *regions_.find(*node.operands[0]));
      return;
    }
    const std::optional<MlpRole> role = role_of(node);
    if (!role || (!touches && role != MlpRole::matmul)) return;

    std::pair<int, bool> latest;  // a partition, and whether the node reads its own row from that
    for (const ir::Value& operand : node.operands) {
      const ir::Node& source = behind_views(*operand);
      const Member* member = regions_.find(source);
      const bool inside = member != nullptr && !sums_rows(member->role) && locality_.is_local(node, *role, source);
      latest = std::max(latest, {inside ? member->partition : ready_[graph_.position(&source)], inside});
    }
    if (!latest.second && role != MlpRole::matmul) return;
    ready = regions_.members.emplace(&node, member_of(latest.first, node, *role)).first->second.partition + 1;
  }

  /// A matmul that would make its partition too deep starts the next one, and its weight gradient goes with it.
  [[nodiscard]] Member member_of(int partition, const ir::Node& node, MlpRole role) const {
    int depth = 0;
    for (const ir::Value& operand : node.operands) {
      const Member* source = regions_.find(behind_views(*operand));
      if (source != nullptr && source->partition == partition) depth = std::max(depth, source->depth);
    }
    const int own = role == MlpRole::matmul ? 1 : 0;
    const bool moves = depth == regions_.most_depth && (role == MlpRole::matmul || role == MlpRole::weight_gradient);
    return moves ? Member{partition + 1, role, own} : Member{partition, role, depth + own};
  }

  /// The weight gradients for which a work-group has no registers left become ordinary matmuls.
  void limit_gradients() {
    std::map<int, std::int64_t> sums;
    NodeSet evicted;
    for (const ir::Value& value : std::views::reverse(graph_.order())) {
      const Member* member = regions_.find(*value);
      if (member == nullptr || member->role != MlpRole::weight_gradient) continue;
      const ir::Node* user = users_.at(value.get()).front();
      const bool term = user != nullptr && (evicted.contains(user) || regions_.holds(member->partition, *user));
      const std::int64_t count = value->count().factor();
      if (term ? evicted.contains(user) : sums[member->partition] + count > regions_.config.most_sums) {
        evicted.insert(value.get());
      } else if (!term) {
        sums[member->partition] += count;
      }
    }
    if (!evicted.empty())
      regions_.members.erase_if([&](const ir::Node* node, const Member&) { return evicted.contains(node); });
  }

  /// Admits a node that only one partition uses, row by row, such as an encoding of its input.
  void absorb(const ir::Node& node) {
    if (!is_computed(node) || regions_.find(node) != nullptr || !users_.contains(&node)) return;
    const std::vector<const ir::Node*>& users = users_.at(&node);
    const Member* first = users[0] == nullptr ? nullptr : regions_.find(*users[0]);
    if (first == nullptr || role_of(node) != MlpRole::rowwise) return;
    const auto takes_rows = [&, partition = first->partition](const ir::Node* user) {
      return user != nullptr && regions_.holds(partition, *user) &&
             locality_.is_local(*user, regions_.find(*user)->role, node);
    };
    if (std::ranges::all_of(users, takes_rows)) regions_.members[&node] = {first->partition, MlpRole::rowwise};
  }

  AnalyzedGraph graph_;
  RowLocality locality_;
  NodeMap<std::vector<const ir::Node*>> users_;  ///< The users through views. Null stands for a result of the step.
  std::vector<int> ready_;  ///< For each node in order, the first partition that can read all of it.
  MlpRegions regions_;
  ElementType element_ = ElementType::float32;  ///< The element type of the matmuls.
};

/// The members, and the tensors that they read.
inline NodeSet members_and_sources(const MlpRegions& regions) {
  NodeSet nodes = regions.members.keys();
  for (const ir::Node* member : regions.members.keys()) {
    for (const ir::Value& operand : member->operands) nodes.insert(&behind_views(*operand));
  }
  return nodes;
}

/// Within the regions, leaves as roots only the `results` and the members that are read outside their partition.
inline void root_borders(std::span<const ir::Value> order, const MlpRegions& regions, const NodeSet& results,
                         NodeSet& roots) {
  if (regions.members.empty()) return;
  for (const auto& [node, member] : regions.members) {
    if (!results.contains(node)) roots.erase(node);
  }
  for (const ir::Value& value : order) {
    if (is_view(*value) && !roots.contains(value.get())) continue;
    for (const ir::Value& operand : value->operands) {
      const ir::Node& source = behind_views(*operand);
      const Member* member = regions.find(source);
      if (member != nullptr && !regions.holds(member->partition, *value)) roots.insert(&source);
    }
  }
}

/// The computed weights. They must be stored, because a fused MLP reads its weights straight from memory.
inline NodeSet weights_of(const MlpRegions& regions) {
  NodeSet weights;
  for (const auto& [node, member] : regions.members) {
    if (member.role == MlpRole::matmul && !is_given(matrix_of(*node->operands[1]))) {
      weights.insert(&matrix_of(*node->operands[1]));
    }
  }
  return weights;
}

/// The members of one partition, or the nodes that lie between two partitions.
struct Step {
  std::optional<int> partition{};
  std::vector<const ir::Node*> nodes{};
};

/// All nodes, still each after its operands, with the members of each partition together.
inline std::vector<Step> steps_of(const AnalyzedGraph& graph, const MlpRegions& regions) {
  std::vector<Step> steps;
  std::vector<int> ready;  // the first partition that can read all of each node
  for (const ir::Value& value : graph.order()) {
    const Member* member = regions.find(*value);
    int first = member != nullptr ? member->partition + 1 : 0;
    for (const ir::Value& operand : value->operands) first = std::max(first, ready[graph.position(operand.get())]);
    ready.push_back(first);
    const auto index = static_cast<std::size_t>((2 * first) - (member != nullptr ? 1 : 0));
    steps.resize(std::max(steps.size(), index + 1));
    if (member != nullptr && steps[index].nodes.empty()) steps[index].partition = member->partition;
    steps[index].nodes.push_back(value.get());
  }
  return steps;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
