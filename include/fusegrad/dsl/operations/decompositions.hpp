// Determinants, inverses, eigenvalues and singular values, for stacks of small matrices. A matrix that has no answer
// gives NaN in all of its own result, and leaves the rest of its stack alone.
#pragma once

#include <algorithm>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/linear_algebra.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

template <Expression Values, Expression Vectors>
struct Eigenpairs {
  Values values;    ///< In ascending order.
  Vectors vectors;  ///< One in each column.
};

/// `u diag(s) vh`.
template <Expression U, Expression S, Expression Vh>
struct Svd {
  U u;
  S s;  ///< In descending order.
  Vh vh;
};

/// A template argument, since it decides the shapes of the results.
struct SvdOptions {
  bool full_matrices = true;  ///< Off, there are only as many vectors as singular values.
};

namespace detail {
namespace untyped {

/// The matrices `left diag(values) transpose(right)`.
struct Spectrum {
  ir::Value left;
  ir::Value values;
  ir::Value right;
};

FUSEGRAD_FUNC ir::Value det(const ir::Value& a);
FUSEGRAD_FUNC ir::Value inverse(const ir::Value& a);
FUSEGRAD_FUNC Spectrum eigh(const ir::Value& a);
FUSEGRAD_FUNC Spectrum svd(const ir::Value& a, bool full_matrices);

}  // namespace untyped

namespace rule {

/// Replaces the last two axes by those that the letters name: 'm' for the rows, 'n' for the columns, and 'k' for the
/// fewer of the two.
template <Name letters>
struct PerMatrix {
  static constexpr Extents of(const Extents& a) {
    if (a.rank < 2) return unknown_extents;
    const Extent& m = a[a.rank - 2];
    const Extent& n = a[a.rank - 1];
    const Extent k = m.is_number() && n.is_number() ? Extent{std::min(m.size, n.size)} : any_extent;
    Extents result = leading(a, a.rank - 2);
    for (const char letter : letters.view()) result.push_back(letter == 'm' ? m : letter == 'n' ? n : k);
    return result;
  }
};

}  // namespace rule

template <Name letters, Expression A>
using PerMatrix = Tensor<ShapeBy<rule::PerMatrix<letters>, ShapeOf<A>>, ElementOf<A>>;

template <Expression A>
constexpr void require_real_squares() {
  static_assert(Real<ElementOf<A>>, "the matrices must be float or double");
  static_assert(fits<rule::Square, ShapeOf<A>>, "the matrices must be [..., n, n]");
}

}  // namespace detail

/// Its derivatives are right at singular matrices too.
template <Expression A>
auto det(const A& a, FUSEGRAD_CALLER) {
  detail::require_real_squares<A>();
  return detail::express<"det", ShapeOf<detail::PerMatrix<"", A>>, ElementOf<A>>(detail::untyped::det(a.value()), a);
}

template <Expression A>
auto inverse(const A& a, FUSEGRAD_CALLER) {
  detail::require_real_squares<A>();
  return detail::express<"inverse", ShapeOf<A>, ElementOf<A>>(detail::untyped::inverse(a.value()), a);
}

/// Of the mean of `a` and its transpose. The largest element of each vector is positive.
template <Expression A>
auto eigh(const A& a, FUSEGRAD_CALLER) {
  detail::require_real_squares<A>();
  using Values = detail::PerMatrix<"n", A>;
  using Vectors = typename A::Plain;
  const detail::untyped::Spectrum spectrum = detail::untyped::eigh(a.value());
  return Eigenpairs<Values, Vectors>{Values(spectrum.values), Vectors(spectrum.right)};
}

template <SvdOptions options = SvdOptions{}, Expression A>
auto svd(const A& a, FUSEGRAD_CALLER) {
  static_assert(Real<ElementOf<A>>, "svd: the matrices must be float or double");
  static_assert(detail::fits<detail::rule::PerMatrix<"k">, ShapeOf<A>>, "svd: the matrices must be [..., m, n]");
  using U = std::conditional_t<options.full_matrices, detail::PerMatrix<"mm", A>, detail::PerMatrix<"mk", A>>;
  using S = detail::PerMatrix<"k", A>;
  using Vh = std::conditional_t<options.full_matrices, detail::PerMatrix<"nn", A>, detail::PerMatrix<"kn", A>>;
  const detail::untyped::Spectrum spectrum = detail::untyped::svd(a.value(), options.full_matrices);
  return Svd<U, S, Vh>{U(spectrum.left), S(spectrum.values), Vh(ir::transpose(spectrum.right))};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/elimination-inl.hpp>
#include <fusegrad/dsl/operations/jacobi-inl.hpp>
#endif
