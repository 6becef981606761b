// Holds derivative rules against finite differences, on the host and in float64 whatever the element type.
#pragma once

#include <cstdint>
#include <fusegrad/check/compare.hpp>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/derivatives/gradient_store.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct GradientCheckOptions {
  Tolerance tolerance{.relative = 1e-5, .absolute = 1e-8};
  double step = 1e-6;         ///< Times an element's magnitude, where that is above 1.
  std::int64_t samples = 64;  ///< Elements of each variable, spread evenly. Each costs three evaluations.
};

namespace detail {

FUSEGRAD_FUNC Divergence check_gradients(const ir::Value& loss, const std::vector<ir::Value>& variables,
                                         const std::vector<Binding>& bindings, const GradientCheckOptions& options);

}  // namespace detail

/// Checks reverse mode and forward mode. In the result `device` is the derivative by the rules and `host` the central
/// difference, and the outputs are the variables. What `stop_gradient` holds is held still, and at a kink any
/// derivative between the two sides' passes.
template <Expression Loss, Differentiable X>
[[nodiscard]] Divergence check_gradients(const Loss& loss, const X& x, const std::vector<Binding>& bindings = {},
                                         const GradientCheckOptions& options = {}) {
  detail::require_loss<ShapeOf<Loss>, ElementOf<Loss>>();
  const std::vector<ir::Value> variables = detail::variables_of(x);
  detail::reaching_models("check_gradients", detail::backward(loss.value(), variables), x);
  return detail::check_gradients(loss.value(), variables, bindings, options);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/check/gradients-inl.hpp>
#endif
