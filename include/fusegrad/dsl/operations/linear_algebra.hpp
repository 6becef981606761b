// Linear systems and factors, for stacks of small matrices. A matrix that has no answer gives NaN in all of its own
// result, and leaves the rest of its stack alone.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/tensor.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Which part of a matrix is read. The rest counts as zeros.
enum class Triangle : std::uint8_t { both, lower, upper };

namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value eye(Size size, ElementType element);
FUSEGRAD_FUNC ir::Value solve(const ir::Value& a, const ir::Value& b, Triangle read);
FUSEGRAD_FUNC ir::Value cholesky(const ir::Value& a);

}  // namespace untyped

namespace rule {

struct Square {
  static constexpr Extents of(const Extents& a) {
    return a.rank >= 2 && a[a.rank - 1] == a[a.rank - 2] ? a : unknown_extents;
  }
};

struct Solve {
  static constexpr Extents of(const Extents& a, const Extents& b) {
    const std::size_t own = b.rank < a.rank ? 1 : 2;
    if (!Square::of(a).known || b.rank == 0 || b[b.rank - own] != a[a.rank - 1]) return unknown_extents;
    const Extents stack = Broadcast::of(leading(a, a.rank - 2), leading(b, b.rank - own));
    return stack.known ? splice(b, 0, b.rank - own, stack) : stack;
  }
};

}  // namespace rule
}  // namespace detail

/// The identity matrix. `size` is a number, `dyn` or a `dim`.
template <auto size, Element T = float>
auto eye(const Sizes& sizes = {}, FUSEGRAD_CALLER) {
  using S = detail::Canonical<Shape<size, size>>;
  return detail::express<"eye", S, T>(
      detail::untyped::eye(sizes.resolve(Shape<size>::value).front(), element_type_of<T>));
}

/// The `x` for which `a x = b`, by elimination with partial pivoting. `a` is [..., n, n]. `b` holds vectors [..., n] if
/// it has fewer axes than `a`, and otherwise matrices [..., n, k]. Leading axes broadcast.
template <Expression A, Expression B>
auto solve(const A& a, const B& b, Triangle read = Triangle::both, FUSEGRAD_CALLER) {
  static_assert(Real<ElementOf<A>>, "solve: the matrices must be float or double");
  detail::require_same_elements<ElementOf<A>, ElementOf<B>>();
  static_assert(detail::fits<detail::rule::Solve, ShapeOf<A>, ShapeOf<B>>,
                "solve: the matrices must be [..., n, n], and the right sides [..., n] or [..., n, k]");
  return detail::express<"solve", detail::ShapeBy<detail::rule::Solve, ShapeOf<A>, ShapeOf<B>>, ElementOf<A>>(
      detail::untyped::solve(a.value(), b.value(), read), a, b);
}

/// The lower triangular `l` for which `l transpose(l)` is the mean of `a` and its transpose, which must be positive
/// definite.
template <Expression A>
auto cholesky(const A& a, FUSEGRAD_CALLER) {
  static_assert(Real<ElementOf<A>>, "cholesky: the matrices must be float or double");
  static_assert(detail::fits<detail::rule::Square, ShapeOf<A>>, "cholesky: the matrices must be [..., n, n]");
  return detail::express<"cholesky", ShapeOf<A>, ElementOf<A>>(detail::untyped::cholesky(a.value()), a);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/linear_algebra-inl.hpp>
#endif
