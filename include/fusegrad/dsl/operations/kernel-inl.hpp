#pragma once

#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/operations/kernel.hpp>
#include <fusegrad/ir/loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC Values call_kernel(ir::UserKernel definition, Values operands) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) throw Error(ErrorCode::invalid_option, fmt::format("kernel \"{}\": {}", definition.name, rule));
  };
  const auto is_negative = [](Size size) { return size.at_most(-1); };
  require(is_identifier(definition.name), "its name must be that of a kernel in the source");
  require(!definition.source.empty(), "it has no source");
  require(!definition.global.empty() && definition.global.size() <= 3, "global needs one to three sizes");
  require(definition.local.empty() || definition.local.size() == definition.global.size(),
          "local needs as many sizes as global");
  require(std::ranges::all_of(definition.local, [](Size size) { return size.is_fixed() && size.number() > 0; }),
          "the sizes in local must be fixed, and at least 1");
  require(std::ranges::none_of(definition.global, is_negative) && std::ranges::none_of(definition.scratch, is_negative),
          "a size in global or scratch is negative");
  return ir::all_results(
      ir::make(ir::op::Kernel{std::make_shared<const ir::UserKernel>(std::move(definition))}, std::move(operands), {}));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
