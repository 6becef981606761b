#pragma once

#include <fusegrad/autodiff/vectorize.hpp>
#include <fusegrad/dsl/operations/open_loop.hpp>
#include <fusegrad/dsl/operations/vmap.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC void Lanes::add(const ir::Value& stand_in, const ir::Value& whole) {
  const ir::Value& first = stacks_.empty() ? whole : stacks_.front().second;
  if (first->shape()[0] != whole->shape()[0]) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("vmap: the arguments differ in their first axis: {} and {}",
                                                       to_string(first->shape()), to_string(whole->shape())));
  }
  stacks_.emplace_back(stand_in, whole);
}

FUSEGRAD_FUNC ir::Value Lanes::enter(const ir::Value& whole) {
  untyped::require_layout(whole->rank() > 0, "vmap", whole, "[lanes, ...]");
  ir::Value stand_in =
      ir::input("an argument of a function that vmap has called", ir::step_through(whole).argument->type);
  add(stand_in, whole);
  return stand_in;
}

FUSEGRAD_FUNC Variable Lanes::enter(const Variable& stacked) {
  if (!stacked.settings->stack) return stacked;
  Variable own = make_variable(stacked.node->type, init::constant(0));
  own.settings->frozen = stacked.settings->stack->settings->frozen;
  add(own.node, stacked.settings->stack->node);
  return own;
}

FUSEGRAD_FUNC Values Lanes::leave(const std::function<Values()>& function) const {
  if (stacks_.empty()) throw Error(ErrorCode::invalid_option, "vmap: no argument has anything to map over");
  const Size count = stacks_.front().second->shape()[0];
  autodiff::rules::Vectorizer vectorize(count, autodiff::rules::Statistics::per_lane);
  for (const auto& [stand_in, whole] : stacks_) vectorize.replace(stand_in, whole);
  // Random tensors read the number of the lane, as they do that of a loop's step.
  const ir::Value lane = ir::argument({{}, ElementType::uint32});
  vectorize.replace(lane, ir::iota(count, ElementType::uint32));
  Values results = (untyped::OpenStep(lane), function());
  for (ir::Value& result : results) result = vectorize(result);
  return results;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
