// Derivatives of tensors: products with the Jacobian from either side, and whole Jacobians and Hessians. All are
// expressions. As for `grad`, `x` is a leaf or an expression that `y` was computed from.
#pragma once

#include <cstddef>
#include <fusegrad/autodiff/jacobian.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/derivatives/gradient_store.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

// Seeds are stretched to the shape of what they belong to.
FUSEGRAD_FUNC ir::Value vjp(const ir::Value& y, const ir::Value& x, const ir::Value& cotangent);
FUSEGRAD_FUNC GradientStore vjp(const ir::Value& y, const std::vector<ir::Value>& variables,
                                const ir::Value& cotangent);
FUSEGRAD_FUNC ir::Value jvp(const ir::Value& y, const ir::Value& x, const ir::Value& tangent);
FUSEGRAD_FUNC ir::Value jvp(const ir::Value& y, const GradientStore& tangents);
FUSEGRAD_FUNC GradientStore hvp(const ir::Value& loss, const GradientStore& vectors);

/// The node of a tangent or a cotangent that belongs to an `X`.
template <Expression X, Operand Seed>
ir::Value seed_for(const Seed& seed) {
  if constexpr (Expression<Seed>) {
    static_assert(fits<rule::Stretch, ShapeOf<Seed>, ShapeOf<X>>,
                  "a tangent must stretch to the shape of its variable, and a cotangent to that of the result");
    require_same_elements<ElementOf<Seed>, ElementOf<X>>();
  }
  return lift<ElementOf<X>>(seed).value();
}

namespace rule {

/// The axes of `y`, then those of `x` after the ones that the two share.
template <std::size_t shared>
struct Jacobian {
  static constexpr Extents of(Extents y, const Extents& x) {
    if (y.rank < shared || x.rank < shared || leading(y, shared) != leading(x, shared)) return unknown_extents;
    if (y.rank + x.rank - shared > Extents::max_rank) return unknown_extents;
    for (std::size_t axis = shared; axis < x.rank; ++axis) y.push_back(x[axis]);
    return y;
  }
};

}  // namespace rule

template <Name name, std::size_t shared, Expression Y, Expression X>
auto jacobian(const Y& y, const X& x) {
  require_differentiable<ElementOf<Y>, ElementOf<X>>();
  static_assert(fits<rule::Jacobian<shared>, ShapeOf<Y>, ShapeOf<X>>,
                "a Jacobian has at most 10 axes, and one for each row needs the same first axis on both sides");
  require_sources(name.view(), y.value(), std::span(&x.value(), 1));
  return express<name, ShapeBy<rule::Jacobian<shared>, ShapeOf<Y>, ShapeOf<X>>, ElementOf<X>>(
      with_origin(autodiff::jacobian(y.value(), x.value(), shared == 1), y.value(), x.value()), y, x);
}

}  // namespace detail

/// `cotangent` times the Jacobian of `y` in `x`, by reverse mode. For a model, a store with one for each parameter.
template <Expression Y, Differentiable X, Operand Cotangent>
auto vjp(const Y& y, const X& x, const Cotangent& cotangent) {
  const ir::Value seed = detail::seed_for<Y>(cotangent);
  if constexpr (Expression<X>) {
    detail::require_differentiable<ElementOf<Y>, ElementOf<X>>();
    return detail::express<"vjp", ShapeOf<X>, ElementOf<X>>(detail::vjp(y.value(), x.value(), seed), y, x);
  } else {
    detail::require_differentiable<ElementOf<Y>>();
    return detail::reaching_models("vjp", detail::vjp(y.value(), detail::variables_of(x), seed), x);
  }
}

/// The Jacobian of `y` in `x` times `tangent`, by forward mode.
template <Expression Y, Expression X, Operand Tangent>
auto jvp(const Y& y, const X& x, const Tangent& tangent) {
  detail::require_differentiable<ElementOf<Y>, ElementOf<X>>();
  return detail::express<"jvp", ShapeOf<Y>, ElementOf<Y>>(
      detail::jvp(y.value(), x.value(), detail::seed_for<X>(tangent)), y, x);
}

/// The same in several variables at once, each with its entry as its tangent.
template <Expression Y>
auto jvp(const Y& y, const GradientStore& tangents) {
  detail::require_differentiable<ElementOf<Y>>();
  return detail::express<"jvp", ShapeOf<Y>, ElementOf<Y>>(detail::jvp(y.value(), tangents), y);
}

/// The Hessian of `loss` in `x` times `vector`, at the cost of a few gradients.
template <Expression Loss, Expression X, Operand Vector>
auto hvp(const Loss& loss, const X& x, const Vector& vector) {
  return fusegrad::jvp(fusegrad::grad(loss, x), x, vector);
}

/// The same in all the variables of the store's entries together.
template <Expression Loss>
GradientStore hvp(const Loss& loss, const GradientStore& vectors) {
  detail::require_loss<ShapeOf<Loss>, ElementOf<Loss>>();
  return detail::hvp(loss.value(), vectors);
}

/// The axes of `y`, then those of `x`. The batch is an axis like any other: if both have it, the result has it twice.
template <Expression Y, Expression X>
auto jacobian(const Y& y, const X& x) {
  return detail::jacobian<"jacobian", 0>(y, x);
}

template <Expression Loss, Expression X>
auto hessian(const Loss& loss, const X& x) {
  return detail::jacobian<"hessian", 0>(fusegrad::grad(loss, x), x);
}

/// For each row, its Jacobian in its own row of `x`: [rows, m] in [rows, n] gives [rows, m, n]. Throws if a row of `y`
/// can depend on another row of `x`.
template <Expression Y, Expression X>
auto batch_jacobian(const Y& y, const X& x) {
  return detail::jacobian<"batch_jacobian", 1>(y, x);
}

/// For a loss that is a sum over the rows of `x`, the Hessian of each row's term. Throws for any other loss.
template <Expression Loss, Expression X>
auto batch_hessian(const Loss& loss, const X& x) {
  return detail::jacobian<"batch_hessian", 1>(fusegrad::grad(loss, x), x);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/derivatives/derivatives-inl.hpp>
#endif
