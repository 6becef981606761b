// Writes one stage of a resident kernel, for every target: its loops along the depth, then the work on their results.
#pragma once

#include <fusegrad/opencl/resident/turned_rows.hpp>
#include <fusegrad/opencl/resident/wide_stores.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// The array in which a worker sums its share of a tensor along the rows.
inline std::string sums_for(const KernelText& kernel, compiler::Tensor tensor) {
  return (*kernel.names)(tensor) + "_sums";
}

class StageWriter {
 public:
  StageWriter(KernelText& kernel, const Task& stage, const Engine& engine)
      : kernel_(&kernel),
        out_(&kernel.out),
        stage_(&stage),
        engine_(&engine),
        share_(stage.tiling),
        width_(stage_width(stage)),
        visited_(columns_visited(*kernel.floor, stage)),
        stand_(engine.stand(*out_, stage)),
        turned_(kernel, stage, engine.is_alone()),
        wide_(kernel, stage, stand_) {}

  void write() {
    const Block& tile = stage_->tiling.tile;
    const bool loops_rows = tile.m < kernel_->floor->tile_rows;
    const auto rows = loops_rows ? out_->open("for (int top = 0; top < rows; top += {})", tile.m) : Writer::nothing();
    const std::string_view top = loops_rows ? "top" : "0";
    turned_.read(top);
    write_columns(loops_rows);
    turned_.write(top);
  }

 private:
  void write_columns(bool loops_rows) {
    const Block& tile = stage_->tiling.tile;
    const bool loops_columns = tile.n < visited_;
    const auto columns =
        loops_columns ? out_->open("for (int turn = 0; turn < {}; turn++)", visited_ / tile.n) : Writer::nothing();
    if (!loops_columns) out_->line("const int turn = 0;");
    const std::string_view hidden = engine_->is_alone() ? "" : "OPAQUE";
    out_->line("const int column0 = turn * {} + {}({});", tile.n, hidden, stand_.column);
    out_->line("const int place0 = {}{}({});", loops_rows ? "top + " : "", hidden, stand_.place);
    for (const ReductionLoop& pass : stage_->loops) write_pass(pass);
    const auto first = out_->open_if(stage_->tiling.workers.k > 1 ? stand_.worker + " == 0" : "");
    // Two copies of a long formula would not fit the cache for instructions.
    if (!engine_->shuns_masks() || !has_masks() || is_costly()) {
      finish(true);
      return;
    }
    {
      const auto whole = out_->open("if (rows == {})", kernel_->floor->tile_rows);
      finish(false);
    }
    const auto ragged = out_->open("else");
    finish(true);
  }

  [[nodiscard]] Vector run() const { return {Axis::m, share_.vector, true}; }
  [[nodiscard]] std::string column_code() const { return "column0 + " + times("i", stand_.column_step); }

  [[nodiscard]] Operand sum(ValueId id) const {
    return {fmt::format("sum{}[i][j]", id), stage_->values[id].element, share_.vector};
  }

  [[nodiscard]] ir::Reduction kind_of(ValueId id) const {
    const auto* reduce = stage_->values[id].as<tile::Reduce>();
    return reduce != nullptr ? reduce->kind : ir::Reduction::sum;
  }

  /// Rows past the end of the batch repeat the last one, so that every load is safe.
  void declare_row(bool ragged) {
    out_->line("const int place = place0 + {};", times("j", stand_.place_step));
    out_->line("const Index row = {};", ragged ? "least(row0 + place, last_row)" : "row0 + place");
  }

  void for_each_sum(const ReductionLoop& pass, const std::function<void(ValueId)>& body) {
    const auto columns = out_->unrolled("i", share_.tall);
    const auto vectors = out_->unrolled("j", share_.wide);
    for (const ValueId id : pass) body(id);
  }

  /// What each column of a product has added to it, and the result.
  struct Bias {
    ValueId term = 0;
    ValueId total = 0;
  };

  /// Tensor cores are so quick that it pays to start the sums from their bias.
  [[nodiscard]] std::optional<Bias> bias_of(ValueId id) const {
    const std::vector<Instruction>& values = stage_->values;
    const auto uses = [&](const Instruction& user) { return std::ranges::count(user.operands, id) > 0; };
    if (!kernel_->floor->config.rounds || !values[id].is<tile::LocalMatmul>() ||
        std::ranges::count_if(values, uses) != 1)
      return std::nullopt;
    const auto user = std::ranges::find_if(values, uses);
    const auto* map = user->as<tile::Map>();
    if (map == nullptr || map->function != ir::definition_of(ir::Arithmetic::add)) return std::nullopt;
    const ValueId term = user->operands[user->operands[0] == id ? 1 : 0];
    if (!values[term].is<tile::Load>() || values[term].axes.contains(Axis::m)) return std::nullopt;
    return values[term].operands.empty() ? std::optional(Bias{term, static_cast<ValueId>(user - values.begin())})
                                         : std::nullopt;
  }

  void start_sum(ValueId id) {
    const auto columns = out_->unrolled("i", share_.tall);
    std::string start = literal(ir::identity_of(kind_of(id), sum(id).element), sum(id).element);
    if (const std::optional<Bias> bias = bias_of(id)) {
      out_->line("const Index column = {};", held_below(column_code(), visited_, width_));
      start = Scope(*kernel_, *stage_, run()).evaluate(bias->term).code;
    }
    const auto vectors = out_->unrolled("j", share_.wide);
    out_->line("{} = {};", sum(id).code, start);
  }

  void write_pass(const ReductionLoop& pass) {
    for (const ValueId id : pass) {
      out_->line("{} sum{}[{}][{}];", type_of(sum(id).element, share_.vector), id, share_.tall, share_.wide);
    }
    for (const ValueId id : pass) start_sum(id);
    if (const auto* reduce = stage_->values[pass[0]].as<tile::Reduce>()) {
      write_reductions(pass, reduce->k.factor());
    } else {
      engine_->apply(*kernel_, *stage_, pass, stand_);
    }
    if (const std::int64_t workers = stage_->tiling.workers.k; workers > 1) {
      for_each_sum(
          pass, [&](ValueId id) { engine_->combine(*kernel_, kind_of(id), sum(id), stand_.worker_stride, workers); });
    }
  }

  void write_reductions(const ReductionLoop& pass, std::int64_t depth) {
    const auto columns = out_->unrolled("i", share_.tall);
    const auto vectors = out_->unrolled("j", share_.wide);
    out_->line("const Index column = {};", held_below(column_code(), visited_, width_));
    declare_row(true);
    Scope outside(*kernel_, *stage_, run());
    outside.hoist(pass);
    if (!engine_->is_alone()) out_->line("#pragma unroll 4");
    const auto steps =
        out_->open("for (Index depth = {}; depth < {}; depth += {})", stand_.worker, depth, stage_->tiling.workers.k);
    Scope scope = outside.nested(run());
    for (const ValueId id : pass) {
      out_->line("{} = {};", sum(id).code, fold(kind_of(id), sum(id), scope.evaluate(stage_->values[id].operands[0])));
    }
  }

  template <std::convertible_to<tile::Operation> Effect>
  void for_each(const std::function<void(const Effect&, ValueId, const Instruction&)>& body) const {
    for (const ValueId id : stage_->epilogue) {
      if (const auto* effect = stage_->values[id].template as<Effect>()) body(*effect, id, stage_->values[id]);
    }
  }

  [[nodiscard]] bool is_costly() const {
    return std::ranges::any_of(stage_->values, [](const Instruction& value) {
      return value.is<tile::Map>() && !value.as<tile::Map>()->function->cheap;
    });
  }

  [[nodiscard]] bool has_masks() const {
    return std::ranges::any_of(stage_->values, [&](const Instruction& value) {
      const auto* keep = value.as<tile::LocalStore>();
      return value.writes() || (keep != nullptr && kernel_->floor->slots[keep->slot].summed);
    });
  }

  /// All loads come before the first write to a slot: a compiler would not dare to move them past one.
  void finish(bool ragged) {
    for_each<tile::LocalStore>([&](const tile::LocalStore& op, ValueId, const Instruction&) {
      out_->line("{} kept{}[{}][{}];", kept_type(op.slot), op.slot, share_.tall, share_.wide);
    });
    wide_.declare();
    finish_columns(ragged);
    wide_.write();
    for_each<tile::LocalStore>([&](const tile::LocalStore& op, ValueId, const Instruction&) { write_slot(op.slot); });
  }

  void finish_columns(bool ragged) {
    const auto columns = out_->unrolled("i", share_.tall);
    out_->line("const Index column = {};", column_code());
    const auto inside = out_->open_if(visited_ > width_ ? fmt::format("column < {}", width_) : "");
    for_each<tile::BatchSum>([&](const tile::BatchSum&, ValueId id, const Instruction& total) {
      out_->line("{} total{} = {};", type_of(total.element, share_.vector), id,
                 literal(ir::convert(-0.0, total.element), total.element));
    });
    {
      const auto vectors = out_->unrolled("j", share_.wide);
      finish_run(ragged);
    }
    for_each<tile::BatchSum>([&](const tile::BatchSum& op, ValueId id, const Instruction& total) {
      const Operand lanes =
          fold_lanes(*out_, ir::Reduction::sum, {fmt::format("total{}", id), total.element, share_.vector});
      const Operand so_far{fmt::format("{}[turn * {} + i]", sums_for(*kernel_, op.tensor), share_.tall), total.element};
      out_->line("{} = {};", so_far.code, fold(ir::Reduction::sum, so_far, lanes));
    });
  }

  void finish_run(bool ragged) {
    declare_row(ragged);
    if (ragged) {
      out_->line("const int lanes = rows - place;");
      out_->line("const {} live = {} < lanes;", vector_of("int", share_.vector),
                 from_lanes("int", share_.vector, [](std::int64_t lane) { return std::to_string(lane); }));
    }
    Scope scope(*kernel_, *stage_, {Axis::m, share_.vector, ragged});
    for (const ReductionLoop& pass : stage_->loops) {
      for (const ValueId id : pass) scope.define(bias_of(id).value_or(Bias{.total = id}).total, sum(id));
    }
    turned_.perform(scope, wide_.collect(scope));
    const auto if_live = [&](const Instruction& effect) -> Operand {
      if (!ragged) return scope.evaluate(effect.operands[0]);
      const Operand zero{literal(ir::convert(0.0, effect.element), effect.element), effect.element};
      const std::array choice{Operand{"live", ElementType::boolean, share_.vector}, scope.evaluate(effect.operands[0]),
                              zero};
      return {"(" + spell_select(choice) + ")", effect.element, share_.vector};
    };
    for_each<tile::BatchSum>([&](const tile::BatchSum&, ValueId id, const Instruction& total) {
      const Operand so_far{fmt::format("total{}", id), total.element, share_.vector};
      out_->line("{} = {};", so_far.code, fold(ir::Reduction::sum, so_far, if_live(total)));
    });
    for_each<tile::LocalStore>([&](const tile::LocalStore& op, ValueId, const Instruction& keep) {
      const bool masked = kernel_->floor->slots[op.slot].summed;
      out_->line("kept{}[i][j] = {};", op.slot,
                 kept(op.slot, masked ? if_live(keep) : scope.evaluate(keep.operands[0])).code);
    });
  }

  /// `value` as the slot holds it.
  [[nodiscard]] Operand kept(compiler::SlotId id, const Operand& value) const {
    const Operand run{widened(value, share_.vector), value.element, share_.vector};
    return kernel_->floor->slots[id].rounded ? engine_->narrowed(run) : run;
  }

  [[nodiscard]] std::string kept_type(compiler::SlotId id) const {
    const Operand run = kept(id, {"", kernel_->floor->slots[id].element});
    return storage_type({.storage = run.element}, run.width);
  }

  void write_slot(compiler::SlotId id) {
    const LocalTile& sheet = kernel_->floor->slots[id].tile;
    const auto columns = out_->unrolled("i", share_.tall);
    const auto vectors = out_->unrolled("j", share_.wide);
    out_->line("const int column = {}, place = place0 + {};", column_code(), times("j", stand_.place_step));
    const auto inside = out_->open_if(visited_ > sheet.lines ? fmt::format("column < {}", sheet.lines) : "");
    const std::string value = fmt::format("kept{}[i][j]", id);
    out_->line("*(__local {}*)(slot{} + {}) = {};", kept_type(id), id, in_sheet(sheet, "column", "place"),
               sheet.lines > width_ ? fmt::format("column < {} ? {} : 0", width_, value) : value);
  }

  KernelText* kernel_;
  Writer* out_;
  const Task* stage_;
  const Engine* engine_;
  Share share_;
  std::int64_t width_;
  std::int64_t visited_;
  Stand stand_;
  TurnedRows turned_;
  WideStores wide_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
