// Chooses the tile of an attention task on a GPU, and what its pipeline stages hold.
#pragma once

#include <fusegrad/targets/gpu/attention/plan.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

struct AttentionTiler {
  std::int64_t local_bytes;
  plan::ComputeUnit unit;
  std::int64_t group_size;
  ElementType element;
  AttentionPlan::MakeMma make_mma;
  std::function<std::optional<Tiling>(Block, std::int64_t peers)> on_matrix_units;

  /// On matrix units if they can take it. The largest tile that leaves room for a second work-group, or else the
  /// largest that fits. `is_long` says that it has many tiles of 128 rows, each with many blocks.
  [[nodiscard]] std::optional<Tiling> tile(const compiler::AttentionShape& shape, bool is_long = false) const {
    if (const std::optional<Tiling> tiling = is_long ? for_long_run(shape) : std::nullopt) return tiling;
    const std::int64_t half = std::min((unit.local_bytes / 2) - 1024, local_bytes);
    for (const auto& [units, room] : {std::pair{Units::matrix, half},
                                      {Units::matrix, local_bytes},
                                      {Units::matrix_in_pairs, local_bytes},
                                      {Units::plain, half},
                                      {Units::plain, local_bytes}}) {
      if (units == Units::matrix_in_pairs && shape.outputs.size() < 2) continue;
      if (const std::optional<Tiling> tiling = largest_within(room, shape, units)) return tiling;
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
  /// A pair of workers shares out the columns of the same rows, which halves the registers that each needs. The weights
  /// then pass through local memory.
  enum class Units : std::uint8_t { matrix, matrix_in_pairs, plain };
  using Pipeline = std::pair<Staging, std::int64_t>;  ///< With its stages.

  /// Operands that come through registers cost the same work for any number of rows, so a tall tile gains most. Those
  /// that are copied leave only waits to hide, which a third work-group does if there is room for it.
  [[nodiscard]] std::optional<Tiling> for_long_run(const compiler::AttentionShape& shape) const {
    std::optional<Tiling> tiling = on_matrix_units({64, shape.n, 64}, 1);
    if (!tiling) return std::nullopt;
    const bool copies = make_mma(*tiling)->copied_precision().has_value();
    if (!copies) tiling = on_matrix_units({128, shape.n, 64}, 1);
    if (!tiling || tiling->items() > group_size) return std::nullopt;
    const std::int64_t groups = copies ? 3 : 1;
    for (const Staging staging : {Staging::block, Staging::operand}) {
      tiling->staging = staging;
      const AttentionPlan plan(*tiling, shape, element, make_mma);
      const std::int64_t registers = std::min(unit.register_bytes / groups / tiling->items(), 4 * unit.item_registers);
      if (plan.bytes <= std::min((unit.local_bytes / groups) - 1024, local_bytes) &&
          plan.accumulator_bytes + 128 <= registers)
        return tiling;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Tiling> largest_within(std::int64_t room, const compiler::AttentionShape& shape,
                                                     Units units) const {
    for (const auto& [m, k] : {std::pair{64, 64}, {64, 32}, {32, 32}, {32, 16}, {16, 16}}) {
      for (Tiling tiling : tilings_of({m, shape.n, k}, units, std::ssize(shape.outputs))) {
        for (const Pipeline& pipeline : pipelines_of(tiling, shape, units)) {
          std::tie(tiling.staging, tiling.stages) = pipeline;
          if (tiling.items() <= group_size && fits(tiling, shape, room)) return tiling;
        }
      }
    }
    return std::nullopt;
  }

  /// With a single stage each block waits for its loads. That pays in a backward pass, whose registers are short, if
  /// the loads would need some.
  [[nodiscard]] std::vector<Pipeline> pipelines_of(Tiling tiling, const compiler::AttentionShape& shape,
                                                   Units units) const {
    if (units == Units::plain) return {{Staging::operand, 2}, {Staging::slice, 2}};
    tiling.staging = Staging::block;
    if (make_mma(tiling)->copied_precision() || shape.head_dims.size() == 1)
      return {{Staging::block, 2}, {Staging::operand, 2}};
    std::vector<Pipeline> all{{Staging::block, 2}, {Staging::block, 1}, {Staging::operand, 2}};
    if (units == Units::matrix_in_pairs) all.emplace_back(Staging::operand, 1);
    return all;
  }

  /// On plain units a work-item has 8 rows if that leaves enough work-items, or else 4. Sums that take half its
  /// registers make a few of those spill, which pays only on the largest compute units.
  [[nodiscard]] std::vector<Tiling> tilings_of(Block tile, Units units, std::int64_t outputs) const {
    std::vector<Tiling> all;
    if (units != Units::plain) {
      if (const std::optional<Tiling> own = on_matrix_units(tile, units == Units::matrix ? 1 : 2)) all.push_back(*own);
      return all;
    }
    tile.n = ceil_pow2(std::max<std::int64_t>(tile.n, 16));
    const std::int64_t peers = std::min(tile.k, tile.n) / 4;
    const bool spills = outputs * 8 * tile.n / peers >= unit.item_registers / 2 && unit.local_bytes < 192 << 10;
    if (tile.m * peers >= 1024 && tile.n <= 2 * tile.k && !spills)
      all.push_back({.tile = tile, .workers = {tile.m / 8, peers}});
    all.push_back({.tile = tile, .workers = {tile.m / 4, peers}});
    return all;
  }

  [[nodiscard]] bool fits(const Tiling& tiling, const compiler::AttentionShape& shape, std::int64_t room) const {
    const AttentionPlan plan(tiling, shape, element, make_mma);
    const bool copies = plan.whole->copied_precision().has_value();
    const std::int64_t fetched =
        copies || tiling.stages == 1 ? 0 : plan.stage_elements * register_bytes(element) / tiling.items();
    return plan.bytes <= room && plan.accumulator_bytes + fetched <= AttentionPlan::most_register_bytes(unit);
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
