// From expressions to the graph of a whole step. It needs no device, so the build-time stage uses it too.
#pragma once

#include <concepts>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/derivatives/gradient_store.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/optim/training_step.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

struct StepDraft {
  ir::Graph graph;
  std::vector<GradientStore> stores;
};

// Each kind of part adds itself to the draft. The type that it returns lists what a program gives for it.

template <ShapeType S, Element T>
std::tuple<T> add_part(StepDraft& draft, const Tensor<S, T>& output) {
  draft.graph.outputs.push_back(output.value());
  return {};
}

inline std::tuple<> add_part(StepDraft& draft, const ir::Update& update) {
  draft.graph.updates.push_back(update);
  return {};
}

inline std::tuple<> add_part(StepDraft& draft, const std::vector<ir::Update>& updates) {
  draft.graph.updates.insert(draft.graph.updates.end(), updates.begin(), updates.end());
  return {};
}

template <Real T>
std::tuple<T> add_part(StepDraft& draft, const TrainingStep<T>& step) {
  add_part(draft, step.updates());
  draft.graph.guards.insert(draft.graph.guards.end(), step.guards().begin(), step.guards().end());
  draft.graph.descents.push_back(step.descent());
  return add_part(draft, step.loss());
}

inline std::tuple<GradientStore> add_part(StepDraft& draft, const GradientStore& store) {
  for (const GradientStore::Entry& entry : store.entries()) draft.graph.outputs.push_back(entry.gradient);
  draft.stores.push_back(store);
  return {};
}

template <Expression Loss, class Gradient>
auto add_part(StepDraft& draft, const std::pair<Loss, Gradient>& pair) {
  auto loss = add_part(draft, pair.first);
  return std::tuple_cat(loss, add_part(draft, pair.second));
}

/// Makes sure that the graph's inputs and range checks outlast simplification, that its random numbers change from step
/// to step, that its running statistics are kept, that its losses are checked, and that the graph is valid.
FUSEGRAD_FUNC ir::Graph finish_graph(ir::Graph graph);

}  // namespace detail

/// An expression, which is an output; `state.next(...)` or a vector of those; what `minimize` returns, whose loss is
/// an output; a `GradientStore`, whose entries are outputs; or what `value_and_grad` returns.
template <class Part>
concept StepPart = requires(detail::StepDraft& draft, const Part& part) { detail::add_part(draft, part); };

namespace detail {
/// A `std::tuple` with the element type of each output, or `GradientStore` for all those of a store.
template <StepPart... Parts>
using OutputsOf =
    decltype(std::tuple_cat(detail::add_part(std::declval<detail::StepDraft&>(), std::declval<const Parts&>())...));
}  // namespace detail

template <StepPart... Parts>
ir::Graph graph_of(const Parts&... parts) {
  detail::StepDraft draft;
  (detail::add_part(draft, parts), ...);
  return detail::finish_graph(std::move(draft.graph));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/graph_of-inl.hpp>
#endif
