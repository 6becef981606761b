// A model of Hopper's compute unit, which says how long a matmul takes in each tile that warpgroups can have.
#pragma once

#include <fusegrad/targets/gpu/cost_model.hpp>
#include <fusegrad/targets/gpu/tile_loader.hpp>
#include <fusegrad/targets/nvidia/split_float.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

struct HopperTiler {
  const Target& target;  // NOLINT(*-ref-data-members)
  Extents size;

  /// For operands in the unit's own precision. Without a task, both are taken to be copied asynchronously.
  [[nodiscard]] std::vector<gpu::Estimate> rounded(const MatrixUnit& unit, const Task* task) const {
    std::vector<gpu::Estimate> all;
    for (const std::int64_t warpgroups : {2, 1}) {
      for (const std::int64_t n : wgmma_widths) {
        const Tiling tiling = tiling_of(warpgroups, n, line_bytes / unit.element_bytes());
        const std::int64_t fetched = task == nullptr ? 0 : fetch_registers(*task, tiling, unit);
        for (const std::int64_t occupancy : {1, 2, 4}) {
          if (const std::optional<gpu::Estimate> own = estimate(tiling, fetched, occupancy)) all.push_back(*own);
        }
      }
    }
    return all;
  }

  /// Floats come through registers, and are split there while the stage before them is multiplied.
  [[nodiscard]] std::vector<gpu::Estimate> split_floats() const {
    constexpr std::int64_t k = 32;
    constexpr double cycles_per_line = 3.5;  // of a stage, which the products do not hide
    std::vector<gpu::Estimate> all;
    for (const std::int64_t warpgroups : {2, 1}) {
      for (const std::int64_t n : {32, 64, 96, 128}) {
        const Tiling tiling = tiling_of(warpgroups, n, k);
        const std::int64_t m = tiling.tile.m;
        const std::int64_t registers = n + ((m + n) * k / tiling.items()) + spare_registers;
        const std::int64_t stage_bytes = (m + n) * k * 2 * SplitFloatMma::pieces;
        const std::int64_t occupancy =
            std::min(register_file / registers / tiling.items(), target.local_bytes / (2 * stage_bytes));
        const double splitting = cycles_per_line * static_cast<double>(m + n);
        const double busy = (static_cast<double>(SplitFloatMma::products * m * n * k) / 2048) + splitting;
        const auto cycles = [&](std::int64_t tiles) {
          const auto waves = static_cast<double>(ceil_div(tiles, occupancy));
          const double step = std::max(static_cast<double>(tiles) * busy, waves * std::max(busy, latency + splitting));
          const double rest = (static_cast<double>(tiles * m * n) / 8) + (waves * 2 * latency);
          return (static_cast<double>(ceil_div(size.k, k)) * step) + rest;
        };
        all.push_back({tiling, cycles(ceil_div(size.tiles(tiling.tile), target.compute_units)),
                       waves_of(tiling, occupancy) * cycles(occupancy), cycles(occupancy), occupancy});
      }
    }
    return all;
  }

 private:
  static constexpr double latency = 900;         // of global memory, in cycles
  static constexpr double bytes_per_cycle = 44;  // from the second-level cache
  static constexpr std::int64_t register_file = 65536;
  static constexpr std::int64_t spare_registers = 48;  // of a work-item, for addresses and the epilogue
  static constexpr std::int64_t line_bytes = 128;      // of a stage

  static Tiling tiling_of(std::int64_t warpgroups, std::int64_t n, std::int64_t k) {
    return {.tile = {warpgroups * warpgroup_rows, n, k}, .workers = {.m = warpgroups}, .worker_items = warpgroup_size};
  }

  [[nodiscard]] double waves_of(const Tiling& tiling, std::int64_t occupancy) const {
    return static_cast<double>(size.tiles(tiling.tile)) / static_cast<double>(target.compute_units * occupancy);
  }

  /// The registers in which a work-item keeps what it has fetched.
  static std::int64_t fetch_registers(const Task& task, const Tiling& tiling, const MatrixUnit& unit) {
    const WarpgroupMma mma(tiling, unit);
    const Matmul matmul(task);
    std::int64_t lines = 0;
    for (const Operand* operand : {&matmul.lhs, &matmul.rhs})
      lines += async_bytes(task, *operand, mma) > 0 ? 0 : mma.extent(*operand);
    return lines * tiling.tile.k / tiling.items();
  }

  /// None if so many work-groups do not fit a compute unit.
  [[nodiscard]] std::optional<gpu::Estimate> estimate(Tiling tiling, std::int64_t fetched,
                                                      std::int64_t occupancy) const {
    const auto [m, n, k] = tiling.tile;
    const std::int64_t stage_bytes = (m + n) * line_bytes;
    const std::int64_t room = (target.local_bytes / occupancy) - 1024;
    tiling.stages = std::min<std::int64_t>(room / stage_bytes, fetched > 0 ? 4 : 6);
    if (tiling.stages < (occupancy == 1 ? 4 : 3) || m * (n + 8) * 4 > room ||
        (n / 2) + fetched + spare_registers > std::min<std::int64_t>(248, register_file / occupancy / tiling.items()))
      return std::nullopt;

    const auto local_bytes = static_cast<double>(stage_bytes + (tiling.workers.m * (warpgroup_rows + n) * line_bytes));
    const auto steps = static_cast<double>(ceil_div(size.k, k));
    // In a long run, copies that are only two steps ahead come late now and then.
    const double stalls = occupancy == 1 && fetched == 0 && tiling.stages == 4 && steps > 16 ? 1.07 : 1;
    const double step = (stalls * std::max({static_cast<double>(m * n) / 32,
                                            static_cast<double>(stage_bytes) / bytes_per_cycle, local_bytes / 128})) +
                        (static_cast<double>(fetched * tiling.items()) / 32);
    const std::int64_t tiles = ceil_div(size.tiles(tiling.tile), target.compute_units);
    const double wait =
        fetched > 0 ? latency : latency / static_cast<double>(std::max<std::int64_t>(tiling.stages - 2, 2));
    const double epilogue = static_cast<double>(m * n) / 8;
    // Work-groups that share a compute unit hide each other's waits, and part of each other's epilogues.
    const double alone = (steps * std::max(step, wait)) + epilogue + (2 * latency);
    const double busy = (steps * step) + (epilogue / 2);
    const double wave = std::max(alone, static_cast<double>(occupancy) * busy);
    return gpu::Estimate{tiling,
                         std::max(static_cast<double>(ceil_div(tiles, occupancy)) * alone,
                                  (static_cast<double>(tiles - 1) * busy) + alone),
                         waves_of(tiling, occupancy) * wave, wave, occupancy};
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
