#pragma once

#include <fusegrad/program/compile.hpp>
#include <fusegrad/program/recipe.hpp>
#include <fusegrad/program/tuner.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What the compiler is given.
struct AnyProgram::Source {
  detail::Described step;
  CompileOptions options;

  /// The target and the options that gave the program's `plan()`, or that will give it.
  [[nodiscard]] std::pair<Target, CompileOptions> settings_of(const Executable& program) const {
    const std::optional<SizeValues> sizes = program.tuned_sizes();
    if (!sizes) return {program.device().target(options), options};
    return {program.plan().target, plan::tuned_for(*sizes, options)};
  }
};

FUSEGRAD_FUNC AnyProgram::AnyProgram(const Device& device, ir::Graph graph, const CompileOptions& options)
    : AnyProgram(device,
                 std::make_shared<Source>(Source{detail::describe(detail::finish_graph(std::move(graph))), options})) {}

FUSEGRAD_FUNC AnyProgram::AnyProgram(const Device& device, std::shared_ptr<Source> source)
    : Executable(device, detail::recipe_of(source->step, source->options)), source_(std::move(source)) {}

FUSEGRAD_FUNC std::string AnyProgram::print(Stage stage) const {
  const auto [target, options] = source_->settings_of(*this);
  return pipeline::print(stage, source_->step.graph, target, options);
}

FUSEGRAD_FUNC Explanation AnyProgram::explain(std::span<const Binding> bindings) const {
  const std::vector<LaunchTime> times = detail::time_launches(*this, bindings);  // which selects the size class
  const auto [target, options] = source_->settings_of(*this);
  return detail::explain(*this, times, pipeline::trace(source_->step.graph, target, options), options.precision);
}

FUSEGRAD_FUNC Tuning AnyProgram::tune(std::span<const Binding> bindings, double seconds) const {
  static_cast<void>(detail::time_launches(*this, bindings));  // which selects the size class
  const auto [target, options] = source_->settings_of(*this);
  return detail::Tuner(device(), source_->step.graph, target, options, bindings).run(seconds);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
