// Lowers a fused MLP, for every target. A work-group copies the weights, takes each tile of its rows through the
// stages, and at the end writes out what it has summed over them.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/rows.hpp>
#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/kernel/passes.hpp>
#include <fusegrad/targets/common/fused_mlp/stage.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

class MlpLowering {
 public:
  MlpLowering(Context& context, const MlpEngine& engine)
      : context_(context), out_(context.out), plan_(*context.mlp), engine_(engine) {
    for (const Task& stage : context.kernel.stages()) {
      for (const Instruction& value : stage.values) {
        if (value.is<tile::BatchSum, tile::WeightGradient>() &&
            std::ranges::count(results_, value.tensor(), &Result::tensor) == 0)
          results_.push_back({value.tensor(), &stage, compiler::check_of_terms(stage, value)});
      }
    }
  }

  void lower() {
    const std::int64_t tile = plan_.tile_rows;
    if (plan_.config.accumulates()) {
      declare_split(out_, Axis::m, var::group(), plan_.rows, plan_.config.splits);
    } else {
      out_.bind(m_begin(), var::group() * tile);
      out_.bind(m_end(), least(m_begin() + tile, targets::lower(plan_.rows)));
    }
    out_.bind(var::last(Axis::m), m_end() - 1);
    prefetch(m_begin());
    for (compiler::SlotId id = 0; id < plan_.slots.size(); ++id)
      slots_.push_back(declare(context_.slot(id), plan_.slots[id].tile));
    for (std::size_t number = 0; number < plan_.copies.size(); ++number)
      copy(plan_.copies[number], context_.copy(number));
    for (const Result& result : results_) start_sums(result);
    if (plan_.config.accumulates()) {
      const auto m0 = out_.loop(var::m0(), m_begin(), m_end(), tile);
      prefetch(m0 + tile);
      barrier();
      lower_stages();
    } else {
      out_.bind(var::m0(), m_begin());
      lower_stages();
    }
    write_results();
  }

 private:
  /// A tensor that is summed over the batch, and a stage that adds to it.
  struct Result {
    compiler::Tensor tensor;
    const Task* stage;
    const tile::Check* check;  ///< Of its terms, if any.

    [[nodiscard]] bool is_gradient() const { return stage->domain.schedule == Schedule::mlp_gradient; }
    [[nodiscard]] std::int64_t lines() const { return is_gradient() ? stage->domain.m.factor() : 1; }
    [[nodiscard]] std::int64_t area() const { return lines() * width_of(*stage); }
  };

  static Expr m_begin() { return var::at(Axis::m, "_begin"); }
  static Expr m_end() { return var::at(Axis::m, "_end"); }

  void barrier() {
    if (!context_.is_serial()) out_.barrier();
  }

  kir::LocalArray declare(const Expr& array, const LocalTile& tile) {
    return {out_.local_array(array.type().pointee(), array->text, tile.offset, tile.bytes()), tile.offset,
            tile.bytes()};
  }

  void copy(const compiler::LocalCopy& copy, const Expr& array) {
    const LocalTile& tile = copy.tile;
    const std::int64_t lines = copy.tensor->count().factor() / copy.length;
    const bool rounds = copy.weights && plan_.config.rounds;
    // Zeros fill a line up to the unit in which it is read.
    const std::int64_t unit = rounds ? 32 / tile.element_bytes() : copy.weights && tile.pitch % 4 == 0 ? 4 : 1;
    const std::int64_t length = round_up(copy.length, unit);
    const std::int64_t lanes = copy.weights && copy.length % 4 == 0 ? 4 : 1;
    const std::int64_t count = tile.lines * length;
    const std::int64_t turns = ceil_div(count, plan_.items * lanes);

    declare(array, tile);
    const auto turn = out_.range("turn", turns, 1, kir::unroll_by(std::min<std::int64_t>(turns, 16)));
    const Expr at = out_.let("at", (turn * plan_.items + context_.item()) * lanes);
    const Expr line = out_.let(i32, "line", cast(kir::u32, at) / length);
    const Expr position = out_.let(i32, "position", cast(kir::u32, at) % length);
    const Expr source = vector_at(context_.buffer(copy.tensor) + line * copy.length + position, lanes);
    const Expr value = out_.let("value", select(line < lines && position < copy.length, source, 0));
    const Expr stored = rounds ? engine_.round(value) : value;
    const auto inside = out_.when(count % (plan_.items * lanes) == 0 ? true : at < count);
    out_.assign(*pointer_to(stored.type(), array + offset_in(tile, line, position)), stored);
  }

  /// The rows that the tile from `first` on will load.
  void prefetch(const Expr& first) {
    constexpr std::int64_t cache_line = 128;
    if (!plan_.config.accumulates() || context_.is_serial()) return;
    for (const compiler::Tensor tensor : context_.kernel.tensors) {
      const std::optional<std::int64_t> width = compiler::width_of(*tensor, plan_.rows);
      const auto loads_rows = [&](const Instruction& value) {
        return value.is<tile::Load>() && value.tensor() == tensor &&
               within_row(*value.index(), plan_.rows, width.value_or(0));
      };
      if (!width || !context_.kernel.any_value(loads_rows)) continue;
      const std::int64_t step = cache_line / bytes_of(tensor->element());
      const auto at = out_.loop(variable(idx, "at"), first * *width + var::item() * step,
                                least(first + plan_.tile_rows, m_end()) * *width, step * plan_.items, Unroll::once);
      context_.prefetch(context_.buffer(tensor) + at);
    }
  }

  void lower_stages() {
    out_.bind(var::rows(), least(m_end() - var::m0(), plan_.tile_rows));
    kir::Body stages;
    for (const Task& stage : context_.kernel.stages()) {
      const Builder::Scope aside(out_, stages);
      const auto block = out_.block();
      for (std::string& line : describe(stage, context_.names)) out_.comment(std::move(line));
      if (plan_.config.accumulates() && !plan_.config.rounds) context_.renew_item();
      if (stage.domain.schedule == Schedule::mlp_gradient) {
        engine_.accumulate_gradient(context_, stage, batch_sums_for(context_, stage.values[0].tensor()));
      } else {
        StageLowering(context_, stage, engine_).lower();
      }
    }
    if (!context_.is_serial()) stages = place_barriers(std::move(stages), slots_);
    std::ranges::move(stages, std::back_inserter(out_.body()));
  }

  [[nodiscard]] BatchSums sums_of(const Result& result, Builder& out) const {
    const Task& stage = *result.stage;
    if (result.is_gradient()) return engine_.gradient_sums(context_, out, stage);
    const BlockLayout layout = engine_.layout(context_, out, stage);
    const std::int64_t columns = WorkerBlock(stage.tiling).columns;
    // Of the workers that share K, only the first has summed anything.
    const auto position = [layout, columns, &stage](const Expr& s) {
      const Expr column = s / columns * stage.tiling.tile.n + layout.column + s % columns * layout.column_step;
      return std::pair(Expr(0), select(eq(layout.k_worker, 0), column, width_of(stage)));
    };
    return {columns_visited(plan_, stage) / stage.tiling.workers.n, stage.tiling.workers.m, layout.peer, position};
  }

  /// Only the numbers in it can be used.
  [[nodiscard]] BatchSums shape_of(const Result& result) const {
    kir::Body unused;
    Builder out(unused);
    return sums_of(result, out);
  }

  /// A serial target likes loops better than long code.
  Builder::Loop for_each_sum(std::int64_t count) {
    return out_.range("s", count, 1, context_.is_serial() ? Unroll::as_driver_likes : Unroll::fully);
  }

  void start_sums(const Result& result) {
    const Expr sums = batch_sums_for(context_, result.tensor);
    const std::int64_t count = shape_of(result).count;
    out_.array(sums.type().pointee(), sums->text, {count}, context_.is_serial() ? 64 : 0);
    const auto s = for_each_sum(count);
    out_.assign(sums[s], 0);
  }

  /// Peers hand their parts over through local memory, for as many results at a time as fit where the slots were.
  void write_results() {
    const std::int64_t room = local_bytes(context_.function.body);
    std::vector<std::pair<const Result*, std::int64_t>> waiting;
    std::int64_t used = 0;
    const auto flush = [&] {
      if (!waiting.empty()) barrier();
      for (const auto& [result, offset] : std::exchange(waiting, {})) add_parts(*result, offset);
      used = 0;
    };
    for (const Result& result : results_) {
      const std::int64_t peers = shape_of(result).peers;
      const std::int64_t bytes = round_up(peers * result.area() * register_bytes(result.tensor->element()), 64);
      if (peers > 1 && used + bytes > room) flush();
      if (peers > 1 && used == 0) barrier();
      const auto block = out_.block();
      hand_over(result, peers == 1 ? context_.buffer(result.tensor) : parts_of(result, used, bytes));
      if (peers > 1) waiting.emplace_back(&result, std::exchange(used, used + bytes));
    }
    flush();
  }

  Expr parts_of(const Result& result, std::int64_t offset, std::int64_t bytes) {
    return out_.local_array(register_type(result.tensor->element()), "parts", offset, bytes);
  }

  /// `to` has a matrix for each peer, or without peers for each work-group.
  void hand_over(const Result& result, const Expr& to) {
    const BatchSums sums = sums_of(result, out_);
    const std::int64_t width = width_of(*result.stage);
    const auto s = for_each_sum(sums.count);
    const std::pair<Expr, Expr> position = sums.position(s);
    const Expr line = out_.let("line", position.first);
    const Expr column = out_.let("column", position.second);
    const Expr sum = batch_sums_for(context_, result.tensor)[s];
    const Expr exists = line < result.lines() && column < width;
    {
      const auto inside = out_.when(exists);
      out_.assign(to[(sums.peers == 1 ? var::group() : sums.peer) * result.area() + line * width + column], sum);
    }
    if (result.check != nullptr) context_.check(*result.check, sum, exists);
  }

  void add_parts(const Result& result, std::int64_t offset) {
    const Combiner add{.element = result.tensor->element()};
    const auto at = out_.loop(variable(i32, "at"), context_.item(), result.area(), plan_.items);
    const Expr parts = parts_of(result, offset, 0);
    const Expr total = out_.var(add.type(), "total", 0);
    {
      const auto peer = out_.range("peer", shape_of(result).peers, 1, kir::unroll_by(8));
      add.accumulate(out_, total, parts[peer * result.area() + at]);
    }
    out_.assign(context_.buffer(result.tensor)[var::group() * result.area() + at], total);
  }

  Context& context_;
  Builder& out_;
  const LocalMemoryPlan& plan_;
  const MlpEngine& engine_;
  std::vector<Result> results_;
  std::vector<kir::LocalArray> slots_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
