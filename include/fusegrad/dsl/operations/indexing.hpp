// Reading and writing at positions that are themselves a tensor. A position outside its axis, such as a negative one,
// throws no later than the step's results are read, and the step updates nothing.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/tensor.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// What a scatter makes of an element and the values that go to it.
enum class Merge : std::uint8_t { add, max, min, assign };

namespace untyped {

FUSEGRAD_FUNC ir::Value gather(const ir::Value& x, std::int64_t axis, const ir::Value& indices);
FUSEGRAD_FUNC ir::Value gather_along(const ir::Value& x, std::int64_t axis, const ir::Value& indices);
FUSEGRAD_FUNC ir::Value scatter(std::string_view operation, Merge merge, const ir::Value& x, std::int64_t axis,
                                const ir::Value& indices, const ir::Value& values);
FUSEGRAD_FUNC ir::Value scatter_along(std::string_view operation, Merge merge, const ir::Value& x, std::int64_t axis,
                                      const ir::Value& indices, const ir::Value& values);
FUSEGRAD_FUNC ir::Value segment_softmax(const ir::Value& x, std::int64_t axis, const ir::Value& segments, Size count);
FUSEGRAD_FUNC ir::Value one_hot(const ir::Value& labels, Size classes, ElementType element);

}  // namespace untyped

namespace rule {

struct Labelled {
  static constexpr Extents of(const Extents& x, Numbers at, const Extents& labels) {
    const std::size_t axis = axis_index(at[0], x.rank);
    return axis < x.rank && labels == Extents{x[axis]} ? x : unknown_extents;
  }
};

}  // namespace rule

template <class Rule, int axis, ShapeType X, ShapeType Indices, Element Index>
constexpr void require_indices() {
  static_assert(Integer<Index>, "indices must be integers");
  static_assert(fits<Rule, X, At<axis>, Indices>,
                "the axis does not exist, or the indices do not fit the tensor off it");
}

template <Name name, Merge merge, class Rule, int axis, Expression X, Expression Indices, Expression Values>
auto scatter(const X& x, const Indices& indices, const Values& values) {
  require_indices<Rule, axis, ShapeOf<X>, ShapeOf<Indices>, ElementOf<Indices>>();
  require_same_elements<ElementOf<X>, ElementOf<Values>>();
  static_assert(fits<rule::Same, ShapeBy<Rule, ShapeOf<X>, At<axis>, ShapeOf<Indices>>, ShapeOf<Values>>,
                "scatter: the values must have the shape that a gather at these indices has");
  using T = std::conditional_t<merge == Merge::add, Accumulated<ElementOf<X>>, ElementOf<X>>;
  const auto build = std::same_as<Rule, rule::Gather> ? untyped::scatter : untyped::scatter_along;
  return express<name, ShapeOf<X>, T, At<axis>>(
      build(name.view(), merge, node_as<T>(x), axis, indices.value(), node_as<T>(values)), x, indices, values);
}

}  // namespace detail

/// A whole slice of `x` for each index, as NumPy's `take`: the axes of the indices replace the axis.
template <int axis = 0, Expression X, Expression Indices>
auto gather(const X& x, const Indices& indices, FUSEGRAD_CALLER) {
  using Rule = detail::rule::Gather;
  detail::require_indices<Rule, axis, ShapeOf<X>, ShapeOf<Indices>, ElementOf<Indices>>();
  using S = detail::ShapeBy<Rule, ShapeOf<X>, detail::At<axis>, ShapeOf<Indices>>;
  return detail::express<"gather", S, ElementOf<X>, detail::At<axis>>(
      detail::untyped::gather(x.value(), axis, indices.value()), x, indices);
}

/// One element for each index, as NumPy's `take_along_axis`. The indices have the shape of `x` off the axis.
template <int axis, Expression X, Expression Indices>
auto gather_along(const X& x, const Indices& indices, FUSEGRAD_CALLER) {
  using Rule = detail::rule::GatherAlong;
  detail::require_indices<Rule, axis, ShapeOf<X>, ShapeOf<Indices>, ElementOf<Indices>>();
  using S = detail::ShapeBy<Rule, ShapeOf<X>, detail::At<axis>, ShapeOf<Indices>>;
  return detail::express<"gather_along", S, ElementOf<X>, detail::At<axis>>(
      detail::untyped::gather_along(x.value(), axis, indices.value()), x, indices);
}

// Scatters give `x` with the `values` at the positions that `gather`, or `gather_along`, would read. Their results have
// the same bits in every run.

/// Repeated indices add up.
template <int axis = 0, Expression X, Expression Indices, Expression Values>
auto scatter_add(const X& x, const Indices& indices, const Values& values, FUSEGRAD_CALLER) {
  return detail::scatter<"scatter_add", detail::Merge::add, detail::rule::Gather, axis>(x, indices, values);
}
template <int axis, Expression X, Expression Indices, Expression Values>
auto scatter_add_along(const X& x, const Indices& indices, const Values& values, FUSEGRAD_CALLER) {
  return detail::scatter<"scatter_add_along", detail::Merge::add, detail::rule::GatherAlong, axis>(x, indices, values);
}

/// In these four the element of `x` competes too. A NaN wins, and tied entries share the gradient evenly.
template <int axis = 0, Expression X, Expression Indices, Expression Values>
auto scatter_max(const X& x, const Indices& indices, const Values& values, FUSEGRAD_CALLER) {
  return detail::scatter<"scatter_max", detail::Merge::max, detail::rule::Gather, axis>(x, indices, values);
}
template <int axis, Expression X, Expression Indices, Expression Values>
auto scatter_max_along(const X& x, const Indices& indices, const Values& values, FUSEGRAD_CALLER) {
  return detail::scatter<"scatter_max_along", detail::Merge::max, detail::rule::GatherAlong, axis>(x, indices, values);
}

template <int axis = 0, Expression X, Expression Indices, Expression Values>
auto scatter_min(const X& x, const Indices& indices, const Values& values, FUSEGRAD_CALLER) {
  return detail::scatter<"scatter_min", detail::Merge::min, detail::rule::Gather, axis>(x, indices, values);
}
template <int axis, Expression X, Expression Indices, Expression Values>
auto scatter_min_along(const X& x, const Indices& indices, const Values& values, FUSEGRAD_CALLER) {
  return detail::scatter<"scatter_min_along", detail::Merge::min, detail::rule::GatherAlong, axis>(x, indices, values);
}

/// The values replace the elements. Of repeated indices the last wins, and it alone gets a gradient.
template <int axis = 0, Expression X, Expression Indices, Expression Values>
auto scatter(const X& x, const Indices& indices, const Values& values, FUSEGRAD_CALLER) {
  return detail::scatter<"scatter", detail::Merge::assign, detail::rule::Gather, axis>(x, indices, values);
}
template <int axis, Expression X, Expression Indices, Expression Values>
auto scatter_along(const X& x, const Indices& indices, const Values& values, FUSEGRAD_CALLER) {
  return detail::scatter<"scatter_along", detail::Merge::assign, detail::rule::GatherAlong, axis>(x, indices, values);
}

/// A softmax among the slices of `x` that have the same number in the vector `segments`. Those numbers lie below
/// `count`, which is any size that a `Shape` can have.
template <auto count, int axis = 0, Expression X, Expression Segments>
auto segment_softmax(const X& x, const Segments& segments, Sizes sizes = {}, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  static_assert(Integer<ElementOf<Segments>> &&
                    detail::fits<detail::rule::Labelled, ShapeOf<X>, detail::At<axis>, ShapeOf<Segments>>,
                "segment_softmax: the segments must be a vector with an integer for each position of the axis");
  sizes.learn(ShapeOf<X>::value, x.shape());
  return detail::express<"segment_softmax", ShapeOf<X>, ElementOf<X>, detail::At<axis>>(
      detail::untyped::segment_softmax(x.value(), axis, segments.value(), detail::size_of(count, sizes)), x, segments);
}

/// A new last axis of `classes`, which is a number, `dyn` or a `dim`, with 1 at each label and 0 elsewhere.
template <auto classes, Element T = float, Expression Labels>
auto one_hot(const Labels& labels, Sizes sizes = {}, FUSEGRAD_CALLER) {
  static_assert(Integer<ElementOf<Labels>>, "one_hot: the labels must be integers");
  sizes.learn(ShapeOf<Labels>::value, labels.shape());
  using S = detail::ShapeBy<detail::rule::Insert, ShapeOf<Labels>, detail::At<-1>, Shape<classes>>;
  return detail::express<"one_hot", S, T>(
      detail::untyped::one_hot(labels.value(), sizes.resolve(Shape<classes>::value).front(), element_type_of<T>),
      labels);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/indexing-inl.hpp>
#endif
