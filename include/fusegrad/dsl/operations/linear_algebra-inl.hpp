#pragma once

#include <fusegrad/dsl/operations/linear_algebra.hpp>
#include <fusegrad/dsl/operations/small_matrices.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

// Here a stack of matrices is [rows, columns, stack]. The matrices are too small to fill a vector or a warp, so those
// run along the stack. Each algorithm is unrolled into a step for each column, which acts on whole matrices.
// A step divides at every element rather than once for a column, since that would be a kernel of its own.
namespace stacked {

using dense::no_answer;

inline Value from_matrices(const Value& x) {
  const Dims& shape = x->shape();
  const Size stack = element_count(std::span(shape).first(shape.size() - 2));
  return move_axis(ir::reshape(x, {stack, shape[shape.size() - 2], shape.back()}), 0, 2);
}
inline Value to_shape(const Value& x, const Dims& shape) { return ir::reshape(move_axis(x, 2, 0), shape); }

inline Value row(const Value& x, std::int64_t i) { return ir::slice(x, 0, i, 1); }
inline Value column(const Value& x, std::int64_t j) { return ir::slice(x, 1, j, 1); }
inline Value transposed(const Value& x) { return ir::transpose(x, {1, 0, 2}); }
inline Value positions(const Value& x, std::size_t axis) {
  return Lines("", x, static_cast<std::int64_t>(axis)).positions();
}
/// As a row.
inline Value diagonal(const Value& x) {
  return ir::reduce(ir::Reduction::sum, where(equal(positions(x, 0), positions(x, 1)), x, 0), {0});
}

inline Value part_of(const Value& x, Triangle kept) {
  if (kept == Triangle::both) return x;
  const Value below = positions(x, 0) - positions(x, 1);
  return where(kept == Triangle::lower ? below < 0 : 0 < below, 0, x);
}

/// No `matmul`, whose operands may be rounded to `tf32` or `bf16`.
inline Value product(const Value& a, const Value& b) {
  return without_axes(ir::reduce(ir::Reduction::sum, with_axis(a, 2) * with_axis(b, 0), {1}), {1});
}

/// Row operations that leave the square at the left of `system` upper triangular, but for what is never read again.
inline Value eliminate(Value system) {
  const std::int64_t n = length_of(system, 0);
  const Lines down("solve", system, 0);
  const Value i = down.positions();
  for (std::int64_t k = 0; k + 1 < n; ++k) {
    const auto at = static_cast<double>(k);
    const Value sizes = where(i < at, -1, abs(column(system, k)));
    const Value short_of_peak = sizes < down.reduce(ir::Reduction::max, sizes);
    const Value chosen = down.reduce(ir::Reduction::min, where(short_of_peak, static_cast<double>(n), maximum(i, at)));
    const Value pivots = ir::gather(system, ir::broadcast(chosen, row(system, k)->shape()), 0);
    const Value swapped = where(equal(i, chosen), row(system, k), system);
    const Value leads = where(at < positions(system, 1), column(swapped, k), 0);
    system = where(i < at, system, where(equal(i, at), pivots, swapped - (leads / column(pivots, k) * pivots)));
  }
  return system;
}

inline Value substitute(const Value& a, Value x, Triangle read) {
  const std::int64_t n = length_of(a, 0);
  const Value i = positions(a, 0);
  const Value given = diagonal(a);
  const Value pivots = where(equal(given, 0), no_answer, given);
  const Value unit = a / pivots;
  for (std::int64_t step = 0; step + 1 < n; ++step) {
    const std::int64_t k = read == Triangle::lower ? step : n - 1 - step;
    const auto at = static_cast<double>(k);
    x = where(read == Triangle::lower ? at < i : i < at, x - (column(unit, k) * row(x, k)), x);
  }
  x = x / transposed(pivots);
  // A NaN on the way has reached the row that was found last.
  const Value last = row(x, read == Triangle::lower ? n - 1 : 0);
  return where(equal(last, last), x, no_answer);
}

inline Value solve(const Value& a, const Value& b, Triangle read) {
  Value x;
  if (read == Triangle::both) {
    const Value system = eliminate(ir::concat({a, b}, 1));
    const std::int64_t n = length_of(a, 1);
    x = substitute(ir::slice(system, 1, 0, n), ir::slice(system, 1, n, length_of(b, 1)), Triangle::upper);
  } else {
    x = substitute(a, b, read);
  }
  const auto rule = [read](const ir::Chain& chain) {
    const Triangle other = read == Triangle::lower ? Triangle::upper : Triangle::lower;
    const Value in_b = solve(transposed(chain.operands[0]), chain.seed, read == Triangle::both ? read : other);
    return std::vector{part_of(-product(in_b, transposed(chain.result)), read), in_b};
  };
  return ir::custom({"solve", rule}, x, {a, b});
}

/// `a` is symmetric, and so is each change to it that a derivative stands for.
inline Value cholesky(const Value& a) {
  Value work = a;  // becomes the factor, with each column times its own diagonal element
  for (std::int64_t k = 0; k + 1 < length_of(a, 0); ++k) {
    const Value leads = where(static_cast<double>(k) < positions(a, 1), column(work, k), 0);
    work = work - (leads / row(column(work, k), k) * transposed(column(work, k)));
  }
  const Value pivots = diagonal(work);
  const Value least = ir::reduce(ir::Reduction::min, where(both(0 < pivots, pivots < infinity), pivots, 0), {1});
  const Value factor = where(0 < least, part_of(work / sqrt(pivots), Triangle::lower), no_answer);
  const auto rule = [](const ir::Chain& chain) {
    const Value upper = transposed(chain.result);
    const Value lower = part_of(product(upper, part_of(chain.seed, Triangle::lower)), Triangle::lower);
    const Value halved = where(equal(positions(lower, 0), positions(lower, 1)), 0.5 * lower, lower);
    return std::vector{solve(upper, transposed(solve(upper, halved, Triangle::upper)), Triangle::upper)};
  };
  return ir::custom({"cholesky", rule}, factor, {a});
}

}  // namespace stacked

FUSEGRAD_FUNC Value solve(const Value& a, const Value& b, Triangle read) {
  dense::require_squares("solve", a);
  const bool vectors = b->rank() < a->rank();
  const Value sides = vectors ? with_axis(b, b->rank()) : b;
  const auto fit = [&] {
    if (!sides->shape().back().is_fixed()) throw Error(ErrorCode::shape_mismatch, "the columns cannot be the batch");
    return ir::matmul(a, sides)->shape();
  };
  const Dims shape = within(
      [&] {
        return fmt::format("solve: {} cannot be the right sides for {}", to_string(b->shape()), to_string(a->shape()));
      },
      fit);
  Dims squares = shape;
  squares.back() = a->shape().back();
  Value x = ir::broadcast(sides, shape);
  if (x->count() != 0) {
    x = stacked::solve(stacked::from_matrices(ir::broadcast(a, squares)), stacked::from_matrices(x), read);
    x = stacked::to_shape(x, shape);
  }
  return vectors ? without_axes(x, {shape.size() - 1}) : x;
}

FUSEGRAD_FUNC Value eye(Size size, ElementType element) {
  const Value positions = ir::iota(size, ElementType::int32);
  return ir::cast(equal(with_axis(positions, 1), positions), element);
}

FUSEGRAD_FUNC Value cholesky(const Value& a) {
  dense::require_squares("cholesky", a);
  if (a->count() == 0) return ir::reshape(a, a->shape());
  const Value half = 0.5 * stacked::from_matrices(a);
  return stacked::to_shape(stacked::cholesky(half + stacked::transposed(half)), a->shape());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
