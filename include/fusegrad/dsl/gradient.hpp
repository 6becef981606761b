// Gradients. Each is one more expression, so it fuses with the rest of a step and can be differentiated again.
#pragma once

#include <cstddef>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/tensor.hpp>
#include <fusegrad/ir/build.hpp>
#include <optional>
#include <unordered_map>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// Zeros if no derivative reaches `variable`.
FUSEGRAD_FUNC ir::Value gradient(const ir::Value& loss, const ir::Value& variable);

template <ShapeType S, Element T>
constexpr void require_loss() {
  static_assert(fits<rule::Same, S, Shape<>>, "a loss must be a scalar: take its sum or its mean");
  static_assert(Real<T>, "a loss must be float or double");
}

template <Element T>
constexpr void require_differentiable() {
  static_assert(Real<T>, "only a tensor of float or double has a gradient");
}

}  // namespace detail

/// Names the gradient in one expression: a type, which fixes the gradient's own, and a node.
template <Expression X>
class GradientId {
 public:
  explicit GradientId(const X& x) : value_(x.value()) { detail::require_differentiable<ElementOf<X>>(); }

  [[nodiscard]] const ir::Value& value() const { return value_; }
  friend bool operator==(const GradientId&, const GradientId&) = default;

 private:
  ir::Value value_;
};

template <Expression X>
GradientId<X> gradient_id(const X& x) {
  return GradientId<X>(x);
}

/// The gradients of one loss in everything that it is computed from.
class GradientStore {
 public:
  FUSEGRAD_FUNC explicit GradientStore(ir::Value loss);

  /// Empty if no derivative reaches the expression.
  template <Expression X>
  [[nodiscard]] std::optional<typename X::Plain> read(const GradientId<X>& id) const {
    const ir::Value found = find(id.value());
    if (!found) return std::nullopt;
    return typename X::Plain(found);
  }

 private:
  [[nodiscard]] FUSEGRAD_FUNC ir::Value find(const ir::Value& variable) const;

  ir::Value loss_;  // keeps the keys alive
  std::unordered_map<const ir::Node*, ir::Value> gradients_;
};

template <Expression Loss>
GradientStore backward(const Loss& loss) {
  detail::require_loss<ShapeOf<Loss>, ElementOf<Loss>>();
  return GradientStore(loss.value());
}

/// The gradient in a leaf or in any expression. It is zero if the loss does not depend on `x`.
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

template <fusegrad::Expression X>
struct std::hash<fusegrad::GradientId<X>> {
  std::size_t operator()(const fusegrad::GradientId<X>& id) const noexcept {
    return std::hash<const void*>()(id.value().get());
  }
};

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/gradient-inl.hpp>
#endif
