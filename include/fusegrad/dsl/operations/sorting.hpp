// Sorting and searching. Equal elements keep their order, and NaN counts as larger than everything else.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/tensor.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

struct SortOptions {
  bool descending = false;
};

struct TopKOptions {
  bool largest = true;
};

struct SearchOptions {
  bool right = false;  ///< Whether a value goes after the elements that equal it.
};

template <Expression Values, Expression Indices>
struct TopK {
  Values values;
  Indices indices;
};

namespace detail {
namespace untyped {

struct Ordered {
  ir::Value values;
  ir::Value indices;
};

FUSEGRAD_FUNC Ordered sort(const ir::Value& x, std::int64_t axis, bool descending);
FUSEGRAD_FUNC Ordered topk(const ir::Value& x, std::int64_t k, std::int64_t axis, bool largest);
FUSEGRAD_FUNC ir::Value searchsorted(const ir::Value& sorted, const ir::Value& values, bool right);

}  // namespace untyped

namespace rule {

struct Search {
  static constexpr Extents of(const Extents& sorted, const Extents& values) {
    const bool holds = sorted.rank == 1 || (sorted.rank > 1 && values.rank == sorted.rank &&
                                            leading(sorted, sorted.rank - 1) == leading(values, sorted.rank - 1));
    return holds ? values : unknown_extents;
  }
};

}  // namespace rule
}  // namespace detail

template <int axis = -1, Expression X>
auto sort(const X& x, const SortOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_axis<axis, ShapeOf<X>>();
  return detail::express<"sort", ShapeOf<X>, ElementOf<X>, detail::At<axis>>(
      detail::untyped::sort(x.value(), axis, options.descending).values, x);
}

/// The positions from which `sort` takes its elements.
template <int axis = -1, Expression X>
auto argsort(const X& x, const SortOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_axis<axis, ShapeOf<X>>();
  return detail::express<"argsort", ShapeOf<X>, int, detail::At<axis>>(
      detail::untyped::sort(x.value(), axis, options.descending).indices, x);
}

/// The `k` largest elements from the largest down, and their positions.
template <int k, int axis = -1, Expression X>
auto topk(const X& x, const TopKOptions& options = {}, FUSEGRAD_CALLER) {
  using Axis = detail::At<axis>;
  static_assert(detail::fits<detail::rule::Resize, ShapeOf<X>, Axis, Shape<k>>, "topk: the axis must have k elements");
  using S = detail::ShapeBy<detail::rule::Resize, ShapeOf<X>, Axis, Shape<k>>;
  const detail::untyped::Ordered top = detail::untyped::topk(x.value(), k, axis, options.largest);
  return TopK<Tensor<S, ElementOf<X>>, Tensor<S, int>>{Tensor<S, ElementOf<X>>(top.values),
                                                       Tensor<S, int>(top.indices)};
}

/// For each of the `values`, how many elements of `sorted` lie before it. `sorted` ascends along its last axis. It is
/// one vector for all values, or has their leading axes.
template <Expression Sorted, Expression Values>
auto searchsorted(const Sorted& sorted, const Values& values, const SearchOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_same_elements<ElementOf<Sorted>, ElementOf<Values>>();
  static_assert(detail::fits<detail::rule::Search, ShapeOf<Sorted>, ShapeOf<Values>>,
                "searchsorted: the sorted tensor must be a vector, or have the leading axes of the values");
  return detail::express<"searchsorted", ShapeOf<Values>, int>(
      detail::untyped::searchsorted(sorted.value(), values.value(), options.right), sorted, values);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/sorting-inl.hpp>
#endif
