// Resident kernels on a CPU. The slots stay in the second-level cache, and the weights are read where they are, one
// at a time, for several vectors of rows.
#pragma once

#include <fusegrad/opencl/cpu_registers.hpp>
#include <fusegrad/opencl/resident/stage_writer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class CpuEngine final : public Engine {
 public:
  explicit CpuEngine(const Target& target) : target_(target) {}

  /// `share` is the number of rows that a work-group can expect.
  [[nodiscard]] bool plan_local_memory(compiler::Kernel& kernel, LocalMemoryPlan& floor, std::int64_t share) const {
    constexpr std::int64_t cache_bytes = 512 << 10;
    constexpr std::int64_t tallest = 64;  // so that a stage's slots stay in the first-level cache
    const bool has_doubles = kernel.any_value([](const Instruction& x) { return x.element == ElementType::float64; });
    const std::int64_t vector = floor.config.accumulates() ? target_.vector_width / (has_doubles ? 2 : 1) : 1;
    floor.most_rows = std::clamp<std::int64_t>(ceil_pow2(share), vector, tallest);
    for (floor.tile_rows = floor.most_rows; floor.tile_rows >= vector; floor.tile_rows /= 2) {
      // The spare vector keeps the lines from sharing a few sets of the cache.
      for (Slot& slot : floor.slots)
        slot.tile = {slot.element, slot.width, floor.tile_rows + (vector > 1 ? vector : 0)};
      if (place_slots(floor.slots, 0) > std::min(target_.local_bytes, cache_bytes)) continue;
      for (Task& stage : kernel.tasks) {
        stage.tiling = stage.domain.schedule == Schedule::mlp_gradient ? tile_outer(stage, vector)
                                                                       : tile_stage(stage, floor.tile_rows, vector);
      }
      return true;
    }
    return false;
  }

  [[nodiscard]] bool is_alone() const override { return true; }
  [[nodiscard]] Stand stand(Writer& /*out*/, const Task& stage) const override {
    return {.place_step = stage.tiling.vector};
  }

  void apply(KernelText& kernel, const Task& stage, const ReductionLoop& pass, const Stand& /*stand*/) const override {
    Writer& out = kernel.out;
    const Share share(stage.tiling);
    const tile::LocalMatmul& first = *stage.values[pass[0]].as<tile::LocalMatmul>();
    const Weights weights = weights_of(kernel, stage, first);
    const std::string column = held_below("column0 + i", columns_visited(*kernel.floor, stage), stage_width(stage));
    const std::string weight =
        fmt::format("{}[{}]", weights.name,
                    first.k_major ? in_sheet(weights.sheet, column, "k") : in_sheet(weights.sheet, "k", column));
    const bool single_row = kernel.floor->tile_rows == 1 && first.k_major;
    const std::int64_t done = single_row ? first.k - (first.k % target_.vector_width) : 0;
    for (const ValueId id : done > 0 ? pass : ReductionLoop{}) apply_to_single_row(out, stage, id, weight, done);
    if (done == first.k) return;

    const auto steps = out.open("for (int k = {}; k < {}; k++)", done, first.k);
    out.line("#pragma OPENCL FP_CONTRACT ON");  // fma() would be emulated, slowly, where the processor has none
    const auto columns = out.unrolled("i", share.tall);
    const auto vectors = out.unrolled("j", share.wide);
    for (const ValueId id : pass) {
      const compiler::SlotId slot = stage.values[id].as<tile::LocalMatmul>()->slot;
      const LocalTile& sheet = kernel.floor->slots[slot].tile;
      out.line("sum{}[i][j] += {} * ((__local const {}*)(slot{} + {}))[j];", id, weight,
               storage_type(sheet, share.vector), slot, in_sheet(sheet, "k", "place0"));
    }
  }

  /// Here the vectors run along one factor's columns, so a panel of that factor is transposed first.
  void outer(KernelText& kernel, const Task& stage, std::string_view sums) const override {
    Writer& out = kernel.out;
    const OuterPlan plan(stage);
    const ElementType element = stage.values[0].element;
    const std::int64_t vector = stage.tiling.vector;
    const std::string type = type_of(element, vector);
    const auto address = [&](const Side& side, const std::string& line) {
      const std::string held = held_below(line, side.padded(), side.extent);
      return fmt::format("slot{} + {}", side.slot, in_sheet(kernel.floor->slots[side.slot].tile, held, "place"));
    };
    const auto for_each_sum = [&](const std::string& statement) {
      const auto lines = out.unrolled("i", plan.single.block);
      const auto vectors = out.unrolled("j", plan.turned.block / vector);
      out.line("{}", statement);
    };
    out.line("{} panel[{}][{}];", type, kernel.floor->tile_rows, plan.turned.block / vector);
    const auto panels = out.open("for (int edge = 0; edge < {}; edge += {})", plan.turned.extent, plan.turned.block);
    {
      const auto vectors = out.open("for (int j = 0; j < {}; j++)", plan.turned.block / vector);
      const auto squares = out.open("for (int place = 0; place < rows; place += {})", vector);
      const std::string line = address(plan.turned, fmt::format("edge + j * {} + i", vector));
      turn_square(
          out, element, vector, [&] { return fmt::format("*(__local const {}*)({})", type, line); },
          [&](const std::string& row) { out.line("panel[place + i][j] = {};", row); });
    }
    const auto blocks = out.open("for (int line = 0; line < {}; line += {})", plan.single.extent, plan.single.block);
    out.line("{} sum[{}][{}];", type, plan.single.block, plan.turned.block / vector);
    for_each_sum("sum[i][j] = 0;");
    {
      const auto steps = out.open("for (int place = 0; place < rows; place++)");
      out.line("#pragma OPENCL FP_CONTRACT ON");
      for_each_sum(fmt::format("sum[i][j] += *({}) * panel[place][j];", address(plan.single, "line + i")));
    }
    for_each_sum(
        fmt::format("(({}*)({} + (line + i) * {} + edge))[j] += sum[i][j];", type, sums, plan.turned.padded()));
  }

  [[nodiscard]] Sums sums_of_outer(Writer& /*out*/, const Task& stage) const override {
    const OuterPlan plan(stage);
    const std::string single = fmt::format("s / {}", plan.turned.padded());
    const std::string turned = fmt::format("s % {}", plan.turned.padded());
    return {.count = plan.single.padded() * plan.turned.padded(),
            .line = plan.turns_right ? single : turned,
            .column = plan.turns_right ? turned : single};
  }

 private:
  /// One factor of an outer product.
  struct Side {
    compiler::SlotId slot;
    std::int64_t extent;
    std::int64_t block;

    [[nodiscard]] std::int64_t padded() const { return round_up(extent, block); }
  };

  struct OuterPlan {
    explicit OuterPlan(const Task& stage)
        : turns_right(is_right_turned(stage, stage.tiling.vector)),
          single{stage.values[0].as<tile::WeightGradient>()->left, stage.domain.m.factor(), stage.tiling.tile.m},
          turned{stage.values[0].as<tile::WeightGradient>()->right, stage_width(stage), stage.tiling.tile.n} {
      if (!turns_right) std::swap(single, turned);
    }

    bool turns_right;
    Side single;  ///< Read an element at a time.
    Side turned;
  };

  /// The factor that leaves fewer lanes empty is the one to transpose.
  static bool is_right_turned(const Task& stage, std::int64_t vector) {
    const std::int64_t left = stage.domain.m.factor();
    return left * round_up(stage_width(stage), vector) <= round_up(left, vector) * stage_width(stage);
  }

  [[nodiscard]] Tiling tile_outer(const Task& stage, std::int64_t vector) const {
    const std::int64_t left = stage.domain.m.factor();
    if (is_right_turned(stage, vector)) {
      return {.tile = register_block(target_, left, stage_width(stage), vector), .vector = vector};
    }
    const Block block = register_block(target_, stage_width(stage), left, vector);
    return {.tile = {block.n, block.m}, .vector = vector};
  }

  /// Fills the registers with the sums of the largest pass, in the shape that needs the fewest loads.
  [[nodiscard]] Tiling tile_stage(const Task& stage, std::int64_t tile_rows, std::int64_t vector) const {
    const std::int64_t registers = vector == 1 ? 8 : most_sums(target_);
    std::int64_t products = 0;
    for (const ReductionLoop& pass : stage.loops) {
      if (stage.values[pass[0]].is<tile::LocalMatmul>()) products = std::max(products, std::ssize(pass));
    }
    Block best{vector, 1};
    double least_cycles = std::numeric_limits<double>::max();
    for (std::int64_t wide = 1; products > 0 && wide * products <= registers / 6 && wide * vector <= tile_rows;
         wide *= 2) {
      for (std::int64_t tall = 1; tall * wide * products <= registers && tall <= 12; ++tall) {
        const double cycles = cycles_of_step(tall, wide * products) *
                              static_cast<double>(ceil_div(stage_width(stage), tall)) / static_cast<double>(wide);
        if (cycles < least_cycles) std::tie(best, least_cycles) = std::pair(Block{wide * vector, tall}, cycles);
      }
    }
    return {.tile = best, .vector = vector};
  }

  /// With nothing to put side by side along the rows, the vectors run along the depth.
  void apply_to_single_row(Writer& out, const Task& stage, ValueId id, const std::string& weight,
                           std::int64_t depth) const {
    const Operand part{"part", stage.values[id].element, target_.vector_width};
    const std::int64_t tall = Share(stage.tiling).tall;
    const auto block = out.open("");
    out.line("{} parts[{}] = {{0}};", type_of(part.element, part.width), tall);
    {
      const auto steps = out.open("for (int k = 0; k < {}; k += {})", depth, part.width);
      out.line("#pragma OPENCL FP_CONTRACT ON");
      const auto columns = out.unrolled("i", tall);
      out.line("parts[i] += vload{0}(0, &{1}) * vload{0}(0, slot{2} + k);", part.width, weight,
               stage.values[id].as<tile::LocalMatmul>()->slot);
    }
    const auto columns = out.unrolled("i", tall);
    out.line("const {} part = parts[i];", type_of(part.element, part.width));
    const std::string total = fold_lanes(out, ir::Reduction::sum, part).code;
    out.line("sum{}[i][0] = {};", id, total);
  }

  Target target_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
