// Sums an operand of a matmul along K while it passes through the pipeline. Each work-item adds up the vectors that it
// brings itself, in the first of the tiles that share the operand.
#pragma once

#include <fusegrad/targets/gpu/tile_loader.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class OperandSum : TaskLowering {
 public:
  /// The loader's vectors must run along the operand's outer axis.
  OperandSum(Context& context, const Task& task, ValueId id, const TileLoader& loader)
      : TaskLowering(context, task),
        id_(id),
        loader_(loader),
        outer_(loader.operand().outer),
        type_(kir::f32.x(loader.register_vector().lanes)),
        turns_for_each_(ceil_div(task.tiling.tile.k, loader.lines_at_once())),
        count_(ceil_div(loader.turns(), turns_for_each_)),
        sums_(out_.array(type_, numbered("operand_sums", id), {count_})) {
    const auto i = out_.unrolled("i", count_);
    out_.assign(sums_[i], 0);
  }

  [[nodiscard]] const TileLoader& loader() const { return loader_; }

  void add(const Expr& stage) {
    const auto first = out_.when(is_first_tile());
    const auto i = out_.unrolled("i", loader_.turns());
    const TileLoader::Place place = loader_.locate(i);
    const auto inside = out_.when(place.is_in_stage);
    out_.add_to(sums_[i / turns_for_each_], loader_.fetched(i, place, stage));
  }

  /// Adds the work-items' parts in the place of the pipeline's stages.
  void store() {
    const std::int64_t extent = task_.tiling.tile[outer_];
    const std::int64_t lines = loader_.lines_at_once();
    const auto block = out_.block();
    const Expr parts = context_.exchange_array(kir::f32, 0, lines * extent * 4);
    out_.barrier();
    {
      const auto first = out_.when(is_first_tile());
      const auto i = out_.unrolled("i", count_);
      const TileLoader::Place place = loader_.locate(out_.let("first_turn", i * turns_for_each_));
      const auto inside = out_.when(place.is_in_stage);
      for (std::int64_t lane = 0; lane < type_.lanes; ++lane)
        out_.assign(parts[place.inner * extent + place.outer + lane], lane_of(sums_[i], lane));
    }
    out_.barrier();
    const auto first = out_.when(is_first_tile());
    const auto at = out_.loop(variable(i32, "at"), var::item(), extent, context_.items());
    const Expr total = out_.var(kir::f32, "total", 0);
    {
      const auto line = out_.range("line", lines, 1, kir::unroll_by(8));
      out_.add_to(total, parts[line * extent + at]);
    }
    const Size length = task_.domain.extent(outer_);
    const Expr position = out_.bind(var::at(outer_), var::origin(outer_) + at);
    const auto inside = out_.when(in_bounds(outer_, length, extent));
    const Expr start = task_.domain.splits == 1 ? 0 : var::at(Axis::split) * lower(length);
    out_.assign(context_.buffer(task_.values[id_].tensor())[start + position], total);
  }

 private:
  [[nodiscard]] Expr is_first_tile() const {
    const Axis other = outer_ == Axis::m ? Axis::n : Axis::m;
    return task_.domain.extent(other).at_most(task_.tiling.tile[other]) ? true : eq(var::origin(other), 0);
  }

  ValueId id_;
  const TileLoader& loader_;
  Axis outer_;
  Type type_;
  std::int64_t turns_for_each_;  ///< That go into one sum.
  std::int64_t count_;
  Expr sums_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
