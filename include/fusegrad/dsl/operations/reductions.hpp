// Reductions and matrix products. Axes are template arguments: none stands for all, and negative ones count from the
// end.
#pragma once

#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <type_traits>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

template <bool keep>
struct KeepDims {};
/// As a reduction's last argument, leaves the reduced axes in the result with size 1.
inline constexpr KeepDims<true> keep_dims{};

/// The element type of a sum or a product of `T`s. As in NumPy, integers and booleans are widened to 64 bits.
template <Element T>
using Total = std::conditional_t<Floating<T>, T, std::int64_t>;

struct VarianceOptions {
  double correction = 1;  ///< The sum of squares is divided by the count less this.
};

struct NormOptions {
  double p = 2;  ///< From 1 to infinity.
};

struct NormalizeOptions {
  double p = 2;
  double eps = 1e-12;
};

namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value reduce(ir::Reduction kind, const ir::Value& x, Numbers axes, bool keep);
FUSEGRAD_FUNC ir::Value mean(const ir::Value& x, Numbers axes, bool keep);
FUSEGRAD_FUNC ir::Value variance(const ir::Value& x, Numbers axes, bool keep, const VarianceOptions& options);
FUSEGRAD_FUNC ir::Value deviation(const ir::Value& x, Numbers axes, bool keep, const VarianceOptions& options);
FUSEGRAD_FUNC ir::Value norm(const ir::Value& x, Numbers axes, bool keep, const NormOptions& options);
FUSEGRAD_FUNC ir::Value logsumexp(const ir::Value& x, Numbers axes, bool keep);
/// The position of the first extreme value, or of the first NaN.
FUSEGRAD_FUNC ir::Value position_of(ir::Reduction extreme, const ir::Value& x, Numbers axes, bool keep);
FUSEGRAD_FUNC ir::Value any_is(bool truth, const ir::Value& x, Numbers axes, bool keep);
FUSEGRAD_FUNC ir::Value normalize(const ir::Value& x, std::int64_t axis, const NormalizeOptions& options);
FUSEGRAD_FUNC ir::Value matmul(const ir::Value& a, const ir::Value& b);
FUSEGRAD_FUNC ir::Value dot(const ir::Value& a, const ir::Value& b);

}  // namespace untyped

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
auto sum(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  using T = Total<ElementOf<X>>;
  return detail::reduction<"sum", T, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::sum, detail::node_as<T>(x), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto prod(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  using T = Total<ElementOf<X>>;
  return detail::reduction<"prod", T, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::prod, detail::node_as<T>(x), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto mean(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  return detail::reduction<"mean", ElementOf<X>, keep, axes...>(
      detail::untyped::mean(x.value(), detail::At<axes...>::value, keep), x);
}

/// Accurate however large the mean, and exactly 0 for equal entries.
template <int... axes, Expression X, bool keep = false>
auto var(const X& x, const VarianceOptions& options, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  return detail::reduction<"var", ElementOf<X>, keep, axes...>(
      detail::untyped::variance(x.value(), detail::At<axes...>::value, keep, options), x);
}
template <int... axes, Expression X, bool keep = false>
auto var(const X& x, KeepDims<keep> kept = {}, FUSEGRAD_CALLER) {
  return fusegrad::var<axes...>(x, VarianceOptions(), kept);
}

/// The gradient is 0 where the result is.
template <int... axes, Expression X, bool keep = false>
auto std_dev(const X& x, const VarianceOptions& options, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  return detail::reduction<"std_dev", ElementOf<X>, keep, axes...>(
      detail::untyped::deviation(x.value(), detail::At<axes...>::value, keep, options), x);
}
template <int... axes, Expression X, bool keep = false>
auto std_dev(const X& x, KeepDims<keep> kept = {}, FUSEGRAD_CALLER) {
  return fusegrad::std_dev<axes...>(x, VarianceOptions(), kept);
}

/// The length of the entries as one vector. It overflows only if the result does, and its gradient at 0 is 0.
template <int... axes, Expression X, bool keep = false>
auto norm(const X& x, const NormOptions& options, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  return detail::reduction<"norm", ElementOf<X>, keep, axes...>(
      detail::untyped::norm(x.value(), detail::At<axes...>::value, keep, options), x);
}
template <int... axes, Expression X, bool keep = false>
auto norm(const X& x, KeepDims<keep> kept = {}, FUSEGRAD_CALLER) {
  return fusegrad::norm<axes...>(x, NormOptions(), kept);
}

/// log(sum(exp(x))), without overflow.
template <int... axes, Expression X, bool keep = false>
auto logsumexp(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  return detail::reduction<"logsumexp", ElementOf<X>, keep, axes...>(
      detail::untyped::logsumexp(x.value(), detail::At<axes...>::value, keep), x);
}

/// In these three a NaN wins, and tied entries share the gradient evenly.
template <int... axes, Expression X, bool keep = false>
auto max(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  return detail::reduction<"max", ElementOf<X>, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::max, x.value(), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto min(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  return detail::reduction<"min", ElementOf<X>, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::min, x.value(), detail::At<axes...>::value, keep), x);
}
/// Of an even count, the lower of the two middle values.
template <int... axes, Expression X, bool keep = false>
auto median(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  return detail::reduction<"median", ElementOf<X>, keep, axes...>(
      detail::untyped::reduce(ir::Reduction::median, x.value(), detail::At<axes...>::value, keep), x);
}

/// These two give the first such position, counted in row-major order over the reduced axes.
template <int... axes, Expression X, bool keep = false>
auto argmax(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  return detail::reduction<"argmax", int, keep, axes...>(
      detail::untyped::position_of(ir::Reduction::max, x.value(), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto argmin(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  return detail::reduction<"argmin", int, keep, axes...>(
      detail::untyped::position_of(ir::Reduction::min, x.value(), detail::At<axes...>::value, keep), x);
}

/// Whether any element is other than 0, and whether all are.
template <int... axes, Expression X, bool keep = false>
auto any(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  return detail::reduction<"any", bool, keep, axes...>(
      detail::untyped::any_is(true, x.value(), detail::At<axes...>::value, keep), x);
}
template <int... axes, Expression X, bool keep = false>
auto all(const X& x, KeepDims<keep> = {}, FUSEGRAD_CALLER) {
  return !detail::reduction<"any_zero", bool, keep, axes...>(
      detail::untyped::any_is(false, x.value(), detail::At<axes...>::value, keep), x);
}

/// `x` divided by its norm along an axis, or by `eps` if that is larger.
template <int axis = 1, Expression X>
auto normalize(const X& x, const NormalizeOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  detail::require_axis<axis, ShapeOf<X>>();
  return detail::express<"normalize", ShapeOf<X>, ElementOf<X>, detail::At<axis>>(
      detail::untyped::normalize(x.value(), axis, options), x);
}

template <Expression A, Expression B>
auto dot(const A& a, const B& b, FUSEGRAD_CALLER) {
  detail::require_same_elements<ElementOf<A>, ElementOf<B>>();
  static_assert(detail::fits<detail::rule::Dot, ShapeOf<A>, ShapeOf<B>>, "dot: it takes two vectors of one length");
  using T = detail::Accumulated<ElementOf<A>>;
  return detail::express<"dot", Shape<>, T>(detail::untyped::dot(detail::node_as<T>(a), detail::node_as<T>(b)), a, b);
}

/// As NumPy's: leading axes broadcast, and a vector is a row on the left and a column on the right.
template <Expression A, Expression B>
auto matmul(const A& a, const B& b, FUSEGRAD_CALLER) {
  detail::require_same_elements<ElementOf<A>, ElementOf<B>>();
  static_assert(detail::fits<detail::rule::Matmul, ShapeOf<A>, ShapeOf<B>>,
                "matmul: the inner sizes differ, or the leading axes do not broadcast");
  using T = detail::Accumulated<ElementOf<A>>;
  return detail::express<"matmul", detail::ShapeBy<detail::rule::Matmul, ShapeOf<A>, ShapeOf<B>>, T>(
      detail::untyped::matmul(detail::node_as<T>(a), detail::node_as<T>(b)), a, b);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/reductions-inl.hpp>
#endif
