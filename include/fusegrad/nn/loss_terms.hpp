// What the formulas of several losses have in common. Only their -inl.hpp files include this.
#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/loss.hpp>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// A target, which must have the prediction's shape, in the type that the loss is computed in.
inline Value target_for(std::string_view loss, const Value& prediction, const Value& target) {
  require_same_shape(loss, prediction, target, ErrorCode::target_mismatch);
  return converted(target, widened(prediction)->element());
}

/// `x` times the weights, if there are any. `what` names them.
inline Value weighted(const Value& x, const LossWeights& weights, std::string_view what) {
  if (!weights.value) return x;
  return x * stretched(what, converted(weights.value, x->element()), x->shape());
}

/// `weight * logarithm`, where an impossible outcome that has no weight adds nothing.
inline Value weighted_log(const Value& weight, const Value& logarithm) {
  return weight * where(both(equal(weight, 0), equal(logarithm, -infinity)), 0, logarithm);
}

/// The least logarithm of a probability, and the least divisor in its derivative.
inline constexpr double log_floor = -100;
inline constexpr double divisor_floor = 1e-12;

/// A logarithm that stays finite at 0, where it still has a derivative to follow.
inline Value floored_log(const Value& p) {
  const auto rule = [](const ir::Chain& c) { return std::vector{c.seed / maximum(c.operands[0], divisor_floor)}; };
  return ir::custom({"floored_log", rule}, maximum(log(p), log_floor), {p});
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
