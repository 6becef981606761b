#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/derivatives/gradient.hpp>
#include <fusegrad/ir/graph.hpp>
#include <unordered_set>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC ir::Value with_origin(const ir::Value& derivative, const ir::Value& y, const ir::Value& x) {
  // Behind a stop, the origin costs a later pass nothing.
  const auto pass_on = [](const ir::Chain& chain) { return std::vector<ir::Value>{chain.seed, {}, {}}; };
  return ir::custom({"grad", pass_on}, derivative, {derivative, ir::stop_gradient(y), ir::stop_gradient(x)});
}

FUSEGRAD_FUNC void require_sources(std::string_view operation, const ir::Value& y,
                                   std::span<const ir::Value> variables) {
  std::unordered_set<const ir::Node*> sources;
  for (const ir::Value& variable : variables) {
    if (variable->operands.empty()) continue;
    if (sources.empty()) {
      for (const ir::Value& value : ir::topological_order(std::span(&y, 1))) sources.insert(value.get());
    }
    if (sources.contains(variable.get())) continue;
    throw Error(
        ErrorCode::not_differentiable,
        fmt::format("{}: the result was not computed from this {} of {}. An expression that is written twice is "
                    "two variables: name it once, and use that name in both places",
                    operation, ir::name_of(variable->operation), to_string(variable->type)));
  }
}

FUSEGRAD_FUNC ir::Value gradient(const ir::Value& loss, const ir::Value& variable) {
  require_sources("grad", loss, std::span(&variable, 1));
  const ir::Value found = autodiff::gradients(loss, std::span(&variable, 1)).front();
  return with_origin(found ? found : ir::constant_like(variable, 0), loss, variable);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
