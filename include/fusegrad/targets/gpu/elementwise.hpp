// Places the work-items of a pointwise, reduction or scan task in its tile.
#pragma once

#include <fusegrad/targets/common/scan.hpp>
#include <fusegrad/targets/gpu/elementwise_tiling.hpp>
#include <fusegrad/targets/gpu/thread_layout.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class ElementwiseLowering : TaskLowering {
 public:
  ElementwiseLowering(Context& context, const Task& task)
      : TaskLowering(context, task),
        tile_(task.tiling.tile),
        workers_(task.tiling.workers),
        vector_{Axis::n, fast_axis(task.domain) == Axis::n ? task.tiling.vector : 1} {}

  void lower() {
    if (task_.row_splits > 1) {
      lower_share_of_rows();
    } else if (tile_.n > workers_.n * vector_.width) {
      lower_columns_in_turns();
    } else {
      tile_.m > workers_.m ? lower_rows_in_turns() : lower_tile();
    }
  }

 private:
  [[nodiscard]] Expr row() const { return var::item() / (workers_.n * workers_.k); }
  [[nodiscard]] Expr column() const { return (var::item() & (workers_.n - 1)) * vector_.width; }
  Expr declare_worker() {
    return workers_.k == 1 ? 0 : out_.bind(worker(Axis::k), (var::item() / workers_.n) & (workers_.k - 1));
  }

  /// Work-items past the edge repeat the last position, so that they reach every barrier, and store nothing.
  void lower_tile() {
    ReductionGroup group;
    const auto declare = [&](Axis axis, const Expr& offset, std::int64_t lanes) {
      const Size extent = task_.domain.extent(axis);
      const Expr position = var::origin(axis) + offset;
      if (!extent.divisible_by(tile_[axis])) group.is_live = group.is_live && position < targets::lower(extent);
      if (extent != 1) out_.bind(var::at(axis), held_within(position, extent, tile_[axis], lanes));
    };
    declare(Axis::m, row(), 1);
    declare(Axis::n, column(), vector_.width);
    group.worker = declare_worker();
    if (!group.is_live.is(1)) group.is_live = out_.let("live", group.is_live);
    // With no barrier to reach, they can just as well stay out.
    const auto inside = out_.when(workers_.k == 1 ? std::exchange(group.is_live, true) : true);
    lower_at_position(context_, task_, vector_, group);
  }

  /// Each work-item takes several rows. Those past the edge repeat the last one, stores included, so that no branch
  /// keeps the loads of all rows from being in flight together.
  void lower_rows_in_turns() {
    out_.bind(var::n(), var::n0() + column());
    const auto inside = out_.when(in_bounds(Axis::n, task_.domain.n, tile_.n));
    Emitter columns = emitter_for(vector_);
    columns.hoist(task_.epilogue, Axis::m);
    const auto turn = out_.unrolled("turn", tile_.m, workers_.m);
    out_.bind(var::m(), held_within(var::m0() + row() + turn, task_.domain.m, tile_.m));
    columns.nested(vector_).perform(task_.epilogue);
  }

  /// Each work-item takes several columns of one row. The tile divides the row.
  void lower_columns_in_turns() {
    out_.bind(var::m(), var::m0() + row());
    const auto inside = out_.when(in_bounds(Axis::m, task_.domain.m, tile_.m));
    Emitter whole_row = emitter_for(vector_);
    whole_row.hoist(task_.epilogue, Axis::n);
    const auto turn = out_.unrolled("turn", tile_.n, workers_.n * vector_.width);
    out_.bind(var::n(), var::n0() + column() + turn);
    whole_row.nested(vector_).perform(task_.epilogue);
  }

  /// The work-group takes its rows a few at a time, and sums their columns in registers meanwhile.
  void lower_share_of_rows() {
    const Tiling& tiling = task_.tiling;
    const Expr end = var::at(Axis::m, "_end");
    const Expr split = var::at(Axis::split);
    std::vector<ValueId> sums;
    for (ValueId id = 0; id < task_.values.size(); ++id) {
      if (!task_.values[id].is<tile::BatchSum>()) continue;
      const Expr array = column_sums(task_, sums.emplace_back(id));
      out_.array(array.type().pointee(), array->text, {tiling.cached_steps});
      const auto step = out_.unrolled("step", tiling.cached_steps);
      out_.assign(array[step], 0);
    }
    declare_split(out_, Axis::m, split, task_.domain.m, task_.row_splits);
    const Expr own = declare_worker();
    {
      const auto top = out_.loop(variable(idx, "top"), var::at(Axis::m, "_begin"), end, workers_.m, Unroll::once);
      if (!has_room_for_weights(std::ssize(sums))) {
        context_.renew_item();
        declare_worker();
      }
      prefetch_row(least(top + row() + workers_.m, end - 1), own);
      out_.bind(var::m(), least(top + row(), end - 1));
      lower_at_position(context_, task_, vector_, {own, out_.let("live", top + row() < end)});
    }
    for (const ValueId id : sums) {
      const auto step = out_.unrolled("step", tiling.cached_steps);
      const Expr total =
          out_.var(register_type(task_.values[id].element, tiling.vector), "total", column_sums(task_, id)[step]);
      context_.backend.all_reduce(context_, combiner(id), total, {workers_.k, workers_.m});
      const Expr k = out_.let("column", step * tile_.k + own * tiling.vector);
      const auto first = out_.when(eq(row(), 0) && k < var::k_end());
      out_.assign(vector_at(context_.buffer(task_.values[id].tensor()) + split * var::k_end() + k, tiling.vector),
                  total);
    }
  }

  /// Whether the loads that all rows share can stay in registers, beside so many sums of columns.
  [[nodiscard]] bool has_room_for_weights(std::int64_t sums) const {
    const std::int64_t weights = std::ranges::count_if(task_.values, [](const Instruction& x) {
      return x.is<tile::Load>() && x.axes.contains(Axis::k) && !x.axes.contains(Axis::m);
    });
    const std::int64_t columns = task_.tiling.cached_steps * task_.tiling.vector;
    return std::max(4 * sums, 2 * (sums + weights)) * columns < context_.item_registers();
  }

  /// Too few such work-groups fit a compute unit to keep its memory busy.
  void prefetch_row(const Expr& m, const Expr& own) {
    const auto step = out_.unrolled("step", task_.tiling.cached_steps);
    out_.bind(var::m(), m);
    out_.bind(var::k(), least(step * tile_.k + own * task_.tiling.vector, var::k_end() - 1));
    for (const Instruction& value : streamed_loads(task_)) {
      if (value.operands.empty())
        context_.prefetch(address(context_.buffer(value.tensor()), targets::lower(*value.index())));
    }
  }

  Block tile_;
  Block workers_;
  Vector vector_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
