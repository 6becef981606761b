// Which batch size the kernels of a call are tuned for. Calls with one answer form a size class, and share a plan. The
// answer never depends on earlier calls, so neither do the results.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/plan/target.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::plan {

/// What to tune for when no call and no option says.
inline constexpr std::int64_t usual_batch = 128;

/// Rounds up to a power of two. That keeps a call within the indices of its kernels, and its running sums no longer
/// than they were planned.
constexpr std::int64_t size_class_of(std::int64_t batch) {
  constexpr std::int64_t largest = std::int64_t{1} << 62;
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(batch, 1, largest))));
}

/// The batch of the options is a class of its own, which reaches down to a quarter of it.
constexpr std::int64_t size_class_of(std::int64_t batch, const CompileOptions& options) {
  if (!options.size_classes) return options.batch.value_or(usual_batch);
  const std::int64_t rows = std::max<std::int64_t>(batch, 1);
  if (options.batch && rows <= *options.batch && rows >= *options.batch / 4) return *options.batch;
  return size_class_of(rows);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::plan
