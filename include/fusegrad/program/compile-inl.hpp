#pragma once

#include <fusegrad/program/compile.hpp>
#include <fusegrad/program/recipe.hpp>
#include <fusegrad/program/tuner.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What the compiler was last given, or will be given first.
struct AnyProgram::Source {
  detail::Described step;
  Target target;
  CompileOptions options;

  /// One that keeps `source` up to date.
  static detail::Recipe recipe_of(const std::shared_ptr<Source>& source) {
    detail::Recipe recipe = detail::recipe_of(source->step, source->options);
    recipe.make_plan = [source, make_plan = std::move(recipe.make_plan)](const Target& chosen, std::int64_t batch) {
      source->target = chosen;
      source->options.batch = batch;
      return make_plan(chosen, batch);
    };
    return recipe;
  }
};

FUSEGRAD_FUNC AnyProgram::AnyProgram(const Device& device, ir::Graph graph, const CompileOptions& options)
    : AnyProgram(device, std::make_shared<Source>(Source{detail::describe(detail::finish_graph(std::move(graph))),
                                                         device.target(options), options})) {}

FUSEGRAD_FUNC AnyProgram::AnyProgram(const Device& device, std::shared_ptr<Source> source)
    : Executable(device, Source::recipe_of(source)), source_(std::move(source)) {}

FUSEGRAD_FUNC std::string AnyProgram::print(Stage stage) const {
  return pipeline::print(stage, source_->step.graph, source_->target, source_->options);
}

FUSEGRAD_FUNC Explanation AnyProgram::explain(std::span<const Binding> bindings) const {
  const std::vector<LaunchTime> times = detail::time_launches(*this, bindings);  // which settles the target
  const auto& [step, target, options] = *source_;
  return detail::explain(*this, times, pipeline::trace(step.graph, target, options), options.precision);
}

FUSEGRAD_FUNC Tuning AnyProgram::tune(std::span<const Binding> bindings, double seconds) const {
  static_cast<void>(detail::time_launches(*this, bindings));  // which settles the target and the batch
  const auto& [step, target, options] = *source_;
  return detail::Tuner(device(), step.graph, target, options, bindings).run(seconds);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
