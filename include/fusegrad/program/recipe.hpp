// A graph as the runtime takes it. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/size_classes.hpp>
#include <fusegrad/program/generate.hpp>
#include <fusegrad/program/phases.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <string>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Lists the ports as the compiler will, without running it.
inline Recipe recipe_of(const ir::Graph& graph, const CompileOptions& options) {
  Recipe recipe;
  std::unordered_set<const Cell*> listed;
  for (const ir::Value& value : ir::topological_order(graph)) {
    if (const auto* input = value->as<ir::op::Input>()) recipe.inputs.push_back({input->name, value->type});
    const auto* state = value->as<ir::op::State>();
    if (state != nullptr && listed.insert(state->cell.get()).second) recipe.cells.push_back(state->cell);
  }
  for (const ir::Value& output : graph.outputs) {
    recipe.outputs.push_back({"output" + std::to_string(recipe.outputs.size()), output->type});
  }
  recipe.options = options;
  recipe.make_plan = [graph, options](const Target& target, const SizeValues& sizes) {
    return pipeline::generate(graph, target, plan::tuned_for(sizes, options)).plan;
  };
  return recipe;
}

inline ir::Graph with_outputs(ir::Graph graph, std::span<const ir::Value> more) {
  graph.outputs.insert(graph.outputs.end(), more.begin(), more.end());
  return graph;
}

inline Recipe recipe_of(const Described& step, const CompileOptions& options, std::span<const ir::Value> taps = {}) {
  Recipe recipe = recipe_of(with_outputs(step.graph, taps), options);
  recipe.taps = taps.size();
  recipe.traits = step.traits;
  recipe.make_phases = [step, for_shards = options](const Device& device) mutable {
    if (for_shards.size_classes) for_shards.batch.reset();
    std::vector<Executable> phases;
    for (const Described& phase : phases_of(step)) phases.emplace_back(device, recipe_of(phase, for_shards));
    return phases;
  };
  return recipe;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
