// An MLP in which every operand of a matmul is clamped to a small whole number, so that all precisions agree exactly
// with the host.
#pragma once

#include "harness.hpp"

namespace harness {

inline Value clamp(const Value& x) {
  return ir::map(ir::Arithmetic::minimum,
                 {ir::map(ir::Arithmetic::maximum, {x, ir::constant_like(x, -3)}), ir::constant_like(x, 3)});
}

/// Forward, and a backward pass of the usual form, with every gradient as an output.
inline void add_network(Case& c, const std::vector<std::int64_t>& widths, fg::Size rows = batch,
                        ElementType real = ElementType::float32) {
  std::vector<Value> inputs{c.input({rows, widths[0]}, real)};
  std::vector<Value> weights;
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    weights.push_back(c.input({widths[layer], widths[layer - 1]}, real));
    inputs.push_back(clamp(ir::matmul(inputs.back(), ir::transpose(weights.back())) + c.input({widths[layer]}, real)));
  }
  Value delta = clamp(inputs.back() - c.input({rows, widths.back()}, real));
  c.output(sum(delta * delta, {0, 1}));
  for (std::size_t layer = weights.size(); layer-- > 0;) {
    const Value& x = inputs[layer];
    c.output(ir::matmul(ir::transpose(delta), x));
    c.output(sum(delta, {0}));
    const Value zero = ir::constant_like(x, 0);
    delta = ir::select(ir::map(ir::Arithmetic::less_equal, {x, zero}), zero, clamp(ir::matmul(delta, weights[layer])));
  }
}

}  // namespace harness
