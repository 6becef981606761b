// What every target needs to know about an attention task. M counts the queries and K the keys; in the gradients of
// keys and values they change places. A loop goes through K a block at a time. Matmuls make the block's scores,
// elementwise work turns those into terms, and the terms go into reductions or into the output's matmul.
#pragma once

#include <fusegrad/targets/common/matmul.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

struct ScoreMatmul {
  ValueId id;
  Operand stationary;  ///< It belongs to the tile's rows, and stays on chip.
  Operand streamed;    ///< It belongs to the block.
};

struct AttentionLoop {
  std::vector<ScoreMatmul> scores{};
  std::vector<ValueId> reductions{};
  std::optional<Matmul> output{};
  std::vector<ValueId> terms{};  ///< Of the reductions, and then of the output.
};

struct Attention {
  explicit Attention(const Task& task) {
    for (const ReductionLoop& sums : task.loops) {
      AttentionLoop& loop = loops.emplace_back();
      for (const ValueId id : sums) {
        if (task.values[id].is<tile::Dot>()) {
          output = loop.output.emplace(task, id);
        } else {
          loop.reductions.push_back(id);
          loop.terms.push_back(task.values[id].operands[0]);
        }
      }
      if (loop.output) loop.terms.push_back(loop.output->lhs.value);
      for (const ValueId id :
           dependencies(task, loop.terms, [&](ValueId x) { return task.values[x].is<tile::Reduce>(); })) {
        if (task.values[id].is<tile::Scores>()) loop.scores.push_back(score_matmul(task, id));
      }
    }
    for (ValueId id = 0; id < task.values.size(); ++id) {
      if (task.values[id].is<tile::Scores>()) scores.push_back(score_matmul(task, id));
    }
    element = task.values[scores.at(0).id].element;
    for (const ValueId id : task.epilogue)
      (task.values[id].axes.contains(Axis::n) ? for_each_result : for_each_row).push_back(id);
  }

  std::vector<AttentionLoop> loops;
  std::vector<ScoreMatmul> scores;  ///< These two of all loops.
  std::optional<Matmul> output;
  ElementType element;
  std::vector<ValueId> for_each_row;  ///< The effects after the loops.
  std::vector<ValueId> for_each_result;

 private:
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
    return {out.let(idx, "blocks_begin", behind ? within(var::m0() - *behind, var::k_end() + 1) & -tile.k : 0),
            out.let("blocks_end", ahead ? least(var::m0() + (tile.m + *ahead), var::k_end()) : var::k_end())};
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
