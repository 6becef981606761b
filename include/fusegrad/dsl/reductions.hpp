// Reductions and matrix products. Axes are template arguments: none stands for all, and negative ones count from the
// end.
#pragma once

#include <concepts>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operators.hpp>
#include <fusegrad/dsl/tensor.hpp>
#include <fusegrad/dsl/untyped.hpp>
#include <type_traits>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

template <bool keep>
struct KeepDims {};
/// As a reduction's last argument, leaves the reduced axes in the result with size 1.
inline constexpr KeepDims<true> keep_dims{};

namespace detail {

template <Name name, Element Result, bool keep, int... axes, Expression X>
auto reduction(ir::Value value, const X& x) {
  static_assert(fits<rule::Reduce<keep>, ShapeOf<X>, At<axes...>>,
                "an axis does not exist in this shape, or is named twice");
  // Even `AnyShape` is known to give a scalar if all of its axes go.
  using S =
      std::conditional_t<sizeof...(axes) == 0 && !keep, Shape<>, ShapeBy<rule::Reduce<keep>, ShapeOf<X>, At<axes...>>>;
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
  static_assert(detail::fits<detail::rule::Matmul, ShapeOf<A>, ShapeOf<B>>,
                "matmul: the inner sizes differ, or the leading axes do not broadcast");
  return detail::express<"matmul", detail::ShapeBy<detail::rule::Matmul, ShapeOf<A>, ShapeOf<B>>, ElementOf<A>>(
      detail::untyped::matmul(a.value(), b.value()), a, b);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
