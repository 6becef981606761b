#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/indexing.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

/// A row of `weight` for each index, along a new last axis. An index out of range is an error, as for `gather`.
template <Expression Indices, Expression Weight>
auto embedding(const Indices& indices, const Weight& weight) {
  return gather<0>(weight, indices);
}

namespace nn {

/// It starts standard normal.
template <auto count, auto width, Real T = float>
struct Embedding {
  using Weight = Parameter<Shape<count, width>, T>;

  Embedding() : Embedding(Sizes()) {}
  Embedding(const Sizes& sizes) : weight(init::normal(0, 1), sizes) {}  // NOLINT(*-explicit-*): as for Linear
  explicit Embedding(Weight rows) : weight(std::move(rows)) {}

  auto operator()(const Expression auto& indices) const { return embedding(indices, weight); }

  BOOST_HANA_DEFINE_STRUCT(Embedding, (Weight, weight));
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI
