// Plans a fused MLP whose matmuls run on tensor cores.
#pragma once

#include <fusegrad/targets/gpu/fused_mlp/plan.hpp>
#include <fusegrad/targets/nvidia/matrix_unit.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

class TensorCorePlanner final : public gpu::MlpPlanner {
 public:
  TensorCorePlanner(const plan::ComputeUnit& compute_unit, const MatrixUnit& unit)
      : MlpPlanner(compute_unit), unit_(unit) {}

 protected:
  /// Eight spare elements put the lines of one load on different banks. Without the weights beside them, floats make do
  /// with four, because each tile reads all the weights and so should be as tall as can be.
  [[nodiscard]] LocalTile tile_of_slot(const compiler::Slot& slot, std::int64_t rows, bool has_weights) const override {
    if (!has_weights && (!slot.rounded || unit_.element_bytes() == 4))
      return {slot.element, slot.rounded ? round_up(slot.width, unit_.k) : slot.width, rows + 4};
    return slot.rounded ? tile_of_weights(slot.element, slot.width, rows)
                        : LocalTile{slot.element, slot.width, rows + 8};
  }
  [[nodiscard]] LocalTile tile_of_weights(ElementType /*element*/, std::int64_t lines,
                                          std::int64_t length) const override {
    return {unit_.element, round_up(lines, unit_.k), round_up(length, 16) + 8, unit_.row_skew};
  }

  /// A warp takes squares of 16 by 16, in the block that has it read the least.
  [[nodiscard]] std::optional<Tiling> tile_stage(const Task& stage, const LocalMemoryPlan& plan) const override {
    if (gpu::first_matmul(stage) == nullptr) return MlpPlanner::tile_stage(stage, plan);
    constexpr std::int64_t most_squares = 8;
    std::int64_t matmuls = 0;
    for (const ReductionLoop& loop : stage.loops) matmuls += std::ssize(loop);
    const std::int64_t all_warps = plan.items / warp_size;
    Cheapest<Tiling> best;
    for (Block warps; warps.m <= std::min(all_warps, plan.tile_rows / 16); warps.m *= 2) {
      warps.n = all_warps / warps.m;
      Block squares{plan.tile_rows / 16 / warps.m};
      for (; squares.m * squares.n * matmuls <= most_squares || squares.m * squares.n == 1; ++squares.n) {
        const std::int64_t turns = ceil_div(width_of(stage), 16 * warps.n * squares.n);
        const std::int64_t instructions = squares.n + (squares.m * matmuls) + (2 * squares.n * squares.m * matmuls);
        best.offer({{plan.tile_rows, 16 * warps.n * squares.n}, {4 * warps.m, 8 * warps.n}, 2},
                   (8 * turns * instructions) + squares.n);
      }
    }
    return best.choice;
  }

  /// The workers are warps.
  [[nodiscard]] Tiling tile_gradient(const Task& stage, const LocalMemoryPlan& plan,
                                     std::int64_t most_sums) const override {
    Cheapest<Tiling, GradientCost> best;
    for (const Block warps : partitions_of(plan.items / warp_size)) {
      if (warps.k * unit_.k > plan.tile_rows) continue;
      const Block squares{ceil_div(stage.domain.m.factor(), 16 * warps.m), ceil_div(width_of(stage), 16 * warps.n)};
      const std::int64_t instructions = squares.m + squares.n + (squares.m * squares.n);
      best.offer({{16 * warps.m * squares.m, 16 * warps.n * squares.n, unit_.k}, warps},
                 {std::max(8 * squares.m * squares.n, most_sums), instructions * warps.m * warps.n, warps.k});
    }
    return best.choice.value_or(Tiling{});
  }

 private:
  MatrixUnit unit_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
