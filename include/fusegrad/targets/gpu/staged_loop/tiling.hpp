// Chooses how a GPU runs a loop in stages, from a model of how long a step takes.
#pragma once

#include <fusegrad/targets/common/staged_loop.hpp>
#include <fusegrad/targets/gpu/elementwise_tiling.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// How the work-items share a stage: each takes a vector in each of a few turns.
struct StageShape {
  StageShape(const LoopTiling& tiling, const StagedLoop::Stage& stage)
      : workers(tiling.items * (tiling.is_spread ? tiling.cluster : 1)),
        width(stage.task.domain.n.factor()),
        positions((stage.has_rows ? tiling.rows : 1) * width),
        lanes(width % 4 == 0 && positions >= 4 * workers && stage.task.loops.empty() ? 4 : 1),
        turns(ceil_div(positions / lanes, workers)) {}

  std::int64_t workers;
  std::int64_t width;
  std::int64_t positions;
  std::int64_t lanes;
  std::int64_t turns;
};

/// One work-item's part of a matmul.
struct MatmulShare {
  MatmulShare(const WeightTiling& way, std::int64_t tile_rows)
      : rows(tile_rows / way.workers.m),
        columns(way.panel / way.workers.n),
        depth(way.depth / way.workers.k),
        rows_together(std::min(rows, floor_pow2(16 / columns))) {}

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  std::int64_t rows_together;
};

class StagedLoopTiler {
 public:
  StagedLoopTiler(const Target& target, const ComputeUnit& unit, const StagedLoop& loop, std::int64_t rows)
      : target_(target), unit_(unit), loop_(&loop), rows_(rows) {}

  /// None if nothing fits, or if launches would be quicker. Those multiply `speed_up` times as fast as plain
  /// arithmetic.
  [[nodiscard]] std::optional<LoopTiling> tiling(double speed_up) const {
    Cheapest<LoopTiling, double> best;
    for (LoopTiling& own : candidates()) {
      if (complete(own)) best.offer(own, own.cycles);
    }
    return best.choice && best.cost < cycles_as_launches(*best.choice, speed_up) ? best.choice : std::nullopt;
  }

 private:
  [[nodiscard]] std::vector<LoopTiling> candidates() const {
    std::vector<LoopTiling> all;
    const bool can_relay = loop_->matmuls.size() == 1 && !loop_->can_lack_rows();
    const std::vector<SlotId> relayed = can_relay ? loop_->live_after(loop_->matmuls[0].level) : std::vector<SlotId>();
    const bool can_spread = loop_->rows == 1 && loop_->matmuls.empty();
    const std::int64_t most_items =
        floor_pow2(std::min<std::int64_t>(target_.max_group_size, loop_->matmuls.empty() ? 512 : 256));
    for (std::int64_t items = std::min<std::int64_t>(32, most_items); items <= most_items; items *= 2) {
      for (std::int64_t cluster = 1; cluster <= target_.compute_units; cluster *= 2) {
        const bool can_wait = cluster <= target_.resident_groups;
        if (cluster > 1 && can_spread && can_wait)
          all.push_back({.items = items, .cluster = cluster, .is_spread = true});
        if (cluster > 1 && (loop_->matmuls.empty() || items < most_items || (!can_wait && relayed.empty()))) continue;
        for (std::int64_t rows = 1; rows <= std::min<std::int64_t>(ceil_pow2(rows_), 64); rows *= 2)
          all.push_back({.rows = rows,
                         .items = items,
                         .cluster = cluster,
                         .relayed = can_wait ? std::vector<SlotId>() : relayed});
      }
    }
    return all;
  }

  static constexpr std::int64_t warp = 32;
  static constexpr double schedulers = 4;
  static constexpr double barrier = 70;  ///< These two in cycles, with the wait for what follows.
  static constexpr double cluster_barrier = 2400;

  /// The cycles for which a work-group keeps its compute unit busy, and those that it takes on its own.
  struct Time {
    double busy = 0;
    double alone = 0;

    void add(double own_busy, double own_alone) {
      busy += own_busy;
      alone += std::max(own_busy, own_alone);
    }
  };

  static double real(std::int64_t number) { return static_cast<double>(number); }
  [[nodiscard]] std::int64_t words_of(std::size_t weights) const {
    return register_bytes(loop_->weights[weights]->element()) / 4;
  }
  [[nodiscard]] std::int64_t size_of(std::size_t weights) const {
    return loop_->weights[weights]->count().factor() * words_of(weights);
  }

  [[nodiscard]] static Time matmul_time(const LoopTiling& own, const WeightTiling& way, std::int64_t words) {
    const MatmulShare share(way, own.rows);
    const double warps = real(ceil_div(way.workers.m * way.workers.n * way.workers.k, warp));
    const double reads = real(share.rows * share.depth * words) / 4;
    const double instructions = real(share.rows * share.columns * ((share.depth * words) + 2)) + reads;
    const double adding_up = real(way.workers.k * ceil_div(own.rows * way.panel, warp));
    const double loads = way.in_registers ? 0 : real(share.depth * share.columns * share.rows / share.rows_together);
    Time time;
    time.add(std::max({instructions * warps / schedulers, 2 * reads * warps,
                       loads * warps * real(warp * 4 * words) / ComputeUnit::memory_bytes}) +
                 adding_up,
             (2 * instructions) + real(6 * way.workers.k) + (loads * ComputeUnit::memory_latency / 48));
    return time;
  }

  /// `registers` is what a work-item can spare for this matrix.
  [[nodiscard]] std::optional<WeightTiling> tile_weights(const LoopTiling& own, std::size_t number,
                                                         std::int64_t registers) const {
    constexpr std::int64_t most_columns = 16;
    const std::int64_t k = loop_->weights[number]->shape()[0].factor();
    const std::int64_t n = ceil_div(loop_->weights[number]->shape()[1].factor(), own.cluster);
    Cheapest<WeightTiling, double> best;
    for (std::int64_t columns = ceil_div(n, own.items); columns <= std::min(n, most_columns); ++columns) {
      Block workers{.n = ceil_div(n, columns)};
      for (; workers.n * workers.k <= own.items && 4 * workers.k <= round_up(k, 4); workers.k *= 2) {
        workers.m = std::min(own.rows, floor_pow2(own.items / (workers.n * workers.k)));
        WeightTiling way{workers.n * columns, round_up(k, 4 * workers.k), workers};
        way.in_registers = way.depth / workers.k * columns * words_of(number) <= registers;
        best.offer(way, matmul_time(own, way, words_of(number)).alone);
      }
    }
    return best.choice;
  }

  /// Fills in the rest from the rows, the work-items and the cluster. Returns whether that fits.
  bool complete(LoopTiling& own) const {
    std::int64_t weights = 0;
    for (std::size_t i = 0; i < loop_->weights.size(); ++i) weights += size_of(i);
    std::int64_t registers = 64;
    const std::int64_t for_weights = (3 * unit_.item_registers / 4) - registers;
    for (std::size_t i = 0; i < loop_->weights.size(); ++i) {
      const std::int64_t spare = std::ssize(loop_->weights) <= 4 ? 8 : 0;  // which lets a small matrix have some
      const std::optional<WeightTiling> way = tile_weights(own, i, std::max(for_weights * size_of(i) / weights, spare));
      if (!way) return false;
      const MatmulShare share(own.weights.emplace_back(*way), own.rows);
      registers += way->in_registers ? share.depth * share.columns * words_of(i) : 0;
    }
    loop_->lay_out(own);
    if (!own.is_spread && own.slot_bytes > target_.local_bytes - 256) return false;

    const Time step = step_time(own);
    const std::int64_t places = target_.compute_units / own.cluster;
    const std::int64_t tiles = ceil_div(rows_, own.rows);
    const std::int64_t occupancy =
        own.cluster > 1
            ? 1
            : std::clamp<std::int64_t>(std::min(unit_.register_bytes / (4 * registers * own.items),
                                                unit_.local_bytes / std::max<std::int64_t>(own.slot_bytes, 1)),
                                       1, 8);
    if (places == 0) return false;
    own.groups = std::min(tiles, places * occupancy) * own.cluster;
    own.cycles = std::max(real(ceil_div(tiles, places * occupancy)) * step.alone,
                          step.alone + (real(ceil_div(tiles, places) - 1) * step.busy));
    if (!own.relayed.empty()) {
      for (const SlotId id : own.relayed) own.exchange_bytes += 2 * loop_->relayed_bytes(own, id);
      const double weights_time =
          real(4 * weights / own.cluster) / ComputeUnit::memory_bytes;  // which each launch loads anew
      own.cycles =
          std::max(own.cycles + weights_time + (loop_->levels * ComputeUnit::memory_latency), ComputeUnit::launch);
      return true;
    }
    // A short step can hide the wait for the first-level cache, but not that for memory.
    if (own.cluster == 1 && step.alone < 2 * ComputeUnit::memory_latency) own.lead = 4;
    own.exchange_bytes = own.is_spread ? own.slot_bytes : 0;
    for (const StagedLoop::Matmul& matmul : loop_->matmuls) {  // two buffers take turns
      if (own.cluster > 1)
        own.exchange_bytes = std::max(own.exchange_bytes, 2 * loop_->bytes_of_slot(own, matmul.product));
    }
    return true;
  }

  [[nodiscard]] Time step_time(const LoopTiling& own) const {
    Time time{.alone = loop_->levels * (own.is_spread ? cluster_barrier + ComputeUnit::memory_latency : barrier)};
    for (const StagedLoop::Matmul& matmul : loop_->matmuls) {
      const Time product = matmul_time(own, own.weights[matmul.weights], words_of(matmul.weights));
      time.add(product.busy, product.alone);
      if (own.cluster > 1)
        time.alone += cluster_barrier + (real(loop_->bytes_of_slot(own, matmul.product)) / ComputeUnit::memory_bytes);
    }
    for (const StagedLoop::Stage& stage : loop_->stages) {
      const StageShape shape(own, stage);
      const double each = instructions_of(own, stage.task) * real(shape.turns * shape.lanes);
      const double warps = real(ceil_div(std::min(shape.positions / shape.lanes, own.items), warp));
      time.add(std::max(each * warps / schedulers, real(sequence_bytes(stage) * shape.turns * shape.lanes * warp) *
                                                       warps / ComputeUnit::memory_bytes),
               (shape.lanes > 1 ? 1.5 : 3) * each);
    }
    return time;
  }

  /// That a stage moves through global memory for one position.
  static std::int64_t sequence_bytes(const StagedLoop::Stage& stage) {
    std::int64_t bytes = 0;
    for (const Instruction& value : stage.task.values) {
      if (value.tensor() != nullptr && axes_of(*value.index()).contains(Axis::step)) bytes += bytes_of(value.element);
    }
    return bytes;
  }

  [[nodiscard]] double cycles_as_launches(const LoopTiling& own, double speed_up) const {
    double work = 0;  // in the cycles of one compute unit
    for (const StagedLoop::Matmul& matmul : loop_->matmuls)
      work += real(rows_ * size_of(matmul.weights)) / (0.6 * speed_up * unit_.multiply_adds);
    for (const StagedLoop::Stage& stage : loop_->stages) {
      const double each = std::max(instructions_of(own, stage.task) / unit_.multiply_adds,
                                   real(sequence_bytes(stage) + 8) / (ComputeUnit::memory_bytes / 2));
      work += each * real((stage.has_rows ? rows_ : 1) * stage.task.domain.n.factor());
    }
    return (std::max(loop_->levels * 2 / 3, std::min(loop_->levels, 3)) * ComputeUnit::launch) +
           (work / real(target_.compute_units));
  }

  Target target_;
  ComputeUnit unit_;
  const StagedLoop* loop_;
  std::int64_t rows_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
