// Takes loops apart for a rewrite, and puts them together again.
#pragma once

#include <fusegrad/compiler/loops/pads.hpp>
#include <fusegrad/compiler/passes/simplify.hpp>
#include <fusegrad/ir/loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Or users' kernels, at which a step is cut too.
inline bool has_loops(std::span<const ir::Value> nodes) {
  return std::ranges::any_of(nodes, [](const ir::Value& x) { return x->has_results(); });
}

/// The number of steps, if the host knows it from the shapes.
inline std::optional<Size> known_count(const ir::Node& count) {
  if (const auto* size = count.as<ir::op::SizeOf>()) return size->size;
  const auto* constant = count.as<ir::op::Constant>();
  if (constant == nullptr) return std::nullopt;
  return std::get<std::int64_t>(constant->value);
}

/// The `values`, with some of the nodes behind them replaced.
inline std::vector<ir::Value> substitute(std::vector<ir::Value> values, const NodeMap<ir::Value>& replacements) {
  return rewrite({.outputs = std::move(values)},
                 [&](const ir::Value& old, std::vector<ir::Value> operands) {
                   const ir::Value* const replacement = replacements.get(old.get());
                   return replacement != nullptr ? *replacement : with_operands(old, std::move(operands));
                 })
      .outputs;
}

/// The nodes of `order` that depend on one of the `sources`, and those themselves.
inline NodeSet dependents(std::span<const ir::Value> order, NodeSet sources) {
  for (const ir::Value& value : order) {
    if (std::ranges::any_of(value->operands, [&](const ir::Value& x) { return sources.contains(x.get()); }))
      sources.insert(value.get());
  }
  return sources;
}

inline NodeSet set_of(std::span<const ir::Value> values) {
  NodeSet set;
  for (const ir::Value& value : values) set.insert(value.get());
  return set;
}

inline NodeSet arguments_of(std::span<const ir::Passed> passed) {
  NodeSet set;
  for (const ir::Passed& each : passed) set.insert(each.argument.get());
  return set;
}

/// What changes from step to step, among the nodes of a body.
inline NodeSet varying_in(const ir::LoopParts& parts, std::span<const ir::Value> order) {
  NodeSet sources = arguments_of(parts.states);
  sources.merge(arguments_of(parts.sequences));
  return dependents(order, std::move(sources));
}

/// Replaces the results of a body by the first of the `values`, and returns the others.
inline std::span<const ir::Value> take_results(ir::LoopParts& parts, std::span<const ir::Value> values) {
  for (std::vector<ir::Value>* results : {&parts.nexts, &parts.outputs}) {
    std::ranges::copy(values.first(results->size()), results->begin());
    values = values.subspan(results->size());
  }
  return values;
}

/// A Loop and its ReverseLoops, whose bodies are simplified as one graph and have no checks.
inline std::vector<ir::LoopParts> take_apart(std::span<const ir::Value> family) {
  std::vector<ir::LoopParts> members;
  std::vector<ir::Value> results;
  NodeMap<ir::Value> named;  // inputs of one name would be merged
  for (const ir::Value& loop : family) {
    ir::LoopParts& parts = members.emplace_back(ir::parts_of(*loop));
    for (std::vector<ir::Passed>* kind : {&parts.states, &parts.sequences, &parts.invariants}) {
      for (auto& [outside, argument] : *kind) {
        const bool is_constant = kind == &parts.invariants && outside->is<ir::op::Constant>();
        const ir::Value stand_in = is_constant ? outside : ir::input(std::to_string(named.size()), argument->type);
        named[std::exchange(argument, stand_in).get()] = stand_in;
      }
    }
    std::ranges::copy(loop->body()->results, std::back_inserter(results));
  }
  results = join_pads(simplify(ir::Graph{.outputs = substitute(std::move(results), named)})).outputs;
  for (std::span<const ir::Value> rest = results; ir::LoopParts & parts : members) rest = take_results(parts, rest);
  return members;
}

/// The values with what lies outside the loop in place of its invariants.
inline std::vector<ir::Value> with_invariants(std::vector<ir::Value> values, const ir::LoopParts& parts) {
  NodeMap<ir::Value> outsides;
  for (const auto& [outside, argument] : parts.invariants) outsides[argument.get()] = outside;
  return substitute(std::move(values), outsides);
}

/// The results of a new loop. Whatever is the same at each is computed before it.
inline std::vector<ir::Value> put_together(const ir::op::Loop& how, const ir::Value& count, ir::LoopParts parts) {
  take_results(parts, with_invariants(parts.results(), parts));
  parts.invariants.clear();
  return all_results(ir::loop(how, count, ir::capture(std::move(parts))));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
