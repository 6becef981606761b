// The MMAs of an attention task, and where its operands lie in local memory.
#pragma once

#include <fusegrad/targets/gpu/mma.hpp>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

struct AttentionPlan {
  using MakeMma = std::function<std::unique_ptr<Mma>(const Tiling&)>;

  AttentionPlan(const Tiling& tiling, const compiler::AttentionShape& shape, ElementType element, const MakeMma& make)
      : output(make(tiling)) {
    for (const std::int64_t length : shape.head_dims) {
      Tiling own = tiling;
      own.tile = {tiling.tile.m, tiling.tile.k, round_up(length, output->k_unit())};
      const Mma& mma = *scores.emplace_back(make(own));
      stationary_offsets.push_back(std::exchange(ring_offset, ring_offset + mma.stage_bytes(Axis::m)));
      stage_bytes = std::max(stage_bytes, mma.stage_bytes(Axis::n));
    }
    const bool has_output = shape.n > 1;
    const Accumulators sums = output->accumulators();
    if (has_output) stage_bytes = std::max(stage_bytes, output->stage_bytes(Axis::n));
    weights_offset = ring_offset + (2 * stage_bytes);
    bytes = weights_offset + std::max(tiling.tile.m * sums.peers * 8, has_output ? output->stage_bytes(Axis::m) : 0);
    accumulator_bytes = ((std::ssize(scores) * scores[0]->accumulators().count) + (has_output ? sums.count : 0)) *
                        register_bytes(element);
  }

  std::unique_ptr<Mma> output;
  std::vector<std::unique_ptr<Mma>> scores;
  std::vector<std::int64_t> stationary_offsets;
  std::int64_t ring_offset = 0;  ///< Of two stages, in which the streamed operands take turns.
  std::int64_t stage_bytes = 0;
  std::int64_t weights_offset = 0;  ///< Between loops, work-items exchange their parts of a reduction there.
  std::int64_t bytes = 0;
  std::int64_t accumulator_bytes = 0;  ///< Of one work-item's registers.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
