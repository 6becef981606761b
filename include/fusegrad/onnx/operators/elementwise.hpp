// Arithmetic, comparisons, logic and activations.
#pragma once

#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/remainders.hpp>
#include <fusegrad/onnx/idioms.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

template <ElementwiseDefinition F>
Value unary(const Call& c) {
  return untyped::apply<F>(c[0]);
}

template <ir::Arithmetic function>
Value binary(const Call& c) {
  return ir::map(function, {c[0], c[1]});
}

template <ir::Arithmetic function>
Value variadic(const Call& c) {
  Value total = c[0];
  for (const Value& x : c.from(1)) total = ir::map(function, {total, x});
  return total;
}

/// A composition that rounds to 16 bits once, at its end.
template <Value (*function)(const Call&, const Value& x)>
Value activation(const Call& c) {
  return converted(function(c, widened(c[0])), c[0]->element());
}

inline Value mul(const Call& c) { return preferring(Idioms(c.trace()).gated(c[0], c[1]), c[0] * c[1]); }
inline Value div(const Call& c) { return preferring(Idioms(c.trace()).normalized(c[0], c[1]), c[0] / c[1]); }

inline Value mod(const Call& c) {
  Value rest = is_real(c[0]->element()) ? untyped::apply<Fmod>(c[0], c[1]) : untyped::remainder(c[0], c[1]);
  if (c.flag("fmod")) return rest;
  return where(maximum(both(rest < 0, 0 < c[1]), both(0 < rest, c[1] < 0)), rest + c[1], rest);
}

/// By repeated squaring. Past an exponent of 63 only 0, 1 and -1 do not overflow, and for those its parity is enough.
inline Value integer_power(Value base, const Value& exponent) {
  const Value size = untyped::abs(exponent);
  Value bits = where(63 < size, 62 + untyped::remainder(size, int64_of(2)), size);
  Value power = scalar(1.0, base->element());
  for (int bit = 0; bit < 6; ++bit, base = base * base, bits = bits / 2)
    power = where(equal(bits / 2 * 2, bits), power, power * base);
  return where(exponent < 0, 1 / power, power);
}

inline Value pow(const Call& c) {
  const ElementType element = c[0]->element();
  const Value x = widened(c[0]);
  if (const std::optional<double> power = c.trace().folder.number(c[1]); c[1]->rank() <= x->rank()) {
    if (power == 2 || power == 3) return converted(power == 2 ? x * x : x * x * x, element);
  }
  if (is_real(element)) return converted(untyped::apply<Pow>(x, converted(c[1], x->element())), element);
  const Value whole = as_int64(c[1]);
  if (!is_real(c[1]->element())) return integer_power(x, whole);
  const Value real = untyped::apply<Pow>(ir::cast(x, c[1]->element()), c[1]);
  return where(equal(ir::cast(whole, c[1]->element()), c[1]), integer_power(x, whole), ir::cast(real, element));
}

/// A bound may have no value. If they cross, `high` wins.
inline Value clamped(Value x, const Value& low, const Value& high) {
  if (low) x = where(x < low, low, x);
  return high ? where(high < x, high, x) : x;
}

inline Value clip(const Call& c) {
  const auto bound = [&](std::size_t slot, std::string_view name) {
    return c.has(name) ? scalar(c.real(name, 0), c[0]->element()) : c.optional(slot);
  };
  const Value low = bound(1, "min");
  const Value high = bound(2, "max");
  Folder& folder = c.trace().folder;
  const bool is_relu6 = low && high && is_real(c[0]->element()) && folder.number(low) == 0 && folder.number(high) == 6;
  return is_relu6 ? untyped::apply<Relu6>(c[0]) : clamped(c[0], low, high);
}

inline Value relu(const Call& c) { return is_real(c[0]->element()) ? untyped::apply<Relu>(c[0]) : maximum(c[0], 0); }

inline Value hard_sigmoid(const Call& c, const Value& x) {
  const double alpha = c.real("alpha", 0.2);
  const double beta = c.real("beta", 0.5);
  if (is_about(alpha, 1.0 / 6) && beta == 0.5) return untyped::hard_sigmoid(x);
  return clamped((x * alpha) + beta, scalar(0.0, x->element()), scalar(1.0, x->element()));
}

inline Value celu(const Call& c, const Value& x) { return untyped::celu(x, c.real("alpha", 1)); }
inline Value elu(const Call& c, const Value& x) { return untyped::elu(x, c.real("alpha", 1)); }
inline Value gelu(const Call& c, const Value& x) {
  return untyped::gelu(x, c.choice("approximate", {"none", "tanh"}) == "tanh" ? GeluForm::tanh : GeluForm::exact);
}
inline Value hard_swish(const Call& /*c*/, const Value& x) { return untyped::hard_swish(x); }
inline Value leaky_relu(const Call& c, const Value& x) { return untyped::leaky_relu(x, c.real("alpha", 0.01)); }
inline Value mish(const Call& /*c*/, const Value& x) { return untyped::mish(x); }
inline Value selu(const Call& c, const Value& x) {
  return c.real("gamma", 1.0507009873554805) * untyped::elu(x, c.real("alpha", 1.6732632423543772));
}

inline Value shrink(const Call& c) {
  const Value& x = c[0];
  const double bias = c.real("bias", 0);
  const double threshold = c.real("lambd", 0.5);
  return where(x < -threshold, x + bias, where(threshold < x, x - bias, 0));
}

inline Value is_inf(const Call& c) {
  const auto detects = [&](std::string_view sign, double value) {
    return both(equal(c[0], value), scalar(c.flag(sign, true) ? 1.0 : 0.0, ElementType::boolean));
  };
  return maximum(detects("detect_negative", -infinity), detects("detect_positive", infinity));
}

inline Value bit_shift(const Call& c) {
  const bool left = c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return left ? untyped::shift_left(c[0], c[1]) : untyped::shift_right(c[0], c[1]);
}

inline Operators elementwise_operators() {
  using enum ir::Arithmetic;
  return {
      {"Abs", 6, unary<Abs>},
      {"Acos", 7, unary<Acos>},
      {"Acosh", 9, unary<Acosh>},
      {"Add", 7, binary<add>},
      {"And", 7, binary<minimum>},
      {"Asin", 7, unary<Asin>},
      {"Asinh", 9, unary<Asinh>},
      {"Atan", 7, unary<Atan>},
      {"Atanh", 9, unary<Atanh>},
      {"BitShift", 11, bit_shift},
      {"BitwiseAnd", 18, [](const Call& c) { return untyped::bit_and(c[0], c[1]); }},
      {"BitwiseNot", 18,
       [](const Call& c) { return untyped::bit_xor(c[0], scalar(std::int64_t{-1}, c[0]->element())); }},
      {"BitwiseOr", 18, [](const Call& c) { return untyped::bit_or(c[0], c[1]); }},
      {"BitwiseXor", 18, [](const Call& c) { return untyped::bit_xor(c[0], c[1]); }},
      {"Cast", 6, [](const Call& c) { return converted(c[0], c.element("to", c[0]->element())); }},
      {"CastLike", 15, [](const Call& c) { return converted(c[0], c[1]->element()); }},
      {"Ceil", 6, unary<Ceil>},
      {"Celu", 12, activation<celu>},
      {"Clip", 6, clip},
      {"Cos", 7, unary<Cos>},
      {"Cosh", 9, unary<Cosh>},
      {"Div", 7, div},
      {"Elu", 6, activation<elu>},
      {"Equal", 7, binary<equal>},
      {"Erf", 9, unary<Erf>},
      {"Exp", 6, unary<Exp>},
      {"Floor", 6, unary<Floor>},
      {"Gelu", 20, activation<gelu>},
      {"Greater", 7, [](const Call& c) { return c[1] < c[0]; }},
      {"GreaterOrEqual", 12, [](const Call& c) { return ir::map(less_equal, {c[1], c[0]}); }},
      {"HardSigmoid", 6, activation<hard_sigmoid>},
      {"HardSwish", 14, activation<hard_swish>},
      {"Identity", 1, [](const Call& c) { return c[0]; }},
      {"IsInf", 10, is_inf},
      {"IsNaN", 9, [](const Call& c) { return ir::map(not_equal, {c[0], c[0]}); }},
      {"LeakyRelu", 6, activation<leaky_relu>},
      {"Less", 7, binary<less>},
      {"LessOrEqual", 12, binary<less_equal>},
      {"Log", 6, unary<Log>},
      {"Max", 6, variadic<maximum>},
      {"Mean", 6, [](const Call& c) { return variadic<add>(c) / static_cast<double>(c.from(0).size()); }},
      {"Min", 6, variadic<minimum>},
      {"Mish", 18, activation<mish>},
      {"Mod", 10, mod},
      {"Mul", 7, mul},
      {"Neg", 6, [](const Call& c) { return ir::map(negate, {c[0]}); }},
      {"Not", 1, [](const Call& c) { return untyped::equal(c[0], 0); }},
      {"Or", 7, binary<maximum>},
      {"PRelu", 7, [](const Call& c) { return untyped::prelu(c[0], c[1]); }},
      {"Pow", 7, pow},
      {"Reciprocal", 6, [](const Call& c) { return 1 / c[0]; }},
      {"Relu", 6, relu},
      {"Round", 11, unary<Round>},
      {"Selu", 6, activation<selu>},
      {"Shrink", 9, shrink},
      {"Sigmoid", 6, unary<Sigmoid>},
      {"Sign", 9, unary<Sign>},
      {"Sin", 7, unary<Sin>},
      {"Sinh", 9, unary<Sinh>},
      {"Softplus", 1, unary<Softplus>},
      {"Softsign", 1, unary<Softsign>},
      {"Sqrt", 6, unary<Sqrt>},
      {"Sub", 7, binary<subtract>},
      {"Sum", 6, variadic<add>},
      {"Tan", 7, unary<Tan>},
      {"Tanh", 6, unary<Tanh>},
      {"ThresholdedRelu", 10, [](const Call& c) { return where(c.real("alpha", 1) < c[0], c[0], 0); }},
      {"Where", 9, [](const Call& c) { return ir::select(c[0], c[1], c[2]); }},
      {"Xor", 7, binary<not_equal>},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
