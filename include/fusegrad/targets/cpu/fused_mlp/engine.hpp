// The matmuls of a fused MLP on a CPU: one weight at a time, times several vectors of rows.
#pragma once

#include <fusegrad/targets/cpu/fused_mlp/plan.hpp>
#include <fusegrad/targets/cpu/fused_mlp/transposed_rows.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

class CpuEngine final : public MlpEngine {
 public:
  [[nodiscard]] BlockLayout layout(Context& /*context*/, Builder& /*out*/, const Task& stage) const override {
    return {.row_step = stage.tiling.vector};
  }

  [[nodiscard]] std::unique_ptr<RowTransfer> row_transfer(Context& context, const Task& stage,
                                                          const BlockLayout& /*layout*/) const override {
    return std::make_unique<TransposedRows>(context, stage);
  }

  void multiply(Context& context, const MatmulGroup& group) const override {
    Builder& out = context.out;
    const WorkerBlock block(group.stage.tiling);
    const Weights weights(context, group.stage, group.first);
    const Subscript weight = [&](const Expr& i, const Expr& k) {
      const Expr column =
          held_below(var::column0() + i, columns_visited(*context.mlp, group.stage), width_of(group.stage));
      return address(weights.array, weights.offset(column, k));
    };
    const std::int64_t lanes = context.backend.target().vector_width;
    const std::int64_t done = context.mlp->tile_rows == 1 && weights.is_k_major ? group.first.k / lanes * lanes : 0;
    for (const auto& [slot, sums] : group.sums) {
      if (done > 0) multiply_single_row(context, context.slot(slot), weight, {1, block.columns, done}, sums);
    }
    if (done == group.first.k) return;

    const auto k = out.loop(variable(i32, "step"), done, group.first.k);
    out.contract();
    const auto i = out.unrolled("i", block.columns);
    const auto j = out.unrolled("j", block.vectors);
    for (const auto& [slot, sums] : group.sums) {
      const Expr line = in_slot(context, slot, k, var::row0());
      out.add_to(sums[i][j], *weight(i, k) * cast(line.type().x(block.lanes), line)[j]);
    }
  }

  /// Here the vectors run along one operand's columns, so a panel of that operand is transposed first.
  void accumulate_gradient(Context& context, const Task& stage, const Expr& sums) const override {
    Builder& out = context.out;
    const Sides sides(stage);
    const std::int64_t lanes = stage.tiling.vector;
    const std::int64_t vectors = sides.transposed.block / lanes;
    const Type vector = register_type(stage.values[0].element, lanes);
    const auto in_side = [&](const Side& side, const Expr& line, const Expr& row) {
      return in_slot(context, side.slot, held_below(line, side.padded(), side.extent), row);
    };
    const Expr panel = out.array(vector, "panel", {context.mlp->tile_rows, vectors});
    const auto edge = out.range("edge", sides.transposed.extent, sides.transposed.block);
    {
      const auto j = out.range("j", vectors);
      const auto row = out.range("row", var::rows(), lanes);
      transpose(
          out, vector,
          [&](const Expr& i) { return vector_at(in_side(sides.transposed, edge + j * lanes + i, row), lanes); },
          [&](const Expr& i, const Expr& line) { out.assign(panel[row + i][j], line); });
    }
    const auto line = out.range("line", sides.scalar.extent, sides.scalar.block);
    const RegisterBlock block(out, vector, sides.scalar.block, vectors);
    block.multiply(
        i32, var::rows(), [&](const Expr& i, const Expr& row) { return *in_side(sides.scalar, line + i, row); },
        [&](const Expr& row, const Expr& j) { return panel[row][j]; });
    block.for_each([&](const Expr& sum, const Expr& i, const Expr& j) {
      out.add_to(pointer_to(vector, sums + (line + i) * sides.transposed.padded() + edge)[j], sum);
    });
  }

  [[nodiscard]] BatchSums gradient_sums(Context& /*context*/, Builder& /*out*/, const Task& stage) const override {
    const Sides sides(stage);
    const std::int64_t pitch = sides.transposed.padded();
    return {.count = sides.scalar.padded() * pitch,
            .position = [pitch, is_upright = sides.is_rhs_transposed](const Expr& s) {
              return is_upright ? std::pair(s / pitch, s % pitch) : std::pair(s % pitch, s / pitch);
            }};
  }

 private:
  /// One operand of a weight gradient.
  struct Side {
    compiler::SlotId slot;
    std::int64_t extent;
    std::int64_t block;

    [[nodiscard]] std::int64_t padded() const { return round_up(extent, block); }
  };

  struct Sides {
    explicit Sides(const Task& stage)
        : is_rhs_transposed(transposes_rhs(stage, stage.tiling.vector)),
          scalar{stage.values[0].as<tile::WeightGradient>()->left, stage.domain.m.factor(), stage.tiling.tile.m},
          transposed{stage.values[0].as<tile::WeightGradient>()->right, width_of(stage), stage.tiling.tile.n} {
      if (!is_rhs_transposed) std::swap(scalar, transposed);
    }

    bool is_rhs_transposed;
    Side scalar;  ///< Read an element at a time.
    Side transposed;
  };

  /// With no rows to put side by side, the vectors run along K.
  static void multiply_single_row(Context& context, const Expr& row, const Subscript& weight, Block size,
                                  const Expr& sums) {
    Builder& out = context.out;
    const std::int64_t lanes = context.backend.target().vector_width;
    const Combiner add{.element = row.type().is_wide() ? ElementType::float64 : ElementType::float32};
    const auto block = out.block();
    const Expr parts = out.array(add.type(lanes), "parts", {size.n}, 0, {0});
    {
      const auto k = out.range("step", size.k, lanes);
      out.contract();
      const auto i = out.unrolled("i", size.n);
      out.add_to(parts[i], vload(weight(i, k), lanes) * vload(row + k, lanes));
    }
    const auto i = out.unrolled("i", size.n);
    out.assign(sums[i][0], add.across_lanes(out, out.let("part", parts[i])));
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
