// Which batch size the kernels of a call are tuned for. Calls with one answer form a size class, and share a plan. The
// answer never depends on earlier calls, so neither do the results.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/plan/target.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::plan {

/// What to tune for when no call and no option says.
inline constexpr std::int64_t usual_batch = 128;

/// Rounds up to a power of two from 16 to 1024, where the best tiles change most, and to a power of four elsewhere.
/// Rounding up keeps a call within the indices of its kernels, and its running sums no longer than they were planned.
constexpr std::int64_t size_class_of(std::int64_t batch) {
  constexpr std::int64_t largest = std::int64_t{1} << 62;
  std::int64_t size = 1;
  while (size < std::min(batch, largest)) size *= size >= 16 && size < 1024 ? 2 : 4;
  return size;
}

/// The batch of the options is a class of its own, which reaches down to a quarter of it.
constexpr std::int64_t size_class_of(std::int64_t batch, const CompileOptions& options) {
  if (!options.size_classes) return options.batch.value_or(usual_batch);
  const std::int64_t rows = std::max<std::int64_t>(batch, 1);
  if (options.batch && rows <= *options.batch && rows >= *options.batch / 4) return *options.batch;
  return size_class_of(rows);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::plan
