// The derivatives of loops, which are loops. Forward mode gives a Loop that carries tangents too, and reverse mode an
// Unwind. Reverse mode over an Unwind is made of those two, so there is no third kind. Only library bodies include
// this.
#pragma once

#include <algorithm>
#include <functional>
#include <fusegrad/autodiff/modes.hpp>
#include <fusegrad/autodiff/rules.hpp>
#include <fusegrad/ir/loop.hpp>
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

/// A Loop with tangents beside the values of another. It has that one's arguments too.
class TangentLoop {
 public:
  /// `tangents` are for the arguments of `primal`.
  TangentLoop(const ir::Node& primal, const Bundle& tangents) : places_(primal.body()->results.size()) {
    const ir::Body& body = *primal.body();
    std::vector<bool> given(tangents.size());
    for (std::size_t i = 0; i < given.size(); ++i) given[i] = static_cast<bool>(tangents[i]);
    const std::vector<bool> varying = varying_arguments(body, given);

    ir::LoopParts parts = ir::parts_of(primal);
    std::vector<Seed> seeds;
    for (std::size_t i = 0; i < varying.size(); ++i) {
      if (!varying[i]) continue;
      const Value& argument = body.arguments[i];
      seeds.push_back({argument, ir::argument(argument->type)});
      if (i < body.states) places_[i] = parts.states.size();
      (i < body.states                    ? parts.states
       : i < body.states + body.sequences ? parts.sequences
                                          : parts.invariants)
          .push_back({given[i] ? tangents[i] : ir::constant_like(argument, 0), seeds.back().derivative});
    }

    const Bundle pushed = push_forward(seeds, body.results);
    parts.outputs.clear();
    for (std::size_t i = 0; i < pushed.size(); ++i) {
      if (places_[i]) parts.nexts.push_back(pushed[i] ? pushed[i] : ir::constant_like(body.results[i], 0));
      if (i < body.states || !pushed[i]) continue;
      places_[i] = parts.states.size() + parts.outputs.size();
      parts.outputs.push_back(pushed[i]);
    }
    loop_ = ir::loop(*primal.as<op::Loop>(), primal.operands[0], parts);
  }

  [[nodiscard]] const Value& loop() const { return loop_; }
  /// Which of the results is the tangent of one of the other loop's, if it has any.
  [[nodiscard]] std::optional<std::size_t> place_of(std::size_t result) const { return places_[result]; }
  [[nodiscard]] Value tangent_of(std::size_t result) const {
    const std::optional<std::size_t> place = places_[result];
    return place ? ir::result(loop_, *place) : Value();
  }

 private:
  Value loop_;
  std::vector<std::optional<std::size_t>> places_;
};

/// The way back through one step. `adjoints` are for the body's results, and gain one for each state that needs it.
inline Bundle step_back(const ir::Body& body, const std::vector<bool>& varying, Bundle& adjoints) {
  std::vector<Value> variables;
  for (std::size_t i = 0; i < varying.size(); ++i) {
    if (varying[i]) variables.push_back(body.arguments[i]);
  }
  Bundle gradients(varying.size());
  for (bool grown = true; std::exchange(grown, false);) {
    std::vector<Seed> seeds;
    for (std::size_t i = 0; i < adjoints.size(); ++i) {
      if (adjoints[i]) seeds.push_back({body.results[i], adjoints[i]});
    }
    const std::vector<Value> found = pull_back(seeds, variables);
    for (std::size_t i = 0, variable = 0; i < varying.size(); ++i) {
      if (varying[i]) gradients[i] = found[variable++];
      if (i >= body.states || !gradients[i] || adjoints[i]) continue;
      adjoints[i] = ir::argument(gradients[i]->type);
      grown = true;
    }
  }
  return gradients;
}

/// The gradients in the `wanted` arguments of a Loop, from `seeds` for its results.
inline Bundle unwind(const Value& loop, const Bundle& seeds, const std::vector<bool>& wanted) {
  const ir::Body& body = *loop->body();
  const std::vector<bool> varying = varying_arguments(body, wanted);
  Bundle adjoints(seeds.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    if (seeds[i] && (i >= body.states || varying[i])) adjoints[i] = ir::argument(body.results[i]->type);
  }
  const Bundle gradients = step_back(body, varying, adjoints);

  op::Unwind how;
  ir::LoopParts parts;
  for (std::size_t i = 0; i < body.states; ++i) {
    if (!adjoints[i]) continue;
    const Value zero = ir::constant_like(adjoints[i], 0);
    parts.states.push_back({seeds[i] ? seeds[i] : zero, adjoints[i]});
    parts.nexts.push_back(gradients[i] ? gradients[i] : zero);
    how.gradients.push_back(i);
  }
  for (std::size_t i = body.states + body.sequences; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    parts.states.push_back({ir::constant_like(gradients[i], 0), ir::argument(gradients[i]->type)});
    parts.nexts.push_back(parts.states.back().argument + gradients[i]);
    how.gradients.push_back(i);
  }
  for (std::size_t i = body.states; i < body.states + body.sequences; ++i) {
    if (!gradients[i]) continue;
    parts.outputs.push_back(gradients[i]);
    how.gradients.push_back(i);
  }
  for (std::size_t i = body.states; i < seeds.size(); ++i) {
    if (!seeds[i]) continue;
    parts.sequences.push_back({seeds[i], adjoints[i]});
    how.seeded.push_back(i);
  }

  const Value back = ir::unwind(how, loop, parts);
  Bundle found(gradients.size());
  for (std::size_t i = 0; i < how.gradients.size(); ++i) {
    if (wanted[how.gradients[i]]) found[how.gradients[i]] = ir::result(back, i);
  }
  return found;
}

/// The seeds of an Unwind, each after the number of the Loop's result that it is for.
inline std::vector<std::pair<std::size_t, Value>> seeds_of(const ir::Node& node) {
  const op::Unwind& how = *node.as<op::Unwind>();
  std::vector<std::pair<std::size_t, Value>> seeds;
  for (std::size_t i = 0; i < how.body->arguments.size(); ++i) {
    if (i >= how.body->states) {
      seeds.emplace_back(how.seeded[i - how.body->states], node.operands[i + 1]);
    } else if (how.gradients[i] < ir::forward_of(node).body()->states) {
      seeds.emplace_back(how.gradients[i], node.operands[i + 1]);
    }
  }
  return seeds;
}

using Wanted = std::function<bool(const Value&)>;

/// `unwind`, for those operands of `loop` that are also operands of `origin` and `wanted`.
inline std::vector<Seed> gradients_in(const ir::Node& origin, const Value& loop, const Bundle& seeds,
                                      const Wanted& wanted) {
  const std::vector<Value>& arguments = loop->body()->arguments;
  std::vector<bool> chosen(arguments.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    chosen[i] = flows(*loop, i + 1) && wanted(loop->operands[i + 1]) &&
                std::ranges::count(origin.body()->arguments, arguments[i]) != 0;
  }
  std::vector<Seed> found;
  for (std::size_t i = 0; const Value& gradient : unwind(loop, seeds, chosen)) {
    if (++i; gradient) found.push_back({loop->operands[i], gradient});
  }
  return found;
}

/// An Unwind computes J's, for its seeds s and the Jacobian J of its Loop. Its product with v is also that of s with
/// Jv, which forward mode gives, and so it has that one's gradients.
inline std::vector<Seed> through_unwind(const ir::Node& node, const Bundle& cotangents, const Wanted& wanted) {
  const op::Unwind& how = *node.as<op::Unwind>();
  const ir::Node& primal = ir::forward_of(node);
  Bundle tangents(primal.body()->arguments.size());
  for (std::size_t i = 0; i < cotangents.size(); ++i) tangents[how.gradients[i]] = cotangents[i];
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

/// Reverse mode meets the results of a loop one at a time, and the loop after them all.
class LoopSeeds {
 public:
  explicit LoopSeeds(Wanted wanted) : wanted_(std::move(wanted)) {}

  void collect(const ir::Node& node, const Value& seed) {
    const auto* result = node.as<op::Result>();
    if (result == nullptr) return;
    const ir::Node* loop = node.operands[0].get();
    Value& total = seeds_.try_emplace(loop, loop->body()->results.size()).first->second[result->index];
    total = total ? total + seed : seed;
  }

  /// What the node, if it is a loop, adds to the gradients of earlier ones.
  [[nodiscard]] std::vector<Seed> release(const Value& node) const {
    const auto seeds = seeds_.find(node.get());
    if (seeds == seeds_.end()) return {};
    return at_node(node, [&] {
      return node->is<op::Loop>() ? gradients_in(*node, node, seeds->second, wanted_)
                                  : through_unwind(*node, seeds->second, wanted_);
    });
  }

 private:
  Wanted wanted_;
  std::unordered_map<const ir::Node*, Bundle> seeds_;
};

/// Forward mode: the tangents of a loop's results, from those of earlier nodes.
inline Bundle loop_tangents(const Value& loop, const std::function<Value(const Value&)>& tangent_of) {
  Bundle found(loop->body()->results.size());
  if (loop->is<op::Loop>()) {
    Bundle tangents(loop->body()->arguments.size());
    std::ranges::transform(std::span(loop->operands).subspan(1), tangents.begin(), tangent_of);
    const TangentLoop pushed(*loop, tangents);
    for (std::size_t i = 0; i < found.size(); ++i) found[i] = pushed.tangent_of(i);
    return found;
  }
  // Reverse mode over the reverse rule, as for a custom one. Under a surrogate no Hessian need be symmetric.
  for (std::size_t i = 0; i < found.size(); ++i) found[i] = ir::constant_like(ir::result(loop, i), 0);
  std::vector<Seed> seeds;
  for (const auto& [node, gradient] :
       through_unwind(*loop, found, [&](const Value& x) { return static_cast<bool>(tangent_of(x)); })) {
    seeds.push_back({gradient, tangent_of(node)});
  }
  return pull_back(seeds, found);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
