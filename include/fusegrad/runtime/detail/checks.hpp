// How a bad index, met on the device, becomes an exception on the host without any step waiting.
//
// Kernels record the first one in a status buffer, where it stays, and stops all updates, until the host clears it.
// Each result carries a Verdict: a promise to look at the status as it was after that result's step.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/detail/transfer.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Verdict;

/// The status buffer of one executable.
class Monitor : public std::enable_shared_from_this<Monitor> {
 public:
  Monitor(const std::shared_ptr<Context>& context, std::vector<plan::RangeCheck> checks)
      : checks_(std::move(checks)),
        status_(Buffer::allocate(context, status_bytes, std::array<std::byte, status_bytes>{}.data())),
        copies_(std::make_shared<BufferPool>(context)) {}

  [[nodiscard]] const Buffer& status() const { return *status_; }

  /// The verdict on the step that is about to start. Steps that are not judged `alone` share one with their like until
  /// it is asked for. Judging alone costs a copy of the status, but only while the last step's results are still held.
  std::shared_ptr<Verdict> begin_step(bool alone);

  /// Waits for the steps so far, and throws if one has failed that has not been reported yet.
  void check();

  /// Once its executable is gone and its last steps have been checked, it has nothing more to say.
  void retire() { retired_ = true; }
  [[nodiscard]] bool finished() const { return retired_ && !unchecked_; }

 private:
  friend class Verdict;
  static constexpr std::size_t status_bytes = plan::status_words * sizeof(std::uint32_t);

  /// Gives the open verdict its own copy of the status, before that changes.
  void close();
  void clear() {
    close();
    status_->clear();
    ++clearings_;
  }

  /// Empty if all is well.
  [[nodiscard]] std::string describe(std::span<const std::byte> status) const {
    std::array<std::uint32_t, plan::status_words> words{};
    std::memcpy(words.data(), status.data(), status_bytes);
    if (words[0] == 0) return {};
    const plan::RangeCheck& check = checks_.at(words[0] - 1);
    const auto value = static_cast<std::int64_t>(words[1] | (std::uint64_t{words[2]} << 32U));
    return fmt::format("{} {} is outside the range [0, {})", check.what, value, to_string(check.limit));
  }

  std::vector<plan::RangeCheck> checks_;
  BufferPtr status_;
  std::shared_ptr<BufferPool> copies_;
  std::weak_ptr<Verdict> open_;  // the one for which the status buffer itself still speaks
  bool open_alone_ = false;
  bool unchecked_ = false;
  bool retired_ = false;
  std::uint64_t verdicts_ = 0;
  std::uint64_t clearings_ = 0;
};

class Verdict {
 public:
  explicit Verdict(std::shared_ptr<Monitor> monitor)
      : monitor_(std::move(monitor)), number_(++monitor_->verdicts_), clearings_(monitor_->clearings_) {}

  /// Starts to read the status, so that `require_good` need not wait for work that is queued later.
  void prefetch() {
    if (status_ || failure_) return;
    auto status = make_owner<HostBlock>();
    status->start_read(copy_ ? *copy_ : *monitor_->status_, Monitor::status_bytes);
    status_ = std::move(status);
    if (monitor_->open_.lock().get() == this) monitor_->open_.reset();
  }

  /// Waits for the step. If it failed this throws, every time, and lets the executable update its state again.
  void require_good() {
    if (!failure_) {
      prefetch();
      status_->wait();
      failure_ = monitor_->describe(status_->bytes());
      status_.reset();
      copy_.reset();
      if (!failure_->empty() && !reported()) monitor_->clear();
    }
    if (!failure_->empty()) throw Error(ErrorCode::out_of_range, *failure_);
  }

  [[nodiscard]] bool known() const { return failure_.has_value(); }
  /// Whether the status has been cleared since, so that later verdicts no longer cover this step.
  [[nodiscard]] bool reported() const { return clearings_ != monitor_->clearings_; }
  /// Whether this is bad whenever `other` is.
  [[nodiscard]] bool covers(const Verdict& other) const {
    return monitor_ == other.monitor_ && clearings_ == other.clearings_ && number_ >= other.number_;
  }

 private:
  friend class Monitor;

  std::shared_ptr<Monitor> monitor_;
  std::uint64_t number_;
  std::uint64_t clearings_;
  BufferPtr copy_;
  std::shared_ptr<HostBlock> status_;
  std::optional<std::string> failure_;  // empty for a good step
};

inline void Monitor::close() {
  if (const auto verdict = open_.lock()) {
    BufferPtr copy = copies_->borrow(status_bytes);
    copy->copy_from(*status_, 0, status_bytes);
    verdict->copy_ = std::move(copy);
  }
  open_.reset();
}

inline std::shared_ptr<Verdict> Monitor::begin_step(bool alone) {
  unchecked_ = true;
  if (auto shared = open_.lock(); shared && !alone && !open_alone_) return shared;
  close();
  auto verdict = std::make_shared<Verdict>(shared_from_this());
  open_ = verdict;
  open_alone_ = alone;
  return verdict;
}

inline void Monitor::check() {
  if (std::exchange(unchecked_, false)) Verdict(shared_from_this()).require_good();
}

/// All that must be good for an array to be: the verdicts on its own step and on those that its inputs came from.
class Verdicts {
 public:
  /// Keeps only what no other covers, so that a long chain of steps leaves a short list.
  void add(const std::shared_ptr<Verdict>& verdict) {
    if (std::ranges::any_of(list_, [&](const auto& held) { return held->covers(*verdict); })) return;
    std::erase_if(list_, [&](const auto& held) { return verdict->covers(*held); });
    list_.push_back(verdict);
  }
  void add(const Verdicts& others) {
    for (const auto& verdict : others.list_) add(verdict);
  }
  /// Takes on an input's open questions, and throws if it is already known to be bad.
  void inherit(const Verdicts& input) {
    for (const auto& verdict : input.list_) {
      if (verdict->known() || verdict->reported()) {
        verdict->require_good();
      } else {
        add(verdict);
      }
    }
  }
  void clear() { list_.clear(); }

  void prefetch() const {
    for (const auto& verdict : list_) verdict->prefetch();
  }
  void require_good() const {
    for (const auto& verdict : list_) verdict->require_good();
  }

 private:
  std::vector<std::shared_ptr<Verdict>> list_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
