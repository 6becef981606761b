// One model that follows another on the device: averaged weights, or a target network.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/optim/training_step.hpp>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// Where `steps` gives a member of the leader a next value, the follower goes by that one.
FUSEGRAD_FUNC std::vector<ir::Update> follow(const std::vector<Member>& leader, const std::vector<Member>& follower,
                                             double decay, std::span<const ir::Update> steps);

}  // namespace detail

/// For `compile`: each step makes the parameters of `average` `decay * average + (1 - decay) * model`, and copies the
/// model's other state, but for generators. With a decay of 0 it is a copy that never leaves the device. Beside an
/// optimizer that accumulates, the parameters move only in the calls that update the model.
template <Model M>
[[nodiscard]] std::vector<ir::Update> moving_average(const M& model, const M& average, double decay) {
  return detail::follow(detail::members_of(model), detail::all_members_of(average), decay, {});
}

/// To be compiled with `step`, whose new parameters it sees. Running statistics are copied as the step found them.
template <Model M, Real T>
[[nodiscard]] std::vector<ir::Update> moving_average(const M& model, const M& average, double decay,
                                                     const TrainingStep<T>& step) {
  return detail::follow(detail::members_of(model), detail::all_members_of(average), decay, step.updates());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/optim/moving_average-inl.hpp>
#endif
