// Resident kernels on a CPU. The slots stay in the second-level cache, and the weights are read where they are, one
// at a time, for several vectors of rows.
#pragma once

#include <fusegrad/opencl/resident/stage_writer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class CpuEngine final : public Engine {
 public:
  explicit CpuEngine(const Target& target) : target_(target) {}

  /// `share` is the number of rows that a work-group can expect.
  [[nodiscard]] bool arrange(compiler::Kernel& kernel, Floor& floor, std::int64_t share) const {
    constexpr std::int64_t cache_bytes = 512 << 10;
    const bool has_doubles = kernel.any_value([](const Instruction& x) { return x.element == ElementType::float64; });
    const std::int64_t vector = floor.residency.keeps_sums() ? target_.vector_width / (has_doubles ? 2 : 1) : 1;
    for (floor.tile_rows = std::clamp<std::int64_t>(ceil_pow2(share), vector, 256); floor.tile_rows >= vector;
         floor.tile_rows /= 2) {
      // The spare vector keeps the lines from sharing a few sets of the cache.
      for (Slot& slot : floor.slots)
        slot.sheet = {slot.element, slot.width, floor.tile_rows + (vector > 1 ? vector : 0)};
      if (place_slots(floor.slots, 0) > std::min(target_.local_bytes, cache_bytes)) continue;
      for (Task& stage : kernel.tasks) {
        stage.tiling =
            stage.domain.schedule == Schedule::outer ? tile_outer(vector) : tile_stage(stage, floor.tile_rows, vector);
      }
      return true;
    }
    return false;
  }

  [[nodiscard]] bool is_alone() const override { return true; }
  [[nodiscard]] Stand stand(Writer& /*out*/, const Task& stage) const override {
    return {.place_step = stage.tiling.vector};
  }

  void apply(KernelText& kernel, const Task& stage, const Pass& pass, const Stand& /*stand*/) const override {
    Writer& out = kernel.out;
    const Share share(stage.tiling);
    const tile::Apply& first = *stage.values[pass[0]].as<tile::Apply>();
    const Weights weights = weights_of(kernel, stage, first);
    const std::string column = held_below("column0 + i", columns_visited(*kernel.floor, stage), stage_width(stage));
    const std::string weight =
        fmt::format("{}[{}]", weights.name,
                    first.along_depth ? in_sheet(weights.sheet, column, "k") : in_sheet(weights.sheet, "k", column));
    const bool single_row = kernel.floor->tile_rows == 1 && first.along_depth;
    const std::int64_t done = single_row ? first.depth - (first.depth % target_.vector_width) : 0;
    for (const ValueId id : done > 0 ? pass : Pass{}) apply_to_single_row(out, stage, id, weight, done);
    if (done == first.depth) return;

    const auto steps = out.open("for (int k = {}; k < {}; k++)", done, first.depth);
    out.line("#pragma OPENCL FP_CONTRACT ON");  // fma() would be emulated, slowly, where the processor has none
    const auto columns = out.unrolled("i", share.tall);
    const auto vectors = out.unrolled("j", share.wide);
    for (const ValueId id : pass) {
      const compiler::SlotId slot = stage.values[id].as<tile::Apply>()->slot;
      const Sheet& sheet = kernel.floor->slots[slot].sheet;
      out.line("sum{}[i][j] += {} * ((__local const {}*)(slot{} + {}))[j];", id, weight,
               storage_type(sheet, share.vector), slot, in_sheet(sheet, "k", "place0"));
    }
  }

  /// A block has as many sums as a vector has lanes. Each is a vector along the rows, and adding up the lanes of them
  /// all gives one vector again.
  void outer(KernelText& kernel, const Task& stage, std::string_view sums) const override {
    Writer& out = kernel.out;
    const tile::Outer& op = *stage.values[0].as<tile::Outer>();
    const auto& [tile, workers, vector, held] = stage.tiling;
    const std::string type = type_of(stage.values[0].element, vector);
    const auto factor = [&](compiler::SlotId slot, const std::string& line, std::int64_t step) {
      const Sheet& sheet = kernel.floor->slots[slot].sheet;
      const std::string held = held_below(line, round_up(sheet.lines, step), sheet.lines);
      return fmt::format("*(__local const {}*)(slot{} + {})", type, slot, in_sheet(sheet, held, "place"));
    };
    out.line("{0}* block = ({0}*){1};", type, sums);
    const auto lines = out.open("for (int line = 0; line < {}; line += {})", stage.domain.rows.factor(), tile.rows);
    const auto columns = out.open("for (int column = 0; column < {}; column += {})", stage_width(stage), tile.columns);
    out.line("{} sum[{}] = {{0}};", type, vector);
    {
      const auto steps = out.open("for (int place = 0; place < rows; place += {})", vector);
      out.line("#pragma OPENCL FP_CONTRACT ON");
      const auto each = out.unrolled("s", vector);
      out.line("sum[s] += {} * {};", factor(op.left, fmt::format("line + s / {}", tile.columns), tile.rows),
               factor(op.right, fmt::format("column + s % {}", tile.columns), tile.columns));
    }
    for (std::int64_t count = vector / 2; count >= 1; count /= 2) {
      const auto pairs = out.unrolled("s", count);
      out.line("sum[s] = ({0})(sum[2 * s].even, sum[2 * s + 1].even) + ({0})(sum[2 * s].odd, sum[2 * s + 1].odd);",
               type);
    }
    out.line("*block++ += sum[0];");
  }

  [[nodiscard]] Sums sums_of_outer(Writer& /*out*/, const Task& stage) const override {
    const auto& [tile, workers, vector, held] = stage.tiling;
    const std::int64_t across = ceil_div(stage_width(stage), tile.columns);
    return {.count = ceil_div(stage.domain.rows.factor(), tile.rows) * across * vector,
            .line = fmt::format("s / {} * {} + s % {} / {}", across * vector, tile.rows, vector, tile.columns),
            .column = fmt::format("s / {} % {} * {} + s % {}", vector, across, tile.columns, tile.columns)};
  }

 private:
  static Tiling tile_outer(std::int64_t vector) {
    const std::int64_t rows = vector >= 8 ? 4 : 2;
    return {.tile = {rows, vector / rows, vector}, .vector = vector};
  }

  /// Fills the registers with the sums of the largest pass, in the shape that needs the fewest loads.
  [[nodiscard]] Tiling tile_stage(const Task& stage, std::int64_t tile_rows, std::int64_t vector) const {
    const std::int64_t registers = vector == 1 ? 8 : target_.vector_width == 16 ? 24 : 12;
    std::int64_t products = 0;
    for (const Pass& pass : stage.passes) {
      if (stage.values[pass[0]].is<tile::Apply>()) products = std::max(products, std::ssize(pass));
    }
    Block best{vector, 1};
    double least_cycles = std::numeric_limits<double>::max();
    for (std::int64_t wide = 1; products > 0 && wide * products <= registers / 6 && wide * vector <= tile_rows;
         wide *= 2) {
      for (std::int64_t tall = 1; tall * wide * products <= registers && tall <= 12; ++tall) {
        const double step = static_cast<double>(std::max<std::int64_t>(tall * wide * products, 10)) +
                            (0.3 * static_cast<double>(tall + (wide * products)));
        const double cycles =
            step * static_cast<double>(ceil_div(stage_width(stage), tall)) / static_cast<double>(wide);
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
               stage.values[id].as<tile::Apply>()->slot);
    }
    const auto columns = out.unrolled("i", tall);
    out.line("const {} part = parts[i];", type_of(part.element, part.width));
    const std::string total = across_lanes(out, part);
    out.line("sum{}[i][0] = {};", id, total);
  }

  Target target_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
