#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/embedding.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC Initializer default_embedding(const EmbeddingOptions& options) {
  if (options.padding_idx == EmbeddingOptions::none) return init::normal(0, 1);
  return init::function([padding = options.padding_idx](const init::Site& site) {
    const std::int64_t row = site.index / site.shape[1].number();
    return row == padding || row - site.shape[0].number() == padding ? 0 : site.normal;
  });
}

namespace untyped {

FUSEGRAD_FUNC Value hold_padding(const Value& rows, const Value& indices, const Value& weight,
                                 std::int64_t padding_idx) {
  const Size count = weight->shape()[0];
  require_option(!count.at_most(padding_idx < 0 ? -padding_idx - 1 : padding_idx), "embedding: padding_idx",
                 static_cast<double>(padding_idx), "a row of the weight");
  const Value row = ir::size_of(padding_idx < 0 ? count + padding_idx : padding_idx, ElementType::int64);
  Value is_padding = equal(ir::cast(indices, ElementType::int64), row);
  while (is_padding->rank() < rows->rank()) is_padding = with_axis(is_padding, is_padding->rank());
  return where(is_padding, ir::stop_gradient(rows), rows);
}

}  // namespace untyped
}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
