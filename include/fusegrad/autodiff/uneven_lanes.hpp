// One loop for lanes that take different numbers of steps. Only library bodies include this file.
#pragma once

#include <fusegrad/autodiff/rules.hpp>
#include <fusegrad/ir/loop.hpp>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// The loop runs as long as any lane does. A lane that has ended keeps its state, and meanwhile repeats the work of one
/// that goes on. Its own values might make a NaN or a bad index, and no gradient can be masked against a NaN.
class UnevenLanes {
 public:
  /// `counts` has one for each lane.
  explicit UnevenLanes(const Value& counts)
      : counts_(counts), left_(ir::argument(counts->type)), is_active_(is_positive(left_)) {
    const Value never = ir::constant(std::int64_t{std::numeric_limits<std::int32_t>::max()}, counts->type);
    const Value lanes = ir::iota(counts->count(), ElementType::int32);
    leader_ = ir::reduce(ir::Reduction::min, ir::pad(ir::select(is_active_, lanes, never), 0, 0, 1, HUGE_VAL), {0});
  }

  /// What the body reads in place of an argument that has lanes.
  [[nodiscard]] Value borrowed(const Value& x) const {
    Dims row = x->shape();
    row[0] = 1;
    // With no lanes at all, there would be nothing to gather from.
    const Value table = x->shape()[0].is_fixed() ? x : ir::pad(x, 0, 0, 1);
    return masked(
        x, ir::stop_gradient(ir::gather(table, ir::broadcast(ir::reshape(leader_, Dims(x->rank(), 1)), row), 0)));
  }

  /// `active` in the lanes that take this step, and `ended` in the others.
  [[nodiscard]] Value masked(const Value& active, const Value& ended) const {
    Dims column(active->rank(), 1);
    column[0] = counts_->count();
    return ir::select(ir::reshape(is_active_, std::move(column)), active, ended);
  }

  /// Adds its own states after the others.
  [[nodiscard]] Value loop(op::Loop how, ir::LoopParts parts) const {
    Value left = masked(left_ - ir::constant_like(left_, 1), left_);
    if (how.condition) left = ir::select(parts.nexts[*how.condition], left, ir::constant_like(left, 0));
    parts.states.push_back({counts_, left_});
    parts.nexts.push_back(left);
    if (how.condition) {
      how.condition = parts.states.size();
      parts.states.push_back({flag(true), ir::argument({{}, ElementType::boolean})});
      parts.nexts.push_back(is_positive(most_of(left)));
    }
    return ir::loop(how, most_of(counts_), parts);
  }

 private:
  static Value is_positive(const Value& x) { return ir::less(ir::constant_like(x, 0), x); }
  static Value most_of(const Value& counts) {
    return ir::reshape(ir::reduce(ir::Reduction::max, ir::pad(counts, 0, 0, 1), {0}), {});
  }

  Value counts_;
  Value left_;  ///< The steps that each lane has yet to take.
  Value is_active_;
  Value leader_;  ///< The first active lane.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
