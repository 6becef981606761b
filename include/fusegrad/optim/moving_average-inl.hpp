#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/optim/moving_average.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC std::vector<ir::Update> follow(const std::vector<Member>& leader, const std::vector<Member>& follower,
                                             double decay, std::span<const ir::Update> steps) {
  untyped::require_option(decay >= 0 && decay <= 1, "moving_average: decay", decay, "in [0, 1]");
  const std::vector<Member> averages = distinct(follower, "average");
  require_same_members("moving_average", leader, averages);
  std::vector<ir::Update> updates;
  for (std::size_t i = 0; i < leader.size(); ++i) {
    const ir::Value& own = averages[i].variable.node;
    ir::Value target = leader[i].variable.node;
    if (leader[i].generator) continue;
    if (own == target) {
      throw Error(ErrorCode::invalid_option,
                  "moving_average: both models hold the same " + leader[i].path + ": use clone");
    }
    if (const auto step = std::ranges::find(steps, target, &ir::Update::state); step != steps.end())
      target = step->next;
    const bool blends = leader[i].trained && decay > 0;
    updates.push_back({own, blends ? own + (ir::constant_like(own, 1 - decay) * (target - own)) : target,
                       leader[i].trained, leader[i].variable.node});
  }
  return updates;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
