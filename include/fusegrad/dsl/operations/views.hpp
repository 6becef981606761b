// Operations that only move elements. They become index arithmetic in the kernels that read them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <fusegrad/ir/build.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class PadMode : std::uint8_t {
  constant,  ///< v v | a b c | v v
  edge,      ///< a a | a b c | c c
  reflect,   ///< c b | a b c | b a
  periodic,  ///< b c | a b c | a b
};

struct PadOptions {
  PadMode mode = PadMode::constant;
  double value = 0;  ///< For `constant` only.
};

/// As the `stop` of a slice, the end of the axis.
using detail::rule::to_end;

namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value flatten(const ir::Value& x);
FUSEGRAD_FUNC ir::Value transpose(const ir::Value& x, Numbers order);
/// One `any_dim` stands for what the other axes leave.
FUSEGRAD_FUNC ir::Value reshape(const ir::Value& x, const Extents& to, const Sizes& sizes);
FUSEGRAD_FUNC ir::Value slice(const ir::Value& x, std::int64_t axis, Size start, Size stop, std::int64_t step = 1);
FUSEGRAD_FUNC ir::Value slice_from(const ir::Value& x, std::int64_t axis, const ir::Value& start, Size count);
FUSEGRAD_FUNC ir::Value select(const ir::Value& x, std::int64_t axis, std::int64_t position);
FUSEGRAD_FUNC ir::Value squeeze(const ir::Value& x, std::int64_t axis);
FUSEGRAD_FUNC ir::Value unsqueeze(const ir::Value& x, std::int64_t axis);
FUSEGRAD_FUNC ir::Value flip(const ir::Value& x, std::int64_t axis);
FUSEGRAD_FUNC ir::Value roll(const ir::Value& x, std::int64_t axis, std::int64_t shift);
FUSEGRAD_FUNC ir::Value pad(const ir::Value& x, std::int64_t axis, std::int64_t before, std::int64_t after,
                            const PadOptions& options);
FUSEGRAD_FUNC ir::Value tile(const ir::Value& x, Numbers copies);
FUSEGRAD_FUNC ir::Value concat(std::vector<ir::Value> pieces, std::int64_t axis);
FUSEGRAD_FUNC ir::Value stack(std::vector<ir::Value> pieces, std::int64_t axis);

}  // namespace untyped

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
auto reshape(const X& x, Sizes sizes = {}) {
  static_assert(detail::fits<detail::rule::Reshape, ShapeOf<X>, To>, "reshape: the element counts differ");
  sizes.learn(ShapeOf<X>::value, x.shape());
  return detail::express<"reshape", detail::Canonical<To>, ElementOf<X>>(
      detail::untyped::reshape(x.value(), To::value, sizes), x);
}

/// Keeps the first axis, and makes one of all the others.
template <Expression X>
auto flatten(const X& x) {
  static_assert(detail::fits<detail::rule::Flatten, ShapeOf<X>>, "flatten: there must be a first axis");
  return detail::express<"flatten", detail::ShapeBy<detail::rule::Flatten, ShapeOf<X>>, ElementOf<X>>(
      detail::untyped::flatten(x.value()), x);
}

/// Takes away an axis of size 1.
template <int axis, Expression X>
auto squeeze(const X& x) {
  using Axis = detail::At<axis>;
  static_assert(detail::fits<detail::rule::Squeeze, ShapeOf<X>, Axis>, "squeeze: the axis must have the size 1");
  return detail::express<"squeeze", detail::ShapeBy<detail::rule::Squeeze, ShapeOf<X>, Axis>, ElementOf<X>, Axis>(
      detail::untyped::squeeze(x.value(), axis), x);
}

/// Gives the result an axis of size 1.
template <int axis, Expression X>
auto unsqueeze(const X& x) {
  using Axis = detail::At<axis>;
  static_assert(detail::fits<detail::rule::Insert, ShapeOf<X>, Axis, Shape<1>>,
                "unsqueeze: the result has no such axis");
  return detail::express<"unsqueeze", detail::ShapeBy<detail::rule::Insert, ShapeOf<X>, Axis, Shape<1>>, ElementOf<X>,
                         Axis>(detail::untyped::unsqueeze(x.value(), axis), x);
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

/// Every `step`-th position of [start, stop) along an axis. Without a `stop`, all from `start` on. A negative bound
/// counts from the end, and a bound may be any size that a `Shape` can have.
template <int axis, SizeArgument auto start, SizeArgument auto stop = to_end, std::int64_t step = 1, Expression X>
auto slice(const X& x, const Sizes& given = {}) {
  if constexpr (std::integral<decltype(start)> && std::integral<decltype(stop)>) {
    using Range = std::conditional_t<step == 1, detail::At<axis, start, stop>, detail::At<axis, start, stop, step>>;
    static_assert(detail::fits<detail::rule::Slice, ShapeOf<X>, Range>,
                  "slice: the range must lie in an axis, and the step be at least 1");
    return detail::express<"slice", detail::ShapeBy<detail::rule::Slice, ShapeOf<X>, Range>, ElementOf<X>, Range>(
        detail::untyped::slice(x.value(), axis, start, stop, step), x);
  } else {
    using Axis = detail::At<axis>;
    using Count = std::conditional_t<detail::extent_of(start).is(0) && step == 1, Shape<stop>, Shape<any_dim>>;
    static_assert(detail::fits<detail::rule::Resize, ShapeOf<X>, Axis, Count> && step >= 1,
                  "slice: the axis must exist, and the step be at least 1");
    Sizes sizes = given;
    sizes.learn(ShapeOf<X>::value, x.shape());
    return detail::express<"slice", detail::ShapeBy<detail::rule::Resize, ShapeOf<X>, Axis, Count>, ElementOf<X>, Axis>(
        detail::untyped::slice(x.value(), axis, detail::size_of(start, sizes), detail::size_of(stop, sizes), step), x);
  }
}

/// `count` positions of an axis, from a `start` that is one integer on the device. A range outside the axis fails the
/// step, as an index does.
template <int axis, SizeArgument auto count, Expression X, Expression Start>
auto slice_from(const X& x, const Start& start, Sizes sizes = {}, FUSEGRAD_CALLER) {
  using Axis = detail::At<axis>;
  static_assert(Integer<ElementOf<Start>> && detail::fits<detail::rule::Same, ShapeOf<Start>, Shape<>>,
                "slice_from: the start must be one integer");
  static_assert(detail::fits<detail::rule::Resize, ShapeOf<X>, Axis, Shape<count>>,
                "slice_from: the axis must have room for the count");
  sizes.learn(ShapeOf<X>::value, x.shape());
  return detail::express<"slice_from", detail::ShapeBy<detail::rule::Resize, ShapeOf<X>, Axis, Shape<count>>,
                         ElementOf<X>, Axis>(
      detail::untyped::slice_from(x.value(), axis, start.value(), detail::size_of(count, sizes)), x, start);
}

/// One position of an axis, without that axis. A negative one counts from the end.
template <int axis, std::int64_t position, Expression X>
auto select(const X& x) {
  using Place = detail::At<axis, position>;
  static_assert(detail::fits<detail::rule::Select, ShapeOf<X>, Place>, "select: the position must lie in an axis");
  return detail::express<"select", detail::ShapeBy<detail::rule::Select, ShapeOf<X>, Place>, ElementOf<X>, Place>(
      detail::untyped::select(x.value(), axis, position), x);
}

/// A tuple of the pieces between the `points`.
template <int axis, std::int64_t... points, Expression X>
auto split(const X& x) {
  static_assert(detail::fits<detail::rule::Split, ShapeOf<X>, detail::At<axis, points...>>,
                "split: the points must ascend within an axis");
  return detail::pieces<axis, 0, points..., detail::rule::to_end>(x, std::make_index_sequence<sizeof...(points) + 1>());
}

template <int axis, Expression First, Expression... Rest>
auto concat(const First& first, const Rest&... rest) {
  using Axis = detail::At<axis>;
  static_assert(detail::fits<detail::rule::Concat, Axis, ShapeOf<First>, ShapeOf<Rest>...>,
                "concat: the axis must exist, and the sizes be equal off it");
  detail::require_same_elements<ElementOf<First>, ElementOf<Rest>...>();
  using S = detail::ShapeBy<detail::rule::Concat, Axis, ShapeOf<First>, ShapeOf<Rest>...>;
  return detail::express<"concat", S, ElementOf<First>, Axis>(
      detail::untyped::concat({first.value(), rest.value()...}, axis), first, rest...);
}

/// Joins tensors of one shape along a new axis of the result.
template <int axis = 0, Expression First, Expression... Rest>
auto stack(const First& first, const Rest&... rest) {
  using Axis = detail::At<axis>;
  using Count = Shape<int{1 + sizeof...(rest)}>;
  using Each = detail::ShapeBy<detail::rule::Same, ShapeOf<First>, ShapeOf<Rest>...>;
  static_assert(detail::fits<detail::rule::Same, ShapeOf<First>, ShapeOf<Rest>...>, "stack: the shapes differ");
  static_assert(detail::fits<detail::rule::Insert, Each, Axis, Count>, "stack: the result has no such axis");
  detail::require_same_elements<ElementOf<First>, ElementOf<Rest>...>();
  return detail::express<"stack", detail::ShapeBy<detail::rule::Insert, Each, Axis, Count>, ElementOf<First>, Axis>(
      detail::untyped::stack({first.value(), rest.value()...}, axis), first, rest...);
}

/// So many copies of `x` along each of its last axes. It gains leading axes if there are more numbers than axes.
template <std::int64_t... copies, Expression X>
auto tile(const X& x) {
  using Copies = detail::At<copies...>;
  static_assert(((copies >= 0) && ...), "tile: a number of copies is negative");
  return detail::express<"tile", detail::ShapeBy<detail::rule::Tile, ShapeOf<X>, Copies>, ElementOf<X>, Copies>(
      detail::untyped::tile(x.value(), Copies::value), x);
}

/// Adds positions at both ends of an axis. They may outnumber its own, as in NumPy.
template <int axis, std::int64_t before, std::int64_t after = before, Expression X>
auto pad(const X& x, const PadOptions& options = {}) {
  using Widths = detail::At<axis, before, after>;
  static_assert(detail::fits<detail::rule::Pad, ShapeOf<X>, Widths>,
                "pad: the axis must exist, and no width may be negative");
  return detail::express<"pad", detail::ShapeBy<detail::rule::Pad, ShapeOf<X>, Widths>, ElementOf<X>, Widths>(
      detail::untyped::pad(x.value(), axis, before, after, options), x);
}

/// Moves each element `shift` positions on, and those that leave at one end in at the other.
template <int axis, Expression X>
auto roll(const X& x, std::int64_t shift) {
  detail::require_axis<axis, ShapeOf<X>>();
  return detail::express<"roll", ShapeOf<X>, ElementOf<X>, detail::At<axis>>(
      detail::untyped::roll(x.value(), axis, shift), x);
}

template <int axis, Expression X>
auto flip(const X& x) {
  detail::require_axis<axis, ShapeOf<X>>();
  return detail::express<"flip", ShapeOf<X>, ElementOf<X>, detail::At<axis>>(detail::untyped::flip(x.value(), axis), x);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/views-inl.hpp>
#endif
