// The matmuls of a fused MLP on a GPU, with ordinary multiply-adds.
#pragma once

#include <fusegrad/targets/gpu/fused_mlp/plan.hpp>
#include <fusegrad/targets/gpu/fused_mlp/wide_stores.hpp>
#include <fusegrad/targets/gpu/thread_layout.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class GpuEngine : public MlpEngine {
 public:
  /// The lowest bits go along the lines of whatever the stage reads from global memory.
  [[nodiscard]] BlockLayout layout(Context& /*context*/, Builder& out, const Task& stage) const override {
    const Block& workers = stage.tiling.workers;
    const tile::LocalMatmul* matmul = first_matmul(stage);
    const bool is_k_first = matmul == nullptr || matmul->k_major;
    ThreadLayout threads(workers);
    if (is_k_first) threads.assign(Axis::k);
    if (matmul != nullptr) threads.interleave(Axis::m, Axis::n);
    if (stage.loops.empty()) threads.assign(Axis::n, 5);
    threads.assign(Axis::m).assign(Axis::n).assign(Axis::k);
    const auto declare = [&](Axis axis) { return workers[axis] == 1 ? 0 : out.bind(worker(axis), threads[axis]); };
    const Expr m = declare(Axis::m);
    return {.column = declare(Axis::n) * (matmul != nullptr ? WorkerBlock(stage.tiling).columns : 1),
            .column_step = matmul != nullptr ? 1 : workers.n,
            .row = m * stage.tiling.vector,
            .row_step = workers.m * stage.tiling.vector,
            .peer = m,
            .k_worker = declare(Axis::k),
            .k_stride = is_k_first ? 1 : workers.m * workers.n};
  }

  [[nodiscard]] std::unique_ptr<RowTransfer> row_transfer(Context& context, const Task& stage,
                                                          const BlockLayout& layout) const final {
    return std::make_unique<WideStores>(context, stage, layout);
  }

  void multiply(Context& context, const MatmulGroup& group) const override {
    const Weights weights(context, group.stage, group.first);
    const Block& workers = group.stage.tiling.workers;
    const std::int64_t whole = weights.is_k_major && weights.tile.pitch % 4 == 0 ? group.first.k / 4 * 4 : 0;
    const bool has_idle_workers = workers.n > width_of(group.stage) && workers.k == 1;
    const auto busy = context.out.when(has_idle_workers ? var::column0() < width_of(group.stage) : true);
    if (whole > 0) multiply_range(context, group, weights, {0, whole, 4});
    if (whole < group.first.k) multiply_range(context, group, weights, {whole, group.first.k, 1});
  }

  void accumulate_gradient(Context& context, const Task& stage, const Expr& sums) const override {
    Builder& out = context.out;
    const tile::WeightGradient& op = *stage.values[0].as<tile::WeightGradient>();
    const auto& [tile, workers, lanes] = std::tie(stage.tiling.tile, stage.tiling.workers, stage.tiling.vector);
    const std::int64_t columns = tile.n / workers.n;
    declare_gradient_position(context, out, stage);
    const bool has_spare_registers = 8 * context.mlp->sum_registers <= 7 * context.compute_unit().sum_registers;
    const auto row = out.loop(variable(i32, "row"), worker(Axis::k) * lanes, context.mlp->tile_rows, workers.k * lanes,
                              kir::unroll_by(has_spare_registers ? 2 : 1));
    const auto read = [&](compiler::SlotId slot, Axis axis, const Expr& number) {
      const Expr line = worker(axis) + number * stage.tiling.workers[axis];
      return vector_at(
          in_slot(context, slot, held_below(line, stage.tiling.tile[axis], context.mlp->slots[slot].tile.lines), row),
          stage.tiling.vector);
    };
    const Expr rhs = out.array(register_type(stage.values[0].element, lanes), "rhs", {columns});
    {
      const auto j = out.unrolled("j", columns);
      out.assign(rhs[j], read(op.right, Axis::n, j));
    }
    const auto i = out.unrolled("i", tile.m / workers.m);
    const Expr lhs = out.let("lhs", read(op.left, Axis::m, i));
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      const auto j = out.unrolled("j", columns);
      out.assign(sums[i * columns + j], multiply_add(lane_of(lhs, lane), lane_of(rhs[j], lane), sums[i * columns + j]));
    }
  }

  [[nodiscard]] BatchSums gradient_sums(Context& context, Builder& out, const Task& stage) const override {
    const Block& workers = stage.tiling.workers;
    const std::int64_t columns = stage.tiling.tile.n / workers.n;
    declare_gradient_position(context, out, stage);
    return {stage.tiling.tile.m / workers.m * columns, workers.k, worker(Axis::k), [columns, workers](const Expr& s) {
              return std::pair(worker(Axis::m) + s / columns * workers.m, worker(Axis::n) + s % columns * workers.n);
            }};
  }

 private:
  /// A part of K, of which a worker takes `unit` at a time.
  struct KRange {
    std::int64_t begin;
    std::int64_t end;
    std::int64_t unit;
  };

  static void declare_gradient_position(const Context& context, Builder& out, const Task& stage) {
    ThreadLayout threads(stage.tiling.workers);
    threads.interleave(Axis::n, Axis::m).assign(Axis::k);
    for (const Axis axis : {Axis::n, Axis::m, Axis::k}) out.bind(worker(axis), context.backend.opaque(threads[axis]));
  }

  /// An array [column][unit] from `k` on. They are read four at a time where they lie side by side.
  static Expr read_weights(Context& context, const Task& stage, const Weights& weights, const Expr& k,
                           std::int64_t unit) {
    Builder& out = context.out;
    const std::int64_t columns = WorkerBlock(stage.tiling).columns;
    const bool is_along_n = !weights.is_k_major && columns % 4 == 0 && weights.tile.pitch % 4 == 0;
    const std::int64_t step = is_along_n ? 4 : 1;
    Expr array = out.array(weights.array.type().pointee(), "weight", {columns, unit});
    const auto i = out.unrolled("i", columns, step);
    const Expr column = held_below(var::column0() + i, columns_visited(*context.mlp, stage) - step + 1,
                                   round_up(width_of(stage), step) - step + 1);
    const Expr loaded = out.let("loaded", vector_at(weights.array + weights.offset(column, k), is_along_n ? 4 : unit));
    for (std::int64_t lane = 0; lane < loaded.lanes(); ++lane)
      out.assign(is_along_n ? array[i + lane][0] : array[i][lane], lane_of(loaded, lane));
    return array;
  }

  /// To unroll the loop in full would make a kernel slower, and slow to build. Small blocks need more loads in flight.
  static void multiply_range(Context& context, const MatmulGroup& group, const Weights& weights, KRange range) {
    Builder& out = context.out;
    const WorkerBlock block(group.stage.tiling);
    const std::int64_t stride = group.stage.tiling.workers.k * range.unit;
    const std::int64_t steps = ceil_div(range.end - range.begin, stride);
    const std::int64_t work = range.unit * block.columns * block.vectors * block.lanes * std::ssize(group.sums);
    const std::int64_t copies =
        std::clamp<std::int64_t>(floor_pow2(256 / work), 1, std::max<std::int64_t>(64 / block.columns / range.unit, 1));
    const auto step = out.range("step", steps, 1, kir::unroll_by(std::min(steps, copies)));
    const Expr k = out.let(i32, "first", range.begin + step * stride + group.layout.k_worker * range.unit);
    const auto inside = out.when((range.end - range.begin) % stride == 0 ? true : k < range.end);
    const Expr weight = read_weights(context, group.stage, weights, k, range.unit);
    const auto q = out.unrolled("q", range.unit);
    const auto j = out.unrolled("j", block.vectors);
    for (const auto& [slot, sums] : group.sums) {
      const Expr rows =
          out.let(sums->text + "_rows",
                  vector_at(in_slot(context, slot, k + q, var::row0() + j * group.layout.row_step), block.lanes));
      const auto i = out.unrolled("i", block.columns);
      out.assign(sums[i][j], multiply_add(broadcast(weight[i][q], block.lanes), rows, sums[i][j]));
    }
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
