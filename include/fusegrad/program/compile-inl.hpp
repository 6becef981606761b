#pragma once

#include <algorithm>
#include <fusegrad/core/format.hpp>
#include <fusegrad/program/compile.hpp>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What the compiler was last given, or will be given first.
struct AnyProgram::Source {
  ir::Graph graph;
  Target target;
  CompileOptions options;

  /// Lists the ports as the compiler will, without running it.
  static detail::Recipe recipe_of(const std::shared_ptr<Source>& source) {
    detail::Recipe recipe;
    std::unordered_set<const detail::Cell*> listed;
    bool has_batch = false;
    for (const ir::Value& value : ir::topological_order(source->graph)) {
      has_batch = has_batch || !std::ranges::all_of(value->shape(), &Size::is_fixed);
      if (const auto* input = value->as<ir::op::Input>()) recipe.inputs.push_back({input->name, value->type});
      const auto* state = value->as<ir::op::State>();
      if (state != nullptr && listed.insert(state->cell.get()).second) recipe.cells.push_back(state->cell);
    }
    for (const ir::Value& output : source->graph.outputs) {
      recipe.outputs.push_back({fmt::format("output{}", recipe.outputs.size()), output->type});
    }
    recipe.options = source->options;
    if (!has_batch) recipe.options.batch = recipe.options.batch.value_or(1);
    recipe.falls_back = true;
    recipe.make_plan = [source](const Target& chosen, std::int64_t batch) {
      source->target = chosen;
      source->options.batch = batch;
      return opencl::generate(source->graph, chosen, source->options).plan;
    };
    return recipe;
  }
};

FUSEGRAD_FUNC AnyProgram::AnyProgram(const Device& device, ir::Graph graph, const CompileOptions& options)
    : AnyProgram(device, std::make_shared<Source>(
                             Source{detail::finish_graph(std::move(graph)), device.target(options), options})) {}

FUSEGRAD_FUNC AnyProgram::AnyProgram(const Device& device, std::shared_ptr<Source> source)
    : Executable(device, Source::recipe_of(source)), source_(std::move(source)) {}

FUSEGRAD_FUNC std::string AnyProgram::print(Stage stage) const {
  return opencl::print(stage, source_->graph, source_->target, source_->options);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
