#pragma once

#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/operations/tap.hpp>
#include <fusegrad/ir/build.hpp>
#include <ostream>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC ir::Value tap(std::string_view name, const ir::Value& x) {
  const auto pass_on = [](const ir::Chain& chain) { return std::vector{chain.seed}; };
  return ir::custom({fmt::format("{}{}", tap_prefix, name), pass_on}, x, {x});
}

FUSEGRAD_FUNC std::ostream& print(std::ostream& out, const ir::Value& x) {
  if (const auto* state = x->as<ir::op::State>())
    return out << fmt::format("{} \"{}\" (to_vector() gives its values)", to_string(x->type), state->cell->name);
  if (const auto* input = x->as<ir::op::Input>())
    return out << fmt::format("{} input \"{}\"", to_string(x->type), input->name);
  return out << to_string(x->type) << " expression (compile or tap it to see its values)";
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
