// Lowers one stage of a fused MLP, for every target: its loops along K, then the work on their results.
#pragma once

#include <fusegrad/targets/common/fused_mlp/engine.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// The array in which a worker sums its part of a tensor over the batch.
inline Expr batch_sums_for(const Context& context, compiler::Tensor tensor) {
  return variable(register_type(tensor->element()).pointer(Space::thread),
                  numbered("batch_sums", context.position_of(tensor)));
}

class StageLowering : TaskLowering {
 public:
  StageLowering(Context& context, const Task& stage, const MlpEngine& engine)
      : TaskLowering(context, stage),
        plan_(*context.mlp),
        engine_(engine),
        block_(stage.tiling),
        width_(width_of(stage)),
        visited_(columns_visited(plan_, stage)),
        layout_(engine.layout(context, out_, stage)),
        transfer_(engine.row_transfer(context, stage, layout_)) {}

  void lower() {
    const std::int64_t rows = task_.tiling.tile.m;
    const auto top = rows < plan_.tile_rows ? out_.range("top", var::rows(), rows) : Builder::Loop(0);
    transfer_->before_columns(top);
    lower_columns(top);
    transfer_->after_columns(top);
  }

 private:
  /// What each column of a matmul has added to it, and the result.
  struct Bias {
    ValueId term = 0;
    ValueId total = 0;
  };

  void lower_columns(const Expr& top) {
    const std::int64_t columns = task_.tiling.tile.n;
    const auto turn =
        columns < visited_ ? out_.loop(var::turn(), 0, visited_ / columns) : Builder::Loop(out_.bind(var::turn(), 0));
    out_.bind(var::column0(), turn * columns + context_.backend.opaque(layout_.column));
    out_.bind(var::row0(), top + context_.backend.opaque(layout_.row));

    // Tensor cores are so quick that whole tiles should not pay for the masks of the last one, nor wait at a branch
    // between their sums and the work on those. But two copies of a long formula would not fit the instruction cache.
    if (!plan_.config.rounds || !needs_masks() || std::ranges::any_of(task_.values, is_costly)) {
      lower_block(true);
      return;
    }
    {
      const auto whole = out_.when(eq(var::rows(), plan_.tile_rows));
      lower_block(false);
    }
    const auto last = out_.otherwise();
    lower_block(true);
  }

  void lower_block(bool masked) {
    for (const ReductionLoop& loop : task_.loops) lower_loop(loop);
    const auto first = out_.when(eq(layout_.k_worker, 0));
    lower_epilogue(masked);
  }

  [[nodiscard]] bool needs_masks() const {
    return std::ranges::any_of(task_.values, [&](const Instruction& value) {
      const auto* store = value.as<tile::LocalStore>();
      return value.writes() || (store != nullptr && plan_.slots[store->slot].summed);
    });
  }

  [[nodiscard]] Emitter emitter(bool masked = true) const { return emitter_for({Axis::m, block_.lanes, masked}); }
  [[nodiscard]] Expr column(const Expr& i) const { return var::column0() + i * layout_.column_step; }
  [[nodiscard]] Expr row(const Expr& j) const { return var::row0() + j * layout_.row_step; }

  void for_each_vector(const std::function<void(const Expr& i, const Expr& j)>& body) {
    const auto i = out_.unrolled("i", block_.columns);
    const auto j = out_.unrolled("j", block_.vectors);
    body(i, j);
  }

  /// Rows past the end of the batch repeat the last one, so that every load is safe.
  void declare_row(const Expr& j, bool masked) {
    const Expr m = var::m0() + out_.bind(var::row(), row(j));
    out_.bind(var::m(), masked ? least(m, var::last(Axis::m)) : m);
  }

  /// On tensor cores it pays to start the sums from their bias.
  [[nodiscard]] std::optional<Bias> bias_of(ValueId id) const {
    const std::vector<Instruction>& values = task_.values;
    const auto uses = [&](const Instruction& user) { return std::ranges::count(user.operands, id) > 0; };
    if (!plan_.config.rounds || !values[id].is<tile::LocalMatmul>() || std::ranges::count_if(values, uses) != 1)
      return std::nullopt;
    const auto user = std::ranges::find_if(values, uses);
    const auto* map = user->as<tile::Map>();
    if (map == nullptr || map->function != ir::definition_of(ir::Arithmetic::add)) return std::nullopt;
    const ValueId term = user->operands[user->operands[0] == id ? 1 : 0];
    if (!values[term].is<tile::Load>() || values[term].axes.contains(Axis::m) || !values[term].operands.empty())
      return std::nullopt;
    return Bias{term, static_cast<ValueId>(user - values.begin())};
  }

  void start_sums(ValueId id) {
    const auto i = out_.unrolled("i", block_.columns);
    Expr start = combiner(id).identity();
    if (const std::optional<Bias> bias = bias_of(id)) {
      out_.bind(var::n(), held_below(column(i), visited_, width_));
      start = emitter().evaluate(bias->term);
    }
    const auto j = out_.unrolled("j", block_.vectors);
    out_.assign(sums_.at(id)[i][j], start);
  }

  void lower_loop(const ReductionLoop& loop) {
    for (const ValueId id : loop)
      sums_[id] = out_.array(combiner(id).type(block_.lanes), numbered("acc", id), {block_.columns, block_.vectors});
    for (const ValueId id : loop) start_sums(id);
    if (const auto* first = task_.values[loop[0]].as<tile::LocalMatmul>()) {
      MatmulGroup group{task_, {}, *first, layout_};
      for (const ValueId id : loop)
        group.sums.emplace_back(task_.values[id].as<tile::LocalMatmul>()->slot, sums_.at(id));
      engine_.multiply(context_, group);
    } else {
      for_each_vector([&](const Expr& i, const Expr& j) { reduce(loop, i, j); });
    }
    if (task_.tiling.workers.k == 1) return;
    for_each_vector([&](const Expr& i, const Expr& j) {
      for (const ValueId id : loop)
        context_.backend.all_reduce(context_, combiner(id), sums_.at(id)[i][j],
                                    {layout_.k_stride, task_.tiling.workers.k});
    });
  }

  void reduce(const ReductionLoop& loop, const Expr& i, const Expr& j) {
    out_.bind(var::n(), held_below(column(i), visited_, width_));
    declare_row(j, true);
    Emitter values = emitter();
    values.hoist(loop);
    const auto k =
        out_.loop(var::k(), layout_.k_worker, task_.values[loop[0]].as<tile::Reduce>()->k.factor(),
                  task_.tiling.workers.k, context_.is_serial() ? Unroll::as_driver_likes : kir::unroll_by(4));
    for (const ValueId id : loop) combiner(id).accumulate(out_, sums_.at(id)[i][j], values.operand_of(id));
  }

  /// A vector as the slot holds it.
  [[nodiscard]] Expr for_slot(compiler::SlotId slot, const Expr& value) const {
    return plan_.slots[slot].rounded ? engine_.round(broadcast(value, block_.lanes)) : broadcast(value, block_.lanes);
  }

  /// All loads come before the first write to a slot: a driver would not dare to move them past one.
  void lower_epilogue(bool masked) {
    std::map<ValueId, Expr> pending;  // what each local store will write
    for (const ValueId id : task_.epilogue) {
      const auto* store = task_.values[id].as<tile::LocalStore>();
      if (store == nullptr) continue;
      const Type type = for_slot(store->slot, cast(register_type(task_.values[id].element), 0)).type();
      pending[id] = declare_block(out_, type, numbered("pending", store->slot), plan_, task_);
    }
    transfer_->before_block();
    {
      const auto i = out_.unrolled("i", block_.columns);
      lower_column(i, masked, pending);
    }
    transfer_->after_block();
    for (const auto& [id, values] : pending) write_slot(task_.values[id].as<tile::LocalStore>()->slot, values);
  }

  void lower_column(const Expr& i, bool masked, const std::map<ValueId, Expr>& pending) {
    const Expr n = out_.bind(var::n(), column(i));
    const auto inside = out_.when(visited_ > width_ ? n < width_ : true);
    std::map<ValueId, Expr> totals;
    for (const ValueId id : task_.epilogue) {
      const ElementType element = task_.values[id].element;
      if (task_.values[id].is<tile::BatchSum>())
        totals[id] = out_.var(combiner(id).type(block_.lanes), numbered("total", id),
                              literal(ir::convert(-0.0, element), element));
    }
    {
      const auto j = out_.unrolled("j", block_.vectors);
      declare_row(j, masked);
      const Expr live = masked ? declare_mask() : Expr();
      Emitter values = emitter(masked);
      for (const auto& [id, sums] : sums_) values.define(bias_of(id).value_or(Bias{.total = id}).total, sums[i][j]);
      transfer_->perform(values, i, j);
      const auto if_live = [&](ValueId id) {
        const Expr value = values.operand_of(id);
        return live ? choose(live, value, zero_like(value)) : value;
      };
      for (const auto& [id, total] : totals) combiner(id).accumulate(out_, total, if_live(id));
      for (const auto& [id, array] : pending) {
        const compiler::SlotId slot = task_.values[id].as<tile::LocalStore>()->slot;
        out_.assign(array[i][j], for_slot(slot, plan_.slots[slot].summed ? if_live(id) : values.operand_of(id)));
      }
    }
    for (const auto& [id, total] : totals) {
      const Expr so_far = batch_sums_for(context_, task_.values[id].tensor())[var::turn() * block_.columns + i];
      combiner(id).accumulate(out_, so_far, combiner(id).across_lanes(out_, total));
    }
  }

  Expr declare_mask() {
    const Expr lanes = out_.bind(var::lanes(), var::rows() - var::row());
    return out_.let(i32.x(block_.lanes), "live", lane_numbers(i32, block_.lanes) < lanes);
  }

  void write_slot(compiler::SlotId slot, const Expr& values) {
    const std::int64_t lines = plan_.slots[slot].tile.lines;
    for_each_vector([&](const Expr& i, const Expr& j) {
      const Expr line = out_.let("column", column(i));
      const Expr first = out_.bind(var::row(), row(j));
      const auto inside = out_.when(visited_ > lines ? line < lines : true);
      const Expr value = values[i][j];
      out_.assign(*pointer_to(value.type(), in_slot(context_, slot, line, first)),
                  select(lines > width_ ? line < width_ : true, value, 0));
    });
  }

  const LocalMemoryPlan& plan_;
  const MlpEngine& engine_;
  WorkerBlock block_;
  std::int64_t width_;
  std::int64_t visited_;
  BlockLayout layout_;
  std::unique_ptr<RowTransfer> transfer_;
  std::map<ValueId, Expr> sums_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
