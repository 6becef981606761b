#pragma once

#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/nn/losses.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC AnyTensor<bool> at_label(std::string_view loss, const ir::Value& scores, const ir::Value& labels) {
  Dims column = scores->shape();
  if (column.empty() || labels->shape() != Dims(column.begin(), column.end() - 1)) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("{}: {} is not one label for each row of {}", loss,
                                                       to_string(labels->shape()), to_string(column)));
  }
  const Size classes = std::exchange(column.back(), 1);
  const ir::Value checked = ir::check(labels, classes, fmt::format("{}: label", loss));
  return AnyTensor<bool>(ir::equal(ir::iota(classes, ElementType::int32),
                                   ir::reshape(ir::cast(checked, ElementType::int32), std::move(column))));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
