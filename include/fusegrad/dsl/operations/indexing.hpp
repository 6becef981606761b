// Reading and adding at positions that are themselves a tensor. A position outside its axis, such as a negative one,
// throws no later than the step's results are read, and the step updates nothing.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/tensor.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value gather(const ir::Value& x, std::int64_t axis, const ir::Value& indices);
FUSEGRAD_FUNC ir::Value gather_along(const ir::Value& x, std::int64_t axis, const ir::Value& indices);
FUSEGRAD_FUNC ir::Value scatter_add(const ir::Value& x, std::int64_t axis, const ir::Value& indices,
                                    const ir::Value& values);
FUSEGRAD_FUNC ir::Value scatter_add_along(const ir::Value& x, std::int64_t axis, const ir::Value& indices,
                                          const ir::Value& values);
FUSEGRAD_FUNC ir::Value one_hot(const ir::Value& labels, Size classes, ElementType element);

}  // namespace untyped

template <class Rule, int axis, ShapeType X, ShapeType Indices, Element Index>
constexpr void require_indices() {
  static_assert(Integer<Index>, "indices must be integers");
  static_assert(fits<Rule, X, At<axis>, Indices>,
                "the axis does not exist, or the indices do not fit the tensor off it");
}

template <class Rule, int axis, Expression X, Expression Indices, Expression Values>
constexpr void require_scatter() {
  require_indices<Rule, axis, ShapeOf<X>, ShapeOf<Indices>, ElementOf<Indices>>();
  require_same_elements<ElementOf<X>, ElementOf<Values>>();
  static_assert(fits<rule::Same, ShapeBy<Rule, ShapeOf<X>, At<axis>, ShapeOf<Indices>>, ShapeOf<Values>>,
                "scatter_add: the values must have the shape that a gather at these indices has");
}

}  // namespace detail

/// A whole slice of `x` for each index, as NumPy's `take`: the axes of the indices replace the axis.
template <int axis = 0, Expression X, Expression Indices>
auto gather(const X& x, const Indices& indices) {
  using Rule = detail::rule::Gather;
  detail::require_indices<Rule, axis, ShapeOf<X>, ShapeOf<Indices>, ElementOf<Indices>>();
  using S = detail::ShapeBy<Rule, ShapeOf<X>, detail::At<axis>, ShapeOf<Indices>>;
  return detail::express<"gather", S, ElementOf<X>, detail::At<axis>>(
      detail::untyped::gather(x.value(), axis, indices.value()), x, indices);
}

/// One element for each index, as NumPy's `take_along_axis`. The indices have the shape of `x` off the axis.
template <int axis, Expression X, Expression Indices>
auto gather_along(const X& x, const Indices& indices) {
  using Rule = detail::rule::GatherAlong;
  detail::require_indices<Rule, axis, ShapeOf<X>, ShapeOf<Indices>, ElementOf<Indices>>();
  using S = detail::ShapeBy<Rule, ShapeOf<X>, detail::At<axis>, ShapeOf<Indices>>;
  return detail::express<"gather_along", S, ElementOf<X>, detail::At<axis>>(
      detail::untyped::gather_along(x.value(), axis, indices.value()), x, indices);
}

/// `x` with the `values` added where `gather` would read them. Repeated indices add up, to the same bits in every run.
template <int axis = 0, Expression X, Expression Indices, Expression Values>
auto scatter_add(const X& x, const Indices& indices, const Values& values) {
  detail::require_scatter<detail::rule::Gather, axis, X, Indices, Values>();
  using T = detail::Accumulated<ElementOf<X>>;
  return detail::express<"scatter_add", ShapeOf<X>, T, detail::At<axis>>(
      detail::untyped::scatter_add(detail::node_as<T>(x), axis, indices.value(), detail::node_as<T>(values)), x,
      indices, values);
}

/// The same for `gather_along`.
template <int axis, Expression X, Expression Indices, Expression Values>
auto scatter_add_along(const X& x, const Indices& indices, const Values& values) {
  detail::require_scatter<detail::rule::GatherAlong, axis, X, Indices, Values>();
  using T = detail::Accumulated<ElementOf<X>>;
  return detail::express<"scatter_add_along", ShapeOf<X>, T, detail::At<axis>>(
      detail::untyped::scatter_add_along(detail::node_as<T>(x), axis, indices.value(), detail::node_as<T>(values)), x,
      indices, values);
}

/// A new last axis of `classes`, which is a number, `dyn` or a `dim`, with 1 at each label and 0 elsewhere.
template <auto classes, Element T = float, Expression Labels>
auto one_hot(const Labels& labels, Sizes sizes = {}) {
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
