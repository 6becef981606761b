// Resident kernels on NVIDIA's tensor cores. Each product is computed transposed, as weights times rows: the pairs of
// sums that a lane receives then run along the rows like every other vector here, and one copy of the weights and one
// slot for each operand serve the forward pass, the backward pass and the gradient.
#pragma once

#include <fusegrad/opencl/nvidia_multiplier.hpp>
#include <fusegrad/opencl/resident/gpu_engine.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class TensorEngine final : public GpuEngine {
 public:
  TensorEngine(Combine combine, Precision precision)
      : GpuEngine(std::move(combine)),
        bf16_(precision == Precision::bf16),
        step_(TensorCoreMultiplier::step_of(precision)) {}

  [[nodiscard]] bool shuns_masks() const override { return true; }

  [[nodiscard]] Operand narrowed(const Operand& value) const override {
    const std::string code = fmt::format("{}({})", vector_of("narrow", value.width), value.code);
    if (!bf16_)
      return {fmt::format("as_{}({})", type_of(value.element, value.width), code), value.element, value.width};
    if (value.width == 1) return {code, ElementType::bfloat16};
    return {fmt::format("as_{}({})", vector_of("uint", value.width / 2), code), ElementType::uint32, value.width / 2};
  }

  [[nodiscard]] Stand stand(Writer& out, const Task& stage) const override {
    if (first_product(stage) == nullptr) return GpuEngine::stand(out, stage);
    const Share share(stage.tiling);
    const std::int64_t across = stage.tiling.workers.m / 4;
    out.line("const int lane = OPAQUE(item) & 31, across = item >> 5 & {}, down = item / {};", across - 1, 32 * across);
    return {.column = fmt::format("down * {} + (lane >> 2)", 8 * share.tall),
            .column_step = 8,
            .place = fmt::format("across * {} + (lane & 3) * 2", 8 * share.wide),
            .place_step = 8,
            .team = "across * 4 + (lane & 3)"};
  }

  void apply(KernelText& kernel, const Task& stage, const ReductionLoop& pass, const Stand& /*stand*/) const override {
    Writer& out = kernel.out;
    const Share share(stage.tiling);
    const tile::LocalMatmul& first = *stage.values[pass[0]].as<tile::LocalMatmul>();
    const Weights weights = weights_of(kernel, stage, first);
    const std::int64_t visited = columns_visited(*kernel.floor, stage);
    const std::int64_t padded = round_up(stage_width(stage), step_);
    const auto block = out.open("");
    out.line("const int edge = turn * {} + down * {};", stage.tiling.tile.n, 8 * share.tall);
    const auto busy = out.open_if(visited - (8 * share.tall) >= padded ? fmt::format("edge < {}", padded) : "");
    const auto steps = along_depth(out, round_up(first.k, step_), "0", 1);
    out.line("uint a[{}][4];", share.tall / 2);
    {
      const auto squares = out.unrolled("i", share.tall / 2);
      read(out, "a[i]", true, {weights.name, weights.sheet, first.k_major, "edge", "i * 16", visited, padded});
    }
    for (const ValueId id : pass) {
      const compiler::SlotId slot = stage.values[id].as<tile::LocalMatmul>()->slot;
      const auto squares = out.unrolled("j", share.wide, 2);
      out.line("uint b[4];");
      read(out, "b", false,
           {fmt::format("slot{}", slot), kernel.floor->slots[slot].tile, false,
            fmt::format("across * {}", 8 * share.wide), "j * 8"});
      const auto halves = out.unrolled("h", 2);
      const auto columns = out.unrolled("i", share.tall, 2);
      out.line(
          "float four[4] = {{sum{0}[i][j + h].x, sum{0}[i][j + h].y, sum{0}[i + 1][j + h].x, sum{0}[i + 1][j + h].y}};",
          id);
      out.line("MULTIPLY(four, a[i / 2], b + 2 * h);");
      out.line("sum{0}[i][j + h] = (float2)(four[0], four[1]), sum{0}[i + 1][j + h] = (float2)(four[2], four[3]);", id);
    }
  }

  void outer(KernelText& kernel, const Task& stage, std::string_view sums) const override {
    Writer& out = kernel.out;
    const tile::WeightGradient& op = *stage.values[0].as<tile::WeightGradient>();
    const Block& tile = stage.tiling.tile;
    const Block& workers = stage.tiling.workers;
    const std::int64_t tall = tile.m / workers.m / 16;
    const std::int64_t wide = tile.n / workers.n / 16;
    const auto factor = [&](compiler::SlotId slot, std::string own, std::string ahead, std::int64_t visited) {
      const LocalTile& sheet = kernel.floor->slots[slot].tile;
      return Source{fmt::format("slot{}", slot), sheet, true, std::move(own), std::move(ahead), visited, sheet.lines};
    };
    stand_for_outer(out, stage);
    const auto steps = along_depth(out, kernel.floor->tile_rows, "team", workers.k);
    out.line("uint a[{}][4], b[{}][4];", tall, wide);
    {
      const auto squares = out.unrolled("i", tall);
      read(out, "a[i]", true, factor(op.left, "top", "i * 16", tile.m));
    }
    {
      const auto squares = out.unrolled("j", wide);
      read(out, "b[j]", false, factor(op.right, "edge", "j * 16", tile.n));
    }
    const auto lines = out.unrolled("i", tall);
    const auto columns = out.unrolled("j", 2 * wide);
    out.line("MULTIPLY({} + (i * {} + j) * 4, a[i], b[j / 2] + j % 2 * 2);", sums, 2 * wide);
  }

  [[nodiscard]] Sums sums_of_outer(Writer& out, const Task& stage) const override {
    const Block& tile = stage.tiling.tile;
    const Block& workers = stage.tiling.workers;
    const std::int64_t wide = tile.n / workers.n / 16;
    stand_for_outer(out, stage);
    return {tile.m / workers.m / 16 * wide * 8, workers.k, "team",
            fmt::format("top + s / {} * 16 + s / 2 % 2 * 8 + (lane >> 2)", wide * 8),
            fmt::format("edge + s / 4 % {} * 8 + (lane & 3) * 2 + s % 2", 2 * wide)};
  }

 protected:
  /// Eight spare elements put the lines of one load on different banks.
  [[nodiscard]] LocalTile sheet_of(const Slot& slot, std::int64_t tile_rows) const override {
    return slot.rounded ? sheet_of_weights(slot.element, slot.width, tile_rows)
                        : LocalTile{slot.element, slot.width, tile_rows + 8};
  }

  [[nodiscard]] LocalTile sheet_of_weights(ElementType element, std::int64_t lines,
                                           std::int64_t length) const override {
    return {bf16_ ? ElementType::bfloat16 : element, round_up(lines, step_), round_up(length, 16) + 8, bf16_ ? 0 : 4};
  }

  /// A warp takes squares of 16 rows by 16 columns, in the block that has it read the least.
  [[nodiscard]] std::optional<Tiling> tile_stage(const Task& stage, const LocalMemoryPlan& floor) const override {
    if (first_product(stage) == nullptr) return GpuEngine::tile_stage(stage, floor);
    std::int64_t sums = 0;
    for (const ReductionLoop& pass : stage.loops) sums += std::ssize(pass);
    const std::int64_t warps = floor.items / 32;
    constexpr std::int64_t most_squares = 8;
    std::optional<Tiling> best;
    std::int64_t least_cost = 0;
    for (std::int64_t across = 1; across <= std::min(warps, floor.tile_rows / 16); across *= 2) {
      const std::int64_t wide = floor.tile_rows / 16 / across;
      const std::int64_t down = warps / across;
      for (std::int64_t tall = 1;
           tall == 1 ? wide * sums <= most_squares || wide == 1 : tall * wide * sums <= most_squares; ++tall) {
        const std::int64_t turns = ceil_div(stage_width(stage), 16 * down * tall);
        const std::int64_t cost = (8 * turns * (tall + (wide * sums) + (2 * tall * wide * sums))) + tall;
        if (best && cost >= least_cost) continue;
        least_cost = cost;
        best = {{floor.tile_rows, 16 * down * tall}, {4 * across, 8 * down}, 2};
      }
    }
    return best;
  }

  /// The workers are warps.
  [[nodiscard]] Tiling tile_outer(const Task& stage, const LocalMemoryPlan& floor,
                                  std::int64_t most_sums) const override {
    const std::int64_t warps = floor.items / 32;
    Tiling best;
    std::tuple<std::int64_t, std::int64_t, std::int64_t> least{std::numeric_limits<std::int64_t>::max(), 0, 0};
    for (std::int64_t down = 1; down <= warps; down *= 2) {
      for (std::int64_t across = 1; across * down <= warps; across *= 2) {
        const std::int64_t teams = warps / down / across;
        if (teams * step_ > floor.tile_rows) continue;
        const std::int64_t tall = ceil_div(stage.domain.m.factor(), 16 * down);
        const std::int64_t wide = ceil_div(stage_width(stage), 16 * across);
        const std::tuple cost(std::max(8 * tall * wide, most_sums), (tall + wide + (tall * wide)) * down * across,
                              teams);
        if (cost < least)
          std::tie(best, least) =
              std::pair(Tiling{{16 * down * tall, 16 * across * wide, step_}, {down, across, teams}}, cost);
      }
    }
    return best;
  }

 private:
  /// A square of a factor: 16 along its own axis from `own + ahead` on, and a step along the depth from `k + first` on.
  struct Source {
    std::string name;
    LocalTile sheet;
    bool along_depth;
    std::string own;
    std::string ahead;
    std::int64_t visited = 0;  ///< How far the squares may reach along their own axis...
    std::int64_t extent = 0;   ///< ...and how far the sheet does.
  };

  [[nodiscard]] Writer::Braces along_depth(Writer& out, std::int64_t depth, std::string_view team,
                                           std::int64_t teams) const {
    out.line("const int k = {} * {};", team, step_);
    out.line("#pragma unroll {}", std::min<std::int64_t>(depth / teams / step_, 8));
    return out.open("for (int first = 0; first < {}; first += {})", depth, teams * step_);
  }

  static void stand_for_outer(Writer& out, const Task& stage) {
    const Block& tile = stage.tiling.tile;
    const Block& workers = stage.tiling.workers;
    out.line("const int lane = OPAQUE(item) & 31, team = item / {};", 32 * workers.m * workers.n);
    out.line("const int top = (item / {} & {}) * {}, edge = (item / 32 & {}) * {};", 32 * workers.n, workers.m - 1,
             tile.m / workers.m, workers.n - 1, tile.n / workers.n);
  }

  void read(Writer& out, std::string_view registers, bool left, const Source& source) const {
    const bool inside = source.visited <= source.extent;
    const std::string own_ahead = inside ? source.ahead : "0";
    const std::string ahead = source.along_depth ? fmt::format("{} * {} + first", own_ahead, source.sheet.pitch)
                                                 : fmt::format("first * {} + {}", source.sheet.pitch, own_ahead);
    load_square(out, registers, {bf16_, left, source.along_depth, ahead},
                [&](const std::string& half, const std::string& own, const std::string& depth) {
                  const std::string start =
                      held_below(fmt::format("{} + {} + {}", source.own, inside ? "0" : source.ahead, half),
                                 source.visited - 7, source.extent - 7);
                  const std::string position = fmt::format("({} + {})", start, own);
                  const std::string k = fmt::format("(k + {})", depth);
                  return fmt::format(
                      "{} + {}", source.name,
                      source.along_depth ? in_sheet(source.sheet, position, k) : in_sheet(source.sheet, k, position));
                });
  }

  bool bf16_;
  std::int64_t step_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
