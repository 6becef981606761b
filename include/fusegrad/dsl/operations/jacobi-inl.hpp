// Eigenvalues and singular values, both by Hestenes's one-sided Jacobi method: rotate pairs of rows until all are
// orthogonal. It has no branches, so the matrices of a stack run in step.
#pragma once

#include <bit>
#include <fusegrad/dsl/operations/decompositions.hpp>
#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/dsl/operations/small_matrices.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {
namespace jacobi {

using namespace dense;  // NOLINT(*-using-namespace)

/// Unrolled if the first state is a stack of small matrices, and otherwise a loop.
inline Values repeat(std::int64_t count, Values states, const std::function<Values(const Values&)>& step) {
  if (std::max(length_of(states[0], 1), length_of(states[0], 2)) > most_unrolled) {
    const auto body = [&](const Values& now, const Values& /*slices*/) { return Scanned{step(now), {}}; };
    return scan(states, {}, scalar(count, ElementType::int64), body).states;
  }
  for (std::int64_t i = 0; i < count; ++i) states = step(states);
  return states;
}

/// The rotation that makes the rows of `a` and `b` orthogonal, by the smaller of the two angles.
inline std::pair<Value, Value> cosine_and_sine(const Value& a, const Value& b) {
  const Value overlap = 2 * sum(a * b, 2);
  const Value gap = sum(b * b, 2) - sum(a * a, 2);
  const Value scale = maximum(abs(overlap), abs(gap));  // the squares below could vanish
  const Value y = overlap / scale;
  const Value x = gap / scale;
  const Value tangent = where(equal(overlap, 0), 0, where(x < 0, -y, y) / (abs(x) + sqrt((x * x) + (y * y))));
  const Value cosine = 1 / sqrt(1 + (tangent * tangent));
  return {cosine, cosine * tangent};
}

/// One round of a tournament: row i meets row n - 1 - i, and then all move on by one, except the first of an even
/// number. Each of the `matrices` gets the rotations that suit the first.
inline Values play_round(const Values& matrices) {
  const std::int64_t n = length_of(matrices[0], 1);
  const std::int64_t pairs = n / 2;
  const auto upper = [&](const Value& x) { return ir::slice(x, 1, 0, pairs); };
  const auto lower = [&](const Value& x) { return ir::flip(ir::slice(x, 1, n - pairs, pairs), 1); };
  const auto [c, s] = cosine_and_sine(upper(matrices[0]), lower(matrices[0]));
  Values next;
  for (const Value& x : matrices) {
    Values rows{(c * upper(x)) - (s * lower(x)), ir::flip((s * upper(x)) + (c * lower(x)), 1)};
    if (n % 2 == 1) rows.insert(rows.begin() + 1, row(x, pairs));
    const Value rotated = ir::concat(std::move(rows), 1);
    const std::int64_t first = 1 - (n % 2);
    rows = {row(rotated, n - 1)};
    if (first == 1) rows.insert(rows.begin(), row(rotated, 0));
    if (n > 2) rows.push_back(ir::slice(rotated, 1, first, n - 1 - first));
    next.push_back(ir::concat(std::move(rows), 1));
  }
  return next;
}

struct Rotated {
  Value rows;  ///< `rotation` times the matrix.
  Value rotation;
};

/// Convergence is quadratic, so a double needs few more sweeps than a float.
inline Rotated orthogonalize(const Value& a) {
  const std::int64_t n = length_of(a, 1);
  const Value identity = identity_like(ir::constant(0.0, {{a->shape()[0], n, n}, a->element()}));
  if (n == 1) return {a, identity};
  const auto bits = static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(n)));
  const std::int64_t for_floats = n == 2 ? 2 : n <= most_unrolled ? n + 2 : 4 + (3 * bits);
  const std::int64_t sweeps = for_floats + (a->element() == ElementType::float64 ? n / 8 + 1 : 0);
  const Values done = repeat(sweeps * (n - 1 + (n % 2)), {a, identity}, play_round);
  return {done[0], done[1]};
}

/// The largest magnitude in each matrix, to divide by so that no square overflows. NaN if that is not finite.
inline Value scale_of(const Value& a) {
  const Value peak = ir::reduce(ir::Reduction::max, abs(a), {1, 2});
  return where(equal(peak, 0), 1, where(peak < infinity, peak, no_answer));
}

/// The permutation matrix that puts a column of `keys` in ascending order.
inline Value sorter(const Value& keys) {
  const Value across = ir::transpose(keys);
  const Value precedes = where(numbers(keys, 1) < numbers(across, 2), equal(across < keys, 0), keys < across);
  return ir::cast(equal(sum(ir::cast(precedes, ElementType::int32), 1), numbers(keys, 1)), keys->element());
}

/// For each row, what to multiply by so that its largest element is positive.
inline Value signs_of(const Value& rows) {
  return where(line_at(rows, first_largest(abs(rows), 2), 2) < 0, -1, ir::constant_like(column(rows, 0), 1));
}

inline Value length(const Value& rows) { return sqrt(sum(rows * rows, 2)); }

/// Gram-Schmidt on rows that are orthogonal already, unless they are nothing but rounding errors. Such a row gives way
/// to the axis that the rows before it cover least.
inline Value orthonormal(const Value& given) {
  const std::int64_t n = length_of(given, 1);
  const auto step = [&](const Values& now) {
    const Value& basis = now[0];
    const auto rest_of = [&](const Value& x) { return x - sum(sum(basis * x, 2) * basis, 1); };
    const Value own = row(now[1], 0) / scale_of(row(now[1], 0));
    const Value rest = rest_of(own);
    const Value axis = ir::cast(equal(numbers(basis, 2), first_largest(-sum(basis * basis, 1), 2)), given->element());
    const Value chosen = rest_of(where(length(rest) < 0.5, rest_of(axis), rest));
    const auto shifted_in = [&](const Value& queue) {
      return n == 1 ? chosen / length(chosen) : ir::concat({ir::slice(queue, 1, 1, n - 1), chosen / length(chosen)}, 1);
    };
    return Values{shifted_in(basis), shifted_in(now[1])};
  };
  return repeat(n, {ir::constant_like(given, 0), given}, step)[0];
}

// Vectors are columns in these results, and values a row.

inline Spectrum eigenpairs(const Value& a) {
  const Value scale = scale_of(a);
  const Value unit = a / scale;
  // The shift makes all eigenvalues positive, so that no two of them have the same square.
  const Value shift = 1.25 * ir::reduce(ir::Reduction::max, sum(abs(unit), 2), {1});
  const Value rotated = orthogonalize(where(on_diagonal(a), unit + shift, unit)).rotation;
  const Value vectors = rotated * (signs_of(rotated) / length(rotated));
  const Value values = sum(product(vectors, unit) * vectors, 2);
  const Value order = sorter(values);
  const Value sorted = where(equal(scale, scale), ir::transpose(product(order, vectors)), no_answer);
  return {sorted, ir::transpose(product(order, values)) * scale, sorted};
}

/// `a` has no more columns than rows.
inline Spectrum singular_triples(const Value& a, bool full_matrices) {
  const Value scale = scale_of(a);
  const auto [rows, rotation] = orthogonalize(ir::transpose(a / scale));
  const Value peaks = ir::reduce(ir::Reduction::max, abs(rows), {2});
  const Value values = peaks * length(rows / where(equal(peaks, 0), 1, peaks)) / length(rotation);
  const Value order = sorter(-values);
  const Value signed_order = order * ir::transpose(signs_of(rotation) / length(rotation));
  const Size extra = full_matrices ? a->shape()[1] - a->shape()[2] : 0;
  return {ir::transpose(orthonormal(ir::pad(product(signed_order, rows), 1, 0, extra))),
          ir::transpose(product(order, values)) * scale,
          where(equal(scale, scale), ir::transpose(product(signed_order, rotation)), no_answer)};
}

/// `skew / gaps` off the diagonal, where `skew` is `transpose(vectors) seed` less its own transpose.
inline Value turning(const Value& vectors, const Value& seed, const Value& gaps) {
  const Value overlaps = product(ir::transpose(vectors), seed);
  return (overlaps - ir::transpose(overlaps)) / where(on_diagonal(gaps), 1, gaps);
}

/// The gradient in the matrix, for the seed of one part of its spectrum.
using Rule = Value (*)(const Spectrum& of, const Value& seed);

struct Rules {
  const char* name;
  Rule left;
  Rule values;
  Rule right;
};

/// Each part has a rule of its own. So the gradient of the values never divides by the gap between two of them.
inline Spectrum with_rules(const Rules& rules, const Value& a, const Spectrum& constant) {
  const auto part = [&](const Value& result, Rule own) {
    const auto rule = [rules, own](const ir::Chain& c) {
      const Spectrum again = with_rules(rules, c.operands[0], {c.operands[1], c.operands[2], c.operands[3]});
      return Values{own(again, c.seed), {}, {}, {}};
    };
    return ir::custom({rules.name, rule}, result, {a, constant.left, constant.values, constant.right});
  };
  return {part(constant.left, rules.left), part(constant.values, rules.values), part(constant.right, rules.right)};
}

/// The left vectors that have a singular value.
inline Value paired(const Spectrum& of, const Value& left) { return ir::slice(left, 2, 0, of.values->shape()[2]); }

inline Value from_core(const Spectrum& of, const Value& core) {
  return product(paired(of, of.left), product(core, ir::transpose(of.right)));
}

inline Value gaps_of_squares(const Value& values) {
  return (values - ir::transpose(values)) * (values + ir::transpose(values));
}

inline Value through_values(const Spectrum& of, const Value& seed) {
  return product(paired(of, of.left) * seed, ir::transpose(of.right));
}

inline Value through_eigenvectors(const Spectrum& of, const Value& seed) {
  return from_core(of, turning(of.right, seed, 2 * (of.values - ir::transpose(of.values))));
}

inline Value through_right(const Spectrum& of, const Value& seed) {
  return from_core(of, ir::transpose(of.values) * turning(of.right, seed, gaps_of_squares(of.values)));
}

inline Value through_left(const Spectrum& of, const Value& seed) {
  const Value u = paired(of, of.left);
  const Value own = paired(of, seed);
  Value gradient = from_core(of, turning(u, own, gaps_of_squares(of.values)) * of.values);
  const std::int64_t k = length_of(u, 2);
  if (length_of(u, 1) == k) return gradient;
  // The vectors also turn out of the space that they span, and take any further ones with them.
  Value outward = own - product(u, product(ir::transpose(u), own));
  if (const std::int64_t extra = length_of(seed, 2) - k; extra > 0)
    outward =
        outward - product(ir::slice(of.left, 2, k, extra), product(ir::transpose(ir::slice(seed, 2, k, extra)), u));
  return gradient + product(outward / of.values, ir::transpose(of.right));
}

/// Gives the parts the leading axes of `a`.
inline Spectrum unstacked(const Spectrum& parts, const Value& a) {
  const auto restored = [&](const Value& x) { return split_axis(x, 0, stack_of(a)); };
  return {restored(parts.left), restored(without_axes(parts.values, {1})), restored(parts.right)};
}

}  // namespace jacobi

FUSEGRAD_FUNC Spectrum eigh(const Value& a) {
  using namespace jacobi;  // NOLINT(*-using-namespace)
  const ir::OriginScope origin("eigh");
  require_squares("eigh", a);
  require_layout(a->shape().back() != 0, "eigh", a, "at least 1 x 1");
  const Value half = 0.5 * as_stack(a);
  const Value symmetric = half + ir::transpose(half);
  const Rules rules{"eigh", through_eigenvectors, through_values, through_eigenvectors};
  return unstacked(with_rules(rules, symmetric, eigenpairs(ir::stop_gradient(symmetric))), a);
}

FUSEGRAD_FUNC Spectrum svd(const Value& a, bool full_matrices) {
  using namespace jacobi;  // NOLINT(*-using-namespace)
  const ir::OriginScope origin("svd");
  const auto is_fixed = [](Size size) { return size.is_fixed() && size != 0; };
  require_layout(a->rank() >= 2 && std::ranges::all_of(std::span(a->shape()).last(2), is_fixed), "svd", a,
                 "[..., m, n], for fixed sizes of at least 1");
  const auto [fewer, more] = std::minmax({length_of(a, a->rank() - 2), length_of(a, a->rank() - 1)});
  require_few_rows(full_matrices ? "svd with full_matrices" : "svd", a, full_matrices ? more : fewer);
  const bool is_wide = a->shape().back() != fewer;
  const Value tall = is_wide ? ir::transpose(as_stack(a)) : as_stack(a);
  Spectrum parts = with_rules({"svd", through_left, through_values, through_right}, tall,
                              singular_triples(ir::stop_gradient(tall), full_matrices));
  if (is_wide) std::swap(parts.left, parts.right);
  return unstacked(parts, a);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
