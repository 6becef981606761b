#pragma once

#include <algorithm>
#include <fusegrad/autodiff/forward.hpp>
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/dsl/derivatives/derivatives.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// `what` opens an error message.
inline autodiff::Seed stretched_seed(const std::string& what, const ir::Value& node, const ir::Value& derivative) {
  return {node, within([&] { return what + " does not fit " + describe(node); },
                       [&] { return ir::broadcast(derivative, node->shape()); })};
}

inline std::vector<ir::Value> variables_in(const GradientStore& store) {
  std::vector<ir::Value> variables(store.entries().size());
  std::ranges::transform(store.entries(), variables.begin(), &GradientStore::Entry::variable);
  return variables;
}

FUSEGRAD_FUNC GradientStore vjp(const ir::Value& y, const std::vector<ir::Value>& variables,
                                const ir::Value& cotangent) {
  require_sources("vjp", y, variables);
  const autodiff::Seed seed = stretched_seed("vjp: the cotangent", y, cotangent);
  return store_of(y, variables, autodiff::pull_back(std::span(&seed, 1), variables));
}

FUSEGRAD_FUNC ir::Value vjp(const ir::Value& y, const ir::Value& x, const ir::Value& cotangent) {
  const GradientStore found = vjp(y, std::vector{x}, cotangent);
  return found.entries().empty() ? with_origin(ir::constant_like(x, 0), y, x) : found.entries().front().gradient;
}

FUSEGRAD_FUNC ir::Value jvp(const ir::Value& y, const ir::Value& x, const ir::Value& tangent) {
  require_sources("jvp", y, std::span(&x, 1));
  const autodiff::Seed seed = stretched_seed("jvp: the tangent", x, tangent);
  const ir::Value found = autodiff::push_forward(std::span(&seed, 1), y);
  return with_origin(found ? found : ir::constant_like(y, 0), y, x);
}

FUSEGRAD_FUNC ir::Value jvp(const ir::Value& y, const GradientStore& tangents) {
  require_sources("jvp", y, variables_in(tangents));
  std::vector<autodiff::Seed> seeds;
  for (const auto& [variable, tangent] : tangents.entries()) seeds.push_back({variable, tangent});
  const ir::Value found = autodiff::push_forward(seeds, y);
  return with_origin(found ? found : ir::constant_like(y, 0), y, y);
}

// A Hessian is symmetric, so pulling the vectors back through the gradients is one pass for all variables.
FUSEGRAD_FUNC GradientStore hvp(const ir::Value& loss, const GradientStore& vectors) {
  const std::vector<ir::Value> variables = variables_in(vectors);
  require_sources("hvp", loss, variables);
  const std::vector<ir::Value> gradients = autodiff::gradients(loss, variables);
  std::vector<autodiff::Seed> seeds;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i]) seeds.push_back({gradients[i], vectors.entries()[i].gradient});
  }
  return store_of(loss, variables, autodiff::pull_back(seeds, variables));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
