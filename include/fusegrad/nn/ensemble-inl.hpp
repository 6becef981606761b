#pragma once

#include <algorithm>
#include <functional>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/ensemble.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::detail {
namespace untyped {

/// Adds up what `term` makes of each member. Unlike a reduction over their stack, this fuses into any kernel.
inline Value total(std::span<const Value> members, const std::invocable<Value> auto& term) {
  Value sum = term(widened(members.front()));
  for (const Value& member : members.subspan(1)) sum = sum + term(widened(member));
  return sum;
}

inline Value average_of(const std::vector<Value>& members) {
  return total(members, std::identity()) / static_cast<double>(members.size());
}

inline Value weighted_average_of(const std::vector<Value>& members, const Value& given) {
  require_shape("weighted_average: the weights", given, {std::ssize(members)});
  const Value weights = converted(given, widened(members.front())->element());
  const Value shares = weights / ir::reduce(ir::Reduction::sum, weights, {0});
  std::int64_t next = 0;
  return total(members, [&](const Value& x) { return x * ir::reshape(ir::slice(shares, 0, next++, 1), {}); });
}

inline Value geometric_mean_of(const std::vector<Value>& members) {
  const Value zeros = total(members, [](const Value& x) { return ir::cast(equal(x, 0), ElementType::int32); });
  const Value logarithms = total(members, [](const Value& x) { return log(where(equal(x, 0), 1, x)); });
  return exp(logarithms / static_cast<double>(members.size())) * ir::cast(equal(zeros, 0), logarithms->element());
}

inline Value most_frequent(const std::vector<Value>& members) {
  const Value votes = widened(untyped::stack(members, 0));
  const Lines voters("majority_vote", votes, 0);
  const Value agreeing = total(members, [&](const Value& x) { return ir::cast(equal(votes, x), ElementType::int32); });
  const Value most = voters.reduce(ir::Reduction::max, agreeing);
  const Value loser = scalar(ir::identity_of(ir::Reduction::min, votes->element()), votes->element());
  return voters.finish(voters.reduce(ir::Reduction::min, where(equal(agreeing, most), votes, loser)));
}

/// A gradient of zero would let training go on and learn nothing.
inline Value elected(const Value& winner, const std::vector<Value>& members) {
  const auto refuse = [](const ir::Chain&) -> std::vector<Value> {
    throw Error(ErrorCode::not_differentiable,
                "a majority vote has no gradient: train through an average of the members, or freeze them");
  };
  return ir::custom({"majority_vote", refuse}, converted(winner, members.front()->element()), members);
}

}  // namespace untyped

FUSEGRAD_FUNC Members::Members(std::vector<ir::Value> values) : values_(std::move(values)) {
  if (values_.empty()) throw Error(ErrorCode::invalid_option, "Ensemble: it needs at least one member");
  for (const ir::Value& value : values_) untyped::require_same_shape("Ensemble", values_.front(), value);
}

FUSEGRAD_FUNC Members Members::frozen() const {
  std::vector<ir::Value> constants(size());
  std::ranges::transform(values_, constants.begin(), ir::stop_gradient);
  return Members(std::move(constants));
}

FUSEGRAD_FUNC ir::Value Members::sum() const { return as_member(untyped::total(values_, std::identity())); }

FUSEGRAD_FUNC ir::Value Members::average() const { return as_member(untyped::average_of(values_)); }

FUSEGRAD_FUNC ir::Value Members::weighted_average(const ir::Value& weights) const {
  return as_member(untyped::weighted_average_of(values_, weights));
}

FUSEGRAD_FUNC ir::Value Members::geometric_mean() const { return as_member(untyped::geometric_mean_of(values_)); }

FUSEGRAD_FUNC ir::Value Members::select(ir::Reduction kind) const {
  return untyped::reduce(kind, untyped::stack(values_, 0), At<0>::value, false);
}

FUSEGRAD_FUNC ir::Value Members::majority_vote() const {
  return untyped::elected(untyped::most_frequent(values_), values_);
}

FUSEGRAD_FUNC ir::Value Members::majority_class() const {
  std::vector<ir::Value> labels(size());
  std::ranges::transform(values_, labels.begin(), [](const ir::Value& scores) {
    return untyped::position_of(ir::Reduction::max, scores, At<-1>::value, false);
  });
  const ir::Value winner = untyped::most_frequent(labels);
  const ir::Value classes = ir::iota(values_.front()->shape().back(), ElementType::int32);
  return untyped::elected(ir::equal(untyped::with_axis(winner, winner->rank()), classes), values_);
}

FUSEGRAD_FUNC ir::Value Members::joined(std::size_t count) const {
  if (count == size()) return untyped::concat(values_, -1);
  throw Error(ErrorCode::shape_mismatch, fmt::format("Ensemble: it has {} members, not {}", size(), count));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
