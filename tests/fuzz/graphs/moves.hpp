// The ways to grow a graph by a primitive or a few. Each keeps values near 1, where rounding stays small.
#pragma once

#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/normalization.hpp>
#include <numeric>

#include "draw.hpp"

namespace random_graphs {

namespace defined = fg::detail;
namespace formula = fg::detail::untyped;
// NOLINTBEGIN(misc-unused-using-decls): it does not see operators
using formula::operator+;
using formula::operator-;
using formula::operator*;
using formula::operator/;
using formula::operator<;
// NOLINTEND(misc-unused-using-decls)

inline Value tanh(const Value& x) { return formula::apply<defined::Tanh>(x); }
inline double root_of(const Draw& draw, Size terms) { return std::sqrt(1.0 + static_cast<double>(draw.length(terms))); }

inline std::vector<std::size_t> axes_of(const Value& x) {
  std::vector<std::size_t> axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

inline std::size_t any_axis(Draw& draw, const Value& x) {
  Draw::require(x->rank() > 0);
  return draw.one_in(3) ? x->rank() - 1 : draw.below(x->rank());
}

/// One that has an element.
inline std::size_t filled_axis(Draw& draw, const Value& x) {
  const std::size_t axis = any_axis(draw, x);
  Draw::require(draw.length(x->shape()[axis]) > 0);
  return axis;
}

inline Value activation(Draw& draw, const Value& x) {
  switch (draw.below(12)) {
    case 0:
    case 1:
    case 2: return formula::apply<defined::Relu>(x);
    case 3:
    case 4: return tanh(x);
    case 5: return formula::apply<defined::Sigmoid>(x);
    case 6: return formula::apply<defined::Sin>(x);
    case 7: return formula::silu(x);
    case 8: return formula::gelu(x, draw.pick({fg::GeluForm::exact, fg::GeluForm::tanh}));
    case 9: return formula::elu(x, 1);
    case 10: return formula::softplus(x, 1);
    default: return formula::leaky_relu(x, 0.1);
  }
}

inline Value unary(Draw& draw, const Value& x) {
  switch (draw.below(20)) {
    case 0: return formula::exp(formula::minimum(x, 2));
    case 1: return formula::apply<defined::Expm1>(-formula::abs(x));
    case 2: return formula::log((x * x) + 0.5);
    case 3: return formula::apply<defined::Log1p>(formula::abs(x));
    case 4: return formula::sqrt((x * x) + 1);
    case 5: return formula::apply<defined::Rsqrt>((x * x) + 1);
    case 6: return formula::apply<defined::Cos>(x);
    case 7: return formula::apply<defined::Tan>(tanh(x));
    case 8: return formula::apply<defined::Erf>(x);
    case 9: return formula::pow(formula::abs(x) + 0.5, draw.pick({-1.0, 1.5, 2.0}));
    case 10: return x - formula::apply<defined::Floor>(x);
    case 11: return draw.one_in(2) ? x + formula::apply<defined::Ceil>(x) : x * formula::apply<defined::Round>(x);
    case 12: return formula::apply<defined::Sign>(x) + ir::stop_gradient(x) * x;
    case 13: return (x * draw.pick({0.0, 1.0, -1.0, 0.3})) + draw.pick({0.0, 1.0});
    default: return activation(draw, x);
  }
}

inline Value binary(Draw& draw, const Value& x, const Value& y) {
  switch (draw.below(12)) {
    case 0:
    case 1: return x + y;
    case 2: return y - x;
    case 3: return x / ((y * y) + 1);
    case 4: return formula::maximum(x, y);
    case 5: return formula::minimum(y, x);
    case 6: return formula::apply<defined::Hypot>(x, formula::abs(y) + 0.5);
    case 7: return formula::apply<defined::Atan2>(x, formula::abs(y) + 0.5);
    case 8: return formula::where(x < y, x * 2, y);
    case 9: return formula::where(formula::equal(x, y), 1, x);
    default: return x * y;
  }
}

inline Value combined(Draw& draw, const Value& x) { return binary(draw, x, draw.partner(x->shape())); }

/// A trip through another element type.
inline Value converted(Draw& draw, const Value& x) {
  using enum ElementType;
  const auto back = [&](const Value& there) { return ir::cast(there, draw.element); };
  if (draw.one_in(3)) return back(ir::cast(x, draw.pick({float16, bfloat16, float32, float64})));
  const ElementType type = draw.one_in(2)            ? draw.pick({int32, int64, uint8, uint32})
                           : x->element() == float32 ? int32
                                                     : int64;
  if (bytes_of(type) == bytes_of(x->element()) && draw.one_in(3)) {
    const Value top = formula::shift_left(formula::scalar(1.0, type), formula::scalar((8 * bytes_of(type)) - 1, type));
    return x * ir::bitcast(formula::bit_xor(ir::bitcast(x, type), top), x->element());
  }
  const Value a = ir::cast(x * 20, type);
  const Value b = draw.integers(x->shape(), 200, type);
  const std::size_t axis = filled_axis(draw, x);
  const Value mixed = draw.pick({a * b * a, a / b, formula::bit_xor(a, b), formula::shift_right(a, b / 64),
                                 ir::cumsum(a * b, axis), a + ir::reduce(ir::Reduction::max, a - b, {axis})});
  return x + (back(formula::remainder(mixed, formula::scalar(7.0, type))) / 8);
}

inline Value reduced(Draw& draw, const Value& x) {
  using enum ir::Reduction;
  Draw::require(x->rank() > 0);
  std::vector<std::size_t> axes = draw.shuffled(axes_of(x));
  axes.resize(draw.one_in(3) ? 1 + draw.below(x->rank()) : 1);
  Size terms = 1;
  for (const std::size_t axis : axes) terms = terms * x->shape()[axis];
  const ir::Reduction kind = draw.pick({sum, sum, sum, sum, max, max, min, prod, median});
  Draw::require(draw.length(terms) > 0 || !ir::needs_an_element(kind));
  const double root = root_of(draw, terms);
  const Value result = kind == prod  ? ir::reduce(kind, (tanh(x) / (root * root)) + 1, axes)
                       : kind == sum ? ir::reduce(kind, x, axes) / root
                                     : ir::reduce(kind, x, axes);
  return draw.one_in(2) ? binary(draw, x, result) : draw.one_in(2) ? result : formula::without_axes(result, axes);
}

/// Several passes along a line.
inline Value normalized(Draw& draw, const Value& x) {
  const std::array axis{static_cast<std::int64_t>(filled_axis(draw, x))};
  switch (draw.below(7)) {
    case 0: return formula::softmax(x, axis[0]);
    case 1: return formula::log_softmax(x, axis[0]);
    case 2: return formula::logsumexp(x, axis, draw.one_in(2));
    case 3: return x * formula::variance(x, axis, true, {.correction = 0});
    case 4: return x + tanh(ir::cast(formula::position_of(ir::Reduction::max, x, axis, true), x->element()) / 8);
    case 5: return formula::layer_norm(x, {draw.variable({x->shape().back()}), {}}, 0.01);
    default: return ir::cumsum(x, static_cast<std::size_t>(axis[0])) / root_of(draw, x->count());
  }
}

inline Value rearranged(Draw& draw, const Value& x) {
  const std::size_t axis = any_axis(draw, x);
  Dims shape = x->shape();
  switch (draw.below(7)) {
    case 0:
    case 1: return ir::transpose(x, draw.shuffled(axes_of(x)));
    case 2: return ir::reshape(x, draw.shuffled(shape));
    case 3: return ir::merge_axes(x, axis);
    case 4: return ir::flip(x, axis);
    case 5: {
      const Value places = formula::laid_along(ir::iota(shape[axis], x->element()), axis, x->rank());
      return x + (places / (ir::size_of(shape[axis], x->element()) + 1));
    }
    default:
      shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), draw.size());
      return ir::broadcast(formula::with_axis(x, axis), shape);
  }
}

inline Value cut(Draw& draw, const Value& x) {
  using enum fg::PadMode;
  const std::size_t axis = any_axis(draw, x);
  const auto place = static_cast<std::int64_t>(axis);
  const std::int64_t size = x->shape()[axis].number();
  const std::int64_t start = draw.between(0, size);
  const std::int64_t few = draw.between(1, 3);
  switch (draw.below(7)) {
    case 0:
    case 1: return ir::slice(x, axis, start / 2, size - start);
    case 2: return ir::concat(draw.shuffled<Value>({x, ir::broadcast(draw.partner(x->shape()), x->shape())}), axis);
    case 3: return formula::pad(x, place, start % 3, few, {draw.pick({constant, edge, reflect, periodic})});
    case 4: return formula::roll(x, place, start - 2);
    case 5: return ir::spread(x, axis, few);
    default: return ir::window(x, {axis, few, 1 + (start % 2)}, draw.between(1, 4));
  }
}

inline Value multiplied(Draw& draw, const Value& x) {
  Draw::require(x->rank() >= 2);
  const Size depth = x->shape().back();
  Dims shape = draw.one_in(2) ? x->shape() : Dims{1, depth};
  shape[shape.size() - 2] = draw.size();
  Draw::require(draw.length(x->count() * shape[shape.size() - 2]) <= 2'000'000);
  if (draw.one_in(5)) return ir::matmul(x, ir::transpose(tanh(x))) / root_of(draw, depth);
  if (draw.one_in(2)) return ir::matmul(x, ir::transpose(draw.weights(shape, depth)));
  std::swap(shape[shape.size() - 2], shape.back());
  return ir::matmul(x, draw.weights(shape, depth));
}

inline Value indexed(Draw& draw, const Value& x) {
  const std::size_t axis = filled_axis(draw, x);
  const ElementType type = draw.pick({ElementType::int32, ElementType::int32, ElementType::int64});
  const ir::Grain grain = draw.one_in(4) ? ir::Grain::coarse : ir::Grain::fine;
  const Size other = draw.size();
  const auto places = [&](const Dims& shape, Size limit) {
    const Value drawn = draw.integers(shape, draw.length(limit), type);
    return draw.one_in(2) ? ir::check(drawn, limit, "place") : drawn;
  };
  if (draw.one_in(2)) return ir::scatter(ir::Reduction::sum, places(x->shape(), other), x, axis, other, grain);
  Dims shape = x->shape();
  shape[axis] = other;
  return ir::gather(x, places(shape, x->shape()[axis]), axis, grain);
}

}  // namespace random_graphs
