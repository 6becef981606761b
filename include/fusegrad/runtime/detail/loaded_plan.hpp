// The plan of one size class, with its kernels built. All else that a call needs is shared with the other classes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <fusegrad/runtime/detail/launcher.hpp>
#include <fusegrad/runtime/detail/loops.hpp>
#include <numeric>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct LoadedPlan {
  LoadedPlan(Context& context, BuiltPrograms& programs, plan::Plan source, std::int64_t tuned_for)
      : size_class(tuned_for), launcher(context, programs, std::move(source)), largest_first(plan().scratch.size()) {
    std::iota(largest_first.begin(), largest_first.end(), std::size_t{0});
    std::ranges::stable_sort(largest_first, std::greater(),
                             [&](std::size_t scratch) { return plan().scratch[scratch].bytes(size_class); });
  }

  [[nodiscard]] const plan::Plan& plan() const { return launcher.plan(); }

  std::int64_t size_class;
  Launcher launcher;
  /// The plan's scratch buffers. All plans take the shared buffers in this order, so that those grow the least.
  std::vector<std::size_t> largest_first;
  std::vector<LoopMemory> loops;
  std::int64_t roomy_batch = -1;  ///< The largest that is known to fit.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
