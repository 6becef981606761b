// Moves for graphs with named run-time sizes: arithmetic on sizes, loops that end, maps, sorts, and a user's kernel.
#pragma once

#include <fusegrad/dsl/operations/kernel.hpp>
#include <fusegrad/dsl/operations/vmap.hpp>
#include <fusegrad/dsl/operations/while_loop.hpp>
#include <fusegrad/ir/radix_sort.hpp>
#include <fusegrad/ir/sizes.hpp>

#include "motifs.hpp"

namespace random_graphs {

/// Like `cut`, along an axis of any size.
inline Value resized(Draw& draw, const Value& x) {
  using enum fg::PadMode;
  const std::size_t axis = any_axis(draw, x);
  const auto place = static_cast<std::int64_t>(axis);
  const std::int64_t few = draw.between(1, 3);
  Dims other = x->shape();
  other[axis] = draw.size();
  switch (draw.below(9)) {
    case 0:
      return formula::slice(x, place, draw.between(-3, 3), draw.one_in(2) ? fg::to_end : -few, draw.pick({1, 1, 2, 3}));
    case 1: return formula::slice(x, place, 0, other[axis]);
    case 2: {
      const Value start = draw.integers({}, draw.length(x->shape()[axis] - few) + 1, ElementType::int32);
      return formula::slice_from(x, place, start, few);
    }
    case 3:
    case 4: return ir::concat(draw.shuffled<Value>({x, draw.variable(other)}), axis);
    case 5:
      return formula::pad(x, place, draw.between(0, 2), few,
                          {draw.pick({constant, constant, edge, reflect, periodic})});
    case 6: return formula::roll(x, place, draw.between(-3, 3));
    case 7: return ir::spread(x, axis, few);
    default: return ir::window(x, {axis, few, draw.between(1, 2)}, draw.between(1, 4));
  }
}

/// Along the last axis, by integer keys of two bytes.
inline Value sorted(Draw& draw, const Value& x) {
  Draw::require(x->rank() > 0);
  const Value rows = ir::reshape(x, {fg::element_count(std::span(x->shape()).first(x->rank() - 1)), x->shape().back()});
  const Value order = ir::radix_sort(draw.integers(rows->shape(), draw.pick({3, 1000}), ElementType::int32), 10);
  draw.afford(rows->shape()[0] * 1024);
  return ir::reshape(ir::gather(rows, order, 1), x->shape());
}

/// An integer decides when it ends, so rounding cannot.
inline Value repeated(Draw& draw, const Value& x) {
  const Value steps = draw.integers({}, 8, ElementType::int32);
  const auto goes_on = [&](const defined::Values& states) { return states[1] < steps; };
  const auto body = [&](const defined::Values& states) {
    const Value next = draw.one_in(3) ? normalized(draw, states[0]) + x : combined(draw, states[0]);
    return defined::Values{tanh(next), states[1] + 1};
  };
  const bool is_cut_short = draw.one_in(3);
  return defined::while_loop({x, ir::constant_like(steps, 0)}, ir::constant_like(steps, is_cut_short ? 4 : 1000),
                             goes_on, body,
                             {is_cut_short ? fg::AtLimit::keep_last : fg::AtLimit::fail, !draw.one_in(4)})[0];
}

/// Other moves, on each slice along the first axis.
inline Value mapped(Draw& draw, const Value& x) {
  Draw::require(x->rank() > 0);
  defined::Lanes lanes;
  Value y = lanes.enter(x);
  return lanes.leave([&] {
    for (std::int64_t moves = draw.between(1, 3); moves > 0; --moves) {
      y = draw.pick({unary, combined, reduced, normalized, rearranged, resized, multiplied, indexed, looped, repeated})(
          draw, y);
      draw.afford(y->count() * x->shape()[0]);
    }
    return defined::Values{y};
  })[0];
}

/// Each element plus half of the one `shift` places on, around a ring. It is linear, so it is its own derivative.
inline Value ring_sum(const Value& x, std::int64_t shift) {
  using Values = std::span<const Value>;
  const auto host = [](auto operands, auto results, std::span<const std::int64_t> sizes) {
    const std::int64_t count = sizes[0];
    const double* const from = std::get<Reals>(*operands[0]).data();
    for (std::int64_t i = 0; double& sum : std::get<Reals>(results[0])) {
      sum = from[i] + (from[(i + count + sizes[1]) % count] / 2);
      ++i;
    }
  };
  return defined::call_kernel(
      {.name = "ring_sum",
       .source = "kernel void ring_sum(global const float* x, global float* y, long count, long shift) {\n"
                 "  long i = get_global_id(0);\n"
                 "  y[i] += x[i] + x[(i + count + shift) % count] * 0.5f;\n"
                 "}\n",
       .results = {x->type},
       .global = {x->count()},
       .sizes = {x->count(), shift},
       .reverse = [shift](Values seeds, Values, Values) { return std::vector{ring_sum(seeds[0], -shift)}; },
       .forward = [shift](Values tangents, Values, Values) { return std::vector{ring_sum(tangents[0], shift)}; },
       .host = host},
      {x})[0];
}

inline Value own_kernel(Draw& /*draw*/, const Value& x) {
  Draw::require(x->element() == ElementType::float32);
  return ring_sum(x, 1);
}

}  // namespace random_graphs
