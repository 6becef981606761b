// A loop whose body has become part of a graph: its arguments are inputs, or views of tensors that lie in memory.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct OpenLoop {
  /// All but `next` are leaves. There is no `last` if nothing reads it.
  struct State {
    ir::Value first;
    ir::Value now;
    ir::Value next;
    ir::Value last;
    std::size_t index = 0;  ///< The position among the body's results.
  };
  /// `whole` is a leaf, and so is the `slice` of an input.
  struct Sequence {
    ir::Value whole;
    ir::Value slice;
    std::size_t index = 0;
  };

  std::vector<State> states{};
  std::vector<Sequence> inputs{};
  std::vector<Sequence> outputs{};
  bool backwards = false;

  [[nodiscard]] std::vector<ir::Value> results() const {
    std::vector<ir::Value> all;
    all.reserve(states.size() + outputs.size());
    for (const State& state : states) all.push_back(state.next);
    for (const Sequence& output : outputs) all.push_back(output.slice);
    return all;
  }
};

using NewLeaf = std::function<ir::Value(const TensorType&)>;

/// Runs a pass over the bodies as one graph, and drops their checks.
template <std::invocable<const ir::Graph&> Pass>
void transform(std::span<OpenLoop> loops, const Pass& pass) {
  std::vector<ir::Value*> values;
  for (OpenLoop& loop : loops) {
    for (OpenLoop::State& state : loop.states) values.insert(values.end(), {&state.now, &state.next});
    for (OpenLoop::Sequence& input : loop.inputs) values.push_back(&input.slice);
    for (OpenLoop::Sequence& output : loop.outputs) values.push_back(&output.slice);
  }
  ir::Graph graph;
  for (const ir::Value* value : values) graph.outputs.push_back(*value);
  graph = pass(graph);
  for (std::size_t i = 0; i < values.size(); ++i) *values[i] = graph.outputs[i];
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
