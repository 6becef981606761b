// How a step that fails on the device becomes an exception on the host, without any step waiting for its own end.
//
// Kernels record the first failure in a plan::Status, where it stays, and stops all updates, until an exception has
// told the application. The status names the call that failed, so one late read of it judges all calls before it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <deque>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/detail/transfer.hpp>
#include <fusegrad/runtime/failure.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Monitor;

/// The calls of one program from one clearing of its status to the next.
struct Streak {
  std::int64_t good = 0;  ///< The last call that is known to have succeeded.
  std::optional<Failure> failure{};
  std::uint32_t origin = 0;  ///< As in the status.
};

/// A promise to tell whether one call has succeeded.
struct Verdict {
  std::shared_ptr<Monitor> monitor;
  std::shared_ptr<Streak> streak;
  std::int64_t call = 0;
};

/// The status buffer of one program. Any thread may ask for verdicts, and one at a time may make calls.
class Monitor : public std::enable_shared_from_this<Monitor> {
 public:
  Monitor(std::shared_ptr<Context> context, std::vector<plan::Check> checks)
      : context_(std::move(context)),
        checks_(std::make_shared<const std::vector<plan::Check>>(std::move(checks))),
        status_(
            Buffer::allocate(context_, sizeof(plan::Status), std::array<std::byte, sizeof(plan::Status)>{}.data())) {}

  [[nodiscard]] const Buffer& status() const { return *status_; }

  /// Even, and never zero.
  static std::uint32_t stamp_of(std::int64_t call) {
    return static_cast<std::uint32_t>(2 * (((call - 1) % stamps) + 1));
  }

  /// Numbers the next call, which is to fail too if that of one of the `inputs` does.
  Verdict begin_call(std::span<const Verdict> inputs) {
    std::unique_lock lock(mutex_);
    Verdict verdict{shared_from_this(), streak_, ++begun_};
    if (checks_->empty() && inputs.empty() && streak_->good + 1 == begun_) streak_->good = begun_;
    lock.unlock();
    for (const Verdict& input : inputs) {
      if (input.monitor.get() != this) inherit(input, verdict.call);
    }
    return verdict;
  }
  /// All the launches of the call are in the queue.
  void end_call() {
    const std::scoped_lock lock(mutex_);
    queued_ = begun_;
  }

  /// That on the latest call, unless the application has nothing to learn from it.
  [[nodiscard]] std::optional<Verdict> latest() {
    const std::scoped_lock lock(mutex_);
    if (streak_->good >= queued_) return std::nullopt;
    return Verdict{shared_from_this(), streak_, queued_};
  }

  /// Starts to read the status, so that `wait_for` need not wait for work that is queued later.
  void prefetch(const Verdict& verdict) {
    const std::scoped_lock lock(mutex_);
    while (!reads_.empty() && reads_.front().block->idle()) take_read();
    if (!is_known(verdict)) start_read(verdict.call);
  }

  /// Whether the call has succeeded.
  bool wait_for(const Verdict& verdict) {
    const std::scoped_lock lock(mutex_);
    if (!is_known(verdict)) start_read(verdict.call);
    while (!is_known(verdict)) take_read();
    return !has_failed(verdict);
  }

  /// The same if it is known already.
  [[nodiscard]] std::optional<bool> peek(const Verdict& verdict) const {
    const std::scoped_lock lock(mutex_);
    return is_known(verdict) ? std::optional(!has_failed(verdict)) : std::nullopt;
  }

  [[nodiscard]] bool is_reported(const Verdict& verdict) const {
    const std::scoped_lock lock(mutex_);
    return verdict.streak != streak_;
  }

  /// The application is about to be told why this call has failed, so later calls may update state again. That goes
  /// for the program from which it has inherited the failure too.
  Failure report(const Verdict& verdict) {
    std::unique_lock lock(mutex_);
    const Failure failure = *verdict.streak->failure;  // NOLINT(*-unchecked-optional-access): the call has failed
    if (verdict.streak != streak_) return failure;
    const std::shared_ptr<Monitor> origin =
        streak_->origin == 0 ? nullptr : origins_.at(streak_->origin).monitor.lock();
    status_->clear();
    reads_.clear();
    streak_ = std::make_shared<Streak>(Streak{.good = begun_});
    last_failure_ = failure;
    lock.unlock();
    if (const auto cause = origin ? origin->latest() : std::nullopt; cause && !origin->wait_for(*cause))
      origin->report(*cause);
    return failure;
  }

  /// As far as the host knows. This takes no lock.
  [[nodiscard]] bool has_ever_failed() const { return has_ever_failed_; }

  /// Its program is gone.
  void retire() { is_retired_ = true; }
  [[nodiscard]] bool is_retired() const { return is_retired_; }

  [[nodiscard]] std::int64_t calls() const { return begun_; }
  [[nodiscard]] std::optional<Failure> last_failure() const {
    const std::scoped_lock lock(mutex_);
    return last_failure_;
  }

 private:
  using Checks = std::shared_ptr<const std::vector<plan::Check>>;
  static constexpr std::int64_t stamps = std::int64_t{1} << 30;

  struct Read {
    std::int64_t call;  ///< The last before it in the queue.
    std::shared_ptr<HostBlock> block;
  };
  /// A program whose failure may have reached this one, by way of the inputs of calls up to `call`.
  struct Origin {
    Checks checks;
    std::weak_ptr<Monitor> monitor;
    std::int64_t call = 0;
  };

  /// The source's failure counts if it lies at least `age` calls before its stamp `now`.
  static constexpr const char* inherit_source = R"(
    __kernel void inherit(__global uint* status, uint stamp, __global const uint* source, uint origin, uint now, uint age) {
      if (status[0] != 0 || source[0] == 0 || (now - (source[0] & ~1u)) / 2 % (1u << 30) < age) return;
      status[0] = stamp + 1, status[1] = source[1], status[2] = source[2], status[3] = source[3];
      status[4] = source[4] != 0 ? source[4] : origin;
    })";

  static bool is_known(const Verdict& verdict) {
    return verdict.streak->failure || verdict.call <= verdict.streak->good;
  }
  static bool has_failed(const Verdict& verdict) {
    const auto& failure = verdict.streak->failure;
    return failure && verdict.call >= failure->call;
  }

  void start_read(std::int64_t call) {
    if (!reads_.empty() && reads_.back().call >= call) return;
    if (!pinned_ && ++unpinned_reads_ > 1)
      pinned_ = checked("pin host memory", [&] { return make_owner<HostBlock>(*context_, sizeof(plan::Status)); });
    auto block = pinned_.use_count() == 1 && pinned_->idle() ? pinned_ : make_owner<HostBlock>();
    block->start_read(*status_, sizeof(plan::Status));
    reads_.push_back({std::max(call, queued_), std::move(block)});
  }

  void take_read() {
    const Read read = std::move(reads_.front());
    reads_.pop_front();
    read.block->wait();
    plan::Status status;
    std::memcpy(static_cast<void*>(&status), read.block->bytes().data(), sizeof(status));
    if (status.stamp == 0) {
      streak_->good = std::max(streak_->good, read.call);
      std::erase_if(origins_, [&](const auto& origin) { return origin.second.call <= read.call; });
    } else if (!streak_->failure) {
      streak_->failure = failure_in(status);
      streak_->origin = status.origin;
      has_ever_failed_ = true;
    }
  }

  [[nodiscard]] Failure failure_in(const plan::Status& status) const {
    const std::int64_t call = begun_ - ((stamp_of(begun_) - (status.stamp & ~1U)) / 2 % stamps);
    const plan::Check& check = (status.origin == 0 ? checks_ : origins_.at(status.origin).checks)->at(status.check);
    const auto value = static_cast<std::int64_t>(status.low | (std::uint64_t{status.high} << 32U));
    if (check.kind == plan::Check::Kind::range) {
      return {call, check.kind,
              fmt::format("{} {} is outside the range [0, {})", check.what, value, to_string(check.limit))};
    }
    if (check.kind == plan::Check::Kind::flag) return {call, plan::Check::Kind::range, check.what};
    if (check.kind == plan::Check::Kind::stall)
      return {call, check.kind, "scan: the device did not run all the work-groups of a loop at the same time"};
    const std::string cause = check.kind == plan::Check::Kind::update
                                  ? "a gradient or an update is NaN or infinite"
                                  : fmt::format("{} is {}", check.what, value != 0 ? "NaN" : "infinite");
    return {call, check.kind, status.origin == 0 ? cause : cause + " in the program that gave an input"};
  }

  /// Has the device copy the failure, if there is one, before the launches of `call`.
  void inherit(const Verdict& input, std::int64_t call) {
    Monitor& source = *input.monitor;
    const std::scoped_lock lock(mutex_, source.mutex_);
    for (const auto& [id, origin] : source.origins_) origins_[id] = {origin.checks, origin.monitor, call};
    origins_[source.id_] = {source.checks_, input.monitor, call};
    checked("pass on a failure", [&] {
      if (inherit_.get() == nullptr) {
        const Builder::Outcome built = context_->builder.build(inherit_source);
        require_success(built.status, "clBuildProgram");
        inherit_ = compute::kernel(built.program, "inherit");
      }
      inherit_.set_args(status_->get(), stamp_of(call), source.status_->get(), source.id_, stamp_of(source.begun_),
                        static_cast<cl_uint>(source.begun_ - input.call));
      context_->queue.enqueue_1d_range_kernel(inherit_, 0, 1, 1);
    });
  }

  static inline std::atomic<std::uint32_t> made = 0;

  std::shared_ptr<Context> context_;
  std::uint32_t id_ = ++made;
  Checks checks_;
  BufferPtr status_;
  compute::kernel inherit_;
  std::atomic<bool> is_retired_ = false;
  std::atomic<bool> has_ever_failed_ = false;

  mutable std::mutex mutex_;
  std::int64_t begun_ = 0;
  std::int64_t queued_ = 0;
  std::shared_ptr<Streak> streak_ = std::make_shared<Streak>();
  std::deque<Read> reads_;
  std::shared_ptr<HostBlock> pinned_;  // for one of those, in a program that is read more than once
  int unpinned_reads_ = 0;
  std::map<std::uint32_t, Origin> origins_;
  std::optional<Failure> last_failure_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
