// A model of Hopper's compute unit, which says how long a product takes in each tile that warpgroups can have.
#pragma once

#include <fusegrad/opencl/feed.hpp>
#include <fusegrad/opencl/nvidia_split.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// The registers in which a work-item keeps what it has fetched. Without a task, all is taken to be copied directly.
inline std::int64_t fetch_registers(const Task* task, const Tiling& tiling, Precision precision) {
  if (task == nullptr) return 0;
  const WarpgroupMultiplier unit(tiling, precision);
  const Product product(*task);
  std::int64_t lines = 0;
  for (const Factor& factor : {product.left, product.right}) {
    lines += direct_load(*task, factor, unit) == nullptr ? unit.breadth(factor) : 0;
  }
  return lines * tiling.tile.k / tiling.items();
}

/// None if a work-group does not fit.
inline std::optional<Estimate> estimate_warpgroups(const Target& target, const Extents& size, Tiling tiling,
                                                   Precision precision, const Task* task, std::int64_t together) {
  constexpr double latency = 900;         // of global memory, in cycles
  constexpr double bytes_per_cycle = 44;  // from the second-level cache
  constexpr std::int64_t line_bytes = 128;
  const auto [rows, columns, depth] = tiling.tile;
  const std::int64_t slab_bytes = (rows + columns) * line_bytes;
  const std::int64_t room = (target.local_bytes / together) - 1024;
  const std::int64_t fetched = fetch_registers(task, tiling, precision);
  const std::int64_t registers = (columns / 2) + fetched + 48;
  tiling.stages = std::min<std::int64_t>(room / slab_bytes, fetched > 0 ? 4 : 6);
  if (tiling.stages < (together == 1 ? 4 : 3) || rows * (columns + 8) * 4 > room ||
      registers > std::min<std::int64_t>(248, 65536 / together / tiling.items()))
    return std::nullopt;

  const auto local_bytes = static_cast<double>(slab_bytes + (tiling.workers.m * (64 + columns) * line_bytes));
  const double step = std::max({static_cast<double>(rows * columns) / 32,
                                static_cast<double>(slab_bytes) / bytes_per_cycle, local_bytes / 128}) +
                      static_cast<double>(fetched * tiling.items()) / 32;
  const auto slabs = static_cast<double>(ceil_div(size.depth, depth));
  const std::int64_t turns = ceil_div(size.tiles(tiling.tile), target.compute_units);
  const double wait =
      fetched > 0 ? latency : latency / static_cast<double>(std::max<std::int64_t>(tiling.stages - 2, 2));
  const double epilogue = static_cast<double>(rows * columns) / 8;
  // Work-groups that share a compute unit hide each other's waits, and part of each other's epilogues.
  const double alone = (slabs * std::max(step, wait)) + epilogue + (2 * latency);
  const double busy = (slabs * step) + (epilogue / 2);
  const double cycles =
      std::max(static_cast<double>(ceil_div(turns, together)) * alone, (static_cast<double>(turns - 1) * busy) + alone);
  return Estimate{tiling, cycles};
}

inline std::vector<Estimate> warpgroup_tilings(const Target& target, const Extents& size, Precision precision,
                                               const Task* task) {
  std::vector<Estimate> all;
  for (const std::int64_t teams : {2, 1}) {
    for (const std::int64_t columns : WarpgroupMultiplier::widths) {
      const Tiling tiling{
          .tile = {teams * WarpgroupMultiplier::team_rows, columns, precision == Precision::bf16 ? 64 : 32},
          .workers = {.m = teams},
          .worker_items = WarpgroupMultiplier::team};
      for (const std::int64_t together : {1, 2, 4}) {
        if (const auto estimate = estimate_warpgroups(target, size, tiling, precision, task, together))
          all.push_back(*estimate);
      }
    }
  }
  return all;
}

/// Floats come through registers, and are split there while the slab before them is multiplied.
inline std::vector<Estimate> split_tilings(const Target& target, const Extents& size) {
  constexpr std::int64_t depth = 32;
  constexpr double latency = 900;
  constexpr double cycles_per_line = 3.5;  // of a slab, which the products do not hide
  std::vector<Estimate> all;
  for (const std::int64_t teams : {2, 1}) {
    for (const std::int64_t columns : {32, 64, 96, 128}) {
      const std::int64_t rows = teams * WarpgroupMultiplier::team_rows;
      const Tiling tiling{
          .tile = {rows, columns, depth}, .workers = {.m = teams}, .worker_items = WarpgroupMultiplier::team};
      const std::int64_t registers = columns + ((rows + columns) * depth / tiling.items()) + 48;
      const std::int64_t slab_bytes = (rows + columns) * depth * 2 * SplitMultiplier::pieces;
      const std::int64_t together = std::min(65536 / registers / tiling.items(), target.local_bytes / (2 * slab_bytes));
      const double splitting = cycles_per_line * static_cast<double>(rows + columns);
      const double busy = (static_cast<double>(SplitMultiplier::products * rows * columns * depth) / 2048) + splitting;
      const double alone = std::max(busy, latency + splitting);
      const std::int64_t turns = ceil_div(size.tiles(tiling.tile), target.compute_units);
      const auto rounds = static_cast<double>(ceil_div(turns, together));
      const double step = std::max(static_cast<double>(turns) * busy, rounds * alone);
      const double rest = (static_cast<double>(turns * rows * columns) / 8) + (rounds * 2 * latency);
      all.push_back({tiling, (static_cast<double>(ceil_div(size.depth, depth)) * step) + rest});
    }
  }
  return all;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
