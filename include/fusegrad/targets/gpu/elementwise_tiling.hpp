// Tiles pointwise, reduction and scan tasks for a GPU.
#pragma once

#include <fusegrad/targets/common/backend.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// What the cost model assumes of a compute unit, and no OpenCL query tells. The defaults suit today's large GPUs.
struct ComputeUnit {
  std::int64_t register_bytes = 256 << 10;
  std::int64_t resident_items = 1024;  ///< The work-items that it takes to hide its waits.
  double multiply_adds = 128;          ///< In a cycle.
  double memory_bytes = 48;            ///< From global memory, in a cycle.
  double memory_latency = 700;         ///< These two in cycles.
  double launch = 8000;
};

struct ElementwiseTiler {
  const Target& target;  // NOLINT(*-ref-data-members)
  ComputeUnit unit;
  std::int64_t group_size;

  /// `lanes` is the widest vector to consider.
  [[nodiscard]] Tiling tile(const Domain& domain, const Extents& size, std::int64_t lanes) const {
    const std::int64_t device_items = target.compute_units * unit.resident_items;
    const std::int64_t results = size.results();
    // Vectors pay once there is enough work to go round.
    const bool is_plenty = results * size.k >= device_items || size.k >= 4 * group_size;
    if (!is_plenty || !domain.extent(fast_axis(domain)).divisible_by(lanes)) lanes = 1;

    Block workers;
    if (fast_axis(domain) == Axis::k) {
      const std::int64_t vectors = ceil_div(size.k, lanes);
      const std::int64_t items =
          results == 1 && vectors >= 8 * group_size ? most_items() : group_size;  // nothing else would hide its waits
      workers.k = std::min(items, ceil_pow2(ceil_div(vectors, results * vectors > 4 * device_items ? 4 : 1)));
      workers.m = items / workers.k;
      return {{workers.m, 1, workers.k * lanes}, workers, lanes};
    }
    const std::int64_t vectors = ceil_pow2(ceil_div(size.n, lanes));
    if (domain.k != 1 && results < device_items * lanes)
      workers.k = std::min(group_size / std::min({group_size, 32 / lanes, vectors}), ceil_pow2(ceil_div(size.k, 4)));
    const std::int64_t others = group_size / workers.k;
    workers.n = domain.m == 1 ? others : std::min(others, vectors);
    workers.m = others / workers.n;
    return {{workers.m, workers.n * lanes, workers.k}, workers, lanes};
  }

  /// Keeps `bytes` for each position of a row in registers from loop to loop, with a larger work-group if the row is
  /// long. Of a row that is longer than a compute unit's registers, the end is read again.
  [[nodiscard]] Tiling cache_rows(Tiling tiling, std::int64_t length, std::int64_t bytes) const {
    constexpr std::int64_t spare_bytes = 112;  // that a work-item needs for all else
    constexpr std::int64_t usual_bytes = 128;
    std::int64_t& workers = tiling.workers.k;
    if (workers == group_size) {
      // For the longest rows, fewer work-items leave more of the registers to the row.
      const std::int64_t wanted = ceil_pow2(ceil_div(length * bytes, usual_bytes));
      workers = std::clamp(wanted > 1024 ? 512 : wanted, workers, most_items());
    }
    tiling.tile.k = workers * tiling.vector;
    const std::int64_t room = (unit.register_bytes / std::max<std::int64_t>(workers, 512)) - spare_bytes;
    if (length > 256 * tiling.tile.k) return tiling;  // such sums are taken in blocks
    tiling.cached_steps = std::min(ceil_div(length, tiling.tile.k), room / (bytes * tiling.vector));
    return tiling;
  }

  [[nodiscard]] std::int64_t most_items() const {
    return floor_pow2(std::min({std::int64_t{1024}, target.max_group_size, target.local_bytes / 32}));
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
