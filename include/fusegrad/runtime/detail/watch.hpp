// The failures that concern one program: its own, those of its inputs, and those of other programs that update its
// state.
#pragma once

#include <fusegrad/runtime/detail/buffer_storage.hpp>
#include <fusegrad/runtime/detail/verdicts.hpp>
#include <memory>
#include <set>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Watch : Pinned {  // NOLINT(*-special-member-functions)
 public:
  /// `states` has one for each of the plan's.
  Watch(const std::shared_ptr<Context>& context, const plan::Plan& plan, std::vector<BufferStorage*> states)
      : updates_(!plan.updated.empty()), states_(std::move(states)) {
    if (updates_ || !plan.checks.empty()) monitor_ = make_owner<Monitor>(context, plan.checks);
    for (const std::size_t state : plan.updated) states_.at(state)->watch(monitor_);
  }
  ~Watch() {
    if (monitor_) monitor_->retire();
  }

  /// Null for a plan that neither checks nor updates anything.
  [[nodiscard]] Monitor* monitor() const { return monitor_.get(); }

  /// Throws instead of starting a call after a failure that the application has not been told of. Returns the verdicts
  /// for the call's results.
  Verdicts begin_call(Verdicts inputs) {
    Verdicts writers;
    for (const auto& writer : current_writers()) {
      // The verdict on this call covers its own program's earlier ones.
      if (writer != monitor_ || writer->has_ever_failed()) writers.add_latest(*writer);
    }
    writers.require_no_news(false);
    const std::int64_t turn = updates_ ? ++calls_ % calls_between_reads : -1;
    if (turn == calls_before_wait) std::exchange(awaited_, {}).require_no_news(true);
    if (turn == 0) {
      awaited_.add_latest(*monitor_);
      awaited_.add(writers);
      awaited_.add(inputs);
      awaited_.prefetch();
    }
    if (monitor_) writers.add(monitor_->begin_call(updates_ ? inputs.all() : std::span<const Verdict>()));
    if (inputs.all().empty()) return writers;
    inputs.add(writers);
    return inputs;
  }

 private:
  /// A program that updates state starts a read of the status this often, which costs about as much as a tiny step.
  static constexpr std::int64_t calls_between_reads = 40;
  /// It waits for that read so many calls later, which the device has to go on with meanwhile.
  static constexpr std::int64_t calls_before_wait = 8;

  const std::set<std::shared_ptr<Monitor>>& current_writers() {
    if (const std::uint64_t watches = BufferStorage::watches; std::exchange(watches_, watches) != watches) {
      writers_.clear();
      for (const BufferStorage* state : states_)
        std::ranges::move(state->writers(), std::inserter(writers_, writers_.end()));
    }
    return writers_;
  }

  bool updates_;
  std::vector<BufferStorage*> states_;
  std::shared_ptr<Monitor> monitor_;
  std::set<std::shared_ptr<Monitor>> writers_;  // its own monitor too, if it updates
  std::uint64_t watches_ = 0;
  std::int64_t calls_ = 0;
  Verdicts awaited_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
