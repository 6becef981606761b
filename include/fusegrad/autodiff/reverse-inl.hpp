#pragma once

#include <algorithm>
#include <fusegrad/autodiff/adjoints.hpp>
#include <fusegrad/autodiff/loops.hpp>
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/ir/key.hpp>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

namespace rules {

/// For each node that has an earlier twin, the first of them.
inline ir::NodeMap<const ir::Node*> first_twins(std::span<const Value> order) {
  ir::NodeMap<const ir::Node*> twins;
  ir::Interner numbers;
  std::vector<const ir::Node*> firsts;
  ir::Key key;
  for (const Value& value : order) {
    if (value->is<op::Input, op::State, op::Custom, op::Track>()) continue;
    key.clear().add(value->operation, value->type);
    for (const Value& operand : value->operands)
      key.add(twins.contains(operand.get()) ? twins.at(operand.get()) : operand.get());
    const auto [number, is_new] = numbers.intern(key);
    if (is_new) {
      firsts.push_back(value.get());
    } else {
      twins[value.get()] = firsts[number];
    }
  }
  return twins;
}

}  // namespace rules

FUSEGRAD_FUNC std::vector<ir::Value> pull_back(std::span<const Seed> seeds, std::span<const ir::Value> variables,
                                               Twins twins) {
  std::vector<ir::Value> outputs(seeds.size());
  std::ranges::transform(seeds, outputs.begin(), &Seed::node);
  const std::vector<ir::Value> order = ir::topological_order(outputs);
  const auto firsts = rules::first_twins(twins == Twins::merged ? order : std::span<const ir::Value>());

  std::unordered_map<const ir::Node*, ir::Value> adjoints;
  const auto add = [&](const ir::Value& node, const ir::Value& gradient) {
    rules::require_fit("gradient", gradient, node);
    ir::Value& total = adjoints[firsts.contains(node.get()) ? firsts.at(node.get()) : node.get()];
    total = rules::plus(total, gradient);
  };
  for (const auto& [output, seed] : seeds) {
    rules::require_real(output);
    add(output, seed);
  }

  std::unordered_set<const ir::Node*> varying;
  for (const ir::Value& variable : variables) {
    rules::require_real(variable);
    varying.insert(variable.get());
  }
  const auto leads_to_variable = [&](const ir::Value& value, std::size_t operand) {
    return varying.contains(value->operands[operand].get()) && rules::flows(*value, operand);
  };
  std::vector<ir::Value> on_the_way;
  for (const ir::Value& value : order) {
    bool leads = false;
    for (std::size_t i = 0; i < value->operands.size(); ++i) leads = leads || leads_to_variable(value, i);
    if (leads) varying.insert(on_the_way.emplace_back(value).get());
  }

  rules::LoopSeeds loops([&](const ir::Value& x) { return varying.contains(x.get()); });
  for (std::size_t position = on_the_way.size(); position-- > 0;) {
    const ir::Value& value = on_the_way[position];
    const ir::OriginScope origin({value->origin.operation, true, value->origin.place, value->serial});
    for (const auto& [node, gradient] : loops.release(value)) add(node, gradient);
    if (!adjoints.contains(value.get())) continue;
    loops.collect(*value, adjoints.at(value.get()));
    const auto wants = [&](std::size_t i) { return leads_to_variable(value, i); };
    const rules::Gated seed(adjoints.at(value.get()));
    const auto receive = [&](std::size_t i, const ir::Value& term) {
      add(value->operands[i], seed.after(*value, term));
    };
    rules::apply(rules::Adjoint(value, seed.term, wants, receive), value);
  }

  std::vector<ir::Value> found;
  found.reserve(variables.size());
  for (const ir::Value& variable : variables) found.push_back(adjoints[variable.get()]);
  return found;
}

FUSEGRAD_FUNC std::vector<ir::Value> gradients(const ir::Value& loss, std::span<const ir::Value> variables,
                                               Twins twins) {
  if (loss->rank() != 0) {
    throw Error(ErrorCode::shape_mismatch, "grad: the loss must be a scalar, not " + to_string(loss->type));
  }
  const Seed one{loss, ir::constant_like(loss, 1)};
  return pull_back(std::span(&one, 1), variables, twins);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff
