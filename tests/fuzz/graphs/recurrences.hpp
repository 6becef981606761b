// Loops of the forms that single moves would hardly ever give: cells on rows of any width, and grids.
#pragma once

#include "motifs.hpp"

namespace random_graphs {

/// Mixes the columns of each row, and gives it `width` of them.
inline Value mixed(Draw& draw, const Value& x, std::int64_t width) {
  const Value product = ir::matmul(x, draw.weights({x->shape()[1], width}, x->shape()[1]));
  return draw.one_in(2) ? product : product + draw.variable({width}, 0.5);
}

/// One move of a body. Most keep the rows apart.
inline Value cell_move(Draw& draw, const Value& x, std::span<const Value> others) {
  const std::int64_t width = x->shape()[1].factor();
  const Value& other = others[draw.below(others.size())];
  switch (draw.below(10)) {
    case 0:
    case 1: return activation(draw, mixed(draw, x, width));
    case 2: {
      const Value gates = mixed(draw, x, 2 * width);
      return tanh(ir::slice(gates, 1, 0, width)) * (other + ir::slice(gates, 1, width, width));
    }
    case 3: return mixed(draw, activation(draw, mixed(draw, ir::concat({x, other}, 1), draw.between(1, 70))), width);
    case 4: return formula::layer_norm(x, {draw.variable({width}), {}}, 0.01);
    case 5: return x + ir::gather(other, draw.integers(x->shape(), width, ElementType::int32), 1);
    case 6: {  // a stencil, along the rows or across them
      const std::size_t axis = x->shape()[0].is_fixed() ? draw.below(2) : 1;
      return (x + ir::pad(x, axis, 1, -1)) * 0.5;
    }
    case 7: return draw.one_in(3) ? x - (ir::reduce(ir::Reduction::sum, tanh(x), {0}) * 0.01) : x + ir::flip(other, 1);
    default: return binary(draw, x, other);
  }
}

inline Value recurrence(Draw& draw) {
  const Size rows = draw.one_in(3) ? draw.pick({1, 3, 8, 21}) : Size::batch();
  const std::int64_t width = draw.pick({1, 3, 8, 13, 16, 24, 33, 65});
  const std::int64_t steps = draw.pick({1, 2, 4, 6, 9});
  const Dims shape{rows, width};
  const bool has_inputs = !draw.one_in(3);
  const Value count = draw.one_in(3) ? draw.integers({}, steps + 1, ElementType::int32)
                      : has_inputs   ? Value()
                                     : ir::constant(steps, {{}, ElementType::int32});
  const auto body = [&](const defined::Values& states, const defined::Values& slices) {
    defined::Values seen{states[0], states[1], states[1] * states[2]};
    if (has_inputs) seen.push_back(mixed(draw, slices[0], width));
    Value x = states[0] + seen.back();
    for (std::int64_t moves = draw.between(1, 3); moves > 0; --moves) x = seen.emplace_back(cell_move(draw, x, seen));
    const Value cost = ir::reshape(ir::reduce(ir::Reduction::sum, x * x, {0, 1}), {});
    defined::Scanned after{
        {tanh(x), draw.one_in(2) ? states[0] : tanh(draw.pick(seen)), states[2] * 0.9, states[3] + cost}, {}};
    if (has_inputs) after.outputs = {draw.one_in(2) ? x : mixed(draw, x, width)};
    return after;
  };
  const std::int64_t few_steps = draw.length(element_count(shape)) * draw.pick({100, 300});
  const fg::ScanOptions options{!draw.one_in(4), draw.one_in(3) ? few_steps : fg::ScanOptions().budget_bytes};
  const auto [states, outputs] =
      defined::scan({draw.variable(shape), draw.variable(shape), draw.variable({}), draw.variable({})},
                    has_inputs ? defined::Values{draw.variable({steps, rows, draw.between(1, 9)})} : defined::Values(),
                    count, body, options);
  const Value result = has_inputs && draw.one_in(2) ? outputs[0] : states[0];
  return draw.one_in(4) ? result + (states[3] * 0.001) : result;
}

}  // namespace random_graphs
