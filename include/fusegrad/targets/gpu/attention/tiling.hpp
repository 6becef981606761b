// Chooses the tile of an attention task on a GPU, and what its pipeline stages hold.
#pragma once

#include <fusegrad/targets/gpu/attention/plan.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

struct AttentionTiler {
  std::int64_t local_bytes;
  bool is_all_local_memory;  ///< Whether `local_bytes` is all that a compute unit has.
  std::int64_t group_size;
  ElementType element;
  AttentionPlan::MakeMma make_mma;
  std::function<std::optional<Tiling>(Block)> on_matrix_units;

  /// On matrix units if they can take it. The largest tile that leaves room for a second work-group, or else the
  /// largest that fits.
  [[nodiscard]] std::optional<Tiling> tile(const compiler::AttentionShape& shape) const {
    for (const bool is_plain : {false, true}) {
      for (const std::int64_t room : {is_all_local_memory ? (local_bytes / 2) - 1024 : local_bytes, local_bytes}) {
        if (const std::optional<Tiling> tiling = largest_within(room, shape, is_plain)) return tiling;
      }
    }
    return std::nullopt;
  }

  /// Several outputs should share a task only if it can have as many rows, on the same units, as one of them alone.
  [[nodiscard]] bool suits(compiler::AttentionShape shape) const {
    const std::optional<Tiling> all = tile(shape);
    if (!all || shape.outputs.size() <= 1) return all.has_value();
    shape.outputs.resize(1);
    const Tiling one = tile(shape).value_or(*all);
    return one.tile.m == all->tile.m && one.worker_items == all->worker_items;
  }

 private:
  [[nodiscard]] std::optional<Tiling> largest_within(std::int64_t room, const compiler::AttentionShape& shape,
                                                     bool is_plain) const {
    const auto stagings =
        is_plain ? std::array{Staging::operand, Staging::slice} : std::array{Staging::block, Staging::operand};
    for (const auto& [m, k] : {std::pair{64, 64}, {64, 32}, {32, 32}, {32, 16}, {16, 16}}) {
      std::optional<Tiling> tiling = is_plain ? on_plain_units({m, shape.n, k}) : on_matrix_units({m, shape.n, k});
      if (!tiling || tiling->items() > group_size) continue;
      for (const Staging staging : stagings) {
        tiling->staging = staging;
        if (fits(*tiling, shape, room)) return tiling;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] static Tiling on_plain_units(Block tile) {
    tile.n = ceil_pow2(std::max<std::int64_t>(tile.n, 16));
    const std::int64_t peers = std::min(tile.k, tile.n) / 4;
    const std::int64_t rows = tile.m * peers >= 1024 && tile.n <= 2 * tile.k ? 8 : 4;
    return {.tile = tile, .workers = {tile.m / rows, peers}};
  }

  [[nodiscard]] bool fits(const Tiling& tiling, const compiler::AttentionShape& shape, std::int64_t room) const {
    constexpr std::int64_t most_register_bytes = 896;
    const AttentionPlan plan(tiling, shape, element, make_mma);
    const std::int64_t fetched =
        plan.whole->copied_precision() ? 0 : plan.stage_elements * register_bytes(element) / tiling.items();
    return plan.bytes <= room && plan.accumulator_bytes + fetched <= most_register_bytes;
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
