// How far the timed kernels' results are from those of an unfused float64 step.
#pragma once

#include <cmath>
#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/ir/build.hpp>

namespace benchmark {

namespace fg = fusegrad;

/// After its first step, Adam's first moment is the gradient times a constant.
inline bool holds_gradient(const fg::detail::Cell& cell) { return cell.name.ends_with(".exp_avg"); }

/// A graph without updates that returns the gradients, or else the step's outputs, computed in `real`.
inline fg::ir::Graph reference_of(const fg::ir::Graph& step, fg::ElementType real) {
  fg::ir::Graph graph{.outputs = step.updates.empty() ? step.outputs : std::vector<fg::ir::Value>{}, .kept = step.kept};
  for (const fg::ir::Update& update : step.updates) {
    if (holds_gradient(*update.state->as<fg::ir::op::State>()->cell)) graph.outputs.push_back(update.next);
  }
  return fg::compiler::rewrite(graph, [&](const fg::ir::Value& old, std::vector<fg::ir::Value> operands) {
    const fg::TensorType type{old->shape(), fg::is_real(old->element()) ? real : old->element()};
    return fg::compiler::is_given(*old) ? fg::ir::cast(old, type.element)
                                        : fg::ir::make(old->operation, std::move(operands), type);
  });
}

inline fg::check::Reals values_of(const fg::AnyArray& array) {
  return fg::check::to_reals(fg::check::decode(array.download().bytes(), array.type().element));
}

/// What `reference_of` should match, read after one step.
inline std::vector<fg::check::Reals> results_of(const fg::Executable& step, const fg::ir::Graph& graph,
                                                const std::vector<fg::AnyArray>& outputs) {
  std::vector<fg::check::Reals> results;
  std::vector<fg::ir::Value> states = fg::ir::topological_order(graph);  // the order of the step's cells
  std::erase_if(states, [](const fg::ir::Value& value) { return !value->is<fg::ir::op::State>(); });
  for (const fg::ir::Update& update : graph.updates) {
    if (holds_gradient(*update.state->as<fg::ir::op::State>()->cell)) {
      const fg::detail::Cell& cell =
          *step.cells().at(static_cast<std::size_t>(std::ranges::find(states, update.state) - states.begin()));
      results.push_back(fg::check::to_reals(fg::check::decode(fg::detail::read(cell), cell.type.element)));
    }
  }
  if (graph.updates.empty()) std::ranges::transform(outputs, std::back_inserter(results), values_of);
  return results;
}

/// The worst |result - reference| / |reference|, in Euclidean norms. NaN if there is one.
inline double worst_error(const std::vector<fg::check::Reals>& results, const std::vector<fg::AnyArray>& references) {
  double worst = 0;
  for (std::size_t i = 0; i < references.size(); ++i) {
    const fg::check::Reals reference = values_of(references[i]);
    double error = 0;
    double norm = 0;
    for (std::size_t j = 0; j < reference.size(); ++j) {
      error += (results.at(i).at(j) - reference[j]) * (results.at(i).at(j) - reference[j]);
      norm += reference[j] * reference[j];
    }
    if (const double ratio = std::sqrt(error / norm); std::isnan(ratio) || ratio > worst) worst = ratio;
  }
  return worst;
}

}  // namespace benchmark
