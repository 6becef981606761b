// The calls that must all have succeeded for an array, or for some state, to be good.
#pragma once

#include <algorithm>
#include <fusegrad/runtime/detail/monitor.hpp>
#include <ranges>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Verdicts {
 public:
  /// A call fails whenever an earlier one of its streak has, so a long chain of steps leaves a short list.
  void add(Verdict verdict) {
    const auto held = std::ranges::find(list_, verdict.streak, &Verdict::streak);
    held == list_.end() ? list_.push_back(std::move(verdict)) : void(held->call = std::max(held->call, verdict.call));
  }
  void add(const Verdicts& others) {
    for (const Verdict& verdict : others.list_) add(verdict);
  }
  void add_latest(Monitor& monitor) {
    if (std::optional<Verdict> verdict = monitor.latest()) add(std::move(*verdict));
  }
  /// Takes on an input's open questions, and throws if it is already known to be bad.
  void inherit(const Verdicts& input) {
    for (const Verdict& verdict : input.list_) {
      const std::optional<bool> is_good = verdict.monitor->peek(verdict);
      if (!is_good) {
        add(verdict);
      } else if (!*is_good) {
        input.require_good();
      }
    }
  }
  void clear() { list_.clear(); }

  [[nodiscard]] std::span<const Verdict> all() const { return list_; }

  void prefetch() const {
    for (const Verdict& verdict : list_) verdict.monitor->prefetch(verdict);
  }

  /// Waits for the calls. If one has failed this throws, every time, and lets its program update state again. The last
  /// goes first, since it may have inherited its failure, and then one exception does for both programs.
  void require_good() const {
    for (const Verdict& verdict : std::views::reverse(list_)) {
      if (!verdict.monitor->wait_for(verdict)) throw verdict.monitor->report(verdict).error();
    }
  }

  /// For a call that is about to start. It throws only for a failure that the application has not been told of, and
  /// unless it `waits`, only for one that the host knows of.
  void require_no_news(bool waits) const {
    for (const Verdict& verdict : list_) {
      Monitor& monitor = *verdict.monitor;
      if ((waits ? monitor.wait_for(verdict) : monitor.peek(verdict).value_or(true)) || monitor.is_reported(verdict))
        continue;
      const Failure failure = monitor.report(verdict);
      throw Error(
          failure.error().code(),
          fmt::format("step {} has failed, and no step of its program has changed any state since", failure.call),
          failure.error());
    }
  }

 private:
  std::vector<Verdict> list_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
