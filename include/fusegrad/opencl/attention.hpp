// What all targets' lowerings of attention need to know about its task. A pass goes through the depth a block at a
// time. Inner products make the block's scores, elementwise work turns those into terms, and the terms go into
// reductions or, as its left factor, into the outer product.
#pragma once

#include <fusegrad/opencl/passes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

struct InnerProduct {
  ValueId id;
  Factor kept;      ///< It belongs to the tile's rows, and stays on chip.
  Factor streamed;  ///< It belongs to the block.

  [[nodiscard]] std::string scores() const { return fmt::format("scores{}", id); }
};

struct AttentionPass {
  std::vector<InnerProduct> inner{};
  std::vector<ValueId> reductions{};
  std::optional<Product> outer{};
  std::vector<ValueId> terms{};  ///< Of the reductions, and then of the outer product.
};

struct Attention {
  explicit Attention(const Task& task) {
    for (const compiler::ReductionLoop& sums : task.loops) {
      AttentionPass& pass = passes.emplace_back();
      for (const ValueId id : sums) {
        if (task.values[id].is<tile::Dot>()) {
          outer = pass.outer.emplace(task, id);
        } else {
          pass.reductions.push_back(id);
          pass.terms.push_back(task.values[id].operands[0]);
        }
      }
      if (pass.outer) pass.terms.push_back(pass.outer->left.value);
      for (const ValueId id : task.needs(pass.terms, [&](ValueId x) { return task.values[x].is<tile::Reduce>(); })) {
        if (task.values[id].is<tile::Scores>()) pass.inner.push_back(inner_product(task, id));
      }
      std::ranges::copy(pass.reductions, std::back_inserter(reductions));
    }
    for (ValueId id = 0; id < task.values.size(); ++id) {
      if (task.values[id].is<tile::Scores>()) inner.push_back(inner_product(task, id));
    }
    for (const ValueId id : task.epilogue) {
      const bool wide = task.values[id].axes.contains(Axis::n);
      (wide ? for_each_result : for_each_row).push_back(id);
    }
  }

  std::vector<AttentionPass> passes;
  std::vector<InnerProduct> inner;  ///< These three of all passes.
  std::vector<ValueId> reductions;
  std::optional<Product> outer;
  std::vector<ValueId> for_each_row;  ///< The effects after the passes.
  std::vector<ValueId> for_each_result;

 private:
  static InnerProduct inner_product(const Task& task, ValueId id) {
    const Instruction& value = task.values[id];
    const auto factor = [&](std::string_view role, ValueId operand, Axis own) {
      return Factor::of(task, fmt::format("{}{}", role, id), operand, own, Axis::n, value.as<tile::Scores>()->length);
    };
    return {id, factor("kept", value.operands[0], Axis::m), factor("streamed", value.operands[1], Axis::k)};
  }
};

/// Declares `blocks_begin` and `blocks_end`: the part of the depth that the mask leaves to some row of the tile.
inline void declare_blocks(Writer& out, const Task& task) {
  const Block& tile = task.tiling.tile;
  const auto& [ahead, behind] = task.band;
  out.line("const Index blocks_begin = {}, blocks_end = {};",
           behind ? fmt::format("within(row0 - ({}), depth_end + 1) & ~{}", *behind, tile.k - 1) : "0",
           ahead ? fmt::format("least(row0 + ({}), depth_end)", tile.m + *ahead) : "depth_end");
}

inline Operand identity_for(const Task& task, ValueId sum) {
  const Instruction& value = task.values[sum];
  const ir::Reduction kind = value.is<tile::Dot>() ? ir::Reduction::sum : value.as<tile::Reduce>()->kind;
  return {literal(ir::identity_of(kind, value.element), value.element), value.element};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
