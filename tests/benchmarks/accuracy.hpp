// How far the timed kernels' results are from those of an unfused step.
#pragma once

#include <cmath>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/loop.hpp>
#include <fusegrad/runtime/state.hpp>

namespace benchmark {

namespace fg = fusegrad;

/// After its first step, Adam's first moment is the gradient times a constant.
inline bool holds_gradient(const fg::detail::Cell& cell) { return cell.name.ends_with(".exp_avg"); }

/// Makes a graph compute in another real type, in the bodies of its loops too.
class Widener {
 public:
  explicit Widener(fg::ElementType real) : real_(real) {}

  fg::ir::Graph operator()(const fg::ir::Graph& graph, bool is_body) {
    return fg::compiler::rewrite(graph, [&](const fg::ir::Value& old, std::vector<fg::ir::Value> operands) {
      if (fg::compiler::is_given(*old)) return is_body ? argument(old) : fg::ir::cast(old, type_of(old).element);
      if (old->is<fg::ir::op::Track>()) return operands[0];  // a reference keeps no running statistics
      if (old->is<fg::ir::op::Bitcast>()) {                  // which needs its own widths
        const fg::ir::Value bits =
            fg::ir::bitcast(fg::ir::cast(operands[0], old->operands[0]->element()), old->element());
        return fg::ir::cast(bits, type_of(old).element);
      }
      fg::ir::Operation operation = old->operation;
      if (auto* loop = std::get_if<fg::ir::op::Loop>(&operation)) loop->body = widened(*loop->body);
      if (auto* back = std::get_if<fg::ir::op::ReverseLoop>(&operation)) back->body = widened(*back->body);
      return fg::ir::make(std::move(operation), std::move(operands), type_of(old));
    });
  }

 private:
  [[nodiscard]] fg::TensorType type_of(const fg::ir::Value& x) const {
    return {x->shape(), fg::is_real(x->element()) ? real_ : x->element()};
  }
  fg::ir::Value argument(const fg::ir::Value& old) {
    return arguments_.try_emplace(old.get(), fg::ir::argument(type_of(old))).first->second;
  }
  std::shared_ptr<const fg::ir::Body> widened(fg::ir::Body body) {
    for (fg::ir::Value& old : body.arguments) old = argument(old);
    body.results = (*this)({.outputs = body.results}, true).outputs;
    return std::make_shared<const fg::ir::Body>(std::move(body));
  }

  fg::ElementType real_;
  fg::compiler::NodeMap<fg::ir::Value> arguments_;
};

/// A graph without updates that returns the gradients, or else the step's outputs, computed in `real`.
inline fg::ir::Graph reference_of(const fg::ir::Graph& step, fg::ElementType real) {
  fg::ir::Graph graph{.outputs = step.updates.empty() ? step.outputs : std::vector<fg::ir::Value>{}, .kept = step.kept};
  for (const fg::ir::Update& update : step.updates) {
    if (holds_gradient(*update.state->as<fg::ir::op::State>()->cell)) graph.outputs.push_back(update.next);
  }
  return Widener(real)(graph, false);
}

/// Unfused, unless the device has too little memory for that.
inline std::vector<fg::AnyArray> run_reference(const fg::Device& device, const fg::ir::Graph& graph,
                                               std::span<const fg::Binding> bindings) try {
  return fg::AnyProgram(device, graph, {.fuse = false}).run(bindings);
} catch (const fg::Error& error) {
  if (error.code() != fg::ErrorCode::buffer_operation) throw;
  return fg::AnyProgram(device, graph).run(bindings);
}

/// What `reference_of` should match, read after one step.
inline std::vector<fg::AnyArray> results_of(const fg::Executable& step, const fg::ir::Graph& graph,
                                            std::vector<fg::AnyArray> outputs) {
  if (graph.updates.empty()) return outputs;
  std::vector<fg::AnyArray> results;
  std::vector<fg::ir::Value> states = fg::ir::topological_order(graph);  // the order of the step's cells
  std::erase_if(states, [](const fg::ir::Value& value) { return !value->is<fg::ir::op::State>(); });
  for (const fg::ir::Update& update : graph.updates) {
    if (holds_gradient(*update.state->as<fg::ir::op::State>()->cell)) {
      const auto position = static_cast<std::size_t>(std::ranges::find(states, update.state) - states.begin());
      results.push_back(fg::detail::to_array(*step.cells().at(position), step.device()));
    }
  }
  return results;
}

/// The worst |result - reference| / |reference|, in Euclidean norms. NaN if there is one. A gradient that is truly 0,
/// like that of a bias before a batch norm, is left out.
inline double worst_error(const fg::Device& device, std::span<const fg::AnyArray> results,
                          std::span<const fg::AnyArray> references) {
  const auto squares = [](const fg::ir::Value& x) {
    return fg::ir::reduce(fg::ir::Reduction::sum, fg::ir::reshape(x * x, {x->count()}), {0});
  };
  fg::ir::Graph graph;
  std::vector<fg::Binding> bindings;
  const auto input = [&](const fg::AnyArray& array) {
    return fg::ir::input(bindings.emplace_back(std::to_string(bindings.size()), array).name, array.type());
  };
  for (std::size_t i = 0; i < references.size(); ++i) {
    const fg::ir::Value reference = input(references[i]);
    const fg::ir::Value error = fg::ir::cast(input(results[i]), reference->element()) - reference;
    graph.outputs.insert(graph.outputs.end(), {squares(error), squares(reference)});
  }
  std::vector<double> norms;
  for (const fg::AnyArray& square : fg::AnyProgram(device, graph, {.fuse = false}).run(bindings))
    norms.push_back(std::sqrt(square.type().element == fg::ElementType::float64
                                  ? fg::Array<double>(square).to_vector().front()
                                  : fg::Array<float>(square).to_vector().front()));
  const double least = 1e-9 * std::ranges::max(norms);
  double worst = 0;
  for (std::size_t i = 0; i < norms.size(); i += 2) {
    const double ratio = norms[i + 1] <= least ? 0 : norms[i] / norms[i + 1];
    if (std::isnan(ratio) || ratio > worst) worst = ratio;
  }
  return worst;
}

}  // namespace benchmark
