#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/autodiff/forward.hpp>
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/check/gradients.hpp>
#include <fusegrad/check/interpret.hpp>
#include <fusegrad/check/to_host.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <limits>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace check::host {

/// A loss as a function of any one element of its graph.
class Probe {
 public:
  Probe(ir::Graph graph, HostInputs inputs) : graph_(std::move(graph)), inputs_(std::move(inputs)) {
    at_rest_ = loss([&](const Visit& visit, const Elements& result) {
      if (visit.node->is<ir::op::Custom>() && visit.operands.size() == 1) stopped_[visit.node].push_back(result);
    });
  }

  struct Derivative {
    double central;
    double doubt;  ///< The spread of the two sides' derivatives, and what the loss's own rounding does to them.
  };

  [[nodiscard]] Derivative derivative(const ir::Value& variable, std::size_t index, double step) const {
    const double above = moved(variable, index, step);
    const double below = moved(variable, index, -step);
    const double rounding = 8 * std::numeric_limits<double>::epsilon() * std::abs(at_rest_);
    const double doubt = ((std::abs(above - (2 * at_rest_) + below) / 2) + rounding) / step;
    return {(above - below) / (2 * step), std::isfinite(doubt) ? doubt : 0};
  }

 private:
  [[nodiscard]] double moved(const ir::Value& variable, std::size_t index, double step) const {
    std::unordered_map<const ir::Node*, std::size_t> visits;
    return loss([&](const Visit& visit, Elements& result) {
      const auto held = stopped_.find(visit.node);
      if (held != stopped_.end() && visits[visit.node] < held->second.size())
        result = held->second[visits[visit.node]++];
      if (visit.node == variable.get()) std::get<Reals>(result)[index] += step;
    });
  }
  [[nodiscard]] double loss(const Amend& amend) const {
    return std::get<Reals>(interpret(graph_, inputs_, amend).outputs.front().elements).front();
  }

  ir::Graph graph_;
  HostInputs inputs_;
  std::unordered_map<const ir::Node*, std::vector<Elements>> stopped_;  // at each visit, as a loop has many
  double at_rest_ = 0;
};

/// The derivative of a loss in any one element of a variable, by forward mode.
class ForwardProbe {
 public:
  ForwardProbe(const ir::Value& loss, const ir::Value& variable) : direction_(ir::constant_like(variable, 0)) {
    const autodiff::Seed seed{variable, direction_};
    const ir::Value tangent = autodiff::push_forward(std::span(&seed, 1), loss);
    tangent_ = tangent ? tangent : ir::constant_like(loss, 0);
  }

  [[nodiscard]] const ir::Value& tangent() const { return tangent_; }

  /// `kept` are the nodes of all the `inputs`.
  [[nodiscard]] double derivative(std::size_t index, const std::vector<ir::Value>& kept,
                                  const HostInputs& inputs) const {
    const Evaluation step =
        interpret({.outputs = {tangent_}, .kept = kept}, inputs, [&](const Visit& visit, Elements& result) {
          if (visit.node == direction_.get()) std::get<Reals>(result)[index] = 1;
        });
    return std::get<Reals>(step.outputs.front().elements).front();
  }

 private:
  ir::Value direction_;
  ir::Value tangent_;
};

}  // namespace check::host

FUSEGRAD_FUNC Divergence detail::check_gradients(const ir::Value& loss, const std::vector<ir::Value>& variables,
                                                 const std::vector<Binding>& bindings,
                                                 const GradientCheckOptions& options) {
  if (!std::isfinite(options.step) || options.step <= 0 || options.samples < 1) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("check_gradients: step is {} and samples {}; both must be positive", options.step,
                            options.samples));
  }
  const check::HostInputs inputs = check::to_host(bindings);
  ir::Graph graph{.outputs = variables, .kept = {loss}};
  for (std::size_t i = 0; const ir::Value& gradient : autodiff::gradients(loss, variables)) {
    graph.outputs.push_back(gradient ? gradient : ir::constant_like(variables[i], 0));
    ++i;
  }
  std::vector<check::host::ForwardProbe> forward;
  forward.reserve(variables.size());
  for (const ir::Value& variable : variables) graph.kept.push_back(forward.emplace_back(loss, variable).tangent());

  // A rule may read an input that the loss does not, and it must still be bound.
  std::vector<ir::Value> bound = ir::topological_order(graph);
  std::erase_if(bound, [](const ir::Value& value) { return !value->is<ir::op::Input>(); });
  graph.kept = bound;
  graph.kept.push_back(loss);
  const std::vector<check::HostTensor> values = check::interpret(graph, inputs).outputs;
  const check::host::Probe probe({.outputs = {loss}, .kept = bound}, inputs);

  std::vector<check::Comparison> by_reverse;
  std::vector<check::Comparison> by_forward;
  std::int64_t sampled = 0;
  for (std::size_t v = 0; v < variables.size(); ++v) {
    const auto& point = std::get<check::Reals>(values[v].elements);
    const check::HostTensor& gradient = values[variables.size() + v];
    const std::string name = ir::to_string(variables[v]->operation);
    check::Comparison pair{"the gradient in " + name, gradient, gradient, 0, check::Reals(point.size())};
    check::HostTensor tangents = gradient;
    const std::size_t samples = std::min(point.size(), static_cast<std::size_t>(options.samples));
    for (std::size_t k = 0; k < samples; ++k, ++sampled) {
      // From the first element to the last, so that a matrix is not sampled down one column.
      const std::size_t i = k * (point.size() - 1) / std::max<std::size_t>(samples - 1, 1);
      const auto [central, doubt] = probe.derivative(variables[v], i, options.step * std::max(std::abs(point[i]), 1.0));
      std::get<check::Reals>(pair.host.elements)[i] = central;
      pair.doubt[i] = doubt;
      std::get<check::Reals>(tangents.elements)[i] = forward[v].derivative(i, bound, inputs);
    }
    by_forward.push_back({"the derivative by forward mode in " + name, std::move(tangents), pair.host, 0, pair.doubt});
    by_reverse.push_back(std::move(pair));
  }
  const auto judge = [&](std::span<const check::Comparison> pairs) {
    Divergence found = within([] { return "check_gradients: the gradients cannot be checked"; },
                              [&] { return check::compare(pairs, options.tolerance); });
    found.compared = sampled;
    return found;
  };
  const Divergence reverse_verdict = judge(by_reverse);
  const Divergence forward_verdict = judge(by_forward);
  return forward_verdict.suspect && !reverse_verdict.suspect ? forward_verdict : reverse_verdict;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
