#pragma once

#include <algorithm>
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/autodiff/rules.hpp>
#include <fusegrad/dsl/derivatives/gradient_store.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC void throw_no_gradient(const ir::Value& variable) {
  throw Error(ErrorCode::not_differentiable, "get: the store has no gradient in " + describe(variable));
}

FUSEGRAD_FUNC ir::Value Expressions::fit(const ir::Value& variable, const ir::Value& gradient) {
  within([&] { return "the gradient in " + describe(variable) + " cannot be stored"; },
         [&] { autodiff::rules::require_fit("gradient", gradient, variable); });
  return gradient;
}

FUSEGRAD_FUNC ir::Value Expressions::add(const ir::Value& a, const ir::Value& b) { return a + b; }

FUSEGRAD_FUNC GradientStore store_of(const ir::Value& y, const std::vector<ir::Value>& variables,
                                     const std::vector<ir::Value>& gradients) {
  GradientStore store;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (gradients[i]) store.insert({variables[i], with_origin(gradients[i], y, variables[i])});
  }
  return store;
}

FUSEGRAD_FUNC void require_any_gradient(std::string_view operation, const GradientStore& store,
                                        const std::vector<ir::Value>& parameters) {
  if (std::ranges::find_first_of(store.entries(), parameters, {}, &GradientStore::Entry::variable) !=
      store.entries().end())
    return;
  throw Error(ErrorCode::not_differentiable,
              fmt::format("{}: the result depends on none of the model's {} parameters that are not frozen: compute it "
                          "from this very model, not from a clone or through stop_gradient",
                          operation, parameters.size()));
}

FUSEGRAD_FUNC GradientStore backward(const ir::Value& loss, const std::vector<ir::Value>& variables) {
  require_sources("grad", loss, variables);
  return store_of(loss, variables, autodiff::gradients(loss, variables));
}

FUSEGRAD_FUNC GradientStore backward(const ir::Value& loss) {
  std::vector<ir::Value> nodes = ir::topological_order(std::span(&loss, 1));
  std::erase_if(nodes, [](const ir::Value& node) { return !is_real(node->element()); });
  const GradientStore all = backward(loss, nodes);
  GradientStore store;
  for (const GradientStore::Entry& entry : all.entries()) {
    if (entry.variable->is<ir::op::Input, ir::op::State>()) {
      store.insert(entry);
    } else {
      store.remember(entry);
    }
  }
  return store;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
