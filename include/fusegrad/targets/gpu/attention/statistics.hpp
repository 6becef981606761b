// The loads of attention's elementwise work that depend on the row alone, or on the column alone, such as a softmax's
// maximum. They are made ahead of time, so that no block waits for memory between its matmuls.
#pragma once

#include <fusegrad/targets/common/attention.hpp>
#include <fusegrad/targets/gpu/attention/plan.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// `body` gets the number of each of this work-item's rows, and its place in the tile.
inline void for_each_row(Builder& out, const Accumulators& own,
                         const std::function<void(const Expr& r, const Expr& row)>& body) {
  const auto r = out.unrolled(Accumulators::r()->text, own.rows);
  out.bind(Accumulators::s(), own.first_in_row);
  body(r, out.let(i32, "row", own.row));
}

class Statistics : TaskLowering {
 public:
  /// Those of rows stay in registers. Those of columns go through local memory, a block ahead.
  Statistics(Context& context, const Task& task, const AttentionPlan& plan, const AttentionLoop& loop)
      : TaskLowering(context, task), tile_(task.tiling.tile) {
    const Accumulators own = plan.whole->accumulators();
    const bool has_barrier = !loop.scores.empty() && context.items() >= tile_.k;
    for (const ValueId id :
         dependencies(task, loop.terms, [&](ValueId x) { return task.values[x].is<tile::Scores, tile::Reduce>(); })) {
      const Instruction& value = task.values[id];
      const Type type = register_type(value.element);
      if (!value.is<tile::Load>() || !value.operands.empty()) continue;
      if (!value.axes.contains(Axis::k)) {
        rows_[id] = out_.array(type, numbered("of_row", id), {own.rows});
      } else if (!value.axes.contains(Axis::m) && has_barrier && !type.is_wide() &&
                 std::ssize(columns_) < AttentionPlan::most_columns) {
        const std::int64_t bytes = 2 * tile_.k * 4;
        const Expr array = out_.local_array(type, numbered("of_column", id),
                                            plan.columns_offset + (std::ssize(columns_) * bytes), bytes);
        columns_.push_back({id, array, out_.var(type, numbered("next_of_column", id), 0)});
      }
    }
    if (rows_.empty()) return;
    for_each_row(out_, own, [&](const Expr& r, const Expr& row) {
      out_.bind(var::m(), held_within(var::m0() + row, task.domain.m, tile_.m));
      Emitter values = emitter_for({});
      for (const auto& [id, array] : rows_) out_.assign(array[r], values.evaluate(id));
    });
  }

  /// Starts to load those of the block from `k0` on.
  void fetch(const Expr& k0) {
    if (columns_.empty()) return;
    const auto needed = out_.when(var::item() < tile_.k && k0 + var::item() < var::k_end());
    out_.bind(var::k(), k0 + var::item());
    Emitter values = emitter_for({});
    for (const Column& column : columns_) out_.assign(column.next, values.evaluate(column.id));
  }

  /// Comes before the first barrier of a block.
  void store() {
    if (columns_.empty()) return;
    const auto needed = out_.when(var::item() < tile_.k);
    for (const Column& column : columns_) out_.assign(column.array[half() + var::item()], column.next);
  }

  void define(Emitter& values, const Expr& row_number, const Expr& column) const {
    for (const auto& [id, array] : rows_) values.define(id, array[row_number]);
    for (const Column& own : columns_)
      values.define(own.id, vector_at(own.array + half() + column, values.vector().width));
  }

 private:
  struct Column {
    ValueId id;
    Expr array;  ///< For two blocks in turn.
    Expr next;
  };

  [[nodiscard]] Expr half() const { return var::k0() & tile_.k; }

  Block tile_;
  std::map<ValueId, Expr> rows_;
  std::vector<Column> columns_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
