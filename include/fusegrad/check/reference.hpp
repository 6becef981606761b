// What a correct device may give for a graph. Only library bodies include this file.
//
// Rounding moves most results a little, and tolerances cover that. But it can also send a comparison, a floor or a cast
// the other way, and then results jump. A second evaluation, in which every such close call does go the other way, says
// how far each element is in doubt.
#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/check/compare.hpp>
#include <fusegrad/check/interpret.hpp>
#include <fusegrad/check/primitives.hpp>
#include <fusegrad/plan/target.hpp>
#include <numeric>
#include <unordered_map>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::check::host {

/// Compares with a graph's outputs, followed by its next states.
class Reference {
 public:
  Reference(ir::Graph graph, HostInputs inputs, Precision precision, std::vector<std::string> names)
      : graph_(std::move(graph)), inputs_(std::move(inputs)), names_(std::move(names)), results_(evaluate({})) {
    trace_rounding(ir::topological_order(graph_), precision);
  }

  [[nodiscard]] const std::vector<HostTensor>& results() const { return results_; }

  Divergence compare_with(std::vector<HostTensor> device, const Tolerance& tolerance) {
    std::vector<Comparison> pairs;
    pairs.reserve(results_.size());
    for (std::size_t i = 0; i < results_.size(); ++i) {
      pairs.push_back({names_.at(i), std::move(device.at(i)), results_[i], rounding_.at(node_of(i))});
    }
    Divergence plain = compare(pairs, tolerance);
    if (plain.mismatches == 0) return plain;
    if (other_way_.empty()) other_way_ = evaluate_other_way();
    for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i].doubt = doubt_in(pairs[i], other_way_[i]);
    return compare(pairs, tolerance);
  }

 private:
  /// Returns the most that any of the nodes has.
  double trace_rounding(std::span<const ir::Value> order, Precision precision) {
    double most = 0;
    for (const ir::Value& value : order) {
      double rounding = std::max(own_rounding(*value, precision), rounding_[value.get()]);
      for (const ir::Value& operand : value->operands) rounding = std::max(rounding, rounding_[operand.get()]);
      if (const ir::Body* body = value->body()) {  // twice, since a step inherits the rounding of the one before
        const std::vector<ir::Value> step = ir::topological_order(body->results);
        rounding = std::max(rounding, trace_rounding(step, precision));
        for (const ir::Value& argument : body->arguments) rounding_[argument.get()] = rounding;
        trace_rounding(step, precision);
      }
      most = std::max(most, rounding_[value.get()] = rounding);
    }
    return most;
  }

  /// The tolerance that a node's own arithmetic calls for: none if it only moves or picks elements.
  static double own_rounding(const ir::Node& node, Precision precision) {
    namespace op = ir::op;
    if (node.is<op::Matmul>() && node.element() == ElementType::float32 && precision != Precision::fp32) {
      // tf32 has the digits of a half.
      return tolerance_for(precision == Precision::tf32 ? ElementType::float16 : ElementType::bfloat16);
    }
    const bool widens =
        node.is<op::Cast>() && is_short_real(node.operands[0]->element()) && !is_short_real(node.element());
    const auto* reduce = node.as<op::Reduce>();
    const bool picks = reduce != nullptr && ir::needs_an_element(reduce->kind);
    return node.is<op::Map, op::Cast, op::Reduce, op::Matmul, op::Cumsum, op::Scatter, op::SegmentSum>() && !widens &&
                   !picks
               ? tolerance_for(node.element())
               : 0;
  }

  /// Whether the node makes something piecewise constant of reals.
  static bool decides(const ir::Node& node) {
    if (node.operands.empty() || node.is<ir::op::Result>() || !is_real(node.operands[0]->element())) return false;
    const auto* map = node.as<ir::op::Map>();
    return map != nullptr ? map->function->derivative == nullptr : !is_real(node.element());
  }

  void reverse_close_calls(const Visit& visit, Elements& result) const {
    if (!decides(*visit.node)) return;
    // A tolerance has a margin over the rounding that is really to be expected.
    const double rounding = rounding_.at(visit.node) / 16;
    if (std::ranges::all_of(visit.node->operands, [&](const ir::Value& x) { return rounding_.at(x.get()) == 0; }))
      return;

    const auto& first = std::get<Reals>(*visit.operands[0]);
    const Reals* const second = visit.operands.size() > 1 ? &std::get<Reals>(*visit.operands[1]) : nullptr;
    const double typical = typical_magnitude(first);
    const Elements decided = result;
    for (const double direction : {-1.0, 1.0}) {
      Reals nudged = first;
      for (std::size_t i = 0; i < first.size(); ++i) {
        const double reach = rounding * (std::abs(first[i]) + typical);
        // An exact tie, as between a maximum and its source or at a zero that a mask made, is one on the device too.
        if (!std::isfinite(first[i]) || first[i] == (second != nullptr ? (*second)[i] : 0)) continue;
        const bool may_tie = second != nullptr && direction < 0 && std::abs((*second)[i] - first[i]) <= reach;
        nudged[i] = may_tie && is_equality(*visit.node) ? (*second)[i] : first[i] + (direction * reach);
      }
      const Elements operand = std::move(nudged);
      std::vector<const Elements*> operands(visit.operands.begin(), visit.operands.end());
      operands[0] = &operand;
      take_changes(decided, host::evaluate(*visit.node, operands, *visit.sizes), result);
    }
  }

  static bool is_equality(const ir::Node& node) {
    return ir::applies(node, ir::Arithmetic::equal) || ir::applies(node, ir::Arithmetic::not_equal);
  }

  static void take_changes(const Elements& before, const Elements& after, Elements& result) {
    std::visit(
        [&]<class Vector>(Vector& values) {
          for (std::size_t i = 0; i < values.size(); ++i) {
            if (std::get<Vector>(after)[i] != std::get<Vector>(before)[i]) values[i] = std::get<Vector>(after)[i];
          }
        },
        result);
  }

  /// A device flips only some of the borderline cases, so their effects cancel less than if all were flipped. Below
  /// `float` precision there are so many that any element can be affected, and each also gets their root mean square.
  static Reals doubt_in(const Comparison& pair, const HostTensor& other_way) {
    Reals doubt = to_reals(other_way.elements);
    std::ranges::transform(doubt, to_reals(pair.host.elements), doubt.begin(),
                           [](double a, double b) { return std::isfinite(a - b) ? 2 * std::abs(a - b) : 0; });
    if (!is_real(pair.host.type.element) || pair.rounding <= tolerance_for(ElementType::float32)) return doubt;
    const double squares = std::inner_product(doubt.begin(), doubt.end(), doubt.begin(), 0.0);
    for (double& each : doubt) each += std::sqrt(squares / static_cast<double>(doubt.size()));
    return doubt;
  }

  [[nodiscard]] const ir::Node* node_of(std::size_t result) const {
    const std::size_t outputs = graph_.outputs.size();
    return (result < outputs ? graph_.outputs[result] : graph_.updates[result - outputs].next).get();
  }

  [[nodiscard]] std::vector<HostTensor> evaluate(const Amend& amend) const {
    Evaluation step = interpret(graph_, inputs_, amend);
    std::ranges::move(step.next_states, std::back_inserter(step.outputs));
    return std::move(step.outputs);
  }

  [[nodiscard]] std::vector<HostTensor> evaluate_other_way() const {
    try {
      return evaluate([this](const Visit& visit, Elements& result) { reverse_close_calls(visit, result); });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_range) throw;
      return results_;  // a reversed call has pushed an index out of its range, which excuses nothing
    }
  }

  ir::Graph graph_;
  HostInputs inputs_;
  std::vector<std::string> names_;
  std::vector<HostTensor> results_;
  std::vector<HostTensor> other_way_;
  std::unordered_map<const ir::Node*, double> rounding_;  // the default relative tolerance, or 0 for an exact value
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::check::host
