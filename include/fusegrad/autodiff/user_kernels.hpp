// The derivatives of users' kernels, by the rules that come with them. Only library bodies include this file.
#pragma once

#include <fusegrad/autodiff/tangents.hpp>
#include <fusegrad/ir/loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// Zeros like the `models` stand in for the missing ones.
inline std::vector<Value> or_zeros(std::vector<Value> derivatives, std::span<const Value> models) {
  for (std::size_t i = 0; i < derivatives.size(); ++i) {
    if (!derivatives[i]) derivatives[i] = ir::constant_like(models[i], 0);
  }
  return derivatives;
}

/// One or no value for each operand, from one or no value for each result.
inline std::vector<Value> kernel_gradients(const Value& kernel, std::vector<Value> seeds) {
  const ir::UserKernel& definition = *kernel->as<op::Kernel>()->definition;
  if (!definition.reverse) throw Error(ErrorCode::not_differentiable, "it has no reverse rule");
  const std::vector<Value> results = ir::all_results(kernel);
  std::vector<Value> gradients = definition.reverse(or_zeros(std::move(seeds), results), results, kernel->operands);
  if (gradients.size() == kernel->operands.size()) return gradients;
  throw Error(ErrorCode::not_differentiable,
              fmt::format("its rule gives {} gradients for {} operands", gradients.size(), kernel->operands.size()));
}

/// The other way round. Without a forward rule, this transposes the reverse one.
inline std::vector<Value> kernel_tangents(const Value& kernel, std::vector<Value> tangents) {
  const ir::UserKernel& definition = *kernel->as<op::Kernel>()->definition;
  const std::vector<Value> results = ir::all_results(kernel);
  std::vector<Value> found(results.size());
  if (std::ranges::none_of(tangents, [](const Value& x) { return static_cast<bool>(x); })) return found;
  if (definition.forward) {
    found = definition.forward(or_zeros(std::move(tangents), kernel->operands), results, kernel->operands);
    if (found.size() != results.size()) {
      throw Error(ErrorCode::not_differentiable,
                  fmt::format("its rule gives {} tangents for {} results", found.size(), results.size()));
    }
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (found[i]) require_fit("tangent", found[i], results[i]);
    }
    return found;
  }
  std::vector<Value> stand_ins;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (is_real(results[i]->element())) found[i] = stand_ins.emplace_back(ir::constant_like(results[i], 0));
  }
  const std::vector<Value> pulled =
      detail::within([] { return "it has no forward rule, and its reverse rule cannot stand in"; },
                     [&] { return pull_back(with_tangents(kernel_gradients(kernel, found), tangents), stand_ins); });
  for (std::size_t next = 0; Value & tangent : found) {
    if (tangent) tangent = pulled[next++];
  }
  return found;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
