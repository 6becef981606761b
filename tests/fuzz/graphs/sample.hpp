// A graph with its data: what is drawn, run, and shrunk.
#pragma once

#include <fusegrad/check/interpret.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/program/graph_of.hpp>

namespace random_graphs {

namespace fg = fusegrad;
namespace ir = fg::ir;
using fg::Dims;
using fg::ElementType;
using fg::Size;
using fg::check::Reals;
using ir::Value;

struct Sample {
  ir::Graph graph{};
  fg::check::HostInputs inputs{};  ///< It may hold more than the graph reads.
  fg::SizeValues sizes = 1;

  /// The outputs, then the next states.
  [[nodiscard]] std::vector<Value> results() const {
    std::vector<Value> all = graph.outputs;
    for (const ir::Update& update : graph.updates) all.push_back(update.next);
    return all;
  }

  /// Makes it ready to run, with just the inputs that it needs.
  [[nodiscard]] Sample finished() const {
    Sample whole{graph, {}, sizes};
    whole.graph.kept.clear();
    for (const auto& [name, size] : sizes.entries()) {
      whole.graph.kept.push_back(ir::input(to_string(name), {{name}}));
      whole.inputs[to_string(name)] = Reals(static_cast<std::size_t>(size));
    }
    whole.graph = fg::detail::finish_graph(whole.graph);
    for (const Value& value : ir::topological_order(whole.graph)) {
      const auto* const input = value->as<ir::op::Input>();
      if (input != nullptr && !whole.inputs.contains(input->name)) whole.inputs[input->name] = inputs.at(input->name);
    }
    return whole;
  }

  void add(const Sample& other) {
    graph.outputs.insert(graph.outputs.end(), other.graph.outputs.begin(), other.graph.outputs.end());
    graph.updates.insert(graph.updates.end(), other.graph.updates.begin(), other.graph.updates.end());
    inputs.insert(other.inputs.begin(), other.inputs.end());
  }
};

}  // namespace random_graphs
