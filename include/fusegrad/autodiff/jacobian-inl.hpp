#pragma once

#include <fusegrad/autodiff/forward.hpp>
#include <fusegrad/autodiff/jacobian.hpp>
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/autodiff/rows.hpp>
#include <fusegrad/autodiff/vectorize.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

FUSEGRAD_FUNC ir::Value jacobian(const ir::Value& y, const ir::Value& x, bool by_row) {
  if (by_row && (y->rank() == 0 || x->rank() == 0 || y->shape()[0] != x->shape()[0])) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("batch_jacobian: {} and {} differ in their first axis",
                                                       to_string(y->shape()), to_string(x->shape())));
  }
  const std::size_t shared = by_row ? 1 : 0;
  const Size rows = by_row ? y->shape()[0] : 1;
  const auto y_axes = std::span(y->shape()).subspan(shared);
  const auto x_axes = std::span(x->shape()).subspan(shared);
  const Size outputs = element_count(y_axes);
  const Size inputs = element_count(x_axes);
  Dims shape = y->shape();
  shape.insert(shape.end(), x_axes.begin(), x_axes.end());

  const bool forward = std::pair(inputs.degree(), inputs.factor()) <= std::pair(outputs.degree(), outputs.factor());
  const ir::Value& start = forward ? x : y;
  const Seed seed{start, ir::constant_like(start, 0)};
  const ir::Value one_lane =
      forward ? push_forward(std::span(&seed, 1), y) : pull_back(std::span(&seed, 1), std::span(&x, 1)).front();
  if (!one_lane) return ir::constant(0.0, {std::move(shape), x->element()});
  if (by_row && !rules::keeps_rows_apart(std::span(&one_lane, 1), seed.derivative, rows)) {
    throw Error(ErrorCode::not_differentiable,
                "batch_jacobian, batch_hessian: the rows interact, as they do in a reduction over the batch or a batch "
                "norm in training: use jacobian or hessian, or evaluation mode");
  }

  const Size lanes = forward ? inputs : outputs;
  rules::Vectorizer vectorize(lanes);
  vectorize.replace(seed.derivative, rules::unit_vectors(start, rows, lanes));
  const ir::Value stack = ir::reshape(vectorize(one_lane), {lanes, rows, forward ? outputs : inputs});
  const ir::Value blocks = forward ? ir::transpose(stack, {1, 2, 0}) : ir::transpose(stack, {1, 0, 2});
  return ir::cast(ir::reshape(blocks, std::move(shape)), x->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff
