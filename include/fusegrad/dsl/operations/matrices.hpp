// Parts of matrices, and the cross product. A matrix is the last two axes of a tensor. An `offset` counts diagonals
// upwards from the main one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value triangle(bool lower, const ir::Value& x, std::int64_t offset);
FUSEGRAD_FUNC ir::Value diagonal(const ir::Value& x, std::int64_t offset);
FUSEGRAD_FUNC ir::Value diag_embed(const ir::Value& x, std::int64_t offset);
FUSEGRAD_FUNC ir::Value diag(const ir::Value& x, std::int64_t offset);
FUSEGRAD_FUNC ir::Value cross(const ir::Value& a, const ir::Value& b, std::int64_t axis);

}  // namespace untyped

constexpr std::int64_t diagonal_length(std::int64_t rows, std::int64_t columns, std::int64_t offset) {
  return std::max<std::int64_t>(offset < 0 ? std::min(rows + offset, columns) : std::min(rows, columns - offset), 0);
}

namespace rule {

struct Diagonal {
  static constexpr Extents of(const Extents& x, Numbers offset) {
    if (x.rank < 2) return unknown_extents;
    const Extent& rows = x[x.rank - 2];
    const Extent& columns = x[x.rank - 1];
    const Extent length = rows.is_number() && columns.is_number()
                              ? Extent{diagonal_length(rows.size, columns.size, offset[0])}
                          : rows.kind == columns.kind && rows == columns && offset[0] == 0 ? rows
                                                                                           : any_extent;
    return splice(x, x.rank - 2, x.rank, {length});
  }
};

struct DiagEmbed {
  static constexpr Extents of(const Extents& x, Numbers offset) {
    if (x.rank == 0) return unknown_extents;
    const Extent size = plus(x[x.rank - 1], {std::max(offset[0], -offset[0])});
    return splice(x, x.rank - 1, x.rank, {size, size});
  }
};

struct Diag {
  static constexpr Extents of(const Extents& x, Numbers offset) {
    return x.rank == 1 ? DiagEmbed::of(x, offset) : x.rank == 2 ? Diagonal::of(x, offset) : unknown_extents;
  }
};

struct Cross {
  static constexpr Extents of(const Extents& a, const Extents& b, Numbers at) {
    const auto has_three = [&](const Extents& x) {
      const std::size_t axis = axis_index(at[0], x.rank);
      return axis < x.rank && (!x[axis].is_number() || x[axis].is(3));
    };
    return has_three(a) && has_three(b) && (at[0] < 0 || a.rank == b.rank) ? Broadcast::of(a, b) : unknown_extents;
  }
};

}  // namespace rule

template <ShapeType S>
constexpr void require_matrices() {
  static_assert(fits<rule::Along, S, At<-2>>, "this function takes matrices, and the tensor has fewer than two axes");
}

}  // namespace detail

/// `x` with zeros above a diagonal.
template <Expression X>
auto tril(const X& x, std::int64_t offset = 0, FUSEGRAD_CALLER) {
  detail::require_matrices<ShapeOf<X>>();
  return detail::express<"tril", ShapeOf<X>, ElementOf<X>>(detail::untyped::triangle(true, x.value(), offset), x);
}

/// `x` with zeros below a diagonal.
template <Expression X>
auto triu(const X& x, std::int64_t offset = 0, FUSEGRAD_CALLER) {
  detail::require_matrices<ShapeOf<X>>();
  return detail::express<"triu", ShapeOf<X>, ElementOf<X>>(detail::untyped::triangle(false, x.value(), offset), x);
}

/// From matrices to vectors.
template <std::int64_t offset = 0, Expression X>
auto diagonal(const X& x, FUSEGRAD_CALLER) {
  detail::require_matrices<ShapeOf<X>>();
  return detail::express<"diagonal", detail::ShapeBy<detail::rule::Diagonal, ShapeOf<X>, detail::At<offset>>,
                         ElementOf<X>>(detail::untyped::diagonal(x.value(), offset), x);
}

/// From vectors to square matrices.
template <std::int64_t offset = 0, Expression X>
auto diag_embed(const X& x, FUSEGRAD_CALLER) {
  detail::require_axis<-1, ShapeOf<X>>();
  return detail::express<"diag_embed", detail::ShapeBy<detail::rule::DiagEmbed, ShapeOf<X>, detail::At<offset>>,
                         ElementOf<X>>(detail::untyped::diag_embed(x.value(), offset), x);
}

/// From one vector to a matrix, or from one matrix to a vector.
template <std::int64_t offset = 0, Expression X>
auto diag(const X& x, FUSEGRAD_CALLER) {
  static_assert(detail::fits<detail::rule::Diag, ShapeOf<X>, detail::At<offset>>,
                "diag: it takes one vector or one matrix; for stacks, use diag_embed or diagonal");
  return detail::express<"diag", detail::ShapeBy<detail::rule::Diag, ShapeOf<X>, detail::At<offset>>, ElementOf<X>>(
      detail::untyped::diag(x.value(), offset), x);
}

template <Expression X>
auto trace(const X& x, FUSEGRAD_CALLER) {
  return sum<-2, -1>(triu(tril(x)));
}

/// Of vectors of three elements along an axis. The other axes broadcast.
template <int axis = -1, Expression A, Expression B>
auto cross(const A& a, const B& b, FUSEGRAD_CALLER) {
  using Axis = detail::At<axis>;
  detail::require_same_elements<ElementOf<A>, ElementOf<B>>();
  static_assert(detail::fits<detail::rule::Cross, ShapeOf<A>, ShapeOf<B>, Axis>,
                "cross: both operands must have three elements on the axis, and broadcast off it");
  return detail::express<"cross", detail::ShapeBy<detail::rule::Cross, ShapeOf<A>, ShapeOf<B>, Axis>, ElementOf<A>,
                         Axis>(detail::untyped::cross(a.value(), b.value(), axis), a, b);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/matrices-inl.hpp>
#endif
