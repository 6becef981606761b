// The shapes of work that have schedules of their own, and that single moves would hardly ever add up to.
#pragma once

#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/nn/attention.hpp>
#include <fusegrad/nn/convolution.hpp>
#include <fusegrad/nn/pooling.hpp>

#include "moves.hpp"

namespace random_graphs {

inline Value plain_leaf(Draw& draw) {
  Dims shape(draw.pick({0, 1, 2, 2, 2, 2, 3, 3, 4}));
  for (Size& size : shape) size = draw.size();
  if (!shape.empty() && draw.one_in(6)) shape[draw.below(shape.size())] = draw.pick({257, 1023, 1025, 4099, 20011});
  return draw.variable(shape);
}

inline Value layers_on(Draw& draw, Value x, std::int64_t layers) {
  for (; layers > 0; --layers) {
    const Size inputs = x->shape()[1];
    const Size outputs = draw.one_in(2) ? inputs : draw.fixed_size();
    const Value weight = draw.weights({outputs, inputs}, inputs);
    Value y = ir::matmul(x, ir::transpose(weight));
    if (!draw.one_in(4)) y = y + draw.variable({outputs}, 0.5);
    if (draw.one_in(6)) y = formula::layer_norm(y, {draw.variable({outputs}), {}}, 0.01);
    y = activation(draw, y);
    x = draw.pool.emplace_back(inputs == outputs && draw.one_in(3) ? x + y : y);
  }
  return x;
}

inline Value network(Draw& draw) {
  const Value x = draw.variable({draw.one_in(6) ? draw.fixed_size() : Size::batch(), draw.fixed_size()});
  return layers_on(draw, x, draw.between(2, 4));
}

inline Value attention(Draw& draw) {
  const auto length = [&] { return draw.one_in(6) ? Size::batch() : draw.pick({5, 32, 33, 47, 64, 65, 97}); };
  const Size heads = draw.between(1, 2);
  const Size queries = length();
  const Size keys = draw.one_in(2) ? queries : length();
  const Size width = draw.pick({1, 3, 8, 16, 17, 32});
  Draw::require(draw.length(keys) > 0);
  fg::AttentionOptions options{.causal = draw.one_in(2)};
  if (draw.one_in(3)) {
    options.mask.value = draw.integers({queries, draw.one_in(2) ? keys : 1}, 2, ElementType::boolean);
  }
  return formula::attention({draw.variable({heads, queries, width}), draw.variable({heads, keys, width}),
                             draw.variable({heads, keys, draw.one_in(2) ? width : draw.fixed_size()})},
                            options);
}

inline Value image(Draw& draw) {
  const std::int64_t groups = draw.pick({1, 1, 1, 2, 3});
  const std::int64_t each = draw.pick({1, 2, 3, 8});
  const std::int64_t outputs = groups * draw.pick({1, 2, 5, 16});
  const Value x = draw.variable(
      {draw.one_in(2) ? Size::batch() : draw.between(1, 3), groups * each, draw.between(3, 12), draw.between(3, 12)});
  const defined::ConvKind kind{2,
                               draw.one_in(6),
                               {.stride = draw.pick({1, 1, 1, 2, 3}),
                                .padding = draw.between(0, 2),
                                .dilation = draw.pick({1, 1, 1, 2}),
                                .groups = groups}};
  const Dims filters{kind.transposed ? groups * each : outputs, kind.transposed ? outputs / groups : each,
                     draw.between(1, 3), draw.between(1, 3)};
  const Value weight = draw.weights(filters, each * 4);
  Value y = formula::convolve(kind, x, weight, draw.one_in(2) ? draw.variable({outputs}) : Value());
  if (draw.one_in(6) && draw.length(y->count()) > outputs) {
    const auto statistic = [&] {
      return ir::state(std::make_shared<defined::Cell>("running", fg::TensorType{{outputs}, draw.element}));
    };
    y = formula::batch_norm(y, {statistic(), statistic()}, {}, {.eps = 0.01});
  }
  y = activation(draw, y);
  if (draw.one_in(3)) return y;
  return formula::pool({2, !draw.one_in(3), draw.pick({2, 2, 3}), {draw.pick({0, 0, 1}), draw.pick({0, 0, 1})}}, y);
}

/// A body that keeps rows apart runs in one kernel, and any other as launches.
inline Value looped(Draw& draw, const Value& x) {
  const std::int64_t steps = draw.pick({0, 1, 2, 3, 5, 7});
  Dims stacked = x->shape();
  stacked.insert(stacked.begin(), steps);
  const Value count = draw.one_in(3) ? draw.integers({}, steps + 1, ElementType::int32) : Value();
  const auto body = [&](const defined::Values& states, const defined::Values& slices) {
    Value next = binary(draw, combined(draw, states[0]), slices[0]);
    if (x->rank() >= 2 && draw.one_in(3)) {
      next = ir::matmul(next, draw.weights({x->shape().back(), x->shape().back()}, x->shape().back()));
    }
    if (x->rank() > 0 && draw.one_in(4)) next = next + ir::flip(states[0], any_axis(draw, x));
    return defined::Scanned{{tanh(next)}, {next * states[0]}};
  };
  const auto [states, outputs] = defined::scan({x}, {draw.variable(stacked)}, count, body, {!draw.one_in(4)});
  return draw.one_in(3) ? outputs[0] : states[0];
}

}  // namespace random_graphs
