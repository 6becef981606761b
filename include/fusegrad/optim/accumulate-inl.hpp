#pragma once

#include <fusegrad/batch/split_loss.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/optim/accumulate.hpp>
#include <fusegrad/optim/training_step.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {
namespace untyped {

/// The state of a round. All of it is zero when one begins.
class CallRound {
 public:
  explicit CallRound(std::int64_t calls) {
    const Value held = zeroed_state("accumulated", {{}, ElementType::int64});
    cell_of(held).role = Cell::Role::accumulated_calls;
    due_ = scalar(calls - 2, ElementType::int64) < held;  // `fit` raises the count to end a round early
    carry(held, held + 1);
  }

  [[nodiscard]] const Value& due() const { return due_; }
  [[nodiscard]] std::vector<ir::Update> updates() && { return std::move(updates_); }

  /// Returns the total of the round so far, with this call's `term`.
  Value add(std::string name, const Value& term, const Value& earlier_factor = {}) {
    const Value earlier = zeroed_state(std::move(name), term->type);
    return carry(earlier, (earlier_factor ? earlier * ir::cast(earlier_factor, term->element()) : earlier) + term);
  }

  /// Checkpoint format 1 holds the gradients of the calls' means, without their divisors. Opening one gives the number
  /// of those calls to this state, and the next call takes each of them to be as large as itself.
  Value take_unweighed_calls(ElementType element) {
    const Value calls = zeroed_state("accumulated.unweighed", {{}, ElementType::int64});
    updates_.push_back({calls, ir::constant_like(calls, 0), true});
    return ir::cast(calls, element);
  }

 private:
  Value carry(const Value& state, const Value& total) {
    updates_.push_back({state, where(due_, 0, total), true});
    return total;
  }

  Value due_;
  std::vector<ir::Update> updates_;
};

inline batch::SplitLoss split_for_rounds(const Value& loss, std::vector<Value> variables, std::span<const Value> order,
                                         bool mean_of_calls) {
  const batch::Totals totals(order, batch::LocalNorms::all);
  const batch::Form::Kind kind = totals[loss].kind;
  if (mean_of_calls || (totals.has_batch() ? kind == batch::Form::Kind::constant : kind != batch::Form::Kind::mean))
    return batch::SplitLoss::as_mean_of_parts(loss, std::move(variables));
  if (std::optional<batch::SplitLoss> split = batch::SplitLoss::of(loss, std::move(variables), totals))
    return std::move(*split);
  throw Error(ErrorCode::unsupported,
              "minimize: accumulate cannot give the gradient of one large batch, because the loss is no function of "
              "scalar sums and means over independent rows. Use a larger batch, or set mean_of_calls to average the "
              "gradients of the calls");
}

}  // namespace untyped

FUSEGRAD_FUNC Accumulation accumulate(const ir::Value& loss, const std::vector<NamedValue>& parameters,
                                      std::int64_t calls, bool mean_of_calls) {
  using untyped::operator+;
  using untyped::operator<;
  positive_option("accumulate", static_cast<double>(calls));
  std::vector<ir::Value> variables(parameters.size());
  std::ranges::transform(parameters, variables.begin(), &NamedValue::value);
  const std::vector<ir::Value> order = ir::topological_order(std::span(&loss, 1));
  const batch::SplitLoss split = untyped::split_for_rounds(loss, variables, order, mean_of_calls);

  // Batch norm works on each call alone, but across the ranks of one call.
  const batch::Totals for_ranks(order, batch::LocalNorms::per_rank);
  const bool sums_rows =
      !mean_of_calls && for_ranks.dependence()[loss].varies && for_ranks.dependence().is_separable(loss);

  untyped::CallRound round(calls);
  std::vector<batch::SplitLoss::Part> parts = split.parts();
  ir::Value factor;
  if (split.is_mean()) {
    ir::Value& divisor = parts[1].sum;
    const ir::Value unweighed = round.take_unweighed_calls(divisor->element());
    factor = untyped::where(0 < unweighed, divisor, 1);
    divisor = divisor * (unweighed + 1);
  }
  for (std::size_t number = 0, passes = 0; auto& [sum, gradients] : parts) {
    sum = round.add(fmt::format("accumulated.sum{}", number++), sum);
    const std::string slot =
        !gradients.empty() && ++passes > 1 ? fmt::format("gradient_sum{}", passes) : "gradient_sum";
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i]) continue;
      gradients[i] = round.add(parameters[i].name + "." + slot,
                               sums_rows ? batch::marked_as_row_sum(gradients[i]) : gradients[i], factor);
    }
  }
  return {round.due(), split.gradients(parts), std::move(round).updates()};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
