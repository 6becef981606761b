#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/dropout.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

FUSEGRAD_FUNC Value dropout(const Value& x, const Value& key, double p, Mode mode, Bernoulli draw) {
  const ir::OriginScope origin("dropout");
  require_option(p >= 0 && p <= 1, "dropout: p", p, "in [0, 1]");
  if (p == 0 || mode == Mode::evaluation) return ir::reshape(x, x->shape());  // a node of its own all the same
  const auto marked = [](const Value& mask) {
    return ir::custom({std::string(dropout_mask), [](const ir::Chain&) { return std::vector<Value>(); }}, mask, {});
  };
  if (p == 1) return where(marked(scalar(1.0, ElementType::boolean)), 0, x);  // whose gradient is zero, and not missing
  return where(marked(draw(key, x->shape(), p)), 0, converted(widened(x) * (1 / (1 - p)), x->element()));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
