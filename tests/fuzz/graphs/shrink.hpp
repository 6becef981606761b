// Makes a sample that fails smaller, for as long as it still fails.
#pragma once

#include <functional>
#include <fusegrad/compiler/rewrite.hpp>
#include <unordered_set>

#include "oracle.hpp"

namespace random_graphs {

class Shrinker {
 public:
  Shrinker(Sample sample, std::function<bool(const Sample&)> fails, int trials)
      : best_(std::move(sample)), fails_(std::move(fails)), trials_(trials) {}

  /// Most often the result that was `wrong` fails alone too.
  Sample smallest(std::size_t wrong) && {
    accept(keeping([&](std::size_t place) { return place == wrong; }));
    drop_results();
    while (climb()) drop_results();
    while (cut()) {
    }
    return best_;
  }

 private:
  bool accept(const Sample& candidate) {
    if (candidate.results().empty() || trials_-- <= 0) return false;
    if (!fails_(candidate.finished())) return false;
    best_ = candidate;
    return true;
  }

  /// In halves, then quarters, and so on.
  void drop_results() {
    for (std::size_t run = (best_.results().size() + 1) / 2; run > 0; run /= 2) {
      for (std::size_t first = 0; first < best_.results().size();) {
        if (!accept(keeping([&](std::size_t place) { return place < first || place >= first + run; }))) first += run;
      }
    }
  }

  [[nodiscard]] Sample keeping(const std::predicate<std::size_t> auto& stays) const {
    Sample rest = best_;
    std::size_t place = 0;
    const auto goes = [&](const auto&) { return !stays(place++); };
    std::erase_if(rest.graph.outputs, goes);
    std::erase_if(rest.graph.updates, goes);
    return rest;
  }

  /// Takes an earlier node for the only result: one far back if that will do.
  bool climb() {
    if (best_.results().size() != 1) return false;
    const std::vector<Value> order = ir::topological_order(best_.results());
    for (std::size_t back = order.size() / 2; back > 0; back /= 2) {
      const Value& earlier = order[order.size() - 1 - back];
      if (!earlier->has_results() && accept({{.outputs = {earlier}}, best_.inputs, best_.sizes})) return true;
    }
    return false;
  }

  /// Turns a node into an input that holds its value. Those near the results come first, since they take most along.
  bool cut() {
    std::vector<Value> order = ir::topological_order(best_.results());
    std::ranges::reverse(order);
    return std::ranges::any_of(order, [&](const Value& node) {
      if (node->operands.empty() || node->has_results() || trials_ <= 0) return false;
      return needed_.insert(identity_of(node)).second && accept(with_input_for(node));
    });
  }

  [[nodiscard]] Value identity_of(const Value& node) const {
    const auto* const original = originals_.get(node.get());
    return original == nullptr ? node : original->second;
  }

  Sample with_input_for(const Value& node) {
    const Sample probe = Sample{{.outputs = {node}}, best_.inputs, best_.sizes}.finished();
    const std::string name = fmt::format("cut{}", trials_);
    Sample rest = best_;
    rest.inputs[name] = fg::check::interpret(probe.graph, probe.inputs, Jitter({}, 0, 0)).outputs[0].elements;
    rest.graph = fg::compiler::rewrite(rest.graph, [&](const Value& old, std::vector<Value> operands) {
      Value made = old == node ? ir::input(name, old->type) : fg::compiler::with_operands(old, std::move(operands));
      originals_.try_emplace(made.get(), made, identity_of(old));
      return made;
    });
    return rest;
  }

  struct ByAddress {
    std::size_t operator()(const Value& x) const { return std::hash<const ir::Node*>()(x.get()); }
  };

  Sample best_;
  std::function<bool(const Sample&)> fails_;
  int trials_;
  std::unordered_set<Value, ByAddress> needed_;               ///< Originals that have been tried.
  fg::compiler::NodeMap<std::pair<Value, Value>> originals_;  ///< A copy, kept alive, and the node that it began as.
};

}  // namespace random_graphs
