// Makes ordinary loops of ReverseLoops. The forward loop puts out the activations that they need, and they read those
// as sequences, from the last step to the first.
#pragma once

#include <fusegrad/compiler/loops/bodies.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class Activations {
 public:
  /// The members are a Loop and its ReverseLoops, taken apart.
  explicit Activations(std::span<const ir::LoopParts> members) {
    const std::vector<ir::Value> forward = ir::topological_order(members[0].results());
    std::vector<ir::Value> results;
    for (const ir::LoopParts& parts : members.subspan(1))
      std::ranges::copy(parts.results(), std::back_inserter(results));
    const std::vector<ir::Value> backward = ir::topological_order(results);
    const NodeSet varying = varying_in(members[0], forward);
    const NodeSet slices = arguments_of(members[0].sequences);

    NodeSet needed = set_of(results);
    NodeSet multiplied;
    for (const ir::Value& value : std::views::reverse(backward)) {
      const ir::Node* const node = value.get();
      if (!needed.contains(node)) continue;
      const bool is_operand = multiplied.contains(node) && !is_view(*node);
      if (varying.contains(node) && !slices.contains(&behind_views(*node)) && (is_operand || is_costly(*node))) {
        kept_.push_back(value);
        continue;
      }
      for (const ir::Value& operand : node->operands) {
        needed.insert(operand.get());
        if (node->is<ir::op::Matmul>() || (is_view(*node) && multiplied.contains(node)))
          multiplied.insert(operand.get());
      }
    }
  }

  /// What the forward loop must put out.
  [[nodiscard]] const std::vector<ir::Value>& kept() const { return kept_; }

  /// `sequences` has the value of each kept node at all steps.
  [[nodiscard]] ir::LoopParts reverse(ir::LoopParts parts, const ir::LoopParts& forward,
                                      std::span<const ir::Value> sequences) const {
    NodeMap<ir::Value> slices;
    for (std::size_t i = 0; i < kept_.size(); ++i)
      slices[kept_[i].get()] = parts.sequences.emplace_back(ir::step_through(sequences[i])).argument;
    std::ranges::copy(forward.sequences, std::back_inserter(parts.sequences));
    parts.invariants = forward.invariants;
    take_results(parts, substitute(parts.results(), slices));
    return parts;
  }

 private:
  /// Whether it costs more to compute again than to load. A slice is kept rather than all of its operand.
  static bool is_costly(const ir::Node& node) {
    if (const auto* map = node.as<ir::op::Map>()) return !map->function->cheap;
    const bool halves = node.is<ir::op::Slice>() && (node.count() * 2).at_most(node.operands[0]->count());
    return is_sum(node) || halves || node.is<ir::op::Input, ir::op::Scatter>();
  }

  std::vector<ir::Value> kept_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
