// Rewrites what no schedule computes directly: medians, scatters of reals, and matmuls of bytes.
#pragma once

#include <cmath>
#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/order.hpp>
#include <limits>
#include <numeric>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace expansion {

using ir::Value;
constexpr double infinity = std::numeric_limits<double>::infinity();

inline Value number(ir::Scalar value, ElementType element) { return ir::constant(value, {{}, element}); }

/// floor(log2 |x|).
inline Value exponent_of(const Value& x) {
  static const auto logb = std::make_shared<const ir::Elementwise>(
      ir::Elementwise{.name = "logb", .opencl_real = "logb({0})", .host_real = [](std::span<const double> a) {
                        return std::logb(a[0]);
                      }});
  return ir::map(logb, {x});
}

/// x * 2^power, exactly.
inline Value shifted(const Value& x, const Value& power) {
  static const auto ldexp = std::make_shared<const ir::Elementwise>(
      ir::Elementwise{.name = "ldexp",
                      .opencl_real = "ldexp({0}, convert_int{N}(clamp({1}, ({T})-2200, ({T})2200)))",
                      .host_real = [](std::span<const double> a) {
                        return std::ldexp(a[0], static_cast<int>(std::clamp(a[1], -2200.0, 2200.0)));
                      }});
  return ir::map(ldexp, {x, power});
}

/// Sums reals as 64-bit integers, which atomics add to the same result in any order. Each destination has its own
/// scale, set by its largest term, with just enough bits above that for the number of terms. Each term therefore keeps
/// at least 31 bits below the largest, or twice that for doubles, which is more than in a running sum.
inline Value scatter_reals(const Value& indices, const Value& x, std::size_t axis, Size size) {
  using enum ElementType;
  const ElementType real = x->element();
  const auto r = [&](double value) { return number(value, real); };
  const auto i = [](std::int64_t value) { return number(value, int64); };
  const auto add_up = [&](const Value& terms) { return ir::scatter(ir::Reduction::sum, indices, terms, axis, size); };
  const auto is_finite = [](const Value& exponent) { return ir::less(exponent, number(infinity, int32)); };

  const Value exponents = ir::cast(ir::select(ir::equal(x, x), exponent_of(x), r(infinity)), int32);
  const Value largest = ir::scatter(ir::Reduction::max, indices, exponents, axis, size);
  const Value bits = r(60) - exponent_of(ir::size_of(x->shape()[axis], real) + r(1));
  const Value own_largest = ir::gather(largest, indices, axis);
  const Value scaled = shifted(x, bits - ir::cast(own_largest, real));
  const Value whole = ir::cast(scaled, int64);

  // Where a term is not finite, the two halves of the sum count the two infinities instead. A NaN counts as both.
  constexpr std::int64_t upper = std::int64_t{1} << 32;
  const Value votes =
      ir::select(ir::less(x, r(infinity)), i(0), i(1)) + ir::select(ir::less(r(-infinity), x), i(0), i(upper));
  const Value sums = add_up(ir::select(is_finite(own_largest), whole, votes));
  const Value verdict = ir::select(ir::cast(ir::cast(sums, uint32), boolean), r(infinity), r(0)) +
                        ir::select(ir::less(sums, i(upper)), r(0), r(-infinity));

  Value total = ir::cast(sums, real);
  if (real == float64) {
    const Value fractions = ir::cast(shifted(scaled - ir::cast(whole, real), bits), int64);
    total = total + shifted(ir::cast(add_up(fractions), real), -bits);
  }
  return ir::select(is_finite(largest), shifted(total, ir::cast(largest, real) - bits), verdict);
}

inline Value magnitude(const Value& x) { return ir::map(ir::Arithmetic::maximum, {x, -x}); }

/// The magnitude of a factor, at its largest along the short axes from `axis` on that the `other` factor lacks.
inline Value largest_factor(const Value& factor, const Dims& other, std::size_t axis) {
  constexpr std::int64_t short_axis = 16;
  if (axis == other.size()) return magnitude(factor);
  const Size length = factor->shape()[axis];
  if (other[axis] != 1 || !length.at_most(short_axis) || length == 0) return largest_factor(factor, other, axis + 1);
  Value largest;
  for (std::int64_t i = 0; i < length.factor(); ++i) {
    const Value own = largest_factor(ir::slice(factor, axis, i, 1), other, axis + 1);
    largest = largest ? ir::map(ir::Arithmetic::maximum, {largest, own}) : own;
  }
  return largest;
}

/// For each position on the axes before `axis`. The terms of an outer product, such as a gradient times the weights of
/// a cell's corners, need not all be computed for that. They are reduced as columns, which is how a grid's levels lie
/// in its gradient.
inline Value largest_magnitude(const Value& x, std::size_t axis) {
  const ir::Node& product = without_reshapes(*x);
  Dims shape(x->rank(), 1);
  std::ranges::copy(std::span(x->shape()).first(axis), shape.begin());
  const bool is_outer_product =
      ir::applies(product, ir::Arithmetic::multiply) && product.rank() > axis &&
      std::ranges::equal(std::span(product.shape()).first(axis), std::span(shape).first(axis)) &&
      std::ranges::all_of(product.operands, [](const Value& factor) { return factor->is<ir::op::Broadcast>(); });
  Value terms = magnitude(x);
  if (is_outer_product) {
    const Value& a = product.operands[0]->operands[0];
    const Value& b = product.operands[1]->operands[0];
    terms = largest_factor(a, b->shape(), axis) * largest_factor(b, a->shape(), axis);
  }
  const Size outer = element_count(std::span(terms->shape()).first(axis));
  const Value rows = ir::reshape(terms, {outer, element_count(std::span(terms->shape()).subspan(axis))});
  Dims kept(terms->shape().begin(), std::next(terms->shape().begin(), static_cast<std::ptrdiff_t>(axis)));
  kept.resize(x->rank(), 1);
  return ir::reshape(ir::reduce(ir::Reduction::max, ir::transpose(rows), {0}), kept);
}

/// Like `scatter_reals`, with one scale for many destinations, which saves two of the three scattered accesses.
inline Value scatter_coarsely(const Value& indices, const Value& x, std::size_t axis, Size size) {
  const auto r = [](double value) { return number(value, ElementType::float32); };
  const Value largest = largest_magnitude(x, axis);
  const Value bits = r(60) - exponent_of(ir::size_of(x->shape()[axis], ElementType::float32) + r(1));
  const Value power = ir::map(ir::Arithmetic::minimum, {bits - exponent_of(largest), r(126)});
  const Value terms = ir::cast(x * shifted(r(1), power), ElementType::int64);
  const Value sums = ir::cast(ir::scatter(ir::Reduction::sum, indices, terms, axis, size), ElementType::float32);
  return sums * (shifted(r(1), -power) + (largest - largest));  // NOLINT(*-redundant-*): NaN unless it is finite
}

/// Atomics find only the maximum of 32-bit integers. Wider keys take a scatter for each half.
inline Value largest_keys(const Value& indices, const Value& keys, std::size_t axis, Size size) {
  using enum ElementType;
  if (keys->element() == int32) return ir::scatter(ir::Reduction::max, indices, keys, axis, size);
  const Value unit = number(std::int64_t{1} << 32, int64);
  const Value low = ir::cast(keys, uint32);
  const Value high = ir::cast((keys - ir::cast(low, int64)) / unit, int32);
  const Value best_high = largest_keys(indices, high, axis, size);
  const Value competes = ir::equal(high, ir::gather(best_high, indices, axis));
  const Value best_low =
      largest_keys(indices, ir::order_key(ir::select(competes, low, number(0.0, uint32))), axis, size);
  return (ir::cast(best_high, int64) * unit) + ir::cast(ir::from_order_key(best_low, uint32), int64);
}

inline Value scatter_extreme(ir::Reduction kind, const Value& indices, const Value& x, std::size_t axis, Size size) {
  const ElementType element = x->element();
  if (kind == ir::Reduction::min) {
    const auto reversed = [&](const Value& y) {
      return is_real(element) ? number(0.0, element) - y : ir::reverse_order(y);
    };
    return reversed(scatter_extreme(ir::Reduction::max, indices, reversed(x), axis, size));
  }
  const Value of_nothing = ir::order_key(ir::order::lowest(element));
  const Value keys = largest_keys(indices, ir::order_key(x), axis, size);
  return ir::from_order_key(element == ElementType::int32 ? keys : ir::map(ir::Arithmetic::maximum, {keys, of_nothing}),
                            element);
}

/// Atomics need integers of at least 32 bits. A target that scatters in order needs none, and adds floats as doubles.
inline Value scatter(const ir::op::Scatter& op, const Value& indices, const Value& x, Size size, bool in_order) {
  if (op.kind != ir::Reduction::sum) return scatter_extreme(op.kind, indices, x, op.axis, size);
  if (is_real(x->element())) {
    if (in_order && x->element() == ElementType::float32)
      return ir::cast(ir::scatter(op.kind, indices, ir::cast(x, ElementType::float64), op.axis, size), x->element());
    const bool coarse = op.grain == ir::Grain::coarse && x->element() == ElementType::float32;
    return (coarse ? scatter_coarsely : scatter_reals)(indices, x, op.axis, size);
  }
  const Value terms = bytes_of(x->element()) < 4 ? ir::cast(x, ElementType::int32) : x;
  return ir::cast(ir::scatter(op.kind, indices, terms, op.axis, size), x->element());
}

/// The largest of the `candidates` [rows, 1, columns, any] that at most half of the other elements of `x`
/// [rows, n, columns, 1] lie below.
inline Value best_candidate(const Value& x, const Value& candidates) {
  constexpr ElementType counter = ElementType::uint32;
  const Value below = ir::reduce(ir::Reduction::sum, ir::cast(ir::less(x, candidates), counter), {1});
  const Value rank = (ir::size_of(x->shape()[1], counter) - number(1.0, counter)) / number(2.0, counter);
  const Value lowest = number(ir::identity_of(ir::Reduction::max, x->element()), x->element());
  return ir::reduce(ir::Reduction::max, ir::select(ir::less(rank, below), lowest, candidates), {3});
}

/// A short row tries each of its elements as the median. A long row finds four bits of it in each pass over the row.
inline Value median(const Value& source, const Domain& domain) {
  constexpr std::int64_t short_row = 128;
  const Value x = ir::reshape(source, {domain.m, domain.k, domain.n, 1});
  if (domain.k.at_most(short_row)) return best_candidate(x, ir::transpose(x, {0, 3, 2, 1}));

  const ElementType element = x->element();
  const Value keys = ir::order_key(x);
  const ElementType key = keys->element();
  Value found = ir::constant(-infinity, {{domain.m, 1, domain.n, 1}, key});
  for (std::int64_t shift = (8 * bytes_of(key)) - 4; shift >= 0; shift -= 4) {
    found = best_candidate(keys, found + (ir::iota(16, key) * number(std::int64_t{1} << shift, key)));
  }
  if (!is_real(element)) return ir::from_order_key(found, element);
  const Value largest = ir::reduce(ir::Reduction::max, x, {1});  // NaN if there is one
  return ir::select(ir::equal(largest, largest), ir::from_order_key(found, element), largest);
}

}  // namespace expansion

inline AnalyzedGraph expand(const AnalyzedGraph& graph, const TargetInfo& target) {
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (const auto* scatter = old->as<ir::op::Scatter>(); accumulates(*old)) {
      return expansion::scatter(*scatter, operands[0], operands[1], old->shape()[scatter->axis],
                                target.scatters_in_order());
    }
    if (const auto* reduce = old->as<ir::op::Reduce>(); reduce != nullptr && reduce->kind == ir::Reduction::median) {
      return ir::reshape(expansion::median(operands[0], domain_of(*old)), old->shape());
    }
    if (old->is<ir::op::Matmul>() && bytes_of(old->element()) == 1) {  // its sums must wrap before anything reads them
      for (ir::Value& operand : operands) operand = ir::cast(operand, ElementType::uint32);
      return ir::cast(ir::matmul(operands[0], operands[1]), old->element());
    }
    return with_operands(old, std::move(operands));
  });
}

/// Gives each scatter a third operand of its own: the tensor that it adds to, in place.
inline AnalyzedGraph init_scatters(const AnalyzedGraph& graph) {
  return rewrite(graph, [](const ir::Value& old, std::vector<ir::Value> operands) {
    if (const auto* scatter = old->as<ir::op::Scatter>(); accumulates(*old)) {
      operands.push_back(ir::constant(ir::identity_of(scatter->kind, old->element()), old->type));
    }
    return with_operands(old, std::move(operands));
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
