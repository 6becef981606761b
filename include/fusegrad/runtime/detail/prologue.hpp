// The results of a plan's prologue, which stay good until the state that they come from is written.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/detail/buffer_storage.hpp>
#include <optional>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The plans of all size classes with one `prologue_key` share one.
class Prologue {
 public:
  /// `states` has one for each of the plan's.
  Prologue(const std::shared_ptr<Context>& context, const plan::Plan& plan, std::span<BufferStorage* const> states) {
    for (const std::size_t state : used(plan, Role::state)) sources_.push_back(states[state]);
    for (const std::size_t index : results_of(plan)) {
      const plan::Scratch& result = plan.scratch[index];
      buffers_.push_back(within([&] { return fmt::format("the intermediate {} has no memory", result.largest); },
                                [&] { return Buffer::allocate(context, result.bytes(1)); }));
    }
  }

  /// The plan's persistent scratch buffers, in the order of `buffers`.
  static std::vector<std::size_t> results_of(const plan::Plan& plan) {
    std::vector<std::size_t> results = used(plan, Role::scratch);
    std::erase_if(results, [&](std::size_t index) { return !plan.scratch[index].is_persistent; });
    return results;
  }
  [[nodiscard]] const std::vector<BufferPtr>& buffers() const { return buffers_; }

  [[nodiscard]] bool is_stale() const { return seen_ != version(); }
  /// All of its launches are in the queue.
  void mark_fresh() { seen_ = version(); }
  void invalidate() { seen_.reset(); }

 private:
  using Role = plan::Argument::Role;

  /// What the prologue's launches take in this role, in order of first use.
  static std::vector<std::size_t> used(const plan::Plan& plan, Role wanted) {
    std::vector<std::size_t> indices;
    for (const plan::Stage& stage : plan.stages) {
      if (!plan::in_prologue(stage)) continue;
      for (const auto [role, index] : std::get<plan::Launch>(stage).arguments) {
        if (role == wanted && std::ranges::find(indices, index) == indices.end()) indices.push_back(index);
      }
    }
    return indices;
  }

  /// Versions only rise, so their sum changes whenever one does.
  [[nodiscard]] std::uint64_t version() const {
    std::uint64_t sum = 0;
    for (const BufferStorage* source : sources_) sum += source->version();
    return sum;
  }

  std::vector<const BufferStorage*> sources_;
  std::vector<BufferPtr> buffers_;
  std::optional<std::uint64_t> seen_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
