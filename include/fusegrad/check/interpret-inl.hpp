#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/check/interpret.hpp>
#include <fusegrad/check/walk.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/size_solver.hpp>
#include <fusegrad/ir/sizes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::check {
namespace host {

inline std::int64_t count_of(const Elements& elements) {
  return std::visit([](const auto& values) { return std::ssize(values); }, elements);
}

}  // namespace host

FUSEGRAD_FUNC SizeValues sizes_of(const ir::Graph& graph, const HostInputs& inputs) {
  std::map<std::string, TensorType> types;
  for (const ir::Value& value : ir::topological_order(graph)) {
    if (const auto* input = value->as<ir::op::Input>()) types.emplace(input->name, value->type);
  }
  for (const auto& [name, elements] : inputs) {
    if (!types.contains(name)) {
      throw Error(ErrorCode::bad_binding, fmt::format("interpret: there is no input \"{}\"", name));
    }
  }
  std::vector<detail::GivenShape> given;
  for (const auto& [name, type] : types) {
    if (!inputs.contains(name)) {
      throw Error(ErrorCode::bad_binding, fmt::format("interpret: input \"{}\" is not bound", name));
    }
    const auto shape = inputs.shapes.find(name);
    given.push_back(
        {name, &type, shape != inputs.shapes.end() ? &shape->second : nullptr, host::count_of(inputs.at(name))});
  }
  return detail::SizeSolver().solve(given);
}

FUSEGRAD_FUNC Evaluation interpret(const ir::Graph& graph, const HostInputs& inputs, const Amend& amend) {
  ir::validate(graph);
  std::vector<ir::Value> order = ir::topological_order(graph);
  const SizeValues sizes = sizes_of(graph, inputs);
  require(ir::requirements_of(order), sizes);
  host::Known known;
  for (const ir::Value& value : order) {
    const auto* input = value->as<ir::op::Input>();
    if (input == nullptr) continue;
    Elements elements = convert(inputs.at(input->name), value->element());
    if (amend) amend({value.get(), {}, &sizes}, elements);
    known[value.get()] = host::share(std::move(elements));
  }
  std::vector<ir::Value> results = graph.outputs;
  for (const ir::Update& update : graph.updates) results.push_back(update.next);
  known = host::Walk(std::move(order), results, sizes, amend)(std::move(known));

  const auto result = [&](const ir::Value& value) {
    return HostTensor{{shape_at(value->shape(), sizes), value->element()}, *known.at(value.get())};
  };
  Evaluation step;
  for (const ir::Value& output : graph.outputs) step.outputs.push_back(result(output));
  for (const ir::Update& update : graph.updates) step.next_states.push_back(result(update.next));
  return step;
}

FUSEGRAD_FUNC void advance(const ir::Graph& graph, const Evaluation& step) {
  for (std::size_t i = 0; i < graph.updates.size(); ++i) {
    const ir::Update& update = graph.updates[i];
    if (!update.learned || !is_real(update.state->element())) continue;
    const Reals stored = std::get<Reals>(convert(step.next_states.at(i).elements, update.state->element()));
    if (std::ranges::all_of(stored, [](double value) { return std::isfinite(value); })) continue;
    throw Error(ErrorCode::not_finite,
                fmt::format("the update of \"{}\" is not finite", update.state->as<ir::op::State>()->cell->name));
  }
  for (std::size_t i = 0; i < graph.updates.size(); ++i) {
    detail::Cell& cell = *graph.updates[i].state->as<ir::op::State>()->cell;
    detail::write(
        cell, {.kind = detail::Fill::Kind::bytes, .bytes = encode(step.next_states.at(i).elements, cell.type.element)});
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::check
