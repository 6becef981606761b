// Another optimizer, or other options, for some of a model's parameters.
#pragma once

#include <algorithm>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/optim/training_step.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

template <class O>
concept AnyOptimizer = Optimizer<O, float> || Optimizer<O, double>;

/// An optimizer made of two. The group's learning rate keeps its ratio to the other's when that changes.
template <AnyOptimizer Rest, AnyOptimizer Own>
struct Grouped {
  double lr;
  Rest rest;
  std::function<bool(const NamedValue&)> holds;
  Own own;

  template <Real T>
  void update(TrainingStep<T>& step) const {
    std::vector<Trained<T>> members;
    std::vector<Trained<T>> others;
    for (const Trained<T>& parameter : step.parameters()) {
      (holds({parameter.name, parameter.value.value()}) ? members : others).push_back(parameter);
    }
    if (members.empty())
      throw Error(ErrorCode::invalid_option, "with_group: none of the trained parameters is in the group");
    const double ratio = detail::checked_option("lr", own.lr) / detail::positive_option("lr outside a group", lr);
    step.delegate(own, std::move(members), step.learning_rate() * ratio);
    step.delegate(rest, std::move(others), step.learning_rate());
  }
};

/// `own` for the parameters whose path satisfies `holds`, and `rest` for the others. For more groups, pass the result
/// as `rest` again: the last group that holds a parameter has it.
template <AnyOptimizer Rest, std::predicate<const std::string&> Holds, AnyOptimizer Own>
Grouped<Rest, Own> with_group(const Rest& rest, Holds holds, const Own& own) {
  return {rest.lr, rest, [=](const NamedValue& parameter) { return holds(parameter.name); }, own};
}

/// The same for a parameter, a layer or any other part of the model.
template <AnyOptimizer Rest, Model Part, AnyOptimizer Own>
Grouped<Rest, Own> with_group(const Rest& rest, const Part& part, const Own& own) {
  const std::vector<detail::Member> members = detail::all_members_of(part);
  const auto holds = [=](const NamedValue& parameter) {
    return std::ranges::any_of(members,
                               [&](const detail::Member& member) { return member.variable.node == parameter.value; });
  };
  return {rest.lr, rest, holds, own};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
