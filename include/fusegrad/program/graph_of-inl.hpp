#pragma once

#include <algorithm>
#include <cfloat>
#include <fusegrad/batch/totals.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/program/graph_of.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Whether this is the key of some random tensor, and nothing moves it on yet.
inline bool is_idle_key(const ir::Value& value, const ir::Graph& graph) {
  const auto* state = value->as<ir::op::State>();
  return state != nullptr && state->cell->streams > 0 &&
         std::ranges::count(graph.updates, value, &ir::Update::state) == 0;
}

/// Folds what each Track node has seen into its state, unless the graph gives that a next value already.
inline void update_tracked(ir::Graph& graph) {
  std::vector<ir::Value> tracks = ir::topological_order(graph);
  std::erase_if(tracks, [&](const ir::Value& value) {
    const auto* track = value->as<ir::op::Track>();
    return track == nullptr || std::ranges::count(graph.updates, track->state, &ir::Update::state) != 0;
  });
  // The updates are listed in the graph's order, which names their state, and folded in the order of the calls.
  std::vector<ir::Update> updates;
  for (const ir::Value& value : tracks) {
    const ir::Value& state = value->as<ir::op::Track>()->state;
    if (std::ranges::count(updates, state, &ir::Update::state) == 0) updates.push_back({state, state, true});
  }
  std::ranges::stable_sort(tracks, {}, [](const ir::Value& value) { return value->as<ir::op::Track>()->serial; });
  for (const ir::Value& value : tracks) {
    const ir::op::Track& track = *value->as<ir::op::Track>();
    ir::Value& next = std::ranges::find(updates, track.state, &ir::Update::state)->next;
    next = track.fold(next, value->operands[1]);
  }
  graph.updates.insert(graph.updates.end(), updates.begin(), updates.end());
}

/// An optimizer that updates only in some steps selects by a scalar between a new value and the state itself.
inline void hold_followers(ir::Graph& graph) {
  for (ir::Update& update : graph.updates) {
    const ir::Value leader = std::exchange(update.follows, {});
    const auto led = leader ? std::ranges::find(graph.updates, leader, &ir::Update::state) : graph.updates.end();
    if (led == graph.updates.end() || !led->next->is<ir::op::Select>() || led->next->operands[2] != leader) continue;
    ir::Value due = led->next->operands[0];
    while (due->is<ir::op::Broadcast, ir::op::Reshape>()) due = ir::Value(due->operands[0]);
    if (due->rank() == 0) update.next = ir::select(due, update.next, update.state);
  }
}

/// A scalar that is finite unless the loss has gone wrong. A mean over nothing, as when all labels are ignored, has
/// not.
inline ir::Value loss_to_check(const ir::Value& loss) {
  const batch::Totals totals(ir::topological_order(std::span(&loss, 1)), batch::LocalNorms::all);
  const batch::Form& form = totals[loss];
  if (form.kind != batch::Form::Kind::mean) return loss;
  return form.offset ? form.numerator + form.offset : form.numerator;
}

/// It compares with the largest real, since the interpreter computes in doubles and overflows only when it stores.
inline ir::Value all_finite(std::span<const ir::Value> values) {
  ir::Value finite = ir::constant(1.0, {{}, ElementType::boolean});
  for (const ir::Value& value : values) {
    const ir::Value largest = ir::constant_like(value, value->element() == ElementType::float64 ? DBL_MAX : FLT_MAX);
    const ir::Value fits = ir::less(ir::map(ir::Arithmetic::maximum, {value, -value}), largest);
    const ir::Value not_finite =
        ir::reshape(ir::select(fits, ir::constant_like(value, 0), ir::constant_like(value, 1)), {value->count()});
    const ir::Value sum = ir::reshape(ir::reduce(ir::Reduction::sum, not_finite, {0}), {});
    finite = ir::map(ir::Arithmetic::minimum, {finite, ir::equal(sum, ir::constant_like(sum, 0))});
  }
  return finite;
}

/// A loss that is not finite fails the step before any update, unless the step is to be skipped for it.
inline void check_losses(ir::Graph& graph) {
  if (std::exchange(graph.checks_losses, true)) return;
  std::vector<ir::Value> watched;
  std::vector<ir::Value> checked;
  for (const ir::Descent& descent : graph.descents) {
    (descent.skips_non_finite ? watched : checked).push_back(loss_to_check(descent.loss));
    if (descent.skips_non_finite) watched.insert(watched.end(), descent.gradients.begin(), descent.gradients.end());
  }
  if (!watched.empty()) {
    for (const ir::Update& update : graph.updates) {
      if (update.learned && is_real(update.state->element())) watched.push_back(update.next);
    }
    graph.guards.push_back(all_finite(watched));
  }
  for (ir::Value& loss : checked) {
    for (const ir::Value& guard : graph.guards) loss = ir::select(guard, loss, ir::constant_like(loss, 0));
    graph.kept.push_back(ir::make(ir::op::Check{"the loss"}, {loss}, loss->type));
  }
}

FUSEGRAD_FUNC ir::Graph finish_graph(ir::Graph graph) {
  update_tracked(graph);
  hold_followers(graph);
  const std::vector<ir::Value> given = graph.kept;
  for (const ir::Value& value : ir::topological_order(graph)) {
    if (value->is<ir::op::Input, ir::op::Check>() && std::ranges::count(given, value) == 0) graph.kept.push_back(value);
    if (is_idle_key(value, graph)) graph.updates.push_back({value, value + ir::constant_like(value, 1)});
  }
  check_losses(graph);
  for (const ir::Value& guard : std::exchange(graph.guards, {})) {
    for (ir::Update& update : graph.updates) update.next = ir::select(guard, update.next, update.state);
  }
  ir::validate(graph);
  return graph;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
