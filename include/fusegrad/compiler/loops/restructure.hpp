// Rewrites the loops of a graph whose rows do not fit a worker's registers, as far as their memory budgets allow: they
// keep their activations, or those of a segment at a time, and only what is sequential stays inside them.
#pragma once

#include <fusegrad/compiler/loops/activations.hpp>
#include <fusegrad/compiler/loops/code_motion.hpp>
#include <fusegrad/compiler/loops/rows.hpp>
#include <fusegrad/compiler/loops/segments.hpp>
#include <fusegrad/compiler/loops/stages.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A rewrite rule for a simplified graph.
class LoopRestructurer {
 public:
  using Value = ir::Value;

  LoopRestructurer(const AnalyzedGraph& graph, const TargetInfo& target, Settings settings)
      : target_(&target), settings_(std::move(settings)) {
    for (const Value& value : graph.order()) {
      if (value->body() != nullptr) families_[&ir::forward_of(*value)].nodes.push_back(value);
    }
  }

  Value operator()(const Value& old, std::vector<Value> operands) {
    if (const auto* result = old->as<ir::op::Result>(); result != nullptr && results_.contains(old->operands[0].get()))
      return results_.at(old->operands[0].get())[result->index];
    Value node = with_operands(old, std::move(operands));
    if (old->body() == nullptr) return node;
    Family& family = families_.at(&ir::forward_of(*old));
    const auto member = static_cast<std::size_t>(std::ranges::find(family.nodes, old) - family.nodes.begin());
    std::vector<Value> results = member == 0 ? forward(family, node) : backward(family, member, *node);
    if (!results.empty()) results_[old.get()] = std::move(results);
    return node;
  }

 private:
  static constexpr std::int64_t shortest_segment = 4;
  static constexpr std::int64_t usual_segment = 64;  ///< Where none divides the count, or that is not known.

  /// A Loop and its ReverseLoops.
  struct Family {
    std::vector<Value> nodes{};
    std::vector<ir::LoopParts> members{};
    ir::op::Loop how{};
    Value count{};
    std::optional<SegmentedLoop> segments{};
    std::optional<Activations> activations{};
    std::vector<Value> kept{};  ///< The activations at all steps.
  };

  /// These two return nothing if the loop stays as it is.
  std::vector<Value> forward(Family& family, const Value& loop) const {
    ir::op::Loop& how = family.how = *loop->as<ir::op::Loop>();
    const Value& count = family.count = loop->operands[0];
    const std::optional<Size> steps = known_count(*count);
    const bool has_sequences = loop->body()->sequences > 0 || loop->body()->results.size() > loop->body()->states;
    if (steps && !has_sequences) how.length = *steps;
    std::vector<Value> nodes = family.nodes;
    nodes[0] = loop;
    const bool is_bounded = has_sequences || how.length != std::numeric_limits<std::int32_t>::max();
    if (how.length == 0 || how.condition || (nodes.size() == 1 && !is_bounded)) return {};
    family.members = take_apart(nodes);
    if (!pays(family)) return {};

    ir::LoopParts parts = family.members[0];
    if (nodes.size() == 1) {
      CodeMotion motion(how, count, std::move(parts));
      const bool fits = steps_within_budget(how, motion.new_slices()) >= steps_of(how);
      return motion.has_work() && fits ? std::move(motion).run() : std::vector<Value>();
    }
    const Activations activations(family.members);
    // The reverse loop stores about as much again, for the gradients of weights.
    const std::int64_t longest = steps_within_budget(how, activations.kept()) / 2;
    if (!is_bounded || longest < steps_of(how)) {
      std::optional<std::int64_t> length =
          steps == how.length && steps->is_fixed() ? even_segment(steps->factor(), longest) : std::nullopt;
      if (!length && !has_sequences && longest >= shortest_segment) length = std::min(longest, usual_segment);
      return length ? family.segments.emplace(*loop, *length).forward() : std::vector<Value>();
    }
    std::ranges::copy(family.activations.emplace(activations).kept(), std::back_inserter(parts.outputs));
    std::vector<Value> results = CodeMotion(how, count, std::move(parts)).run();
    family.kept.assign(results.begin() + std::ssize(loop->body()->results), results.end());
    return results;
  }

  static std::vector<Value> backward(const Family& family, std::size_t member, const ir::Node& reverse) {
    if (family.segments) return family.segments->backward(reverse);
    if (!family.activations) return {};
    ir::LoopParts parts = family.members[member];
    for (std::size_t i = 1; std::vector<ir::Passed> * kind : {&parts.states, &parts.sequences}) {
      for (ir::Passed& passed : *kind) passed.outside = reverse.operands[i++];
    }
    const ir::op::Loop how{.length = family.how.length, .backwards = true};
    return CodeMotion(how, family.count, family.activations->reverse(std::move(parts), family.members[0], family.kept))
        .run();
  }

  [[nodiscard]] std::int64_t steps_of(const ir::op::Loop& how) const { return how.length.at(settings_.sizes); }

  [[nodiscard]] std::int64_t steps_within_budget(const ir::op::Loop& how, std::span<const Value> slices) const {
    std::int64_t bytes = 1;
    for (const Value& slice : slices) bytes += byte_count(slice->type).at(settings_.sizes);
    return how.budget / bytes;
  }

  /// Registers are usually quicker than any of this. Otherwise it pays if there are matmuls, or if one kernel can hold
  /// the loop.
  [[nodiscard]] bool pays(const Family& family) const {
    std::vector<OpenLoop> loops;
    bool has_matmul = false;
    for (const ir::LoopParts& parts : family.members) {
      const std::vector<Value> nodes = ir::topological_order(parts.results());
      if (has_loops(nodes)) return false;
      has_matmul = has_matmul || std::ranges::any_of(nodes, [](const Value& x) { return x->is<ir::op::Matmul>(); });
      loops.push_back(sketch_of(parts, family.how.length));
    }
    if (const std::optional<KernelLoops> kernels = into_kernels(loops, family.how.length, ir::argument)) {
      for (const KernelLoops::Shared& sum : std::views::reverse(kernels->shared)) {  // which would leave the loop
        if (sum.loop == 0) loops[0].states.erase(loops[0].states.begin() + static_cast<std::ptrdiff_t>(sum.state));
      }
      return prefers_stages(kernels->programs[0], loops[0], *target_, settings_);
    }
    return has_matmul || loops.size() == 1 || into_stages(loops[0], family.how.length, *target_, settings_);
  }

  /// Enough of an open loop to find out how it could run.
  static OpenLoop sketch_of(const ir::LoopParts& parts, Size length) {
    const auto whole = [&](const Value& slice) { return ir::argument({{slice->count() * length}, slice->element()}); };
    OpenLoop loop;
    for (std::size_t i = 0; const auto& [first, now] : parts.states)
      loop.states.push_back({ir::argument(now->type), now, parts.nexts[i++], ir::argument(now->type)});
    for (const auto& [sequence, slice] : parts.sequences) loop.inputs.push_back({whole(slice), slice});
    for (const Value& output : parts.outputs) loop.outputs.push_back({whole(output), output});
    return loop;
  }

  const TargetInfo* target_;
  Settings settings_;
  NodeMap<Family> families_;
  NodeMap<std::vector<Value>> results_;  ///< Of the loops that are replaced.
};

inline ir::Graph restructure_loops(const ir::Graph& source, const TargetInfo& target, const Settings& settings) {
  const AnalyzedGraph graph(source);
  if (!settings.fuse) return source;
  LoopRestructurer restructurer(graph, target, settings);
  const AnalyzedGraph result = rewrite(graph, std::ref(restructurer));
  return ir::roots_of(*result) == ir::roots_of(source) ? source : *simplify(result);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
