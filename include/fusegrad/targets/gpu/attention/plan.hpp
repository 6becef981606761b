// The MMAs of an attention task, and where its operands lie in local memory.
#pragma once

#include <fusegrad/targets/gpu/mma.hpp>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

using compiler::Staging;

struct AttentionPlan {
  using MakeMma = std::function<std::unique_ptr<Mma>(const Tiling&)>;

  static constexpr std::int64_t slice = 16;        ///< Of a matmul's own K, with `Staging::slice`.
  static constexpr std::int64_t most_columns = 4;  ///< The loads for each position along K that are staged too.

  /// That a work-item can give to sums, scores and operands.
  static std::int64_t most_register_bytes(const plan::ComputeUnit& unit) { return 4 * (unit.item_registers - 32); }

  /// A matmul of the task. Offsets are in bytes.
  struct Product {
    std::unique_ptr<Mma> mma;
    std::int64_t length;     ///< Of its own K.
    std::int64_t lhs = 0;    ///< Of the stationary operand in local memory, or of its slice in a stage.
    std::int64_t rhs = 0;    ///< Of the streamed operand in a stage.
    bool is_shared = false;  ///< Whether a score matmul has already loaded that.
  };

  AttentionPlan(const Tiling& tiling, const compiler::AttentionShape& shape, ElementType element, const MakeMma& make)
      : staging(tiling.staging), whole(make(tiling)) {
    const auto product = [&](Block tile) {
      Tiling own = tiling;
      own.tile = {tile.m, tile.n, staging == Staging::slice ? slice : tile.k};
      return Product{make(own), tile.k};
    };
    for (const std::int64_t length : shape.head_dims) {
      Product& own = scores.emplace_back(product({tiling.tile.m, tiling.tile.k, round_up(length, whole->k_unit())}));
      const std::int64_t stationary = own.mma->stage_bytes(Axis::m);
      if (staging != Staging::slice) own.lhs = std::exchange(ring_offset, ring_offset + stationary);
      add_to_stage(own, staging == Staging::slice ? stationary : 0);
    }
    for (const std::optional<std::size_t> source : shape.outputs) {
      Product& own = outputs.emplace_back(product(tiling.tile));
      own.is_shared = staging == Staging::block && source && is_same_tile(*scores[*source].mma, *own.mma);
      own.is_shared ? void(own.rhs = scores[*source].rhs) : add_to_stage(own, 0);
    }
    const Accumulators sums = whole->accumulators();
    const bool has_weights = !outputs.empty() && !whole->takes_registers();
    weights_offset = ring_offset + (tiling.stages * stage_bytes);
    columns_offset =
        weights_offset + std::max(tiling.tile.m * sums.peers * 8, has_weights ? whole->stage_bytes(Axis::m) : 0);
    bytes = columns_offset + (2 * most_columns * tiling.tile.k * 4);
    const std::int64_t terms = scores[0].mma->accumulators().count;
    const std::int64_t working =
        std::max(std::ssize(scores) * terms, outputs.empty() ? 0 : whole->scratch_registers(terms));
    accumulator_bytes = (working + (std::ssize(outputs) * sums.count)) * register_bytes(element);
  }

  Staging staging;
  std::unique_ptr<Mma> whole;  ///< For the output of a whole block.
  std::vector<Product> scores;
  std::vector<Product> outputs;
  std::int64_t ring_offset = 0;  ///< Of the stages, which take turns.
  std::int64_t stage_bytes = 0;
  std::int64_t stage_elements = 0;
  std::int64_t weights_offset = 0;  ///< Work-items also exchange their parts of a reduction there.
  std::int64_t columns_offset = 0;
  std::int64_t bytes = 0;
  std::int64_t accumulator_bytes = 0;  ///< Of one work-item's registers.

 private:
  /// Whether lines along the head lie alike for both, so that one reads transposed what the other reads.
  static bool is_same_tile(const Mma& scores, const Mma& output) {
    OperandLayout transposed = output.layout({.outer = Axis::n, .fast = Axis::n});
    transposed.is_k_major = !transposed.is_k_major;
    return transposed.is_k_major && transposed == scores.layout({.outer = Axis::n});
  }

  void add_to_stage(Product& product, std::int64_t start) {
    const bool appends = staging == Staging::block;
    product.rhs = appends ? stage_bytes : start;
    stage_bytes = std::max(stage_bytes, product.rhs + product.mma->stage_bytes(Axis::n));
    stage_elements =
        std::max(stage_elements, (appends ? stage_elements : 0) + (product.mma->tile().n * product.mma->tile().k));
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
