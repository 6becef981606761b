// From expressions to the graph of a whole step. It needs no device, so the build-time stage uses it too.
#pragma once

#include <concepts>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/tensor.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/nn/minimize.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

// Each kind of part adds itself to the graph. The type that it returns lists the element types of the outputs it added.

template <ShapeType S, Element T>
std::tuple<T> add_part(ir::Graph& graph, const Tensor<S, T>& output) {
  graph.outputs.push_back(output.value());
  return {};
}

inline std::tuple<> add_part(ir::Graph& graph, const ir::Update& update) {
  graph.updates.push_back(update);
  return {};
}

inline std::tuple<> add_part(ir::Graph& graph, const std::vector<ir::Update>& updates) {
  graph.updates.insert(graph.updates.end(), updates.begin(), updates.end());
  return {};
}

template <Real T>
std::tuple<T> add_part(ir::Graph& graph, const TrainingStep<T>& step) {
  add_part(graph, step.updates());
  return add_part(graph, step.loss());
}

/// Makes sure that the graph's inputs and range checks outlast simplification, and that the graph is valid.
FUSEGRAD_FUNC ir::Graph finish_graph(ir::Graph graph);

}  // namespace detail

/// An expression, which is an output; `state.next(...)` or a vector of those; or what `minimize` returns, whose loss is
/// an output.
template <class Part>
concept StepPart = requires(ir::Graph& graph, const Part& part) { detail::add_part(graph, part); };

/// A `std::tuple` of the element types of the outputs.
template <StepPart... Parts>
using OutputElements =
    decltype(std::tuple_cat(detail::add_part(std::declval<ir::Graph&>(), std::declval<const Parts&>())...));

template <StepPart... Parts>
ir::Graph graph_of(const Parts&... parts) {
  ir::Graph graph;
  (detail::add_part(graph, parts), ...);
  return detail::finish_graph(std::move(graph));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/graph_of-inl.hpp>
#endif
