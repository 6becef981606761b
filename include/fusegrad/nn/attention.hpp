// Scaled dot-product attention. A query that may see no key gives zeros, and adds nothing to any gradient.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/nn/dropout.hpp>
#include <fusegrad/nn/layer.hpp>
#include <fusegrad/nn/linear.hpp>
#include <optional>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Any tensor that broadcasts to [..., queries, keys], or nothing.
struct AttentionMask {
  AttentionMask() = default;
  AttentionMask(const Expression auto& mask) : value(mask.value()) {}  // NOLINT(*-explicit-*)

  ir::Value value;
};

/// A query sees the keys that all of these let it see.
struct AttentionOptions {
  bool causal = false;                   ///< Query i sees the keys up to i.
  std::optional<std::int64_t> window{};  ///< Query i sees key j only if |i - j| is below this.
  /// Reals that are added to the scores. `attention` also takes booleans here, as `allowed`. The layer does not,
  /// because PyTorch's function and its layer read them in opposite ways.
  AttentionMask mask{};
  AttentionMask allowed{};        ///< Booleans that are true where a query may see a key.
  AttentionMask blocked{};        ///< Booleans that are true where it may not, as for PyTorch's layer.
  std::optional<double> scale{};  ///< Of the scores. Left out, it is 1 / sqrt(the width of a key).
};

namespace detail {
namespace untyped {

struct AttentionInputs {
  ir::Value query;
  ir::Value key;
  ir::Value value;
};

/// `dropout`, if there is one, thins the weights of the keys.
FUSEGRAD_FUNC ir::Value attention(const AttentionInputs& inputs, const AttentionOptions& options,
                                  const nn::Dropout* dropout = nullptr);
FUSEGRAD_FUNC ir::Value grouped_query_attention(const AttentionInputs& inputs, const AttentionOptions& options);
/// All of a multi-head layer but its last projection.
FUSEGRAD_FUNC ir::Value attend_in_heads(const AttentionInputs& inputs, const ir::Value& weight, const ir::Value& bias,
                                        std::int64_t heads, const AttentionOptions& options,
                                        const nn::Dropout& dropout);

}  // namespace untyped

namespace rule {

struct Attend {
  static constexpr Extents of(const Extents& query, const Extents& key, const Extents& value) {
    if (query.rank < 2 || key.rank < 2 || value.rank < 2) return unknown_extents;
    const Extents scores = Matmul::of(query, Transpose::of(key, {}));
    return scores.known ? Matmul::of(scores, value) : scores;
  }
};

/// The same where the keys and the values have fewer heads, on the third axis from the end.
struct AttendInGroups {
  static constexpr Extents of(const Extents& query, Extents key, Extents value) {
    if (query.rank < 3 || key.rank < 3 || value.rank < 3) return unknown_extents;
    const Extent& heads = query[query.rank - 3];
    for (Extent* own : {&key[key.rank - 3], &value[value.rank - 3]}) {
      if (heads.is_number() && own->is_number() && (own->size == 0 || heads.size % own->size != 0))
        return unknown_extents;
      *own = heads;
    }
    return Attend::of(query, key, value);
  }
};

/// The same where all three have one width, and the same axes before their length.
struct AttendInHeads {
  static constexpr Extents of(const Extents& query, const Extents& key, const Extents& value, const Extents& width) {
    const bool holds = query.rank >= 2 && key == value && key.rank == query.rank && query[query.rank - 1] == width[0] &&
                       leading(key, key.rank - 2) == leading(query, query.rank - 2);
    return holds ? Attend::of(query, key, value) : unknown_extents;
  }
};

}  // namespace rule
}  // namespace detail

/// From [..., queries, width], [..., keys, width] and [..., keys, outputs] to [..., queries, outputs]. The leading axes
/// broadcast.
template <Expression Query, Expression Key, Expression Value>
auto attention(const Query& query, const Key& key, const Value& value, const AttentionOptions& options = {},
               FUSEGRAD_CALLER) {
  using Rule = detail::rule::Attend;
  static_assert(detail::fits<Rule, ShapeOf<Query>, ShapeOf<Key>, ShapeOf<Value>>,
                "attention: queries and keys must have one width, and keys and values one length");
  detail::require_reals_alike<Query, Key, Value>();
  using S = detail::ShapeBy<Rule, ShapeOf<Query>, ShapeOf<Key>, ShapeOf<Value>>;
  return detail::express<"attention", S, ElementOf<Query>>(
      detail::untyped::attention({query.value(), key.value(), value.value()}, options), query, key, value);
}

/// The same for [..., heads, length, width], where consecutive heads of the queries share one of the keys and the
/// values.
template <Expression Query, Expression Key, Expression Value>
auto grouped_query_attention(const Query& query, const Key& key, const Value& value,
                             const AttentionOptions& options = {}, FUSEGRAD_CALLER) {
  using Rule = detail::rule::AttendInGroups;
  static_assert(
      detail::fits<Rule, ShapeOf<Query>, ShapeOf<Key>, ShapeOf<Value>>,
      "grouped_query_attention: the inputs must be [..., heads, length, width], and the heads of the keys and "
      "the values must divide those of the queries");
  detail::require_reals_alike<Query, Key, Value>();
  using S = detail::ShapeBy<Rule, ShapeOf<Query>, ShapeOf<Key>, ShapeOf<Value>>;
  return detail::express<"attention", S, ElementOf<Query>>(
      detail::untyped::grouped_query_attention({query.value(), key.value(), value.value()}, options), query, key,
      value);
}

namespace nn {

/// PyTorch's layer with `batch_first`: it takes [..., length, width], and a mask broadcasts to
/// [..., heads, queries, keys].
template <int width, int heads, Real T = float>
struct MultiheadAttention {
  static_assert(heads > 0 && width % heads == 0, "MultiheadAttention: the heads must divide the width");

  using Weight = Parameter<Shape<3 * width, width>, T>;
  using Bias = Parameter<Shape<3 * width>, T>;
  using Projection = Linear<width, width, T>;

  MultiheadAttention() : MultiheadAttention(Dropout(0)) {}
  explicit MultiheadAttention(Dropout thinning)
      : in_proj_weight(init::glorot_uniform()), in_proj_bias(init::constant(0)), dropout(std::move(thinning)) {
    initialize(out_proj.bias, init::constant(0));
  }
  MultiheadAttention(Weight weights, Bias biases, Projection last, Dropout thinning)
      : in_proj_weight(std::move(weights)),
        in_proj_bias(std::move(biases)),
        out_proj(std::move(last)),
        dropout(std::move(thinning)) {}

  template <Expression X>
  auto operator()(const X& x, const AttentionOptions& options = {}, FUSEGRAD_CALLER) const {
    return (*this)(x, x, x, options);
  }

  template <Expression Query, Expression Key, Expression Value>
  auto operator()(const Query& query, const Key& key, const Value& value, const AttentionOptions& options = {},
                  FUSEGRAD_CALLER) const {
    using Rule = detail::rule::AttendInHeads;
    static_assert(detail::fits<Rule, ShapeOf<Query>, ShapeOf<Key>, ShapeOf<Value>, Shape<width>>,
                  "MultiheadAttention: the inputs must be [..., length, width], alike but for the queries' length");
    detail::require_reals_alike<Query, Key, Value, Weight>();
    using S = detail::ShapeBy<Rule, ShapeOf<Query>, ShapeOf<Key>, ShapeOf<Value>, Shape<width>>;
    return out_proj(Tensor<S, T>(detail::untyped::attend_in_heads({query.value(), key.value(), value.value()},
                                                                  in_proj_weight.value(), in_proj_bias.value(), heads,
                                                                  options, dropout)));
  }

  BOOST_HANA_DEFINE_STRUCT(MultiheadAttention, (Weight, in_proj_weight), (Bias, in_proj_bias), (Projection, out_proj),
                           (Dropout, dropout));
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/attention-inl.hpp>
#endif
