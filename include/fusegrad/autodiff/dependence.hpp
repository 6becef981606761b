// How the values of nodes depend on one source, through loops too. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/ir/loop.hpp>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// What is asked about a dependence. A `Fact` that is made from nothing stands for none, and `worst` for any.
template <class Rules, class Fact = typename Rules::Fact>
concept DependenceRules = std::regular<Fact> && requires(const Rules& rules, const ir::Node& node, const Fact& fact,
                                                         std::span<const Fact> facts, std::int64_t step) {
  { Rules::worst() } -> std::same_as<Fact>;
  { Rules::join(fact, fact) } -> std::same_as<Fact>;
  // A node's fact, from those of its operands.
  { rules.transfer(node, facts) } -> std::same_as<Fact>;
  // How many steps the fact of a sequence tells apart, its fact at one step, and that of an output from those at all
  // steps. `node` is the slice.
  { Rules::steps(node, fact) } -> std::same_as<std::int64_t>;
  { Rules::slice(node, fact, step) } -> std::same_as<Fact>;
  { Rules::stack(node, facts) } -> std::same_as<Fact>;
};

template <DependenceRules Rules>
class Dependence {
 public:
  using Fact = typename Rules::Fact;

  /// Finds the facts of the `roots` from that of the `source`.
  Dependence(Rules rules, const ir::Value& source, Fact fact, std::span<const ir::Value> roots)
      : rules_(std::move(rules)), source_(source.get()), facts_{{source_, std::move(fact)}} {
    walk(roots);
  }

  [[nodiscard]] Fact of(const ir::Value& x) const {
    const auto found = facts_.find(x.get());
    return found == facts_.end() ? Fact() : found->second;
  }

 private:
  /// The facts of a loop's operands after the first, with those of its states joined over all steps.
  struct Run {
    std::vector<Fact> operands{};
    std::vector<Fact> results{};
  };

  static bool any(std::span<const Fact> facts) {
    return std::ranges::any_of(facts, [](const Fact& fact) { return fact != Fact(); });
  }

  [[nodiscard]] std::vector<Fact> all_of(std::span<const ir::Value> values) const {
    std::vector<Fact> facts(values.size());
    std::ranges::transform(values, facts.begin(), [&](const ir::Value& x) { return of(x); });
    return facts;
  }

  void walk(std::span<const ir::Value> roots) {
    for (const ir::Value& value : ir::topological_order(roots)) {
      if (value.get() == source_ || (value->operands.empty() && !value->has_results())) continue;
      if (value->is<ir::op::Kernel>()) {
        runs_[value.get()].results.assign(ir::result_count(*value),
                                          any(all_of(value->operands)) ? Rules::worst() : Fact());
      } else if (value->body() != nullptr) {
        runs_[value.get()] = run(*value);
      } else if (const auto* result = value->as<ir::op::Result>()) {
        facts_[value.get()] = runs_.at(value->operands[0].get()).results[result->index];
      } else if (const std::vector<Fact> operands = all_of(value->operands); any(operands)) {
        facts_[value.get()] = rules_.transfer(*value, operands);
      } else {
        facts_.erase(value.get());  // a body is walked many times
      }
    }
  }

  Run run(const ir::Node& loop) {
    const ir::Body& body = *loop.body();
    const ir::Node& forward = ir::forward_of(loop);
    const std::vector<Fact> recalled = &forward == &loop ? std::vector<Fact>() : runs_.at(&forward).operands;
    Run run{all_of(std::span(loop.operands).subspan(1)), std::vector<Fact>(body.results.size())};
    if (of(forward.operands[0]) != Fact()) {
      std::ranges::fill(run.results, Rules::worst());
    } else if (any(run.operands) || any(recalled)) {
      while (sweep(loop, recalled, run)) {
      }
    }
    return run;
  }

  /// Takes the facts through all steps that they tell apart. Returns whether that of a state has grown.
  bool sweep(const ir::Node& loop, std::span<const Fact> recalled, Run& run) {
    const ir::Body& body = *loop.body();
    const ir::Body& forward = *ir::forward_of(loop).body();
    const std::vector<Fact> before = run.operands;
    std::vector<std::vector<Fact>> outputs(body.results.size());
    for (std::int64_t step = 0; step < std::max(steps_of(forward, recalled), steps_of(body, before)); ++step) {
      bind(forward, recalled, step);
      bind(body, run.operands, step);
      walk(body.results);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (i < body.states) run.operands[i] = Rules::join(run.operands[i], of(body.results[i]));
        if (i >= body.states) outputs[i].push_back(of(body.results[i]));
      }
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      run.results[i] = i < body.states ? run.operands[i] : Rules::stack(*body.results[i], outputs[i]);
    }
    return run.operands != before;
  }

  static bool is_slice(const ir::Body& body, std::size_t i) {
    return i >= body.states && i < body.states + body.sequences;
  }

  static std::int64_t steps_of(const ir::Body& body, std::span<const Fact> operands) {
    std::int64_t steps = 1;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (is_slice(body, i)) steps = std::max(steps, Rules::steps(*body.arguments[i], operands[i]));
    }
    return steps;
  }

  void bind(const ir::Body& body, std::span<const Fact> operands, std::int64_t step) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const ir::Node& argument = *body.arguments[i];
      facts_[&argument] = is_slice(body, i) ? Rules::slice(argument, operands[i], step) : operands[i];
    }
  }

  Rules rules_;
  const ir::Node* source_;
  std::unordered_map<const ir::Node*, Fact> facts_;
  std::unordered_map<const ir::Node*, Run> runs_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
