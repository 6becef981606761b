#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/indexing.hpp>
#include <limits>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

struct EmbeddingOptions {
  static constexpr std::int64_t none = std::numeric_limits<std::int64_t>::min();

  /// A row that gets no gradient, and that a layer starts as zeros. A negative number counts from the end.
  std::int64_t padding_idx = none;
};

namespace detail {
namespace untyped {

/// `rows`, with no gradient through those that the `indices` have taken from the row `padding_idx` of `weight`.
FUSEGRAD_FUNC ir::Value hold_padding(const ir::Value& rows, const ir::Value& indices, const ir::Value& weight,
                                     std::int64_t padding_idx);

}  // namespace untyped

FUSEGRAD_FUNC Initializer default_embedding(const EmbeddingOptions& options);

}  // namespace detail

/// A row of `weight` for each index, along a new last axis. An index out of range is an error, as for `gather`.
template <Expression Indices, Expression Weight>
auto embedding(const Indices& indices, const Weight& weight, const EmbeddingOptions& options = {}, FUSEGRAD_CALLER) {
  auto rows = gather<0>(weight, indices);
  if (options.padding_idx == EmbeddingOptions::none) return rows;
  return decltype(rows)(
      detail::untyped::hold_padding(rows.value(), indices.value(), weight.value(), options.padding_idx));
}

namespace nn {

/// It starts standard normal.
template <auto count, auto width, Real T = float, EmbeddingOptions options = EmbeddingOptions{}>
struct Embedding {
  using Weight = Parameter<Shape<count, width>, T>;

  Embedding() : Embedding(Sizes()) {}
  Embedding(const Sizes& sizes)  // NOLINT(*-explicit-*): as for Linear
      : weight(detail::default_embedding(options), sizes) {}
  explicit Embedding(Weight rows) : weight(std::move(rows)) {}

  auto operator()(const Expression auto& indices, FUSEGRAD_CALLER) const { return embedding(indices, weight, options); }

  BOOST_HANA_DEFINE_STRUCT(Embedding, (Weight, weight));
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/embedding-inl.hpp>
#endif
