#pragma once

#include <fusegrad/program/compile.hpp>
#include <fusegrad/program/recipe.hpp>
#include <fusegrad/program/taps.hpp>
#include <fusegrad/program/tuner.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What the compiler is given.
struct AnyProgram::Source {
  Source(ir::Graph graph, CompileOptions given)
      : step(detail::describe(detail::finish_graph(std::move(graph)))),
        taps(detail::taps_of(step.graph)),
        options(std::move(given)) {}

  detail::Described step;
  detail::Taps taps;
  CompileOptions options;

  [[nodiscard]] ir::Graph with_taps() const { return detail::with_outputs(step.graph, taps.outputs); }

  /// The target and the options that gave the program's `plan()`, or that will give it.
  [[nodiscard]] std::pair<Target, CompileOptions> settings_of(const Executable& program) const {
    const std::optional<SizeValues> sizes = program.tuned_sizes();
    if (!sizes) return {program.device().target(options), options};
    return {program.plan().target, plan::tuned_for(*sizes, options)};
  }
};

FUSEGRAD_FUNC AnyProgram::AnyProgram(const Device& device, ir::Graph graph, const CompileOptions& options)
    : AnyProgram(device, std::make_shared<Source>(std::move(graph), options)) {}

FUSEGRAD_FUNC AnyProgram::AnyProgram(const Device& device, std::shared_ptr<Source> source)
    : Executable(device, detail::recipe_of(source->step, source->options, source->taps.outputs)),
      source_(std::move(source)) {}

FUSEGRAD_FUNC const ir::Graph& AnyProgram::graph() const { return source_->step.graph; }

FUSEGRAD_FUNC Tapped AnyProgram::tapped(std::string_view name) const {
  const auto& entries = source_->taps.entries;
  const auto entry = entries.find(name);
  if (entry == entries.end()) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("tapped: the step has no tap \"{}\". Its taps are {}", name, std::views::keys(entries)));
  }
  const std::vector<AnyArray> arrays = taps();
  if (arrays.empty()) throw Error(ErrorCode::invalid_option, "tapped: the program has not run yet");
  const auto [value, gradient] = entry->second;
  return {arrays.at(value), gradient ? std::optional(arrays.at(*gradient)) : std::nullopt};
}

FUSEGRAD_FUNC std::string AnyProgram::print(Stage stage) const {
  const auto [target, options] = source_->settings_of(*this);
  return pipeline::print(stage, source_->with_taps(), target, options);
}

FUSEGRAD_FUNC Explanation AnyProgram::explain(std::span<const Binding> bindings) const {
  const std::vector<LaunchTime> times = detail::time_launches(*this, bindings);  // which selects the size class
  const auto [target, options] = source_->settings_of(*this);
  return detail::explain(*this, times, pipeline::trace(source_->with_taps(), target, options), options.precision);
}

FUSEGRAD_FUNC Tuning AnyProgram::tune(std::span<const Binding> bindings, double seconds) const {
  static_cast<void>(detail::time_launches(*this, bindings));  // which selects the size class
  const auto [target, options] = source_->settings_of(*this);
  return detail::Tuner(device(), source_->with_taps(), target, options, bindings).run(seconds);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
