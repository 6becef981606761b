// The partial derivatives of a product: for each element, the product of the others. Dividing the whole product fails
// at a zero, and a case for zeros has the wrong derivatives, so these only multiply. Only library bodies include this
// file.
#pragma once

#include <fusegrad/autodiff/modes.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/loop.hpp>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {
namespace product {

// Here `x` has three axes, and the products run along the middle one.

using ir::Value;

/// The others of an element are its partner and all the other pairs.
inline Value others_by_pairs(const Value& x) {
  const std::int64_t length = x->shape()[1].factor();
  if (length <= 1) return ir::constant_like(x, 1);
  const Dims shape{x->shape()[0], (length + 1) / 2, 2, x->shape()[2]};
  const Value pairs = ir::reshape(ir::pad(x, 1, 0, length % 2, 1), shape);
  const Value products = ir::slice(pairs, 2, 0, 1) * ir::slice(pairs, 2, 1, 1);
  const Value other_pairs = ir::reshape(others_by_pairs(ir::merge_axes(products, 1)), products->shape());
  return ir::slice(ir::merge_axes(ir::flip(pairs, 2) * other_pairs, 1), 1, 0, length);
}

/// For each element, the product of those before it.
inline Value earlier(const Value& x) {
  const Size length = x->shape()[1];
  const ir::Passed step = ir::step_through(ir::transpose(x, {1, 0, 2}));
  const Value so_far = ir::argument(step.argument->type);
  const ir::LoopParts parts{.states = {{ir::constant_like(so_far, 1), so_far}},
                            .sequences = {step},
                            .nexts = {so_far * step.argument},
                            .outputs = {so_far}};
  const Value loop = ir::loop({.length = length}, ir::size_of(length, ElementType::int32), parts);
  return ir::transpose(ir::result(loop, 1), {1, 0, 2});
}

/// The batch cannot be cut into pairs. A division that sets zeros aside gives the values, and a loop their derivatives.
inline Value others_along_batch(const Value& x) {
  const auto rule = [](const ir::Chain& chain) {
    const Value& at = chain.operands[0];
    const Seed seed{earlier(at) * ir::flip(earlier(ir::flip(at, 1)), 1), chain.seed};
    return pull_back(std::span(&seed, 1), chain.operands);
  };
  const Value is_zero = ir::equal(x, ir::constant_like(x, 0));
  const Value nonzero = ir::select(is_zero, ir::constant_like(x, 1), x);
  const Value zeros = ir::cast(is_zero, ElementType::int32);
  const Value no_other_zero = ir::equal(ir::reduce(ir::Reduction::sum, zeros, {1}), zeros);
  const Value quotient = ir::reduce(ir::Reduction::prod, nonzero, {1}) / nonzero;
  return ir::custom({"product_of_others", rule}, ir::select(no_other_zero, quotient, ir::constant_like(x, 0)), {x});
}

}  // namespace product

inline ir::Value product_of_others(const ir::Value& x, const ir::op::Reduce& reduce) {
  const std::span shape(x->shape());
  const Size length = element_count(shape.subspan(reduce.first, reduce.last - reduce.first));
  const ir::Value lines =
      ir::reshape(x, {element_count(shape.first(reduce.first)), length, element_count(shape.subspan(reduce.last))});
  return ir::reshape(length.is_fixed() ? product::others_by_pairs(lines) : product::others_along_batch(lines),
                     x->shape());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
