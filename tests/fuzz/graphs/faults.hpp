// Faults that are planted on purpose, to show that the comparison finds their like.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/plan/plan.hpp>

#include "moves.hpp"

namespace random_graphs {

enum class Fault : std::uint8_t {
  none,
  inexact,    ///< tanh is off by 1 part in 10,000.
  last_term,  ///< A sum of 33 terms or more, one past a multiple of 16, leaves out the last.
  tie,        ///< < is taken for <=.
  early,      ///< The last two launches change places.
  shared,     ///< Two scratch buffers are one.
};

inline Value planted(Fault fault, const Value& x) {
  if (fault == Fault::inexact && ir::name_of(x->operation) == "tanh") return x * 1.0001;
  if (fault == Fault::tie && ir::applies(*x, ir::Arithmetic::less) && is_real(x->operands[0]->element())) {
    return ir::map(ir::Arithmetic::less_equal, x->operands);
  }
  const auto* reduce = x->as<ir::op::Reduce>();
  if (fault != Fault::last_term || reduce == nullptr || reduce->kind != ir::Reduction::sum) return x;
  if (reduce->last != reduce->first + 1) return x;
  const Size terms = x->operands[0]->shape()[reduce->first];
  if (!terms.is_fixed() || terms.factor() < 33 || terms.factor() % 16 != 1) return x;
  return ir::reduce(reduce->kind, ir::slice(x->operands[0], reduce->first, 0, terms.factor() - 1), {reduce->first});
}

inline ir::Graph planted(Fault fault, const ir::Graph& graph) {
  if (fault == Fault::none) return graph;
  return fg::compiler::rewrite(graph, [&](const Value& old, std::vector<Value> operands) {
    return planted(fault, fg::compiler::with_operands(old, std::move(operands)));
  });
}

inline void plant(Fault fault, fg::plan::Plan& plan) {
  if (!plan.loops.empty()) return;
  if (fault == Fault::early && plan.stages.size() > 1) std::swap(plan.stages.back(), *(plan.stages.end() - 2));
  if (fault != Fault::shared || plan.scratch.size() < 2) return;
  std::ranges::copy(plan.scratch[1].tensor_bytes, std::back_inserter(plan.scratch[0].tensor_bytes));
  for (fg::plan::Stage& stage : plan.stages) {
    using Role = fg::plan::Argument::Role;
    std::ranges::replace(std::get<fg::plan::Launch>(stage).arguments, fg::plan::Argument{Role::scratch, 1},
                         fg::plan::Argument{Role::scratch, 0});
  }
}

}  // namespace random_graphs
