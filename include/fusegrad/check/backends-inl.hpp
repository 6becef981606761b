#pragma once

#include <fusegrad/check/backends.hpp>
#include <fusegrad/check/blame.hpp>
#include <fusegrad/check/reference.hpp>
#include <fusegrad/check/to_host.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/plan/size_classes.hpp>
#include <fusegrad/program/graph_of.hpp>
#include <fusegrad/program/recipe.hpp>
#include <limits>
#include <ostream>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace check::host {

/// One step with its inputs on the host, from where any device can take them.
class Trial {
 public:
  Trial(const ir::Graph& graph, const HostInputs& inputs, const CompareOptions& options)
      : graph_(detail::finish_graph(graph)),
        options_(options),
        sizes_(sizes_of(graph_, inputs)),
        reference_(graph_, inputs, options.compile.precision, result_names(graph_)) {
    options_.compile = plan::tuned_for(plan::size_class_of(sizes_, options.compile), options.compile);
    for (const auto& [name, type] : detail::recipe_of(graph_, {}).inputs) {
      const auto bytes = std::make_shared<const std::vector<std::byte>>(encode(inputs.at(name), type.element));
      bindings_.emplace_back(name, HostData{type.element, *bytes, bytes, shape_at(type.shape, sizes_)});
    }
    // What is wrong with the request throws here, where it cannot be taken for a device's failure.
    reference_.compare_with(reference_.results(), options.tolerance);
  }

  BackendDivergence on(const Device& device) {
    BackendDivergence result{{}, device};
    try {
      const Executable program = build(device);
      static_cast<Divergence&>(result) = reference_.compare_with(run(program), options_.tolerance);
      if (result.mismatches == 0) return result;
      restore_state(program);
      const auto traces = pipeline::trace(graph_, program.plan().target, options_.compile);
      result.kernel = blame(program, traces, bindings_, sizes_, options_);
    } catch (const Error& error) {
      result.failure = error;
      if (std::exchange(result.suspect, true)) return result;
      result.max_abs = result.max_rel = std::numeric_limits<double>::infinity();
      result.reason = "it gave no results";
    }
    return result;
  }

 private:
  static const std::shared_ptr<detail::Cell>& cell_of(const ir::Update& update) {
    return update.state->as<ir::op::State>()->cell;
  }

  static std::vector<std::string> result_names(const ir::Graph& graph) {
    std::vector<std::string> names(graph.outputs.size());
    for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("output {}", i);
    for (const ir::Update& update : graph.updates)
      names.push_back(fmt::format("the next \"{}\"", cell_of(update)->name));
    return names;
  }

  static detail::Fill value_of(const detail::Cell& cell) {
    return {.kind = detail::Fill::Kind::bytes, .bytes = detail::read(cell)};
  }

  Executable build(const Device& device) {
    detail::Recipe recipe = detail::recipe_of(graph_, options_.compile);
    recipe.size_class_of = [tuned = plan::usual_sizes(plan::names_in(recipe.inputs), options_.compile)](
                               const SizeValues&) { return tuned; };
    recipe.falls_back = false;  // that would hide the very fault that is looked for
    recipe.make_plan = [make = recipe.make_plan, edit = options_.edit_plan](const Target& target,
                                                                            const SizeValues& sizes) {
      plan::Plan plan = make(target, sizes);
      for (plan::Loop& loop : plan.loops) {  // a kernel is held against all the steps of its loop
        if (loop.pace) loop.pace = plan::Pace{std::numeric_limits<std::int32_t>::max()};
      }
      if (edit) edit(plan);
      return plan;
    };
    originals_ = recipe.cells;
    for (auto& cell : recipe.cells) {
      cell = std::make_shared<detail::Cell>(detail::Cell{cell->name, cell->type, value_of(*cell)});
    }
    return {device, std::move(recipe)};
  }

  void restore_state(const Executable& program) const {
    for (std::size_t i = 0; i < originals_.size(); ++i) detail::write(*program.cells()[i], value_of(*originals_[i]));
  }

  [[nodiscard]] std::vector<HostTensor> run(const Executable& program) const {
    std::vector<HostTensor> results;
    for (const AnyArray& output : program.run(bindings_)) results.push_back(to_host(output));
    for (const ir::Update& update : graph_.updates) {
      const auto place = std::ranges::find(originals_, cell_of(update)) - originals_.begin();
      const detail::Cell& copy = *program.cells().at(static_cast<std::size_t>(place));
      results.push_back({copy.type, decode(detail::read(copy), copy.type.element)});
    }
    return results;
  }

  ir::Graph graph_;
  CompareOptions options_;
  SizeValues sizes_;
  Reference reference_;
  std::vector<Binding> bindings_;
  std::vector<std::shared_ptr<detail::Cell>> originals_;  // the user's, in the order of a program's copies
};

}  // namespace check::host

FUSEGRAD_FUNC std::vector<BackendDivergence> compare_backends(const ir::Graph& graph,
                                                              const std::vector<Binding>& bindings,
                                                              const CompareOptions& options) {
  check::host::Trial trial =
      detail::within([] { return "compare_backends: the step cannot be checked"; },
                     [&] { return check::host::Trial(graph, check::to_host(bindings), options); });
  const std::vector<Device> devices = options.devices.empty() ? Device::all() : options.devices;
  if (devices.empty()) throw Error(ErrorCode::no_device, "compare_backends: there is no OpenCL device to compare");
  std::vector<BackendDivergence> report;
  report.reserve(devices.size());
  for (const Device& device : devices) report.push_back(trial.on(device));
  return report;
}

FUSEGRAD_FUNC std::string to_string(const BackendDivergence& divergence) {
  const std::string text = divergence.device.name() + ": " + to_string(static_cast<const Divergence&>(divergence));
  if (divergence.failure) return text + "\n  " + divergence.failure->what();
  if (const auto& kernel = divergence.kernel) {
    return text + fmt::format("\n  the first kernel to diverge is {} (launch {}), with: {}\n    {}\n    {}",
                              kernel->name, kernel->launch, fmt::join(kernel->operations, ", "),
                              fmt::join(kernel->formulas, "\n    "), kernel->reason);
  }
  return divergence.mismatches == 0 ? text : text + "\n  no kernel diverges on its own inputs";
}

FUSEGRAD_FUNC std::string to_string(const std::vector<BackendDivergence>& report) {
  std::string text;
  for (const BackendDivergence& divergence : report) text += to_string(divergence) + '\n';
  return text;
}

FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const Divergence& divergence) {
  return out << to_string(divergence);
}
FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const BackendDivergence& divergence) {
  return out << to_string(divergence);
}
FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const std::vector<BackendDivergence>& report) {
  return out << to_string(report);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
