// Resident kernels on a GPU, with ordinary multiply-adds.
#pragma once

#include <fusegrad/opencl/bit_dealer.hpp>
#include <fusegrad/opencl/resident/gpu_floor.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class GpuEngine : public Engine, public GpuFloor {
 public:
  using Combine = std::function<void(KernelText&, ir::Reduction, const Operand&, std::int64_t, std::int64_t)>;

  explicit GpuEngine(Combine combine) : combine_(std::move(combine)) {}

  [[nodiscard]] bool is_alone() const final { return false; }

  void combine(KernelText& kernel, ir::Reduction kind, const Operand& variable, std::int64_t stride,
               std::int64_t count) const final {
    combine_(kernel, kind, variable, stride, count);
  }

  /// The lowest bits go along the lines of whatever the stage reads from global memory.
  [[nodiscard]] Stand stand(Writer& out, const Task& stage) const override {
    const Block& workers = stage.tiling.workers;
    const tile::LocalMatmul* product = first_product(stage);
    const bool depth_first = product == nullptr || product->k_major;
    BitDealer bits(workers);
    if (depth_first) bits.deal(Axis::k);
    if (product != nullptr) bits.deal_square(Axis::m, Axis::n);
    if (stage.loops.empty()) bits.deal(Axis::n, 5);
    bits.deal(Axis::m).deal(Axis::n).deal(Axis::k);
    out.line("const int across = {}, down = {};", bits[Axis::m], bits[Axis::n]);
    if (workers.k > 1) out.line("const int worker = {};", bits[Axis::k]);
    return {.column = times("down", product != nullptr ? Share(stage.tiling).tall : 1),
            .column_step = product != nullptr ? 1 : workers.n,
            .place = times("across", stage.tiling.vector),
            .place_step = workers.m * stage.tiling.vector,
            .team = "across",
            .worker = workers.k > 1 ? "worker" : "0",
            .worker_stride = depth_first ? 1 : workers.m * workers.n};
  }

  void apply(KernelText& kernel, const Task& stage, const ReductionLoop& pass, const Stand& stand) const override {
    const tile::LocalMatmul& first = *stage.values[pass[0]].as<tile::LocalMatmul>();
    const bool aligned = weights_of(kernel, stage, first).sheet.pitch % 4 == 0;
    const std::int64_t whole = first.k_major && aligned ? first.k / 4 * 4 : 0;
    const bool idle = stage.tiling.workers.n > stage_width(stage) && stage.tiling.workers.k == 1;
    const auto busy = kernel.out.open_if(idle ? fmt::format("column0 < {}", stage_width(stage)) : "");
    if (whole > 0) multiply(kernel, stage, pass, stand, {0, whole, 4});
    if (whole < first.k) multiply(kernel, stage, pass, stand, {whole, first.k, 1});
  }

  void outer(KernelText& kernel, const Task& stage, std::string_view sums) const override {
    Writer& out = kernel.out;
    const tile::WeightGradient& op = *stage.values[0].as<tile::WeightGradient>();
    const Block& tile = stage.tiling.tile;
    const Block& workers = stage.tiling.workers;
    const std::int64_t vector = stage.tiling.vector;
    const std::int64_t wide = tile.n / workers.n;
    const std::string type = type_of(stage.values[0].element, vector);
    const auto factor = [&](compiler::SlotId slot, Axis axis, std::string_view own) {
      const LocalTile& sheet = kernel.floor->slots[slot].tile;
      const std::string line = held_below(fmt::format("{} * {}", own, workers[axis]), tile[axis], sheet.lines);
      return fmt::format("*(__local const {}*)(slot{} + {})", type, slot, in_sheet(sheet, line, "place"));
    };
    stand_for_outer(out, stage);
    out.line("#pragma unroll 2");
    const auto steps = out.open("for (int place = team * {}; place < {}; place += {})", vector, kernel.floor->tile_rows,
                                workers.k * vector);
    out.line("{} right[{}];", type, wide);
    {
      const auto columns = out.unrolled("j", wide);
      out.line("right[j] = {};", factor(op.right, Axis::n, "across + j"));
    }
    const auto lines = out.unrolled("i", tile.m / workers.m);
    out.line("const {} left = {};", type, factor(op.left, Axis::m, "down + i"));
    for (std::int64_t lane = 0; lane < vector; ++lane) {
      const auto columns = out.unrolled("j", wide);
      out.line("{0}[i * {1} + j] = fma(left.s{2}, right[j].s{2}, {0}[i * {1} + j]);", sums, wide, lane);
    }
  }

  [[nodiscard]] Sums sums_of_outer(Writer& out, const Task& stage) const override {
    const Block& tile = stage.tiling.tile;
    const Block& workers = stage.tiling.workers;
    const std::int64_t wide = tile.n / workers.n;
    stand_for_outer(out, stage);
    return {tile.m / workers.m * wide, workers.k, "team", fmt::format("down + s / {} * {}", wide, workers.m),
            fmt::format("across + s % {} * {}", wide, workers.n)};
  }

 private:
  struct Steps {
    std::int64_t begin;
    std::int64_t end;
    std::int64_t unit;
  };

  static void stand_for_outer(Writer& out, const Task& stage) {
    BitDealer bits(stage.tiling.workers);
    bits.deal_square(Axis::n, Axis::m).deal(Axis::k);
    out.line("const int across = OPAQUE({}), down = OPAQUE({}), team = OPAQUE({});", bits[Axis::n], bits[Axis::m],
             bits[Axis::k]);
  }

  /// Declares `weight[tall][unit]` for the depths from `k` on, read four at a time where they lie side by side.
  static void read_weights(KernelText& kernel, const Task& stage, const tile::LocalMatmul& apply, std::int64_t unit) {
    Writer& out = kernel.out;
    const Weights weights = weights_of(kernel, stage, apply);
    const std::int64_t tall = Share(stage.tiling).tall;
    const std::int64_t visited = columns_visited(*kernel.floor, stage);
    const std::int64_t width = stage_width(stage);
    const bool across = !apply.k_major && tall % 4 == 0 && weights.sheet.pitch % 4 == 0;
    out.line("{} weight[{}][{}];", storage_type(weights.sheet), tall, unit);
    const auto columns = out.unrolled("i", tall, across ? 4 : 1);
    const std::string column =
        held_below("column0 + i", across ? visited - 3 : visited, across ? round_up(width, 4) - 3 : width);
    const Operand run{"run", weights.sheet.storage, across ? 4 : unit};
    out.line("const {0} run = *({1} const {0}*)({2} + {3});", type_of(run.element, run.width), weights.space,
             weights.name, apply.k_major ? in_sheet(weights.sheet, column, "k") : in_sheet(weights.sheet, "k", column));
    for (std::int64_t lane = 0; lane < run.width; ++lane) {
      out.line("weight[i + {}][{}] = {};", across ? lane : 0, across ? 0 : lane, component(run, lane));
    }
  }

  /// Unrolling the loop in full makes a kernel slower, and slow to build. Short blocks need more loads in flight.
  static void multiply(KernelText& kernel, const Task& stage, const ReductionLoop& pass, const Stand& stand,
                       Steps steps) {
    Writer& out = kernel.out;
    const Share share(stage.tiling);
    const std::int64_t stride = stage.tiling.workers.k * steps.unit;
    const std::int64_t count = ceil_div(steps.end - steps.begin, stride);
    const std::int64_t each = steps.unit * share.tall * share.wide * share.vector * std::ssize(pass);
    out.line("#pragma unroll {}",
             std::min(count, std::clamp<std::int64_t>(floor_pow2(256 / each), 1,
                                                      std::max<std::int64_t>(64 / share.tall / steps.unit, 1))));
    const auto loop = out.open("for (int step = 0; step < {}; step++)", count);
    out.line("const int k = {} + step * {} + {};", steps.begin, stride, times(stand.worker, steps.unit));
    const auto inside = out.open_if((steps.end - steps.begin) % stride == 0 ? "" : fmt::format("k < {}", steps.end));
    read_weights(kernel, stage, *stage.values[pass[0]].as<tile::LocalMatmul>(), steps.unit);
    const auto depths = out.unrolled("q", steps.unit);
    const auto vectors = out.unrolled("j", share.wide);
    for (const ValueId id : pass) {
      const compiler::SlotId slot = stage.values[id].as<tile::LocalMatmul>()->slot;
      const LocalTile& sheet = kernel.floor->slots[slot].tile;
      const std::string type = storage_type(sheet, share.vector);
      out.line("const {0} rows{1} = *(__local const {0}*)(slot{2} + {3});", type, id, slot,
               in_sheet(sheet, "(k + q)", fmt::format("place0 + j * {}", stand.place_step)));
      const auto columns = out.unrolled("i", share.tall);
      out.line("sum{0}[i][j] = fma(({1})weight[i][q], rows{0}, sum{0}[i][j]);", id, type);
    }
  }

  Combine combine_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
