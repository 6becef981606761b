#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/autodiff/rules.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/graph.hpp>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {
namespace rules {

inline void require_real(const Value& x) {
  if (is_real(x->element())) return;
  throw Error(ErrorCode::not_differentiable, fmt::format("grad: {} has no derivative", to_string(x->type)));
}

inline void require_type(const Value& gradient, const Value& x, const Value& source) {
  if (gradient->type == x->type) return;
  throw Error(ErrorCode::shape_mismatch,
              fmt::format("grad of {}: a gradient of {} does not fit {}", ir::to_string(source->operation),
                          to_string(gradient->type), to_string(x->type)));
}

}  // namespace rules

FUSEGRAD_FUNC std::vector<ir::Value> pull_back(const ir::Value& output, const ir::Value& seed,
                                               std::span<const ir::Value> variables) {
  rules::require_real(output);
  rules::require_type(seed, output, output);

  std::unordered_set<const ir::Node*> varying;
  for (const ir::Value& variable : variables) {
    rules::require_real(variable);
    varying.insert(variable.get());
  }
  const auto leads_to_variable = [&](const ir::Value& value, std::size_t operand) {
    return varying.contains(value->operands[operand].get()) && rules::flows(*value, operand);
  };
  const std::vector<ir::Value> order = ir::topological_order(std::span(&output, 1));
  for (const ir::Value& value : order) {
    for (std::size_t i = 0; i < value->operands.size(); ++i) {
      if (leads_to_variable(value, i)) varying.insert(value.get());
    }
  }

  std::unordered_map<const ir::Node*, ir::Value> adjoints{{output.get(), seed}};
  for (std::size_t position = order.size(); position-- > 0;) {
    const ir::Value& value = order[position];
    if (!varying.contains(value.get()) || !adjoints.contains(value.get())) continue;
    const auto wants = [&](std::size_t i) { return leads_to_variable(value, i); };
    const auto receive = [&](std::size_t i, const ir::Value& gradient) {
      const ir::Value& operand = value->operands[i];
      rules::require_type(gradient, operand, value);
      ir::Value& total = adjoints[operand.get()];
      total = total ? total + gradient : gradient;
    };
    std::visit(rules::Rule(value, adjoints.at(value.get()), wants, receive), value->operation);
  }

  std::vector<ir::Value> found;
  found.reserve(variables.size());
  for (const ir::Value& variable : variables) found.push_back(adjoints[variable.get()]);
  return found;
}

FUSEGRAD_FUNC std::vector<ir::Value> gradients(const ir::Value& loss, std::span<const ir::Value> variables) {
  if (loss->rank() != 0) {
    throw Error(ErrorCode::shape_mismatch, "grad: the loss must be a scalar, not " + to_string(loss->type));
  }
  return pull_back(loss, ir::constant_like(loss, 1), variables);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff
