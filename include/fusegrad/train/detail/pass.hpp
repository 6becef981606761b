// A step over a data set, with its scores added up: what `fit` and `evaluate` share.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <functional>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/train/detail/batches.hpp>
#include <fusegrad/train/detail/exchange.hpp>
#include <fusegrad/train/detail/scoreboard.hpp>
#include <fusegrad/train/detail/stopwatch.hpp>
#include <memory>
#include <optional>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// `caller` opens the messages.
inline void require_runnable(std::string_view caller, const Executable& step, const Dataset& data, std::int64_t batch) {
  const auto require = [&](bool holds, ErrorCode code, std::string_view why) {
    if (!holds) throw Error(code, fmt::format("{}: {}", caller, why));
  };
  require(batch >= 1, ErrorCode::invalid_option, fmt::format("batch is {}, and must be at least 1", batch));
  require(data.rows() > 0, ErrorCode::shape_mismatch, "the data have no rows");
  require(data.device() == step.device(), ErrorCode::bad_binding, "the data live in another context than the step");
  require(!step.inputs().empty(), ErrorCode::bad_binding, "the step has no inputs to give the data to");
}

inline void require_scorable(std::string_view caller, const Executable& step, const Dataset& data, std::int64_t batch) {
  require_runnable(caller, step, data, batch);
  if (std::ranges::any_of(step.outputs(), is_score)) return;
  throw Error(ErrorCode::reduction_failed,
              fmt::format("{}: none of the step's results is a real scalar, such as a mean loss", caller));
}

/// Scoring changes no weight and no statistic, and has dropout on only if the caller has asked for that.
inline void require_evaluation_mode(std::string_view caller, const Executable& step, bool sample_dropout) {
  const plan::Traits& traits = step.traits();
  if (!traits.learns.empty()) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("{}: the step would change \"{}\", and scoring must change no weight and no statistic. "
                            "Build one for it from fg::evaluating(model), without minimize",
                            caller, traits.learns));
  }
  if (traits.has_dropout && !sample_dropout) {
    throw Error(
        ErrorCode::invalid_option,
        fmt::format("{}: the step has dropout on. Build it from fg::evaluating(model), or set sample_dropout", caller));
  }
}

/// Runs `action` with the batch size, which must be all `rows` if the results of batches cannot be put together.
template <std::invocable<std::int64_t> Action>
auto with_exact_batch(bool needs_all, std::int64_t rows, std::int64_t batch, const Action& action) {
  if (!needs_all || batch >= rows) return action(batch);
  return within(
      [&] {
        return fmt::format(
            "a result needs all {} rows in one batch, being neither a sum or a mean over them nor made "
            "of each row alone. Return sums or rows, and finish it on the host",
            rows);
      },
      [&] { return action(rows); });
}

/// Builds all that a pass needs.
inline std::shared_ptr<Batches> prepare(const Executable& step, const Dataset& data, std::int64_t batch,
                                        Shard shard = {}) {
  batch = std::min(batch, data.rows());
  std::shared_ptr<Batches> batches = data.batches(step.inputs(), batch, shard);
  step.prepare(data.sizes_for(step.inputs(), shard.room_for(batch)));
  return batches;
}

class Pass {
 public:
  /// It runs and scores the rows of one shard.
  Pass(const Executable& step, const Dataset& data, std::int64_t batch, Shard shard = {}, bool finite_only = false)
      : step_(step), shard_(shard), batches_(prepare(step, data, batch, shard)), scoreboard_(step, finite_only) {}
  /// It trains along with the other ranks, and scores the rows of all.
  Pass(const Executable& step, const Dataset& data, std::int64_t batch, Exchange& exchange)
      : step_(exchange.update()),
        shard_(Ranks(step.device()).shard()),
        exchange_(&exchange),
        batches_(data.batches(step.inputs(), batch, shard_)),
        scoreboard_(step_, true) {}

  /// One whose scores are those of one batch that holds all the rows. It takes only a `shard` if that changes nothing.
  static Pass for_scoring(const Executable& step, const Dataset& data, std::int64_t batch, Shard shard = {}) {
    const plan::Traits& traits = step.traits();
    const bool needs_all = std::ranges::count(traits.scores, plan::Pooling::none) != 0;
    if (needs_all || traits.keeps_state || traits.is_random) shard = {};
    return with_exact_batch(needs_all, data.rows(), batch,
                            [&](std::int64_t rows) { return Pass(step, data, rows, shard); });
  }

  /// That which gives the scores, and updates the state.
  [[nodiscard]] const Executable& step() const { return step_; }
  [[nodiscard]] Scoreboard& scoreboard() { return scoreboard_; }
  [[nodiscard]] const Scoreboard& scoreboard() const { return scoreboard_; }

  /// Goes on from `tally`, in the order of `key`, until the rows run out or `visit` says no. That gets the size of each
  /// batch, and a function that starts its step. Waits.
  template <std::predicate<std::int64_t, const std::function<void()>&> Visit>
  const Tally& advance(std::optional<std::uint64_t> key, const Tally& tally, const Visit& visit) {
    scoreboard_.resume(tally);
    batches_->for_each(key, tally.rows, [&](std::span<const Binding> bindings, std::int64_t rows) {
      const auto start = [&] { start_step(bindings, rows); };
      return visit(rows, std::ref(start));
    });
    scoreboard_.settle();
    return scoreboard_.tally();
  }

  /// All rows, as they are stored.
  Scores score() {
    const Stopwatch watch;
    const Tally& own = advance({}, empty_tally(step_), [](std::int64_t, const std::function<void()>& start) {
      start();
      return true;
    });
    return {(shard_.ranks == 1 ? own : Ranks(step_.device()).total(own)).values(), watch.seconds()};
  }

 private:
  void start_step(std::span<const Binding> bindings, std::int64_t rows) {
    if (exchange_ != nullptr) {
      exchange_->step(bindings, rows, scoreboard_.next(rows));
    } else if (const std::int64_t own = shard_.rows_of(rows); own > 0) {
      step_.run_all(bindings, scoreboard_.next(own));
    }
  }

  Executable step_;
  Shard shard_;
  Exchange* exchange_ = nullptr;
  std::shared_ptr<Batches> batches_;
  Scoreboard scoreboard_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
