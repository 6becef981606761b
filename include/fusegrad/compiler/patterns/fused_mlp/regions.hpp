// Finds the resident regions: the largest parts of a graph that treat the rows of a batch independently, and that are
// grown from products with small matrices of weights. Each region is a wave. Whatever needs more of a member than its
// own row, such as a mean over the batch, waits for the end of its wave, and so puts its users into a later one.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/rows.hpp>
#include <map>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Member {
  int wave = 0;
  Part part = Part::rowwise;
  int depth = 0;             ///< The products on the longest way to it within its wave.
  bool is_replayed = false;  ///< A copy of a member of an earlier wave. It needs no others of its own but copies.
};

struct Regions {
  Size rows = 1;
  MlpConfig residency{};
  NodeMap<Member> members{};  ///< Views are never among them.
  int most_depth = 0;

  [[nodiscard]] const Member* find(const ir::Node& node) const {
    const auto member = members.find(&node);
    return member == members.end() ? nullptr : &member->second;
  }
  [[nodiscard]] bool holds(int wave, const ir::Node& node) const {
    return find(node) != nullptr && find(node)->wave == wave;
  }
  [[nodiscard]] int depth_of(const std::set<int>& waves) const {
    int deepest = 0;
    for (const auto& [node, member] : members)
      deepest = std::max(deepest, waves.contains(member.wave) ? member.depth : 0);
    return deepest;
  }
  void dissolve(const std::set<int>& waves) {
    std::erase_if(members, [&](const auto& entry) { return waves.contains(entry.second.wave); });
  }
};

class RegionFinder {
 public:
  RegionFinder(const ir::Graph& graph, const TargetInfo& machine, int most_depth)
      : order_(ir::topological_order(graph)), most_depth_(most_depth), computed_(computed_among(order_)) {
    for (const ir::Value& value : order_) {
      if (!computed_.contains(value.get())) continue;
      for (const ir::Value& operand : value->operands) users_[&behind_views(*operand)].push_back(value.get());
    }
    for (const ir::Value& output : graph.outputs) users_[&behind_views(*output)].push_back(nullptr);
    for (const ir::Update& update : graph.updates) users_[&behind_views(*update.next)].push_back(nullptr);
    choose_rows(machine);
  }

  Regions find() && {
    if (regions_.residency.largest_weights == 0) return {};
    for (const ir::Value& value : order_) grow(*value);
    limit_gradients();
    for (const ir::Value& value : std::views::reverse(order_)) absorb(*value);

    // A single product is better off as a contraction.
    std::map<int, int> sums;
    for (const auto& [node, member] : regions_.members) sums[member.wave] += is_sum(*node) ? 1 : 0;
    std::erase_if(regions_.members, [&](const auto& entry) { return sums[entry.second.wave] < 2; });
    regions_.most_depth = most_depth_;
    return std::move(regions_);
  }

 private:
  static constexpr std::int64_t widest = 4096;

  /// The size of the weights, if this could be a product with some.
  static std::optional<std::int64_t> weights_of(const ir::Node& node) {
    if (!node.is<ir::op::Matmul>() || node.rank() != 2 || !is_real(node.element())) return std::nullopt;
    const Size count = node.operands[1]->count();
    return count.is_fixed() && !is_transposed_matrix(*node.operands[0]) ? std::optional(count.factor()) : std::nullopt;
  }

  /// The rows are those that meet the most weights, and the batch's before all others.
  void choose_rows(const TargetInfo& machine) {
    std::map<std::pair<Size, ElementType>, std::int64_t> weights;
    std::pair<int, std::int64_t> best;
    for (const ir::Value& value : order_) {
      const std::optional<std::int64_t> count = weights_of(*value);
      if (!count) continue;
      const Size rows = value->shape()[0];
      const MlpConfig residency = machine.mlp_config(rows, value->element());
      if (*count > residency.largest_weights) continue;
      if (const std::pair score(rows.power(), weights[{rows, value->element()}] += *count); score > best) {
        best = score;
        regions_ = {rows, residency};
        element_ = value->element();
      }
    }
  }

  [[nodiscard]] bool is_narrow(const ir::Node& node) const {
    return width_of(node, regions_.rows).value_or(widest + 1) <= widest;
  }

  [[nodiscard]] std::optional<Part> part_of(const ir::Node& node) const {
    const Size rows = regions_.rows;
    const bool accumulates = regions_.residency.accumulates();
    if (node.is<ir::op::Matmul>()) {
      if (node.rank() != 2 || node.element() != element_) return std::nullopt;
      const std::int64_t limit = regions_.residency.largest_weights;
      if (node.shape()[0] == rows && weights_of(node).value_or(limit + 1) <= limit) return Part::product;
      const ir::Node& left = *node.operands[0];
      const bool outer = is_transposed_matrix(left) && left.shape()[1] == rows && node.count().at_most(limit);
      return outer && accumulates ? std::optional(Part::gradient) : std::nullopt;
    }
    if (const auto* reduce = node.as<ir::op::Reduce>()) {
      const Domain own = domain_of(node);
      if (!is_narrow(*node.operands[0])) return std::nullopt;
      if (own.m.divisible_by(rows)) return Part::rowwise;
      const bool total = own.m == 1 && own.k.divisible_by(rows) && reduce->kind == ir::Reduction::sum;
      return total && accumulates && bytes_of(node.element()) >= 4 ? std::optional(Part::total) : std::nullopt;
    }
    using namespace ir::op;  // NOLINT(*-using-namespace)
    const bool elementwise = node.is<Map, Select, Cast, Bitcast, Concat, Gather>();
    return elementwise && is_narrow(node) ? std::optional(Part::rowwise) : std::nullopt;
  }

  /// Two gradients of one wave that are only added can share their sums.
  [[nodiscard]] bool adds_gradients(const ir::Node& node) const {
    return ir::applies(node, ir::Arithmetic::add) && std::ranges::all_of(node.operands, [&](const ir::Value& term) {
             const Member* member = regions_.find(*term);
             return member != nullptr && member->part == Part::gradient && users_.at(term.get()).size() == 1 &&
                    regions_.holds(member->wave, *node.operands[0]);
           });
  }

  /// Admits products, and whatever reads rows of the latest wave that it depends on.
  void grow(const ir::Node& node) {
    if (!computed_.contains(&node)) return;
    bool touches = false;
    for (const ir::Value& operand : node.operands) {
      ready_[&node] = std::max(ready_[&node], ready_[&behind_views(*operand)]);
      touches = touches || regions_.find(behind_views(*operand)) != nullptr;
    }
    if (adds_gradients(node)) {
      regions_.members.emplace(&node, *regions_.find(*node.operands[0]));
      return;
    }
    const std::optional<Part> part = part_of(node);
    if (!part || (!touches && part != Part::product)) return;

    const NodeSet local = read_by_rows(node, *part, regions_.rows, computed_);
    std::pair<int, bool> latest;  // a wave, and whether a member of it is read
    for (const ir::Value& operand : node.operands) {
      const ir::Node& source = behind_views(*operand);
      const Member* member = regions_.find(source);
      const bool inside = member != nullptr && !sums_rows(member->part) && local.contains(&source);
      latest = std::max(latest, {inside ? member->wave : ready_[&source], inside});
    }
    if (!latest.second && part != Part::product) return;
    ready_[&node] = (regions_.members[&node] = member_of(latest.first, node, *part)).wave + 1;
  }

  /// A product that would make its wave too deep starts the next, and the gradient of its weights goes with it.
  [[nodiscard]] Member member_of(int wave, const ir::Node& node, Part part) const {
    int depth = 0;
    for (const ir::Value& operand : node.operands) {
      const Member* source = regions_.find(behind_views(*operand));
      if (source != nullptr && source->wave == wave) depth = std::max(depth, source->depth);
    }
    const int own = part == Part::product ? 1 : 0;
    const bool moves = depth == most_depth_ && (part == Part::product || part == Part::gradient);
    return moves ? Member{wave + 1, part, own} : Member{wave, part, depth + own};
  }

  /// The gradients for which a work-group has no room become contractions of their own.
  void limit_gradients() {
    std::map<int, std::int64_t> sums;
    NodeSet evicted;
    for (const ir::Value& value : std::views::reverse(order_)) {
      const Member* member = regions_.find(*value);
      if (member == nullptr || member->part != Part::gradient) continue;
      const ir::Node* user = users_.at(value.get()).front();
      const bool term = user != nullptr && (evicted.contains(user) || regions_.holds(member->wave, *user));
      const std::int64_t count = value->count().factor();
      if (term ? evicted.contains(user) : sums[member->wave] + count > regions_.residency.most_sums) {
        evicted.insert(value.get());
      } else if (!term) {
        sums[member->wave] += count;
      }
    }
    for (const ir::Node* node : evicted) regions_.members.erase(node);
  }

  /// Admits what only serves the rows of one wave, such as an encoding of its input.
  void absorb(const ir::Node& node) {
    if (!computed_.contains(&node) || regions_.find(node) != nullptr || !users_.contains(&node)) return;
    const std::vector<const ir::Node*>& users = users_.at(&node);
    const Member* first = users[0] == nullptr ? nullptr : regions_.find(*users[0]);
    if (first == nullptr || part_of(node) != Part::rowwise) return;
    const auto takes_rows = [&, wave = first->wave](const ir::Node* user) {
      return user != nullptr && regions_.holds(wave, *user) &&
             read_by_rows(*user, regions_.find(*user)->part, regions_.rows, computed_).contains(&node);
    };
    if (std::ranges::all_of(users, takes_rows)) regions_.members[&node] = {first->wave, Part::rowwise};
  }

  std::vector<ir::Value> order_;
  int most_depth_;
  NodeSet computed_;
  NodeMap<std::vector<const ir::Node*>> users_;  ///< Through views. Null stands for a result of the step.
  NodeMap<int> ready_;                           ///< The first wave that can read all of a node.
  Regions regions_;
  ElementType element_ = ElementType::float32;  ///< Of the products.
};

inline Regions find_regions(const ir::Graph& graph, const TargetInfo& machine, int most_depth) {
  return RegionFinder(graph, machine, most_depth).find();
}

/// Anchors what a region takes as weights or gives to others, and nothing else in it.
inline void anchor_borders(std::span<const ir::Value> order, const Regions& regions, const NodeSet& results,
                           NodeSet& anchors) {
  for (const auto& [node, member] : regions.members) {
    if (!results.contains(node)) anchors.erase(node);
  }
  for (const ir::Value& value : order) {
    if (is_view(*value) && !anchors.contains(value.get())) continue;
    for (const ir::Value& operand : value->operands) {
      const ir::Node& source = behind_views(*operand);
      const Member* member = regions.find(source);
      if (member != nullptr && !regions.holds(member->wave, *value)) anchors.insert(&source);
    }
  }
}

/// Products read their weights straight from memory.
inline NodeSet weights_of(const Regions& regions) {
  NodeSet weights;
  for (const auto& [node, member] : regions.members) {
    if (member.part == Part::product && !is_given(matrix_of(*node->operands[1]))) {
      weights.insert(&matrix_of(*node->operands[1]));
    }
  }
  return weights;
}

/// The same nodes, still each after its operands, in runs that take turns: those that lie outside, then a wave.
inline std::map<int, std::vector<ir::Value>> sort_by_wave(std::span<const ir::Value> order, const Regions& regions) {
  std::map<int, std::vector<ir::Value>> runs;
  NodeMap<int> ready;
  for (const ir::Value& value : order) {
    const Member* member = regions.find(*value);
    int& wave = ready[value.get()] = member != nullptr ? member->wave + 1 : 0;
    for (const ir::Value& operand : value->operands) wave = std::max(wave, ready.at(operand.get()));
    runs[(2 * wave) - (member != nullptr ? 1 : 0)].push_back(value);
  }
  return runs;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
