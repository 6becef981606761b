#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/dsl/gradient.hpp>
#include <fusegrad/ir/graph.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// `gradient`, as a node that also names what it came from. A program for the gradient alone thereby has the inputs
/// and the range checks of the loss, whichever of them the derivative happens to read.
inline ir::Value with_origin(const ir::Value& gradient, const ir::Value& loss, const ir::Value& variable) {
  const auto pass_on = [](const ir::Chain& chain) { return std::vector<ir::Value>{chain.seed, {}, {}}; };
  return ir::custom({"grad", pass_on}, gradient, {gradient, loss, variable});
}

FUSEGRAD_FUNC ir::Value gradient(const ir::Value& loss, const ir::Value& variable) {
  const ir::Value found = autodiff::gradients(loss, std::span(&variable, 1)).front();
  return with_origin(found ? found : ir::constant_like(variable, 0), loss, variable);
}

}  // namespace detail

FUSEGRAD_FUNC GradientStore::GradientStore(ir::Value loss) : loss_(std::move(loss)) {
  std::vector<ir::Value> variables = ir::topological_order(std::span(&loss_, 1));
  std::erase_if(variables, [](const ir::Value& value) { return !is_real(value->element()); });
  const std::vector<ir::Value> gradients = autodiff::gradients(loss_, variables);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (gradients[i]) gradients_.emplace(variables[i].get(), gradients[i]);
  }
}

FUSEGRAD_FUNC ir::Value GradientStore::find(const ir::Value& variable) const {
  const auto found = gradients_.find(variable.get());
  return found == gradients_.end() ? ir::Value() : detail::with_origin(found->second, loss_, variable);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
