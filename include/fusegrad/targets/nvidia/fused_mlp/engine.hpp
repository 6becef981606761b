// The matmuls of a fused MLP on tensor cores. Each is computed transposed, as weights times rows. The pairs of sums
// that a lane receives then run along M like every other vector of a stage. One copy of the weights and one slot for
// each operand serve the forward pass, the backward pass and the gradient.
#pragma once

#include <fusegrad/targets/gpu/fused_mlp/engine.hpp>
#include <fusegrad/targets/nvidia/matrix_unit.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

class TensorCoreEngine final : public gpu::GpuEngine {
 public:
  explicit TensorCoreEngine(const MatrixUnit& unit) : unit_(unit) {}

  /// Pairs of bf16 stay in words.
  [[nodiscard]] Expr round(const Expr& value) const override {
    const Expr bits = unit_.round(value);
    if (unit_.element_bytes() == 4) return bitcast(value.type(), bits);
    return value.lanes() == 1 ? bits : bitcast(kir::u32.x(value.lanes() / 2), bits);
  }

  [[nodiscard]] BlockLayout layout(Context& context, Builder& out, const Task& stage) const override {
    if (gpu::first_matmul(stage) == nullptr) return GpuEngine::layout(context, out, stage);
    const WorkerBlock block(stage.tiling);
    const std::int64_t warps = stage.tiling.workers.m / 4;
    declare_lane(context, out);
    const Expr m = out.bind(gpu::worker(Axis::m), (var::item() >> 5) & (warps - 1));
    const Expr n = out.bind(gpu::worker(Axis::n), var::item() / (warp_size * warps));
    return {.column = n * (8 * block.columns) + (lane() >> 2),
            .column_step = 8,
            .row = m * (8 * block.vectors) + (lane() & 3) * 2,
            .row_step = 8,
            .peer = m * 4 + (lane() & 3)};
  }

  void multiply(Context& context, const MatmulGroup& group) const override {
    Builder& out = context.out;
    const WorkerBlock block(group.stage.tiling);
    const Weights weights(context, group.stage, group.first);
    const std::int64_t visited = columns_visited(*context.mlp, group.stage);
    const std::int64_t padded = round_up(width_of(group.stage), unit_.k);
    const auto own = out.block();
    const Expr edge =
        out.let("edge", var::turn() * group.stage.tiling.tile.n + gpu::worker(Axis::n) * (8 * block.columns));
    const auto busy = out.when(visited - (8 * block.columns) >= padded ? edge < padded : true);
    const auto step = along_k(out, round_up(group.first.k, unit_.k), 0, 1);
    const Expr a = find_copy(*context.mlp, group.stage, group.first)
                       ? load_all(out, "a_fragments", block.columns / 2, true,
                                  {weights.array, weights.tile, weights.is_k_major, edge, visited, padded})
                       : load_in_place(out, group, weights, edge, visited);
    for (const auto& [slot, sums] : group.sums) {
      const auto j = out.unrolled("j", block.vectors, 2);
      const Expr b = out.array(kir::u32, "b_fragment", {4});
      load(out, b, false,
           {context.slot(slot), context.mlp->slots[slot].tile, false, gpu::worker(Axis::m) * (8 * block.vectors)},
           j * 8);
      const auto h = out.unrolled("h", 2);
      const auto i = out.unrolled("i", block.columns, 2);
      const Expr upper = sums[i][j + h];
      const Expr lower = sums[i + 1][j + h];
      unit_.multiply_into(out, {lane_of(upper, 0), lane_of(upper, 1), lane_of(lower, 0), lane_of(lower, 1)}, a[i / 2],
                          b + 2 * h);
    }
  }

  void accumulate_gradient(Context& context, const Task& stage, const Expr& sums) const override {
    Builder& out = context.out;
    const tile::WeightGradient& op = *stage.values[0].as<tile::WeightGradient>();
    const Block fragments = fragments_of(stage);
    declare_gradient_position(context, out, stage);
    const auto step = along_k(out, context.mlp->tile_rows, gpu::worker(Axis::k), stage.tiling.workers.k);
    const auto read = [&](std::string_view name, compiler::SlotId slot, Axis axis) {
      const LocalTile& tile = context.mlp->slots[slot].tile;
      return load_all(out, name, fragments[axis], axis == Axis::m,
                      {context.slot(slot), tile, true, corner(axis), stage.tiling.tile[axis], tile.lines});
    };
    const Expr a = read("a_fragments", op.left, Axis::m);
    multiply_fragments(out, unit_, a, read("b_fragments", op.right, Axis::n), fragments, sums);
  }

  [[nodiscard]] BatchSums gradient_sums(Context& context, Builder& out, const Task& stage) const override {
    const Block fragments = fragments_of(stage);
    declare_gradient_position(context, out, stage);
    return {8 * fragments.m * fragments.n, stage.tiling.workers.k, gpu::worker(Axis::k),
            [blocks = 2 * fragments.n](const Expr& s) {
              return std::pair(corner(Axis::m) + fragment_row(s, s / (4 * blocks)),
                               corner(Axis::n) + fragment_column(s / 4 % blocks) + s % 2);
            }};
  }

 private:
  /// An operand in local memory, of which a warp reads from `first` on along its outer axis.
  struct Source {
    Expr array;
    LocalTile tile;
    bool is_k_major;
    Expr first;
    std::int64_t visited = 0;  ///< How far fragments may reach along the outer axis...
    std::int64_t extent = 0;   ///< ...and how far the tile does.
  };

  /// A warp's position along K is the sum of these two, of which unrolling makes the second a constant.
  static Expr k_of_warp() { return variable(i32, "warp_k"); }
  static Expr k_of_step() { return variable(i32, "step"); }
  /// Of a warp's part of a weight gradient.
  static Expr corner(Axis axis) { return variable(i32, axis == Axis::m ? "top" : "edge"); }

  static Block fragments_of(const Task& gradient) {
    const auto& [tile, warps] = std::tie(gradient.tiling.tile, gradient.tiling.workers);
    return {tile.m / warps.m / 16, tile.n / warps.n / 16};
  }

  static void declare_lane(const Context& context, Builder& out) {
    out.bind(lane(), context.backend.opaque(var::item()) & (warp_size - 1));
  }

  static void declare_gradient_position(const Context& context, Builder& out, const Task& stage) {
    const Block& warps = stage.tiling.workers;
    declare_lane(context, out);
    out.bind(gpu::worker(Axis::k), var::item() / (warp_size * warps.m * warps.n));
    out.bind(corner(Axis::m),
             ((var::item() / (warp_size * warps.n)) & (warps.m - 1)) * (stage.tiling.tile.m / warps.m));
    out.bind(corner(Axis::n), ((var::item() / warp_size) & (warps.n - 1)) * (stage.tiling.tile.n / warps.n));
  }

  Builder::Loop along_k(Builder& out, std::int64_t k, const Expr& warp, std::int64_t warps) const {
    out.bind(k_of_warp(), warp * unit_.k);
    return out.loop(k_of_step(), 0, k, warps * unit_.k, kir::unroll_by(std::min<std::int64_t>(k / warps / unit_.k, 8)));
  }

  /// The fragment that lies `ahead` of the source's first.
  void load(Builder& out, const Expr& registers, bool is_lhs, const Source& source, const Expr& ahead) const {
    const bool is_inside = source.visited <= source.extent;
    const Expr unclamped = is_inside ? ahead : 0;
    const auto address = [&](const Expr& half, const Expr& outer, const Expr& inner) {
      const Expr position =
          held_below(source.first + (is_inside ? 0 : ahead) + half, source.visited - 7, source.extent - 7) + outer;
      const Expr k = k_of_warp() + inner;
      return source.array +
             (source.is_k_major ? offset_in(source.tile, position, k) : offset_in(source.tile, k, position));
    };
    const Expr offset =
        source.is_k_major ? unclamped * source.tile.pitch + k_of_step() : k_of_step() * source.tile.pitch + unclamped;
    Fragment{is_lhs, source.is_k_major, address, offset}.load(out, unit_, registers);
  }

  Expr load_all(Builder& out, std::string_view name, std::int64_t count, bool is_lhs, const Source& source) const {
    Expr fragments = out.array(kir::u32, name, {count, 4});
    const auto i = out.unrolled("i", count);
    load(out, fragments[i], is_lhs, source, i * 16);
    return fragments;
  }

  /// The fragments of weights that have no copy in local memory. Each lane rounds its own elements, and has zeros
  /// beyond the matrix.
  Expr load_in_place(Builder& out, const MatmulGroup& group, const Weights& weights, const Expr& edge,
                     std::int64_t visited) const {
    const std::int64_t count = WorkerBlock(group.stage.tiling).columns / 2;
    const std::int64_t width = width_of(group.stage);
    const std::int64_t lanes = 4 / unit_.element_bytes();
    Expr fragments = out.array(kir::u32, "a_fragments", {count, 4});
    const auto i = out.unrolled("i", count);
    const auto q = out.unrolled("q", 4);
    const Expr column = out.let("column", edge + (lane() >> 2) + i * 16 + (q & 1) * 8);
    const Expr k = out.let("own_k", (lane() & 3) * lanes + k_of_step() + (q >> 1) * (unit_.k / 2));
    const Expr elements = make_vector(kir::f32, lanes, [&](std::int64_t next) {
      const Expr exists = (visited <= width ? true : column < width) &&
                          (group.first.k % unit_.k == 0 ? true : k + next < group.first.k);
      return select(exists, weights.array[weights.offset(column, k + next)], 0);
    });
    out.assign(fragments[i][q], bitcast(kir::u32, unit_.round(elements)));
    return fragments;
  }

  MatrixUnit unit_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
