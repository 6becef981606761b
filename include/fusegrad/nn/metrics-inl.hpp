#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/metrics.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

FUSEGRAD_FUNC Value accuracy(const Value& scores, std::int64_t axis, const Value& guesses, const Value& labels,
                             const AccuracyOptions& options) {
  require_same_shape("accuracy", guesses, labels, ErrorCode::target_mismatch);
  Value whole = ir::cast(labels, ElementType::int64);
  // A real label that names no class, such as 0.5 or NaN, is reported as -1.
  if (is_real(labels->element())) whole = where(equal(ir::cast(whole, labels->element()), labels), whole, -1);
  const Value ignored = options.ignore_index ? equal(whole, scalar(*options.ignore_index, ElementType::int64))
                                             : ir::constant(0.0, {labels->shape(), ElementType::boolean});
  const Size classes = scores->shape()[index_of("accuracy", scores, axis)];
  const Value checked = ir::check(where(ignored, 0, whole), classes, "accuracy: label");
  const auto count = [&](const Value& holds) {
    return reduce(ir::Reduction::sum, where(ignored, 0, ir::cast(holds, ElementType::float32)), {}, false);
  };
  return count(equal(ir::cast(guesses, ElementType::int64), checked)) / count(ir::constant_like(ignored, 1));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
