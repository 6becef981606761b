#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/dsl/gradient.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC ir::Value with_origin(const ir::Value& derivative, const ir::Value& y, const ir::Value& x) {
  // Behind a stop, the origin costs a later pass nothing.
  const auto pass_on = [](const ir::Chain& chain) { return std::vector<ir::Value>{chain.seed, {}, {}}; };
  return ir::custom({"grad", pass_on}, derivative, {derivative, ir::stop_gradient(y), ir::stop_gradient(x)});
}

FUSEGRAD_FUNC ir::Value gradient(const ir::Value& loss, const ir::Value& variable) {
  const ir::Value found = autodiff::gradients(loss, std::span(&variable, 1)).front();
  return with_origin(found ? found : ir::constant_like(variable, 0), loss, variable);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
