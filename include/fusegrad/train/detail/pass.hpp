// A step over a data set, with its scores added up: what `fit` and `evaluate` share.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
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

/// Builds all that a pass needs.
inline std::shared_ptr<Batches> prepare(const Executable& step, const Dataset& data, std::int64_t batch,
                                        Shard shard = {}) {
  batch = std::min(batch, data.rows());
  std::shared_ptr<Batches> batches = data.batches(step.inputs(), batch, shard);
  step.prepare(shard.room_for(batch));
  return batches;
}

class Pass {
 public:
  /// It runs and scores the rows of one shard.
  Pass(const Executable& step, const Dataset& data, std::int64_t batch, Shard shard = {}, bool finite_only = false)
      : step_(step), shard_(shard), batches_(prepare(step, data, batch, shard)), scoreboard_(step, finite_only) {}
  /// It trains along with the other ranks, and scores the rows of all.
  Pass(const Executable& step, const Dataset& data, std::int64_t batch, Exchange& exchange)
      : step_(step),
        shard_(Ranks(step.device()).shard()),
        exchange_(&exchange),
        batches_(data.batches(step.inputs(), batch, shard_)),
        scoreboard_(exchange.update(), true) {}

  [[nodiscard]] const Scoreboard& scoreboard() const { return scoreboard_; }

  /// Goes on from `tally`, in the order of `key`, until the rows run out or `goes_on` says no after a step. Waits.
  template <std::predicate GoesOn>
  const Tally& advance(std::optional<std::uint64_t> key, const Tally& tally, const GoesOn& goes_on) {
    scoreboard_.resume(tally);
    batches_->for_each(key, tally.rows, [&](std::span<const Binding> bindings, std::int64_t rows) {
      const std::int64_t own = shard_.rows_of(rows);
      if (exchange_ != nullptr) {
        exchange_->step(bindings, own, scoreboard_.next(rows));
      } else if (own > 0) {
        step_.run(bindings, scoreboard_.next(own));
      }
      return goes_on();
    });
    scoreboard_.settle();
    return scoreboard_.tally();
  }

  /// All rows, as they are stored.
  Scores score() {
    const Stopwatch watch;
    const Tally& own = advance({}, empty_tally(step_), [] { return true; });
    return {(shard_.ranks == 1 ? own : Ranks(step_.device()).total(own)).means(), watch.seconds()};
  }

 private:
  Executable step_;
  Shard shard_;
  Exchange* exchange_ = nullptr;
  std::shared_ptr<Batches> batches_;
  Scoreboard scoreboard_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
