// A loop in stages on a CPU. Each core has an equal share of the rows, and takes a few of them at a time through all
// the steps, with the slots and the weights in its cache.
#pragma once

#include <fusegrad/targets/common/staged_loop.hpp>
#include <fusegrad/targets/cpu/registers.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

/// The widest vectors that a row of this width fills.
inline std::int64_t lanes_for(const Target& target, std::int64_t width, ElementType element) {
  return std::min(target.vector_width * 4 / register_bytes(element), floor_pow2(width));
}

/// The rows of a register block.
inline std::int64_t block_rows(const LoopTiling& tiling) { return std::min<std::int64_t>(tiling.rows, 4); }

inline WeightTiling tile_weights(const Target& target, const LoopTiling& tiling, const ir::Node& matrix) {
  const std::int64_t n = matrix.shape()[1].factor();
  const std::int64_t lanes = lanes_for(target, ceil_pow2(n), matrix.element());
  Cheapest<std::int64_t, double> best;
  for (std::int64_t vectors = 1; vectors * block_rows(tiling) <= accumulator_registers(target); ++vectors)
    best.offer(vectors, step_cost(block_rows(tiling), vectors) * static_cast<double>(ceil_div(n, vectors * lanes)));
  return {best.choice.value_or(1) * lanes, matrix.shape()[0].factor()};
}

/// None if nothing fits, or if launches would be quicker.
inline std::optional<LoopTiling> tile_staged_loop(const Target& target, const StagedLoop& loop, std::int64_t rows) {
  constexpr double launch = 40'000;  // cycles
  constexpr std::int64_t cache_bytes = 128 << 10;
  LoopTiling own{.groups = std::min(rows, target.compute_units)};
  const std::int64_t share = ceil_div(rows, own.groups);
  for (own.rows = std::min<std::int64_t>(ceil_pow2(share), 32);; own.rows /= 2) {
    own.weights.clear();
    for (const ir::Value& matrix : loop.weights) own.weights.push_back(tile_weights(target, own, *matrix));
    loop.lay_out(own);
    if (own.slot_bytes <= (own.rows > 4 ? std::min(cache_bytes, target.local_bytes) : target.local_bytes)) break;
    if (own.rows == 1) return std::nullopt;
  }
  for (const StagedLoop::Stage& stage : loop.stages) {
    const std::int64_t width = stage.task.domain.n.factor();
    const std::int64_t lanes = lanes_for(target, width, ElementType::float32);
    const std::int64_t vectors = (width / lanes) + (width % lanes / std::gcd(width, lanes));
    own.cycles += instructions_of(own, stage.task) * static_cast<double>(vectors * (stage.has_rows ? share : 1)) / 2;
  }
  for (const StagedLoop::Matmul& matmul : loop.matmuls)
    own.cycles += static_cast<double>(loop.weights[matmul.weights]->count().factor() * share) /
                  static_cast<double>(2 * target.vector_width);
  const double as_launches =
      (own.cycles * static_cast<double>(own.groups) / static_cast<double>(target.compute_units)) +
      (loop.levels * launch);
  return own.cycles < as_launches ? std::optional(own) : std::nullopt;
}

class CpuStagedLoop final : public StagedLoopLowering {
 public:
  using StagedLoopLowering::StagedLoopLowering;

 private:
  /// The rows of the tile, in whole register blocks.
  static Expr height() { return variable(i32, "height"); }

  void declare_group() override {}

  void for_each_tile(const std::function<void()>& body) override {
    const std::int64_t unit = block_rows(tiling_);
    const Expr rows = out_.let(idx, "rows", rows_or_one());
    const Expr share = out_.let("share", (rows + (var::groups() * unit - 1)) / (var::groups() * unit) * unit);
    const Expr end = out_.let("share_end", least((var::first_group() + 1) * share, rows));
    const auto top = out_.loop(var::m0(), var::first_group() * share, end, tiling_.rows);
    out_.bind(height(), least(tiling_.rows, (end - top + (unit - 1)) & -unit));
    body();
  }

  void lower_stage(const Stage& stage) override {
    const Size width = stage.task.domain.n;
    const auto row = out_.loop(var::row(), 0, stage.has_rows ? height() : 1);
    declare_row(stage);
    const Vector widest{Axis::n, lanes_for(context_.backend.target(), width.factor(), ElementType::float32)};
    VectorLoop::serial(widest, width, 0, width.factor()).emit(out_, [&](Vector vector) {
      lower_position(stage, Emitter(context_, stage.task, vector), [](std::size_t) { return Expr(true); });
    });
  }

  void multiply(const StagedLoop::Matmul& matmul) override {
    const WeightTiling& way = tiling_.weights[matmul.weights];
    const StagedLoop::Slot& product = loop_.slots[matmul.product];
    const std::int64_t lanes = lanes_for(context_.backend.target(), ceil_pow2(product.width), product.element);
    const auto column = out_.range("column", product.width, way.panel);
    const Expr panel = out_.let("panel", weights_of(matmul.weights) + column * way.depth);
    const auto r = out_.range("r", height(), block_rows(tiling_));
    const Expr rows = out_.let("operand", line_of(matmul.operand, r));
    const RegisterBlock block(out_, register_type(product.element, lanes), block_rows(tiling_), way.panel / lanes);
    block.multiply(
        kir::i64, way.depth,
        [&](const Expr& i, const Expr& k) { return rows[i * tiling_.slots[matmul.operand].pitch + k]; },
        [&](const Expr& k, const Expr& j) { return vload(panel + (k * way.panel + j * lanes), lanes); });
    block.for_each([&](const Expr& sum, const Expr& i, const Expr& j) {
      out_.store(line_of(matmul.product, r + i) + (column + j * lanes), sum);
    });
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
