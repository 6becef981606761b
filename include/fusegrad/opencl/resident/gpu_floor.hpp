// The floor plan of a resident kernel on a GPU: how many rows a tile has, what lies in local memory, and how the
// work-items share out each stage. All of it comes from counting instructions and bytes.
#pragma once

#include <bit>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/opencl/resident/engine.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// A read of local memory keeps a compute unit busy for as long as this many other instructions, or twice that for four
/// elements.
inline constexpr std::int64_t local_read_cost = 4;

inline const tile::LocalMatmul* first_product(const Task& stage) {
  const auto product =
      std::ranges::find_if(stage.values, [](const Instruction& x) { return x.is<tile::LocalMatmul>(); });
  return product == stage.values.end() ? nullptr : product->as<tile::LocalMatmul>();
}

class GpuFloor : detail::Pinned {
 public:
  GpuFloor() = default;
  virtual ~GpuFloor() = default;

  /// The registers of a work-item that may hold gradients.
  static constexpr std::int64_t gradient_registers = 128;

  /// `share` is the number of rows that a work-group can expect.
  [[nodiscard]] bool plan_local_memory(compiler::Kernel& kernel, LocalMemoryPlan& floor, std::int64_t share,
                                       std::int64_t most_items, std::int64_t local_bytes) const {
    const bool streams = floor.config.accumulates();
    const std::int64_t tallest = floor.most_rows = std::min<std::int64_t>(ceil_pow2(share), 256);
    // Copies of the weights are worth a tile that is half or a quarter as tall.
    for (const bool copies : {true, false}) {
      if (copies ? !streams : floor.config.rounds) continue;
      const std::int64_t least = !streams                         ? 1
                                 : copies && !floor.config.rounds ? std::min<std::int64_t>(tallest, 64)
                                                                  : 16;
      for (floor.tile_rows = tallest; floor.tile_rows >= least; floor.tile_rows /= 2) {
        floor.items = streams ? items_for(kernel, floor, most_items) : most_items;
        if (!lay_out(kernel, floor, copies, local_bytes)) continue;
        const std::int64_t wanted = most_items * least_block * (floor.config.rounds ? 2 : 1);
        floor.is_occupancy_limited =
            streams && (!copies || floor.tile_rows < std::min(tallest, wanted / widest_stage(kernel)));
        return true;
      }
    }
    return false;
  }

 protected:
  [[nodiscard]] virtual LocalTile sheet_of(const Slot& slot, std::int64_t tile_rows) const {
    return {slot.element, slot.width, tile_rows + (tile_rows > 4 ? 4 : 0)};  // the spare vector staggers the banks
  }

  [[nodiscard]] virtual LocalTile sheet_of_weights(ElementType element, std::int64_t lines, std::int64_t length) const {
    return {element, lines, round_up(length, 8) + 4};
  }

  [[nodiscard]] virtual std::optional<Tiling> tile_stage(const Task& stage, const LocalMemoryPlan& floor) const {
    std::int64_t words = 0;  // of sums, for one result
    for (const ReductionLoop& pass : stage.loops) {
      for (const ValueId id : pass) words += register_bytes(stage.values[id].element) / 4;
    }
    const std::int64_t most_results = std::max<std::int64_t>(32 / std::max<std::int64_t>(words, 1), 1);
    std::optional<Tiling> best;
    std::int64_t least_cost = 0;
    for (std::int64_t each = 1; each <= std::min<std::int64_t>(floor.tile_rows, 8); each *= 2) {
      const std::int64_t across = floor.tile_rows / each;
      for (std::int64_t deep = 1; deep * across <= floor.items && (deep == 1 || words > 0); deep *= 2) {
        const std::int64_t down = floor.items / across / deep;
        for (std::int64_t tall = 1; tall * each <= most_results && tall <= 8; ++tall) {
          const Tiling tiling{
              {floor.tile_rows, down * tall, deep}, {across, down, deep}, std::min<std::int64_t>(each, 4)};
          const std::int64_t cost = cost_of(stage, floor, tiling);
          if (!best || cost < least_cost) std::tie(best, least_cost) = std::pair(tiling, cost);
        }
      }
    }
    return best;
  }

  /// The quickest way to share out a gradient with at most `most_sums` for each work-item, or else with the fewest.
  [[nodiscard]] virtual Tiling tile_outer(const Task& stage, const LocalMemoryPlan& floor,
                                          std::int64_t most_sums) const {
    Tiling best;
    std::tuple<std::int64_t, std::int64_t, std::int64_t> least{std::numeric_limits<std::int64_t>::max(), 0, 0};
    for (std::int64_t down = 1; down <= floor.items; down *= 2) {
      for (std::int64_t across = 1; across * down <= floor.items; across *= 2) {
        const std::int64_t teams = floor.items / down / across;
        const std::int64_t tall = ceil_div(stage.domain.m.factor(), down);
        const std::int64_t wide = ceil_div(stage_width(stage), across);
        const std::int64_t step = (4 * tall * wide) + (2 * local_read_cost * (tall + wide));
        const std::tuple cost(std::max(tall * wide, most_sums), ceil_div(floor.tile_rows / 4, teams) * step, teams);
        if (cost < least)
          std::tie(best, least) = std::pair(Tiling{{down * tall, across * wide, 4}, {down, across, teams}, 4}, cost);
      }
    }
    return best;
  }

 private:
  static constexpr std::int64_t least_block = 16;  // of a work-item's results, to be worth its loads

  /// The results of its products, for one row.
  static std::int64_t widest_stage(const compiler::Kernel& kernel) {
    std::int64_t widest = 1;
    for (const Task& stage : kernel.tasks) {
      const auto products =
          std::ranges::count_if(stage.values, [](const Instruction& x) { return x.is<tile::LocalMatmul>(); });
      widest = std::max(widest, products * stage_width(stage));
    }
    return widest;
  }

  /// Enough work-items to hold the gradients, and so few that each has a whole block.
  static std::int64_t items_for(const compiler::Kernel& kernel, const LocalMemoryPlan& floor, std::int64_t most_items) {
    std::int64_t gradients = 0;
    for (const compiler::Tensor tensor : kernel.tensors) {
      if (kernel.any_value(
              [&](const Instruction& x) { return x.is<tile::WeightGradient>() && x.tensor() == tensor; })) {
        gradients += byte_count(tensor->type).factor() / floor.config.splits / 4;
      }
    }
    const std::int64_t wanted = std::max({floor.tile_rows * widest_stage(kernel) / least_block,
                                          ceil_div(gradients, gradient_registers), floor.tile_rows, std::int64_t{64}});
    return std::min(ceil_pow2(wanted), most_items);
  }

  /// In instructions of one work-item.
  static std::int64_t cost_of(const Task& stage, const LocalMemoryPlan& floor, const Tiling& tiling) {
    const Share share(tiling);
    const std::int64_t results = share.tall * share.wide * share.vector;
    const std::int64_t deep = tiling.workers.k;
    const std::int64_t read = local_read_cost * (share.vector == 4 ? 2 : 1);
    const std::int64_t operations = std::ssize(stage.values);
    std::int64_t cost = 8 + (results * operations) + (share.tall * share.wide * read);
    // Rows lie far apart in global memory, so a warp is served a row at a time.
    const auto by_rows = std::ranges::count_if(stage.values, [](const Instruction& value) {
      return value.is<tile::Load, tile::Store>() && value.axes.contains(Axis::m) && value.axes.contains(Axis::n);
    });
    if (stage.loops.empty()) cost += by_rows * results * local_read_cost * ceil_div(32, tiling.workers.n);
    for (const ReductionLoop& pass : stage.loops) {
      const std::int64_t sums = std::ssize(pass);
      cost += std::countr_zero(static_cast<std::uint64_t>(deep)) * ((results * sums * 2 * local_read_cost) + 24);
      if (deep > 32) cost += results * sums * 64;
      if (const auto* reduce = stage.values[pass[0]].as<tile::Reduce>()) {
        cost += ceil_div(reduce->k.factor(), deep) * ((results * operations) + (share.tall * share.wide * read));
        continue;
      }
      const tile::LocalMatmul& apply = *stage.values[pass[0]].as<tile::LocalMatmul>();
      std::int64_t weights = share.tall * 2 * local_read_cost * (apply.k_major || share.tall % 4 == 0 ? 1 : 2);
      if (find_copy(floor, stage, apply) == floor.copies.size() && apply.k_major) {
        // Neighbours that read different lines of global memory take turns.
        const std::int64_t together = std::min<std::int64_t>(deep, 8) * tiling.workers.m;
        weights *= std::max<std::int64_t>(16 / together, 1);
      }
      cost += ceil_div(apply.k, 4 * deep) * ((4 * results * sums) + weights + (4 * share.wide * sums * read));
    }
    return cost * ceil_div(stage_width(stage), tiling.tile.n);
  }

  /// Weights, and tensors so small that their loads would be hoisted into registers for the whole kernel.
  void choose_copies(const compiler::Kernel& kernel, LocalMemoryPlan& floor, bool weights) const {
    constexpr std::int64_t most_elements = 256;
    floor.copies.clear();
    for (const Task& stage : floor.config.accumulates() ? std::span(kernel.tasks) : std::span<const Task>()) {
      for (const Instruction& value : stage.values) {
        const compiler::Tensor tensor = value.tensor();
        const auto* apply = value.as<tile::LocalMatmul>();
        if (apply != nullptr && weights && find_copy(floor, stage, *apply) == floor.copies.size()) {
          const std::int64_t length = line_length(stage, *apply);
          floor.copies.push_back(
              {tensor, length, true, sheet_of_weights(value.element, tensor->count().factor() / length, length)});
        }
        const auto stands_in = [&](const LocalCopy& copy) { return copy.tensor == tensor && !copy.weights; };
        if (value.is<tile::Load>() && tensor->count().at_most(most_elements) && tensor->count() != 1 &&
            bytes_of(value.element) >= 4 && std::ranges::none_of(floor.copies, stands_in)) {
          floor.copies.push_back(
              {tensor, tensor->count().factor(), false, {value.element, 1, tensor->count().factor()}});
        }
      }
    }
  }

  bool lay_out(compiler::Kernel& kernel, LocalMemoryPlan& floor, bool copies, std::int64_t local_bytes) const {
    choose_copies(kernel, floor, copies);
    for (Slot& slot : floor.slots) slot.tile = sheet_of(slot, floor.tile_rows);
    std::int64_t start = 0;  // of the sheets, after the room in which workers combine their sums
    for (Task& stage : kernel.tasks) {
      if (stage.domain.schedule == Schedule::mlp_gradient) continue;
      const std::optional<Tiling> tiling = tile_stage(stage, floor);
      if (!tiling) return false;
      stage.tiling = *tiling;
      for (const Instruction& value : stage.values) {
        const std::int64_t bytes = tiling->vector * register_bytes(value.element);
        if (value.is<tile::LocalMatmul, tile::Reduce>() && tiling->workers.k > 1)
          start = std::max(start, round_up(floor.items * bytes, 64));
        if (value.is<tile::BatchSum>() &&
            tiling->workers.m * stage_width(stage) * register_bytes(value.element) > local_bytes - 64)
          return false;
      }
    }
    for (LocalCopy& copy : floor.copies) copy.tile.offset = std::exchange(start, start + copy.tile.bytes());
    if (place_slots(floor.slots, start) > local_bytes) return false;
    tile_gradients(kernel, floor, local_bytes);
    return true;
  }

  /// Larger blocks need fewer loads, so each gradient takes as many registers as all together can afford.
  void tile_gradients(compiler::Kernel& kernel, const LocalMemoryPlan& floor, std::int64_t local_bytes) const {
    for (std::int64_t most_words = std::min<std::int64_t>(16, floor_pow2((local_bytes - 64) / 4 / floor.items));
         most_words >= 1; most_words /= 2) {
      compiler::NodeMap<std::int64_t> registers;
      for (Task& stage : kernel.tasks) {
        if (stage.domain.schedule != Schedule::mlp_gradient) continue;
        const std::int64_t words = register_bytes(stage.values[0].element) / 4;
        const Tiling& tiling = stage.tiling = tile_outer(stage, floor, most_words / words);
        registers[stage.values[0].tensor()] = words * tiling.tile.m * tiling.tile.n * tiling.workers.k / floor.items;
      }
      const auto counts = std::views::values(registers);
      if (std::reduce(counts.begin(), counts.end()) <= gradient_registers) return;
    }
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
