#pragma once

#include <algorithm>
#include <fusegrad/batch/totals.hpp>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/nn/dropout.hpp>
#include <fusegrad/program/traits.hpp>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline bool has_dropout(std::span<const ir::Value> nodes) {
  return std::ranges::any_of(nodes, [](const ir::Value& value) {
    if (const ir::Body* body = value->body()) return has_dropout(ir::topological_order(body->results));
    return value->is<ir::op::Custom>() && value->as<ir::op::Custom>()->name == dropout_mask;
  });
}

/// Adds the hidden outputs to the graph.
inline void describe_results(std::span<const ir::Value> order, ir::Graph& graph, plan::Traits& traits) {
  using Kind = batch::Form::Kind;
  const batch::Totals totals(order, batch::LocalNorms::all);
  for (const ir::Value& output : std::vector(graph.outputs)) {
    if (batch::has_rows(output) && !totals.dependence().is_separable(output)) traits.rows_interact = true;
    if (!plan::is_score(output->type)) continue;
    const batch::Form& form = totals[output];
    if (!totals.has_batch() || form.kind == Kind::constant || form.is_mean_of_rows()) {
      traits.scores.push_back(plan::Pooling::mean);
    } else if (form.kind == Kind::mean) {
      traits.scores.push_back(plan::Pooling::ratio);
      graph.outputs.insert(graph.outputs.end(), {form.whole_numerator(), form.divisor});
    } else {
      traits.scores.push_back(form.kind == Kind::sum ? plan::Pooling::sum : plan::Pooling::none);
    }
  }
}

inline void describe_state(const ir::Graph& graph, plan::Traits& traits) {
  std::unordered_map<const Cell*, std::size_t> unlisted;  // with their positions among the plan's states
  std::vector<const Cell*> cells;
  for (const ir::Value& value : ir::topological_order(graph)) {
    const auto* state = value->as<ir::op::State>();
    if (state != nullptr && unlisted.emplace(state->cell.get(), cells.size()).second)
      cells.push_back(state->cell.get());
  }
  const auto list = [&](const Cell& cell) {
    const auto entry = unlisted.extract(&cell);
    if (entry.empty()) return;
    traits.order.push_back(entry.mapped());
    if (cell.role == Cell::Role::learning_rate) traits.learning_rates.push_back(entry.mapped());
    if (cell.role == Cell::Role::accumulated_calls) traits.accumulated_calls.push_back(entry.mapped());
    traits.is_random = traits.is_random || cell.streams > 0;
  };
  for (const ir::Update& update : graph.updates) {
    const Cell& cell = *update.state->as<ir::op::State>()->cell;
    list(cell);
    // A weight says more in a message than the counter that an optimizer updates first.
    if (update.learned && is_real(cell.type.element) && traits.learns.empty()) traits.learns = cell.name;
    traits.keeps_state = traits.keeps_state || (!update.learned && cell.streams == 0);
  }
  for (const Cell* cell : cells) list(*cell);
}

FUSEGRAD_FUNC Described describe(ir::Graph step) {
  const std::vector<ir::Value> order = ir::topological_order(step);
  plan::Traits traits{.has_dropout = has_dropout(order), .fingerprint = hash_of(ir::to_string(step))};
  describe_results(order, step, traits);
  describe_state(step, traits);
  return {std::move(step), std::move(traits)};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
