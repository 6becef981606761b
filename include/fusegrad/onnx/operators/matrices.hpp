// Matmuls and attention.
#pragma once

#include <fusegrad/dsl/operations/decompositions.hpp>
#include <fusegrad/dsl/operations/einsum.hpp>
#include <fusegrad/dsl/operations/indexing.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/onnx/idioms.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

inline Value mat_mul(const Call& c) {
  const Value plain = untyped::matmul(c.ranked(0, 1), c.ranked(1, 1));
  return preferring(Idioms(c.trace()).attention(c[0], c[1]), plain);
}

inline Value gemm(const Call& c) {
  const auto operand = [&](std::size_t slot, std::string_view transposed) {
    const Value x = widened(c.ranked(slot, 2, 2));
    return c.flag(transposed) ? ir::transpose(x) : x;
  };
  const auto scaled = [&](const Value& x, std::string_view factor) {
    return c.real(factor, 1) == 1 ? x : x * c.real(factor, 1);
  };
  Value y = scaled(ir::matmul(operand(0, "transA"), operand(1, "transB")), "alpha");
  if (c.has(2) && c.real("beta", 1) != 0) y = y + untyped::stretched("C", scaled(widened(c[2]), "beta"), y->shape());
  return converted(y, c[0]->element());
}

inline Value einsum(const Call& c) {
  constexpr std::size_t most_operands = 8;
  const std::vector<std::string>& equation = c.attribute("equation").texts;
  const Values operands = c.from(0);
  if (equation.size() != 1 || operands.empty()) invalid("it needs an equation and an operand");
  if (operands.size() > most_operands) lacking(fmt::format("an equation of more than {} operands", most_operands));
  std::string text = equation[0];
  std::erase(text, ' ');
  return untyped::einsum(text, operands);
}

inline Value det(const Call& c) {
  const Value& x = c.ranked(0, 2);
  untyped::require_layout(x->shape().back() == x->shape()[x->rank() - 2] && is_real(x->element()), "det", x,
                          "square matrices of reals");
  return converted(untyped::det(widened(x)), x->element());
}

/// [batch, heads, length, width], from that or from [batch, length, heads * width].
inline Value in_heads(const Call& c, std::size_t slot, std::string_view heads) {
  const Value& x = c.ranked(slot, 3, 4);
  if (x->rank() == 4) return x;
  return move_axis(split_axis(x, 2, {c.positive(heads), floor_div(x->shape()[2], c.positive(heads))}), 2, 1);
}

/// Back to the layout of the first input.
inline Value out_of_heads(const Call& c, const Value& y) {
  return converted(c[0]->rank() == 4 ? y : ir::merge_axes(move_axis(y, 1, 2), 2), c[0]->element());
}

/// Attention with all its stages stored, for a cap on the scores, or for the output that shows one of the stages.
inline std::pair<Value, Value> staged_attention(const Call& c, const untyped::AttentionInputs& inputs,
                                                const AttentionOptions& options) {
  const double cap = c.real("softcap", 0);
  const Value scaled =
      ir::matmul(widened(inputs.query), ir::transpose(widened(inputs.key))) * options.scale.value_or(1);
  const Value capped = cap > 0 ? cap * untyped::apply<Tanh>(scaled / cap) : scaled;
  Value masked = capped;
  if (const Value& mask = options.mask.value)
    masked = is_real(mask->element()) ? masked + converted(mask, masked->element()) : where(mask, masked, -infinity);
  if (options.blocked.value) masked = where(options.blocked.value, -infinity, masked);
  const Value blind = equal(untyped::Lines("attention", masked, -1).peak(masked), -infinity);
  const Value weights = where(blind, 0, untyped::softmax(where(blind, 0, masked), -1));
  const std::array stages{scaled, capped, masked, weights};
  const std::int64_t shown = c.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(stages)) invalid(fmt::format("qk_matmul_output_mode is {}", shown));
  return {ir::matmul(weights, widened(inputs.value)),
          converted(stages.at(static_cast<std::size_t>(shown)), c[0]->element())};
}

inline Values attention(const Call& c) {
  const Value queries = in_heads(c, 0, "q_num_heads");
  const auto after_past = [&](std::size_t slot, std::size_t past) {
    const Value x = in_heads(c, slot, "kv_num_heads");
    return c.has(past) ? ir::concat({c[past], x}, 2) : x;
  };
  const Value keys = after_past(1, 4);
  const Value values = after_past(2, 5);
  const auto for_each_head = [&](const Value& x) {
    const Size heads = queries->shape()[1];
    if (heads == x->shape()[1]) return x;
    if (!heads.divisible_by(x->shape()[1])) invalid("the heads of the keys do not divide those of the queries");
    return ir::merge_axes(untyped::repeated(x, 2, heads / x->shape()[1]), 1);
  };
  const untyped::AttentionInputs inputs{queries, for_each_head(keys), for_each_head(values)};
  AttentionOptions options{.scale = c.real("scale", 1 / std::sqrt(static_cast<double>(queries->shape()[3].number())))};
  options.mask.value = c.optional(3);
  const bool is_staged = c.real("softcap", 0) > 0 || c.wants(3);
  options.causal = c.flag("is_causal") && !is_staged && !c.has(4);
  if (c.flag("is_causal") && !options.causal) {
    const Value own = with_axis(ir::iota(queries->shape()[2], ElementType::int64), 1);
    options.blocked.value =
        own + int64_of(c.has(4) ? c[4]->shape()[2] : 0) < ir::iota(keys->shape()[2], ElementType::int64);
  }
  const auto [y, stage] =
      is_staged ? staged_attention(c, inputs, options) : std::pair(untyped::attention(inputs, options), Value());
  return {out_of_heads(c, y), keys, values, stage};
}

inline Value rotary_embedding(const Call& c) {
  const Value x = widened(in_heads(c, 0, "num_heads"));
  const Size width = x->shape()[3];
  const Size turned = c.integer("rotary_embedding_dim", 0) > 0 ? c.integer("rotary_embedding_dim") : width;
  const Size pairs = floor_div(turned, 2);
  const auto table = [&](std::size_t slot) {
    const Value rows = c.has(3) ? untyped::gather(c.ranked(slot, 2, 2), 0, c.ranked(3, 2, 2)) : c.ranked(slot, 3, 3);
    return with_axis(widened(ir::slice(rows, 2, 0, pairs)), 1);
  };
  const std::size_t side = c.flag("interleaved") ? 4 : 3;
  const Value halves = split_axis(ir::slice(x, 3, 0, turned), 3, side == 4 ? Dims{pairs, 2} : Dims{2, pairs});
  const Value first = ir::slice(halves, side, 0, 1);
  const Value second = ir::slice(halves, side, 1, 1);
  const Value cosines = with_axis(table(1), side);
  const Value sines = with_axis(table(2), side);
  const Value rotated = ir::concat({(first * cosines) - (second * sines), (first * sines) + (second * cosines)}, side);
  return out_of_heads(c, ir::concat({ir::merge_axes(rotated, 3), ir::slice(x, 3, turned, width - turned)}, 3));
}

inline Operators matrix_operators() {
  return {
      {"Attention", 23, attention}, {"Det", 11, det},
      {"Einsum", 12, einsum},       {"Gemm", 7, gemm},
      {"MatMul", 1, mat_mul},       {"RotaryEmbedding", 23, rotary_embedding},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
