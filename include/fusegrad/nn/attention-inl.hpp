#pragma once

#include <cmath>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/attention.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

inline Value boolean_mask(const std::string& name, const AttentionMask& mask, const Value& scores) {
  if (mask.value->element() != ElementType::boolean) {
    throw Error(ErrorCode::type_mismatch,
                fmt::format("attention: .{} takes booleans, not {}: pass reals that are added to the scores as .mask",
                            name, to_string(mask.value->type)));
  }
  return stretched("attention: the mask ." + name, mask.value, scores->shape());
}

inline Value masked_scores(const Value& query, const Value& key, const AttentionOptions& options) {
  const Value products = ir::matmul(query, ir::transpose(key));
  const Size width = query->shape().back();
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(width.factor())));
  require_option(std::isfinite(scale), "attention: scale", scale, "finite");
  Value scores = products * scale;
  if (!options.scale && !width.is_fixed()) scores = scores / sqrt(ir::size_of(width.unit(), scores->element()));
  if (options.mask.value) {
    const Value mask = stretched("attention: the mask", options.mask.value, scores->shape());
    if (mask->element() != ElementType::boolean && !is_real(mask->element())) {
      throw Error(ErrorCode::type_mismatch,
                  "attention: the mask must hold booleans or reals, not " + to_string(options.mask.value->type));
    }
    scores = is_real(mask->element()) ? scores + converted(mask, scores->element()) : where(mask, scores, -infinity);
  }
  if (options.allowed.value) scores = where(boolean_mask("allowed", options.allowed, scores), scores, -infinity);
  if (options.blocked.value) scores = where(boolean_mask("blocked", options.blocked, scores), -infinity, scores);
  return scores;
}

/// The softmax is divided by its total only after it has mixed the values. Then the derivatives need no sum along the
/// keys but their products, and no matrix of scores outlives the block that it is made for.
inline Value mix(const Value& scores, const Value& values, const AttentionOptions& options,
                 const nn::Dropout* dropout) {
  const Lines keys("attention", scores, -1);
  const Lines queries("attention", scores, -2);
  // The compiler passes over the blocks of which it can see that they add nothing.
  std::vector<Value> hidden;
  if (options.causal) hidden.push_back(queries.positions() < keys.positions());
  if (const std::optional<std::int64_t> window = options.window) {
    require_option(*window >= 1, "attention: window", static_cast<double>(*window), "at least 1");
    constexpr std::int64_t furthest = 1 << 30;
    const auto reach_of = [reach = std::min(*window - 1, furthest)](const Lines& own) {
      const Value positions = ir::iota(own.length() + reach, ElementType::int32);
      return ir::reshape(ir::slice(positions, 0, reach, own.length()), own.shape());
    };
    hidden.push_back(reach_of(keys) < queries.positions());
    if (!options.causal) hidden.push_back(reach_of(queries) < keys.positions());
  }
  const auto hide = [&](Value x, double blank) {
    for (const Value& condition : hidden) x = where(condition, blank, x);
    return x;
  };
  const Value visible = hide(scores, -infinity);
  const Value peak = keys.peak(visible);
  const bool may_be_blind = options.mask.value || options.allowed.value || options.blocked.value || options.window;
  const Value blind = equal(peak, -infinity);
  const Value powers = hide(exp(visible - (may_be_blind ? where(blind, 0, peak) : peak)), 0);
  const Value total = keys.length() == 0 ? scalar(1.0, scores->element())
                      : may_be_blind     ? where(blind, 1, keys.sum(powers))
                                         : keys.sum(powers);
  // Each pass draws the mask again, so that must cost little.
  const Value weights = dropout == nullptr ? powers
                                           : untyped::dropout(powers, dropout->generator.value(), dropout->p,
                                                              dropout->mode, tabulated_bernoulli);
  return ir::matmul(weights, values) / total;
}

FUSEGRAD_FUNC Value attention(const AttentionInputs& inputs, const AttentionOptions& options,
                              const nn::Dropout* dropout) {
  const auto& [query, key, value] = inputs;
  if (std::min({query->rank(), key->rank(), value->rank()}) < 2 || query->shape().back() != key->shape().back() ||
      key->shape()[key->rank() - 2] != value->shape()[value->rank() - 2]) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("attention: the queries {}, the keys {} and the values {} do not go together",
                            to_string(query->shape()), to_string(key->shape()), to_string(value->shape())));
  }
  return converted(mix(masked_scores(widened(query), widened(key), options), widened(value), options, dropout),
                   query->element());
}

FUSEGRAD_FUNC Value grouped_query_attention(const AttentionInputs& inputs, const AttentionOptions& options) {
  const auto heads_of = [](const Value& x) {
    require_layout(x->rank() >= 3, "grouped_query_attention", x, "[..., heads, length, width]");
    return x->shape()[x->rank() - 3];
  };
  const Size heads = heads_of(inputs.query);
  const auto for_each_head = [&](const Value& x) {
    require_layout(heads.divisible_by(heads_of(x)), "grouped_query_attention", x,
                   fmt::format("[..., heads, length, width], with heads that divide {}", to_string(heads)));
    return ir::merge_axes(repeated(x, x->rank() - 2, heads / heads_of(x)), x->rank() - 3);
  };
  return attention({inputs.query, for_each_head(inputs.key), for_each_head(inputs.value)}, options);
}

FUSEGRAD_FUNC Value attend_in_heads(const AttentionInputs& inputs, const Value& weight, const Value& bias,
                                    std::int64_t heads, const AttentionOptions& options, const nn::Dropout& dropout) {
  if (options.mask.value && options.mask.value->element() == ElementType::boolean) {
    throw Error(ErrorCode::invalid_option,
                "MultiheadAttention: a boolean .mask could go either way: pass it as .blocked if true hides a key, as "
                "for PyTorch's layer, or as .allowed if true shows one");
  }
  const std::int64_t width = length_of(weight, 1);
  const std::size_t rank = inputs.query->rank();
  const auto project = [&](const Value& x, std::int64_t first, std::int64_t count) {
    require_layout(rank >= 2 && x->rank() == rank && x->shape().back() == width, "MultiheadAttention", x,
                   fmt::format("[..., length, {}]", width));
    return ir::matmul(x, ir::transpose(ir::slice(weight, 0, first, count))) + ir::slice(bias, 0, first, count);
  };
  // Self-attention projects once for all three.
  const Value joint =
      inputs.query == inputs.key && inputs.key == inputs.value ? project(inputs.query, 0, 3 * width) : Value();
  const auto in_heads = [&](const Value& x, std::int64_t part) {
    const Value own = joint ? ir::slice(joint, rank - 1, part * width, width) : project(x, part * width, width);
    return move_axis(split_axis(own, rank - 1, {heads, width / heads}), rank - 1, rank - 2);
  };
  const Value mixed =
      attention({in_heads(inputs.query, 0), in_heads(inputs.key, 1), in_heads(inputs.value, 2)}, options, &dropout);
  return ir::merge_axes(move_axis(mixed, rank - 2, rank - 1), rank - 1);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
