// Plans a fused MLP for a GPU: how many rows a tile has, what lies in local memory, and how the work-items share out
// each stage. All of it comes from counting instructions and bytes.
#pragma once

#include <bit>
#include <fusegrad/targets/common/fused_mlp/engine.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

inline const tile::LocalMatmul* first_matmul(const Task& stage) {
  const auto matmul =
      std::ranges::find_if(stage.values, [](const Instruction& x) { return x.is<tile::LocalMatmul>(); });
  return matmul == stage.values.end() ? nullptr : matmul->as<tile::LocalMatmul>();
}

class MlpPlanner : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  explicit MlpPlanner(const plan::ComputeUnit& unit) : compute_unit_(unit) {}
  virtual ~MlpPlanner() = default;

  /// `rows` is how many a work-group can expect.
  [[nodiscard]] bool plan(compiler::Kernel& kernel, LocalMemoryPlan& plan, std::int64_t rows, std::int64_t most_items,
                          std::int64_t local_bytes) const {
    const bool streams = plan.config.accumulates();
    const std::int64_t most_rows = plan.most_rows = std::min<std::int64_t>(ceil_pow2(rows), 256);
    // Copies of the weights are worth a tile that is half or a quarter as tall.
    for (const bool copies : {true, false}) {
      // Tensor cores would starve on weights that the first-level cache has no room for.
      if (copies ? !streams : plan.config.rounds && 2 * local_bytes > compute_unit_.local_bytes) continue;
      for (plan.tile_rows = most_rows; plan.tile_rows >= least_rows(plan, copies); plan.tile_rows /= 2) {
        plan.items = streams ? items_for(kernel, plan, most_items) : most_items;
        if (!lay_out(kernel, plan, copies, local_bytes)) continue;
        const std::int64_t wanted = most_items * least_block * (plan.config.rounds ? 2 : 1);
        plan.is_occupancy_limited =
            streams && (!copies || plan.tile_rows < std::min(most_rows, wanted / widest_stage(kernel)));
        return true;
      }
    }
    return false;
  }

 protected:
  /// Compared in this order: the accumulators, if they are too many; the instructions; the workers along K.
  using GradientCost = std::tuple<std::int64_t, std::int64_t, std::int64_t>;

  /// The spare vector puts the lines on different banks.
  [[nodiscard]] virtual LocalTile tile_of_slot(const compiler::Slot& slot, std::int64_t rows,
                                               bool /*has_weights*/) const {
    return {slot.element, slot.width, rows + (rows > 4 ? 4 : 0)};
  }
  [[nodiscard]] virtual LocalTile tile_of_weights(ElementType element, std::int64_t lines, std::int64_t length) const {
    return {element, lines, round_up(length, 8) + 4};
  }

  [[nodiscard]] virtual std::optional<Tiling> tile_stage(const Task& stage, const LocalMemoryPlan& plan) const {
    std::int64_t words = 0;  // of accumulators, for one result
    for (const ReductionLoop& loop : stage.loops) {
      for (const ValueId id : loop) words += register_bytes(stage.values[id].element) / 4;
    }
    const std::int64_t most_results =
        std::max<std::int64_t>(compute_unit_.item_registers / 8 / std::max<std::int64_t>(words, 1), 1);
    Cheapest<Tiling> best;
    for (std::int64_t rows = 1; rows <= std::min<std::int64_t>(plan.tile_rows, 8); rows *= 2) {
      for (Block workers{plan.tile_rows / rows}; workers.k * workers.m <= plan.items && (workers.k == 1 || words > 0);
           workers.k *= 2) {
        workers.n = plan.items / workers.m / workers.k;
        for (std::int64_t columns = 1; columns * rows <= most_results && columns <= 8; ++columns) {
          const Tiling tiling{
              {plan.tile_rows, workers.n * columns, workers.k}, workers, std::min<std::int64_t>(rows, 4)};
          best.offer(tiling, cost_of(stage, plan, tiling));
        }
      }
    }
    return best.choice;
  }

  /// The quickest way to share out a gradient with at most `most_sums` for each work-item, or else with the fewest.
  [[nodiscard]] virtual Tiling tile_gradient(const Task& stage, const LocalMemoryPlan& plan,
                                             std::int64_t most_sums) const {
    Cheapest<Tiling, GradientCost> best;
    for (const Block workers : partitions_of(plan.items)) {
      const Block own{ceil_div(stage.domain.m.factor(), workers.m), ceil_div(width_of(stage), workers.n)};
      const std::int64_t step = (4 * own.m * own.n) + (2 * local_read_cost * (own.m + own.n));
      best.offer({{workers.m * own.m, workers.n * own.n, 4}, workers, 4},
                 {std::max(own.m * own.n, most_sums), ceil_div(plan.tile_rows / 4, workers.k) * step, workers.k});
    }
    return best.choice.value_or(Tiling{});
  }

  /// All ways to spread a power of two over the three axes.
  static std::vector<Block> partitions_of(std::int64_t workers) {
    std::vector<Block> all;
    for (std::int64_t m = 1; m <= workers; m *= 2) {
      for (std::int64_t n = 1; n * m <= workers; n *= 2) all.push_back({m, n, workers / m / n});
    }
    return all;
  }

 private:
  /// A read of local memory keeps a compute unit busy for as long as this many other instructions, or twice that for
  /// four elements.
  static constexpr std::int64_t local_read_cost = 4;
  /// The results that a work-item needs to be worth its loads.
  static constexpr std::int64_t least_block = 16;

  static std::int64_t least_rows(const LocalMemoryPlan& plan, bool copies) {
    if (!plan.config.accumulates()) return 1;
    if (plan.config.rounds) return 16;
    return copies ? std::min<std::int64_t>(plan.most_rows, 64) : 8;
  }

  /// The results of its matmuls, for one row.
  static std::int64_t widest_stage(const compiler::Kernel& kernel) {
    std::int64_t widest = 1;
    for (const Task& stage : kernel.tasks) {
      const auto matmuls =
          std::ranges::count_if(stage.values, [](const Instruction& x) { return x.is<tile::LocalMatmul>(); });
      widest = std::max(widest, matmuls * width_of(stage));
    }
    return widest;
  }

  /// Enough work-items to hold the gradients, and so few that each has a whole block.
  [[nodiscard]] std::int64_t items_for(const compiler::Kernel& kernel, const LocalMemoryPlan& plan,
                                       std::int64_t most_items) const {
    std::int64_t words = 0;
    for (const compiler::Tensor tensor : kernel.tensors) {
      if (kernel.any_value([&](const Instruction& x) { return x.is<tile::WeightGradient>() && x.tensor() == tensor; }))
        words += byte_count(tensor->type).factor() / plan.config.splits / 4;
    }
    const std::int64_t wanted =
        std::max({plan.tile_rows * widest_stage(kernel) / least_block, ceil_div(words, compute_unit_.sum_registers),
                  plan.tile_rows, std::int64_t{64}});
    return std::min(ceil_pow2(wanted), most_items);
  }

  /// In instructions of one work-item.
  static std::int64_t cost_of(const Task& stage, const LocalMemoryPlan& plan, const Tiling& tiling) {
    const WorkerBlock block(tiling);
    const std::int64_t results = block.columns * block.vectors * block.lanes;
    const std::int64_t k_workers = tiling.workers.k;
    const std::int64_t read = local_read_cost * (block.lanes == 4 ? 2 : 1);
    const std::int64_t elementwise = (results * std::ssize(stage.values)) + (block.columns * block.vectors * read);
    std::int64_t cost = 8 + elementwise;
    // Rows lie far apart in global memory, so a warp is served a row at a time.
    const auto accesses = std::ranges::count_if(stage.values, [](const Instruction& value) {
      return value.is<tile::Load, tile::Store>() && value.axes.contains(Axis::m) && value.axes.contains(Axis::n);
    });
    if (stage.loops.empty()) cost += accesses * results * local_read_cost * ceil_div(32, tiling.workers.n);
    for (const ReductionLoop& loop : stage.loops) {
      const std::int64_t sums = std::ssize(loop);
      cost += std::countr_zero(static_cast<std::uint64_t>(k_workers)) * ((results * sums * 2 * local_read_cost) + 24);
      if (k_workers > 32) cost += results * sums * 64;
      if (const auto* reduce = stage.values[loop[0]].as<tile::Reduce>()) {
        cost += ceil_div(reduce->k.factor(), k_workers) * elementwise;
        continue;
      }
      const tile::LocalMatmul& matmul = *stage.values[loop[0]].as<tile::LocalMatmul>();
      std::int64_t weights = block.columns * 2 * local_read_cost * (matmul.k_major || block.columns % 4 == 0 ? 1 : 2);
      if (!find_copy(plan, stage, matmul) &&
          matmul.k_major) {  // neighbours that read different lines of global memory take turns
        weights *= std::max<std::int64_t>(16 / (std::min<std::int64_t>(k_workers, 8) * tiling.workers.m), 1);
      }
      cost += ceil_div(matmul.k, 4 * k_workers) * ((4 * results * sums) + weights + (4 * block.vectors * sums * read));
    }
    return cost * ceil_div(width_of(stage), tiling.tile.n);
  }

  /// Weights, and tensors so small that their loads would be hoisted into registers for the whole kernel.
  void choose_copies(const compiler::Kernel& kernel, LocalMemoryPlan& plan, bool weights) const {
    constexpr std::int64_t most_elements = 256;
    plan.copies.clear();
    for (const Task& stage : plan.config.accumulates() ? std::span(kernel.tasks) : std::span<const Task>()) {
      for (const Instruction& value : stage.values) {
        const compiler::Tensor tensor = value.tensor();
        if (const auto* matmul = value.as<tile::LocalMatmul>();
            matmul != nullptr && weights && !find_copy(plan, stage, *matmul)) {
          const std::int64_t length = line_length(stage, *matmul);
          plan.copies.push_back(
              {tensor, length, true, tile_of_weights(value.element, tensor->count().factor() / length, length)});
        }
        const auto is_plain_copy = [&](const compiler::LocalCopy& copy) {
          return copy.tensor == tensor && !copy.weights;
        };
        if (value.is<tile::Load>() && tensor->count().at_most(most_elements) && tensor->count() != 1 &&
            bytes_of(value.element) >= 4 && std::ranges::none_of(plan.copies, is_plain_copy)) {
          plan.copies.push_back(
              {tensor, tensor->count().factor(), false, {value.element, 1, tensor->count().factor()}});
        }
      }
    }
  }

  bool lay_out(compiler::Kernel& kernel, LocalMemoryPlan& plan, bool copies, std::int64_t local_bytes) const {
    choose_copies(kernel, plan, copies);
    for (compiler::Slot& slot : plan.slots) slot.tile = tile_of_slot(slot, plan.tile_rows, copies);
    std::int64_t start = 0;  // of the tiles, after the room in which workers exchange their sums
    for (Task& stage : kernel.tasks) {
      if (stage.domain.schedule == Schedule::mlp_gradient) continue;
      const std::optional<Tiling> tiling = tile_stage(stage, plan);
      if (!tiling) return false;
      stage.tiling = *tiling;
      for (const Instruction& value : stage.values) {
        const std::int64_t bytes = register_bytes(value.element);
        if (value.is<tile::LocalMatmul, tile::Reduce>() && tiling->workers.k > 1)
          start = std::max(start, round_up(plan.items * tiling->vector * bytes, 64));
        if (value.is<tile::BatchSum>() && tiling->workers.m * width_of(stage) * bytes > local_bytes - 64) return false;
      }
    }
    for (compiler::LocalCopy& copy : plan.copies) copy.tile.offset = std::exchange(start, start + copy.tile.bytes());
    if (place_slots(plan.slots, start) > local_bytes) return false;
    tile_gradients(kernel, plan, local_bytes);
    return true;
  }

  /// Larger blocks need fewer loads, so each gradient takes as many registers as all together can afford.
  void tile_gradients(compiler::Kernel& kernel, LocalMemoryPlan& plan, std::int64_t local_bytes) const {
    for (std::int64_t most_words = std::min<std::int64_t>(16, floor_pow2((local_bytes - 64) / 4 / plan.items));
         most_words >= 1; most_words /= 2) {
      std::set<compiler::Tensor> counted;
      plan.sum_registers = 0;
      for (Task& stage : kernel.tasks) {
        if (stage.domain.schedule != Schedule::mlp_gradient) continue;
        const std::int64_t words = register_bytes(stage.values[0].element) / 4;
        const Tiling& tiling = stage.tiling = tile_gradient(stage, plan, most_words / words);
        if (counted.insert(stage.values[0].tensor()).second)
          plan.sum_registers += words * tiling.tile.m * tiling.tile.n * tiling.workers.k / plan.items;
      }
      if (plan.sum_registers <= compute_unit_.sum_registers) return;
    }
  }

  plan::ComputeUnit compute_unit_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
