// The derivatives of loops, which are loops. Forward mode gives a Loop that carries tangents too, and reverse mode an
// ReverseLoop. Reverse mode over a ReverseLoop is made of those two, so there is no third kind. Only library bodies
// include this.
#pragma once

#include <algorithm>
#include <functional>
#include <fusegrad/autodiff/derivative_loop.hpp>
#include <fusegrad/autodiff/modes.hpp>
#include <fusegrad/autodiff/rules.hpp>
#include <fusegrad/autodiff/user_kernels.hpp>
#include <fusegrad/ir/loop.hpp>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// A derivative for each of a loop's arguments, or for each of its results. No value stands for zero.
using Bundle = std::vector<Value>;

/// The arguments that depend on the `wanted` ones at some step.
inline std::vector<bool> varying_arguments(const ir::Body& body, std::vector<bool> wanted) {
  const std::vector<Value> order = ir::topological_order(std::span(body.results).first(body.states));
  std::unordered_set<const ir::Node*> varying;
  for (std::vector<bool> before; before != wanted;) {
    before = wanted;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) varying.insert(body.arguments[i].get());
    }
    for (const Value& value : order) {
      for (std::size_t i = 0; i < value->operands.size(); ++i) {
        if (varying.contains(value->operands[i].get()) && flows(*value, i)) varying.insert(value.get());
      }
    }
    for (std::size_t i = 0; i < body.states; ++i) wanted[i] = wanted[i] || varying.contains(body.results[i].get());
  }
  return wanted;
}

/// By the number of the argument or the result that each belongs to.
using Carriers = std::map<std::size_t, Carrier>;

/// Each carrier as a seed for its own one of the `nodes`.
inline std::vector<Seed> seeds_at(std::span<const Value> nodes, const Carriers& carriers) {
  std::vector<Seed> seeds;
  for (const auto& [i, carrier] : carriers) seeds.push_back({nodes[i], carrier.seed()});
  return seeds;
}

/// Gives the states the carriers and the flags that their derivatives after a step call for. Returns whether any is
/// new.
inline bool widen_carriers(const ir::Body& body, const Bundle& nexts, Carriers& carriers) {
  bool grown = false;
  for (std::size_t i = 0; i < body.states; ++i) {
    if (nexts[i] && carriers.try_emplace(i, Value(), nexts[i]->type).second) grown = true;
    if (carriers.contains(i) && carriers.at(i).gains_flag(nexts[i])) grown = true;
  }
  return grown;
}

/// A Loop with tangents beside the values of another. It has that one's arguments too.
class TangentLoop {
 public:
  /// `tangents` are for the arguments of `primal`.
  TangentLoop(const ir::Node& primal, const Bundle& tangents) : pushed_(without_outputs(primal), primal.operands[0]) {
    const ir::Body& body = *primal.body();
    Carriers carriers;
    for (std::size_t i = 0; i < tangents.size(); ++i) {
      if (tangents[i]) carriers.try_emplace(i, tangents[i], body.arguments[i]->type);
    }
    const auto step = [&] { return push_forward(seeds_at(body.arguments, carriers), body.results); };
    Bundle results = step();
    while (widen_carriers(body, results, carriers)) results = step();

    ir::LoopParts& parts = pushed_.parts();
    for (const auto& [i, carrier] : carriers) {
      if (i < body.states) {
        pushed_.carry(i, carrier, results[i]);
        continue;
      }
      (i < body.states + body.sequences ? parts.sequences : parts.invariants)
          .push_back({carrier.outside, carrier.argument});
      if (carrier.live) parts.invariants.push_back({live_of(carrier.outside), carrier.live});
    }
    for (std::size_t i = body.states; i < results.size(); ++i) {
      if (results[i]) pushed_.output(i, results[i]);
    }
    loop_ = ir::loop(*primal.as<op::Loop>(), primal.operands[0], parts);
  }

  [[nodiscard]] const Value& loop() const { return loop_; }
  /// Which of the results is the tangent of one of the other loop's, if it has any.
  [[nodiscard]] std::optional<std::size_t> place_of(std::size_t result) const { return pushed_.index_of(result); }
  [[nodiscard]] Value tangent_of(std::size_t result) const { return pushed_.result(loop_, result); }

 private:
  static ir::LoopParts without_outputs(const ir::Node& loop) {
    ir::LoopParts parts = ir::parts_of(loop);
    parts.outputs.clear();
    return parts;
  }

  DerivativeLoop pushed_;
  Value loop_;
};

/// The way back through one step: the gradients in the `varying` arguments, from `adjoints` for the body's results.
inline Bundle step_back(const ir::Body& body, const std::vector<bool>& varying, const Carriers& adjoints) {
  std::vector<Value> variables;
  for (std::size_t i = 0; i < varying.size(); ++i) {
    if (varying[i]) variables.push_back(body.arguments[i]);
  }
  const std::vector<Value> found = pull_back(seeds_at(body.results, adjoints), variables);
  Bundle gradients(varying.size());
  for (std::size_t i = 0, variable = 0; i < varying.size(); ++i) {
    if (varying[i]) gradients[i] = found[variable++];
  }
  return gradients;
}

/// The gradients in the `wanted` arguments of a Loop, from `seeds` for its results.
inline Bundle reverse_loop(const Value& loop, const Bundle& seeds, const std::vector<bool>& wanted) {
  const ir::Body& body = *loop->body();
  const std::vector<bool> varying = varying_arguments(body, wanted);
  Carriers adjoints;
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (seeds[i] && (i >= body.states || varying[i])) adjoints.try_emplace(i, seeds[i], body.results[i]->type);
  }
  Bundle gradients = step_back(body, varying, adjoints);
  while (widen_carriers(body, gradients, adjoints)) gradients = step_back(body, varying, adjoints);

  op::ReverseLoop how;
  DerivativeLoop back({}, loop->operands[0]);
  const auto add_sequence = [&](std::size_t result, const Value& outside, const Value& argument) {
    back.parts().sequences.push_back({outside, argument});
    how.seeded.push_back(result);
  };
  for (const auto& [i, adjoint] : adjoints) {
    if (i < body.states) {
      back.carry(i, adjoint, gradients[i]);
      continue;
    }
    add_sequence(i, adjoint.outside, adjoint.argument);
    // A ReverseLoop has no invariants of its own.
    if (adjoint.live)
      add_sequence(i, ir::broadcast(live_of(adjoint.outside), {adjoint.outside->shape()[0]}), adjoint.live);
  }
  for (std::size_t i = body.states; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    i < body.states + body.sequences ? back.output(i, gradients[i]) : back.accumulate(i, gradients[i]);
  }
  how.gradients = back.keys();

  const Value node = ir::reverse_loop(how, loop, back.parts());
  Bundle found(gradients.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (wanted[i]) found[i] = back.result(node, i);
  }
  return found;
}

/// The seeds of a ReverseLoop, each after the number of the Loop's result that it is for. Their gates hold their flags.
inline std::vector<std::pair<std::size_t, Value>> seeds_of(const ir::Node& node) {
  const op::ReverseLoop& how = *node.as<op::ReverseLoop>();
  std::vector<std::pair<std::size_t, Value>> seeds;
  for (std::size_t i = 0; i < how.body->arguments.size(); ++i) {
    if (!is_real(how.body->arguments[i]->element())) continue;
    if (i >= how.body->states) {
      seeds.emplace_back(how.seeded[i - how.body->states], node.operands[i + 1]);
    } else if (how.gradients[i] < ir::forward_of(node).body()->states) {
      seeds.emplace_back(how.gradients[i], node.operands[i + 1]);
    }
  }
  return seeds;
}

using Wanted = std::function<bool(const Value&)>;

/// `reverse_loop`, for those operands of `loop` that are also operands of `origin` and `wanted`.
inline std::vector<Seed> gradients_in(const ir::Node& origin, const Value& loop, const Bundle& seeds,
                                      const Wanted& wanted) {
  const std::vector<Value>& arguments = loop->body()->arguments;
  std::vector<bool> chosen(arguments.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    chosen[i] = flows(*loop, i + 1) && wanted(loop->operands[i + 1]) &&
                std::ranges::count(origin.body()->arguments, arguments[i]) != 0;
  }
  std::vector<Seed> found;
  for (std::size_t i = 0; const Value& gradient : reverse_loop(loop, seeds, chosen)) {
    if (++i; gradient) found.push_back({loop->operands[i], gradient});
  }
  return found;
}

/// A ReverseLoop computes J's, for its seeds s and the Jacobian J of its Loop. Its product with v is also that of s
/// with Jv, which forward mode gives, and so it has that one's gradients.
inline std::vector<Seed> through_reverse(const ir::Node& node, const Bundle& cotangents, const Wanted& wanted) {
  const op::ReverseLoop& how = *node.as<op::ReverseLoop>();
  const ir::Node& primal = ir::forward_of(node);
  Bundle tangents(primal.body()->arguments.size());
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    if (cotangents[i]) tangents[how.gradients[i]] = cotangents[i];
  }
  const TangentLoop pushed(primal, tangents);

  std::vector<Seed> found;
  Bundle seeds(pushed.loop()->body()->results.size());
  for (const auto& [result, seed] : seeds_of(node)) {
    const std::optional<std::size_t> place = pushed.place_of(result);
    if (!place) continue;
    seeds[*place] = seed;
    if (wanted(seed)) found.push_back({seed, pushed.tangent_of(result)});
  }
  std::ranges::move(gradients_in(primal, pushed.loop(), seeds, wanted), std::back_inserter(found));
  return found;
}

/// Reverse mode meets the results of a loop or a user's kernel one at a time, and that node after them all.
class LoopSeeds {
 public:
  explicit LoopSeeds(Wanted wanted) : wanted_(std::move(wanted)) {}

  void collect(const ir::Node& node, const Value& seed) {
    const auto* result = node.as<op::Result>();
    if (result == nullptr) return;
    const ir::Node* loop = node.operands[0].get();
    Value& total = seeds_.try_emplace(loop, ir::result_count(*loop)).first->second[result->index];
    total = plus(total, seed);
  }

  /// What the node, if it has results, adds to the gradients of earlier ones.
  [[nodiscard]] std::vector<Seed> release(const Value& node) const {
    const auto seeds = seeds_.find(node.get());
    if (seeds == seeds_.end()) return {};
    return at_node(node, [&] {
      if (node->is<op::Kernel>()) return through_kernel(node, seeds->second);
      return node->is<op::Loop>() ? gradients_in(*node, node, seeds->second, wanted_)
                                  : through_reverse(*node, seeds->second, wanted_);
    });
  }

 private:
  [[nodiscard]] std::vector<Seed> through_kernel(const Value& kernel, const Bundle& seeds) const {
    std::vector<Seed> found;
    for (std::size_t i = 0; const Value& gradient : kernel_gradients(kernel, seeds)) {
      const Value& operand = kernel->operands[i++];
      if (!gradient || !wanted_(operand)) continue;
      require_fit("gradient", gradient, operand);
      found.push_back({operand, gradient});
    }
    return found;
  }

  Wanted wanted_;
  std::unordered_map<const ir::Node*, Bundle> seeds_;
};

/// Forward mode: the tangents of a loop's results, from those of earlier nodes.
inline Bundle loop_tangents(const Value& loop, const std::function<Value(const Value&)>& tangent_of) {
  if (loop->is<op::Kernel>()) {
    Bundle tangents(loop->operands.size());
    std::ranges::transform(loop->operands, tangents.begin(), tangent_of);
    return kernel_tangents(loop, std::move(tangents));
  }
  Bundle found(loop->body()->results.size());
  if (loop->is<op::Loop>()) {
    Bundle tangents(loop->body()->arguments.size());
    std::ranges::transform(std::span(loop->operands).subspan(1), tangents.begin(), tangent_of);
    const TangentLoop pushed(*loop, tangents);
    for (std::size_t i = 0; i < found.size(); ++i) found[i] = pushed.tangent_of(i);
    return found;
  }
  // Reverse mode over the reverse rule, as for a custom one. Under a surrogate no Hessian need be symmetric.
  Bundle stand_ins;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Value result = ir::result(loop, i);
    if (is_real(result->element())) found[i] = stand_ins.emplace_back(ir::constant_like(result, 0));
  }
  std::vector<Seed> seeds;
  for (const auto& [node, gradient] :
       through_reverse(*loop, found, [&](const Value& x) { return static_cast<bool>(tangent_of(x)); })) {
    seeds.push_back({gradient, tangent_of(node)});
  }
  const Bundle tangents = pull_back(seeds, stand_ins);
  for (std::size_t next = 0; Value & tangent : found) {
    if (tangent) tangent = tangents[next++];
  }
  return found;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
