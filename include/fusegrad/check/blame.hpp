// Finds the first kernel of a step that is wrong. Each is held against the host's result from the very inputs that it
// read, so no kernel inherits the faults or the rounding of another. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <fusegrad/check/backends.hpp>
#include <fusegrad/check/reference.hpp>
#include <fusegrad/compiler/tile/trace_types.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <optional>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::check::host {

/// None if the launch wrote nothing.
inline std::optional<Divergence> check_launch(const compiler::KernelTrace& trace, const LaunchRecord& record,
                                              const SizeValues& sizes, const CompareOptions& options) {
  const auto elements_of = [&](const std::vector<std::byte>& buffer, const TensorType& type) {
    const auto bytes = static_cast<std::size_t>(byte_count(type).at(sizes));
    return decode(std::span(buffer).first(std::min(bytes, buffer.size())), type.element);
  };

  // A kernel may use a size and yet read nothing that has it, so more inputs tell them.
  HostInputs size_inputs;
  std::vector<ir::Value> size_nodes;
  for (const auto& [name, value] : sizes.entries()) {
    size_inputs["size " + to_string(name)] = Integers(static_cast<std::size_t>(value));
    size_nodes.push_back(ir::input("size " + to_string(name), {{name}, ElementType::boolean}));
  }
  const auto part_of = [&](const std::vector<std::byte>& buffer, const ir::Value& part) {
    HostInputs given = size_inputs;
    given["whole"] = elements_of(buffer, ir::topological_order(ir::Graph{.outputs = {part}}).front()->type);
    return interpret({.outputs = {part}, .kept = size_nodes}, given).outputs[0].elements;
  };

  ir::Graph graph = trace.graph;
  HostInputs inputs = size_inputs;
  for (const ir::Value& value : ir::topological_order(graph)) {
    const auto* input = value->as<ir::op::Input>();
    if (input == nullptr) continue;
    const auto argument = std::ranges::find(trace.arguments, input->name, &plan::Port::name) - trace.arguments.begin();
    inputs[input->name] = elements_of(record.before.at(static_cast<std::size_t>(argument)), value->type);
  }
  graph.kept = size_nodes;

  std::vector<std::string> names;
  std::vector<HostTensor> written;
  for (std::size_t i = 0; i < trace.written.size(); ++i) {
    const TensorType& type = graph.outputs[i]->type;
    names.push_back(trace.arguments[trace.written[i]].name);
    const std::vector<std::byte>& buffer = record.after.at(trace.written[i]);
    written.push_back({{shape_at(type.shape, sizes), type.element},
                       trace.parts.contains(i) ? part_of(buffer, trace.parts.at(i)) : elements_of(buffer, type)});
  }
  if (std::ranges::all_of(written, [](const HostTensor& x) { return element_count(x.type.shape) == 0; })) return {};
  return Reference(std::move(graph), std::move(inputs), options.compile.precision, std::move(names))
      .compare_with(std::move(written), options.tolerance);
}

/// Runs one step of `program`, whose launches the `traces` describe.
inline std::optional<KernelDivergence> blame(const Executable& program, std::span<const compiler::KernelTrace> traces,
                                             std::span<const Binding> bindings, const SizeValues& sizes,
                                             const CompareOptions& options) {
  std::optional<KernelDivergence> first;
  if (traces.size() != program.plan().stages.size()) return first;  // an edit has made another plan of it
  program.invalidate_prologue();
  program.single_step(bindings, [&](const LaunchRecord& record) {
    if (first) return;
    const compiler::KernelTrace& trace = traces[record.stage];
    const std::optional<Divergence> found = check_launch(trace, record, sizes, options);
    if (!found || found->mismatches == 0) return;
    const std::string& name = std::get<plan::Launch>(program.plan().stages[record.stage]).kernel;
    first = KernelDivergence{*found, name, record.stage, trace.operations, trace.formulas};
  });
  return first;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::check::host
