// Averages a step's scalar results over many steps without stalling the queue. Steps write into the slots of one
// buffer, which is fetched now and then, and the host adds up one fetch while the device works towards the next.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline bool is_score(const plan::Port& output) { return output.type.shape.empty() && is_real(output.type.element); }

class Scoreboard {
 public:
  explicit Scoreboard(const Executable& step)
      : device_(step.device()),
        outputs_(step.outputs()),
        sums_(static_cast<std::size_t>(std::ranges::count_if(outputs_, is_score))),
        alignment_(device_.alignment()),
        board_(AnyArray::zeros(device_, {{offset(max_slots, 0)}, ElementType::uint8})) {}

  /// Where the next step, which has this many rows, puts its results.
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
  void reset() {
    std::ranges::fill(sums_, 0);
    counted_ = 0;
  }

  /// The rows that have been added up, and the means over them, in which each step weighs as much as it has rows.
  [[nodiscard]] std::int64_t counted() const { return counted_; }
  [[nodiscard]] std::vector<double> means() const {
    std::vector<double> means = sums_;
    for (double& mean : means) mean /= static_cast<double>(counted_);
    return means;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t max_slots = 128;

  struct Fetch {
    Download board;
    std::vector<std::int64_t> rows;
  };

  [[nodiscard]] std::int64_t offset(std::size_t slot, std::size_t score) const {
    return static_cast<std::int64_t>((slot * sums_.size()) + score) * alignment_;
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
    return discarded_.emplace_back(key, AnyArray::zeros(device_, {at_batch(type.shape, rows), type.element})).second;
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
          sums_[score++] += static_cast<double>(value) * static_cast<double>(rows);
        });
      }
      counted_ += rows;
      ++slot;
    }
  }

  using Discarded = std::pair<std::pair<std::size_t, std::int64_t>, AnyArray>;

  Device device_;
  std::vector<plan::Port> outputs_;
  std::vector<double> sums_;
  std::int64_t counted_ = 0;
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
