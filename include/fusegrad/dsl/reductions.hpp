// Reductions and matrix products. Axes are template arguments: none stands for all, and negative ones count from the
// end.
#pragma once

#include <concepts>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operators.hpp>
#include <fusegrad/dsl/tensor.hpp>
#include <fusegrad/dsl/untyped.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

template <bool keep>
struct KeepDims {};
/// As a reduction's last argument, leaves the reduced axes in the result with size 1.
inline constexpr KeepDims<true> keep_dims{};

namespace detail {

template <ShapeType S, RuleArgument Axes, bool keep = true>
struct Reducing {
  static_assert(fits<rule::Reduce<keep>, S, Axes>, "an axis does not exist in this shape, or is named twice");
  using Type = ShapeBy<rule::Reduce<keep>, S, Axes>;
};

/// A reduction over all axes gives a scalar, whatever they are.
template <>
struct Reducing<AnyShape, At<>, false> {
  using Type = Shape<>;
};

template <ShapeType A, ShapeType B>
struct Multiplying {
  static_assert(fits<rule::Matmul, A, B>, "matmul: the inner sizes differ, or the leading axes do not broadcast");
  using Type = ShapeBy<rule::Matmul, A, B>;
};

template <Name name, Element Result, bool keep, int... axes, Expression X>
auto reduction(ir::Value value, const X& x) {
  using S = typename Reducing<ShapeOf<X>, At<axes...>, keep>::Type;
  return express<name, S, Result, At<axes...>>(std::move(value), x);
}

}  // namespace detail

template <int... axes, Expression X, bool keep = false>
auto sum(const X& x, KeepDims<keep> = {}) {
  static_assert(!std::same_as<ElementOf<X>, bool>, "sum: cast a tensor of bool to a number first");
  return detail::reduction<"sum", ElementOf<X>, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::sum, x.value(), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto prod(const X& x, KeepDims<keep> = {}) {
  static_assert(!std::same_as<ElementOf<X>, bool>, "prod: cast a tensor of bool to a number first");
  return detail::reduction<"prod", ElementOf<X>, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::prod, x.value(), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto mean(const X& x, KeepDims<keep> = {}) {
  static_assert(Real<ElementOf<X>>, "mean: cast the tensor to float or double first");
  return detail::reduction<"mean", ElementOf<X>, keep, axes...>(
      detail::untyped::mean(x.value(), detail::At<axes...>::value, keep), x);
}

/// In these two a NaN wins, and tied entries share the gradient evenly.
template <int... axes, Expression X, bool keep = false>
auto max(const X& x, KeepDims<keep> = {}) {
  return detail::reduction<"max", ElementOf<X>, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::max, x.value(), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto min(const X& x, KeepDims<keep> = {}) {
  return detail::reduction<"min", ElementOf<X>, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::min, x.value(), detail::At<axes...>::value, keep), x);
}

/// These two give the first such position, counted in row-major order over the reduced axes.
template <int... axes, Expression X, bool keep = false>
auto argmax(const X& x, KeepDims<keep> = {}) {
  return detail::reduction<"argmax", int, keep, axes...>(
      detail::untyped::position_of(ir::Reduction::max, x.value(), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto argmin(const X& x, KeepDims<keep> = {}) {
  return detail::reduction<"argmin", int, keep, axes...>(
      detail::untyped::position_of(ir::Reduction::min, x.value(), detail::At<axes...>::value, keep), x);
}

/// As NumPy's: leading axes broadcast, and a vector is a row on the left and a column on the right.
template <Expression A, Expression B>
auto matmul(const A& a, const B& b) {
  detail::require_same_elements<ElementOf<A>, ElementOf<B>>();
  return detail::express<"matmul", typename detail::Multiplying<ShapeOf<A>, ShapeOf<B>>::Type, ElementOf<A>>(
      detail::untyped::matmul(a.value(), b.value()), a, b);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
