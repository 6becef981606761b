// Adds up a step's scalar results over many steps without stalling the queue. Steps write into the slots of one
// buffer, which is fetched now and then, and the host adds up one fetch while the device works towards the next.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/train/detail/run.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline bool is_score(const plan::Port& output) { return plan::is_score(output.type); }
inline std::size_t score_count(const Executable& step) {
  return static_cast<std::size_t>(std::ranges::count_if(step.outputs(), is_score));
}
inline Tally empty_tally(const Executable& step) {
  std::vector<plan::Pooling> poolings = step.traits().scores;
  poolings.resize(score_count(step), plan::Pooling::mean);  // a bare plan has no traits
  return {std::move(poolings)};
}

class Scoreboard {
 public:
  /// A loss that is NaN or infinite, and how many rows came before its step.
  struct Fault {
    double loss;
    std::int64_t row;
  };

  /// With `finite_only`, steps whose loss is NaN or infinite are left out of the sums.
  Scoreboard(const Executable& step, bool finite_only)
      : device_(step.device()),
        sizes_(step.completed({})),
        outputs_(step.all_outputs()),
        finite_only_(finite_only),
        scalars_(static_cast<std::size_t>(std::ranges::count_if(outputs_, is_score))),
        tally_(empty_tally(step)),
        alignment_(device_.alignment()),
        board_(new_board()) {}

  /// Where the next step, which has this many rows, puts all its outputs.
  std::span<const AnyArray> next(std::int64_t rows) {
    if (rows_.size() == interval_) fetch();
    const std::size_t slot = rows_.size();
    rows_.push_back(rows);
    if (slot == slots_.size()) slots_.push_back(make_slot(slot));
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (!is_score(outputs_[i])) slots_[slot][i] = discarded(i, rows);
    }
    return slots_[slot];
  }

  /// Waits for all steps so far.
  void settle() {
    fetch();
    add_up(std::exchange(pending_, {}));
  }
  /// The one step since the board was last settled has failed, and is left out of the sums.
  void pass_over(std::int64_t rows) {
    tally_.rows += rows;
    rows_.clear();
    pending_.reset();
    slots_.clear();
    board_ = new_board();  // an array that a failed step has written stays bad
  }
  /// Needs the board to be settled.
  void resume(Tally tally) { tally_ = std::move(tally); }

  /// Of the steps that have been added up.
  [[nodiscard]] const Tally& tally() const { return tally_; }
  [[nodiscard]] const std::optional<Fault>& first_fault() const { return fault_; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t max_slots = 128;

  struct Fetch {
    Download board;
    std::vector<std::int64_t> rows;
  };

  [[nodiscard]] std::int64_t offset(std::size_t slot, std::size_t scalar) const {
    return static_cast<std::int64_t>((slot * scalars_.size()) + scalar) * alignment_;
  }
  [[nodiscard]] AnyArray new_board() const {
    return AnyArray::zeros(device_, {{offset(max_slots, 0)}, ElementType::uint8});
  }

  /// Results that are no scores get their arrays in `next`.
  [[nodiscard]] std::vector<AnyArray> make_slot(std::size_t slot) const {
    std::vector<AnyArray> arrays;
    arrays.reserve(outputs_.size());
    for (std::size_t score = 0; const plan::Port& output : outputs_) {
      arrays.push_back(is_score(output) ? board_.view(offset(slot, score++), output.type) : board_);
    }
    return arrays;
  }

  /// An array that all steps of this size overwrite.
  AnyArray discarded(std::size_t output, std::int64_t rows) {
    const std::pair key(output, rows);
    const auto known = std::ranges::find(discarded_, key, &Discarded::first);
    if (known != discarded_.end()) return known->second;
    const TensorType& type = outputs_[output].type;
    sizes_.set(Size::batch(), rows);
    return discarded_.emplace_back(key, AnyArray::zeros(device_, {shape_at(type.shape, sizes_), type.element})).second;
  }

  void fetch() {
    const AnyArray used = board_.view(0, {{offset(rows_.size(), 0)}, ElementType::uint8});
    add_up(std::exchange(pending_, Fetch{used.download(), std::exchange(rows_, {})}));
    // Slow steps are fetched one by one, so that progress shows, and quick ones by the hundred.
    const Clock::time_point now = Clock::now();
    const bool quick = now - std::exchange(last_fetch_, now) < std::chrono::milliseconds(100);
    interval_ = std::clamp<std::size_t>(quick ? 2 * interval_ : interval_ / 2, 1, max_slots);
  }

  void add_up(const std::optional<Fetch>& fetched) {
    if (!fetched) return;
    const std::span<const std::byte> bytes = fetched->board.bytes();
    for (std::size_t slot = 0; const std::int64_t rows : fetched->rows) {
      for (std::size_t score = 0; const plan::Port& output : outputs_) {
        if (!is_score(output)) continue;
        visit_element(output.type.element, [&](Element auto value) {
          std::memcpy(&value, &bytes[static_cast<std::size_t>(offset(slot, score))], sizeof(value));
          scalars_[score++] = static_cast<double>(value);
        });
      }
      count(rows);
      ++slot;
    }
  }

  void count(std::int64_t rows) {
    const std::int64_t first_row = std::exchange(tally_.rows, tally_.rows + rows);
    auto hidden = scalars_.begin() + std::ssize(tally_.poolings);
    for (std::size_t i = 0; i < tally_.poolings.size(); ++i) {
      const plan::Pooling pooling = tally_.poolings[i];
      auto divisor = static_cast<double>(rows);
      double sum = scalars_[i] * (pooling == plan::Pooling::sum ? 1 : divisor);
      if (pooling == plan::Pooling::ratio) {
        sum = *hidden++;
        divisor = *hidden++;
      }
      if (i == 0 && !std::isfinite(sum)) {
        if (!fault_) fault_ = {sum, first_row};
        if (finite_only_) return;
      }
      tally_.sums[i] += sum;
      tally_.divisors[i] += divisor;
    }
  }

  using Discarded = std::pair<std::pair<std::size_t, std::int64_t>, AnyArray>;

  Device device_;
  SizeValues sizes_;
  std::vector<plan::Port> outputs_;
  bool finite_only_;
  std::vector<double> scalars_;  // of the step that is being added up: its scores, and then its hidden outputs
  Tally tally_;
  std::optional<Fault> fault_;
  std::int64_t alignment_;
  AnyArray board_;
  std::vector<std::vector<AnyArray>> slots_;
  std::vector<Discarded> discarded_;
  std::vector<std::int64_t> rows_;  // of each step since the last fetch
  std::optional<Fetch> pending_;
  std::size_t interval_ = 1;
  Clock::time_point last_fetch_ = Clock::now();
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
