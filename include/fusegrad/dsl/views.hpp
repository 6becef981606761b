// Operations that only move elements. They become index arithmetic in the kernels that read them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operators.hpp>
#include <fusegrad/dsl/tensor.hpp>
#include <fusegrad/dsl/untyped.hpp>
#include <fusegrad/ir/build.hpp>
#include <tuple>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// The sizes of `To`, with its names looked up in `sizes` and in the shape of `x`.
template <ShapeType To, Expression X>
Dims resolve_beside(const X& x, Sizes sizes) {
  sizes.learn(ShapeOf<X>::value, x.shape());
  return sizes.resolve(To::value);
}

template <int axis, std::int64_t start, std::int64_t stop, Expression X>
auto piece(const X& x) {
  using Range = At<axis, start, stop>;
  return express<"slice", ShapeBy<rule::Slice, ShapeOf<X>, Range>, ElementOf<X>, Range>(
      untyped::slice(x.value(), axis, start, stop), x);
}

template <int axis, std::int64_t... bounds, Expression X, std::size_t... i>
auto pieces(const X& x, std::index_sequence<i...>) {
  return std::tuple{piece<axis, At<bounds...>::value[i], At<bounds...>::value[i + 1]>(x)...};
}

}  // namespace detail

/// `sizes` is for named sizes that `x` does not have.
template <ShapeType To, Expression X>
auto reshape(const X& x, const Sizes& sizes = {}) {
  static_assert(detail::fits<detail::rule::Reshape, ShapeOf<X>, To>, "reshape: the element counts differ");
  return detail::express<"reshape", detail::Canonical<To>, ElementOf<X>>(
      ir::reshape(x.value(), detail::resolve_beside<To>(x, sizes)), x);
}

template <ShapeType To, Expression X>
auto broadcast_to(const X& x, const Sizes& sizes = {}) {
  static_assert(detail::fits<detail::rule::Stretch, ShapeOf<X>, To>, "broadcast_to: the shape does not stretch so");
  // The reshape makes the result a node of its own even if nothing stretches.
  const ir::Value own = ir::reshape(x.value(), x.shape());
  return detail::express<"broadcast_to", detail::Canonical<To>, ElementOf<X>>(
      ir::broadcast(own, detail::resolve_beside<To>(x, sizes)), x);
}

/// Axis i of the result is axis `order[i]` of `x`. Without an order, the last two axes swap.
template <int... order, Expression X>
auto transpose(const X& x) {
  using Order = detail::At<order...>;
  static_assert(detail::fits<detail::rule::Transpose, ShapeOf<X>, Order>, "transpose: this is no order of the axes");
  return detail::express<"transpose", detail::ShapeBy<detail::rule::Transpose, ShapeOf<X>, Order>, ElementOf<X>, Order>(
      detail::untyped::transpose(x.value(), Order::value), x);
}

/// The positions [start, stop) of an axis. Without a `stop`, all from `start` on.
template <int axis, std::int64_t start, std::int64_t stop = detail::rule::to_end, Expression X>
auto slice(const X& x) {
  static_assert(detail::fits<detail::rule::Slice, ShapeOf<X>, detail::At<axis, start, stop>>,
                "slice: the range must lie in an axis whose size is a number");
  return detail::piece<axis, start, stop>(x);
}

/// A tuple of the pieces between the `points`.
template <int axis, std::int64_t... points, Expression X>
auto split(const X& x) {
  static_assert(detail::fits<detail::rule::Split, ShapeOf<X>, detail::At<axis, points...>>,
                "split: the points must ascend within an axis whose size is a number");
  return detail::pieces<axis, 0, points..., detail::rule::to_end>(x, std::make_index_sequence<sizeof...(points) + 1>());
}

template <int axis, Expression First, Expression... Rest>
auto concat(const First& first, const Rest&... rest) {
  using Axis = detail::At<axis>;
  static_assert(detail::fits<detail::rule::Concat, Axis, ShapeOf<First>, ShapeOf<Rest>...>,
                "concat: the sizes must be numbers along the axis, and equal off it");
  detail::require_same_elements<ElementOf<First>, ElementOf<Rest>...>();
  using S = detail::ShapeBy<detail::rule::Concat, Axis, ShapeOf<First>, ShapeOf<Rest>...>;
  return detail::express<"concat", S, ElementOf<First>, Axis>(
      detail::untyped::concat({first.value(), rest.value()...}, axis), first, rest...);
}

template <int axis, Expression X>
auto flip(const X& x) {
  static_assert(detail::fits<detail::rule::Flip, ShapeOf<X>, detail::At<axis>>,
                "flip: the axis does not exist, or is the batch");
  return detail::express<"flip", ShapeOf<X>, ElementOf<X>, detail::At<axis>>(detail::untyped::flip(x.value(), axis), x);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
