#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/core/states.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI {

/// For `save_weights` and `load_weights`. Generators are left out, since PyTorch keeps its random state elsewhere.
template <Model M>
[[nodiscard]] Weights weights_of(const M& model) {
  Weights weights;
  for (const detail::Member& member : detail::all_members_of(model)) {
    const std::shared_ptr<detail::Cell>& cell = member.variable.node->as<ir::op::State>()->cell;
    if (!member.generator) weights.members.push_back({member.path.empty() ? cell->name : member.path, cell});
  }
  return weights;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
