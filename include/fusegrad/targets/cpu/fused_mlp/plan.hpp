// Tiles a fused MLP for a CPU. Its slots stay in the second-level cache, and its weights are read where they are.
#pragma once

#include <fusegrad/targets/common/fused_mlp/engine.hpp>
#include <fusegrad/targets/cpu/registers.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

/// A weight gradient has its vectors along the columns of one operand: the one that leaves fewer lanes empty.
inline bool transposes_rhs(const Task& gradient, std::int64_t lanes) {
  const std::int64_t m = gradient.domain.m.factor();
  return m * round_up(width_of(gradient), lanes) <= round_up(m, lanes) * width_of(gradient);
}

inline Tiling tile_gradient(const Target& target, const Task& stage, std::int64_t lanes) {
  const std::int64_t m = stage.domain.m.factor();
  if (transposes_rhs(stage, lanes))
    return {.tile = choose_register_block(target, m, width_of(stage), lanes), .vector = lanes};
  const Block block = choose_register_block(target, width_of(stage), m, lanes);
  return {.tile = {block.n, block.m}, .vector = lanes};
}

/// Fills the registers with the accumulators of the largest loop, in the shape that needs the fewest loads.
inline Tiling tile_stage(const Target& target, const Task& stage, std::int64_t tile_rows, std::int64_t lanes) {
  const std::int64_t registers = lanes == 1 ? 8 : accumulator_registers(target);
  std::int64_t matmuls = 0;
  for (const ReductionLoop& loop : stage.loops) {
    if (stage.values[loop[0]].is<tile::LocalMatmul>()) matmuls = std::max(matmuls, std::ssize(loop));
  }
  Cheapest<Block, double> best;
  for (std::int64_t vectors = 1; matmuls > 0 && vectors * matmuls <= registers / 6 && vectors * lanes <= tile_rows;
       vectors *= 2) {
    for (std::int64_t columns = 1; columns * vectors * matmuls <= registers && columns <= 12; ++columns) {
      const auto turns = static_cast<double>(ceil_div(width_of(stage), columns));
      best.offer({vectors * lanes, columns},
                 step_cost(columns, vectors * matmuls) * turns / static_cast<double>(vectors));
    }
  }
  return {.tile = best.choice.value_or(Block{lanes, 1}), .vector = lanes};
}

/// `rows` is how many a work-group can expect.
inline bool plan_fused_mlp(const Target& target, compiler::Kernel& kernel, LocalMemoryPlan& plan, std::int64_t rows) {
  constexpr std::int64_t cache_bytes = 512 << 10;
  constexpr std::int64_t most_rows = 64;  // so that a stage's slots stay in the first-level cache
  const bool has_doubles = kernel.any_value([](const Instruction& x) { return x.element == ElementType::float64; });
  const std::int64_t lanes = plan.config.accumulates() ? target.vector_width / (has_doubles ? 2 : 1) : 1;
  plan.most_rows = std::clamp<std::int64_t>(ceil_pow2(rows), lanes, most_rows);
  for (plan.tile_rows = plan.most_rows; plan.tile_rows >= lanes; plan.tile_rows /= 2) {
    // The spare vector keeps the lines from sharing a few sets of the cache.
    for (compiler::Slot& slot : plan.slots)
      slot.tile = {slot.element, slot.width, plan.tile_rows + (lanes > 1 ? lanes : 0)};
    if (place_slots(plan.slots, 0) > std::min(target.local_bytes, cache_bytes)) continue;
    for (Task& stage : kernel.tasks) {
      stage.tiling = stage.domain.schedule == Schedule::mlp_gradient ? tile_gradient(target, stage, lanes)
                                                                     : tile_stage(target, stage, plan.tile_rows, lanes);
    }
    return true;
  }
  return false;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
