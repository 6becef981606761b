// What every target needs to know about an attention task. M counts the queries and K the keys; in the gradients of
// keys and values they change places. A loop goes through K a block at a time. Matmuls make the block's scores,
// elementwise work turns those into terms, and the terms go into reductions or into the outputs' matmuls.
#pragma once

#include <fusegrad/targets/common/matmul.hpp>
#include <fusegrad/targets/common/online.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

struct ScoreMatmul {
  ValueId id;
  Operand stationary;  ///< It belongs to the tile's rows, and stays on chip.
  Operand streamed;    ///< It belongs to the block.
};

struct AttentionLoop {
  std::vector<ScoreMatmul> scores{};
  std::optional<compiler::OnlineSoftmax> online{};  ///< Its maximum is not among the `reductions`.
  std::vector<ValueId> reductions{};
  std::vector<Matmul> outputs{};
  std::vector<ValueId> terms{};  ///< Of the reductions and the outputs.
};

struct Attention {
  explicit Attention(const Task& task) {
    for (const ReductionLoop& sums : std::span(task.loops).subspan(task.online ? 1 : 0)) {
      AttentionLoop& loop = loops.emplace_back();
      if (loops.size() == 1) loop.online = task.online;
      for (const ValueId id : sums) {
        task.values[id].is<tile::Dot>() ? loop.outputs.push_back(output_matmul(task, id))
                                        : loop.reductions.push_back(id);
        loop.terms.push_back(task.values[id].operands[0]);
      }
      for (const ValueId id :
           dependencies(task, loop.terms, [&](ValueId x) { return task.values[x].is<tile::Reduce>(); })) {
        if (task.values[id].is<tile::Scores>()) loop.scores.push_back(score_matmul(task, id));
      }
    }
    for (ValueId id = 0; id < task.values.size(); ++id) {
      if (task.values[id].is<tile::Scores>()) scores.push_back(score_matmul(task, id));
      if (task.values[id].is<tile::Dot>()) outputs.push_back(output_matmul(task, id));
    }
    element = task.values[scores.at(0).id].element;
    for (const ValueId id : task.epilogue)
      (task.values[id].axes.contains(Axis::n) ? for_each_result : for_each_row).push_back(id);
  }

  std::vector<AttentionLoop> loops;
  std::vector<ScoreMatmul> scores;  ///< These two of all loops.
  std::vector<Matmul> outputs;
  ElementType element;
  std::vector<ValueId> for_each_row;  ///< The effects after the loops.
  std::vector<ValueId> for_each_result;

 private:
  static Matmul output_matmul(const Task& task, ValueId id) {
    Matmul matmul(task, id);
    matmul.rhs.name = numbered("mixed", id);
    return matmul;
  }

  static ScoreMatmul score_matmul(const Task& task, ValueId id) {
    const Instruction& value = task.values[id];
    const auto operand = [&](std::string_view role, std::size_t side, Axis outer) {
      return Operand::of(task, numbered(role, id), value.operands[side], outer, Axis::n,
                         value.as<tile::Scores>()->length);
    };
    return {id, operand("stationary", 0, Axis::m), operand("streamed", 1, Axis::k)};
  }
};

/// The part of K that the mask leaves to some row of the tile.
struct UnmaskedRange {
  Expr begin;
  Expr end;

  static UnmaskedRange declare(Builder& out, const Task& task) {
    const Block& tile = task.tiling.tile;
    const auto& [ahead, behind] = task.band;
    return {out.let(idx, "blocks_begin", behind ? within(var::m0() - behind->distance, var::k_end() + 1) & -tile.k : 0),
            out.let("blocks_end", ahead ? least(var::m0() + (tile.m + ahead->distance), var::k_end()) : var::k_end())};
  }
};

/// Whether the block from `k0` on lies wholly within the band.
inline Expr is_unmasked(const Task& task) {
  const Block& tile = task.tiling.tile;
  const auto& [ahead, behind] = task.band;
  return (ahead ? var::k0() + (tile.k - 1 - ahead->distance) <= var::m0() : true) &&
         (behind ? var::m0() + (tile.m - 1 - behind->distance) <= var::k0() : true);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
