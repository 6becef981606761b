// The plan of one size class, with its kernels built. All else that a call needs is shared with the other classes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fusegrad/runtime/detail/launcher.hpp>
#include <fusegrad/runtime/detail/loops.hpp>
#include <fusegrad/runtime/detail/prologue.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct LoadedPlan {
  LoadedPlan(Context& context, BuiltPrograms& programs, plan::Plan source, SizeValues tuned_for)
      : size_class(std::move(tuned_for)), launcher(context, programs, std::move(source)) {
    const std::vector<plan::Scratch>& scratch = plan().scratch;
    for (std::size_t i = 0; i < scratch.size(); ++i) {
      if (!scratch[i].is_persistent) temporaries.push_back(i);
    }
    std::ranges::sort(temporaries, {}, [&](std::size_t i) { return std::pair(-scratch[i].bytes(size_class), i); });
  }

  [[nodiscard]] const plan::Plan& plan() const { return launcher.plan(); }

  void use(Prologue& shared) {
    prologue = &shared;
    for (std::size_t i = 0; const std::size_t scratch : Prologue::results_of(plan()))
      launcher.set(plan::Argument::Role::scratch, scratch, shared.buffers().at(i++).get());
  }

  SizeValues size_class;
  Launcher launcher;
  Prologue* prologue = nullptr;
  /// The scratch buffers that are not persistent. The largest is first, so that those of all plans line up by size.
  std::vector<std::size_t> temporaries;
  std::vector<LoopMemory> loops;
  std::optional<SizeValues> checked_sizes;  ///< The largest that are known to fit.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
