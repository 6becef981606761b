// Gradients. Each is one more expression, so it fuses with the rest of a step and can be differentiated again.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <fusegrad/ir/build.hpp>
#include <span>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// `derivative`, as a node that also names what it came from. A program for the derivative alone thereby has the inputs
/// and the range checks of `y`, whichever of them it happens to read.
FUSEGRAD_FUNC ir::Value with_origin(const ir::Value& derivative, const ir::Value& y, const ir::Value& x);

/// Throws if a variable is no leaf and `y` was not computed from it. Its derivative would be zero, though nearly always
/// an equal expression was meant, which `y` was computed from. `operation` opens the message.
FUSEGRAD_FUNC void require_sources(std::string_view operation, const ir::Value& y,
                                   std::span<const ir::Value> variables);

/// Zeros if no derivative reaches `variable`.
FUSEGRAD_FUNC ir::Value gradient(const ir::Value& loss, const ir::Value& variable);

template <ShapeType S, Element T>
constexpr void require_loss() {
  static_assert(fits<rule::Same, S, Shape<>>, "a loss must be a scalar: take its sum or its mean");
  static_assert(Real<T>, "a loss must be float or double");
}

template <Element... T>
constexpr void require_differentiable() {
  static_assert((Floating<T> && ...), "only a tensor of real numbers has a gradient");
}

}  // namespace detail

/// The gradient in a leaf, which is zero if the loss does not depend on it, or in an expression that the loss was
/// computed from.
template <Expression Loss, Expression X>
auto grad(const Loss& loss, const X& x) {
  detail::require_loss<ShapeOf<Loss>, ElementOf<Loss>>();
  detail::require_differentiable<ElementOf<X>>();
  return detail::express<"grad", ShapeOf<X>, ElementOf<X>>(detail::gradient(loss.value(), x.value()), loss, x);
}

/// The value of `x` as a constant.
template <Expression X>
auto stop_gradient(const X& x) {
  return detail::express<"stop_gradient", ShapeOf<X>, ElementOf<X>>(ir::stop_gradient(x.value()), x);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/derivatives/gradient-inl.hpp>
#endif
