// A loop in stages on a GPU. Each work-item keeps its part of the weights in registers, and loads its part of the
// sequences a step before it needs them.
#pragma once

#include <fusegrad/targets/gpu/mma.hpp>
#include <fusegrad/targets/gpu/staged_loop/tiling.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class GpuStagedLoop : public StagedLoopLowering {
 public:
  using StagedLoopLowering::StagedLoopLowering;

 protected:
  /// A work-item's place in a matmul.
  struct Place {
    Expr column;
    Expr part;
    Expr first_row;
    Expr has_work;
  };

  /// The work-group's number within its cluster, and that of the cluster.
  [[nodiscard]] Expr member() const { return var::group() % tiling_.cluster; }
  [[nodiscard]] Expr cluster() const { return var::group() / tiling_.cluster; }
  /// How many barriers across the cluster this work-group has passed, and whether it has given up on one.
  static Expr meetings() { return variable(kir::u32, "meetings"); }
  static Expr stalled() { return variable(kir::boolean, "stalled"); }

  void declare_group() override {
    context_.declare_item();
    out_.bind(var::group(), context_.group_id());
    if (tiling_.waits()) {
      out_.var(meetings().type(), meetings()->text, 0);
      out_.var(stalled().type(), stalled()->text, false);
    }
    for (std::size_t number = 0; number < loop_.weights.size(); ++number) {
      const WeightTiling& way = tiling_.weights[number];
      const MatmulShare share(way, tiling_.rows);
      if (!way.in_registers) continue;
      const Expr registers =
          out_.array(weights_of(number).type().pointee(), numbered("weights", number), {share.depth, share.columns});
      registers_[number] = registers;
      const auto block = out_.block();
      const Place place = declare_place(way);
      const auto i = out_.unrolled("i", share.depth);
      const auto j = out_.unrolled("j", share.columns);
      out_.assign(registers[i][j], weight_in_memory(number, place, i, j));
    }
  }

  void for_each_tile(const std::function<void()>& body) override {
    const Expr clusters = cast(idx, context_.group_count()) / tiling_.cluster;
    const auto top =
        out_.loop(var::m0(), cluster() * tiling_.rows, rows_or_one(), clusters * tiling_.rows, Unroll::once);
    body();
    if (tiling_.lead > 0) context_.backend.await_copies(out_);
  }

  void synchronize() override { tiling_.is_spread ? meet() : out_.barrier(); }

  /// A barrier across the cluster, for global memory. A work-group that has waited in vain does not wait again.
  void meet() const {
    out_.barrier(Space::global);
    out_.add_to(meetings(), 1);
    {
      const auto first = out_.when(eq(var::item(), 0));
      const Expr counter = var::arrivals() + cluster() * (plan::counter_bytes / 4);
      const Expr expected = select(stalled(), 0, meetings() * tiling_.cluster);
      const auto in_vain = out_.when(logical_not(call(kir::boolean, "arrive_and_wait", {counter, expected})));
      out_.assign(stalled(), true);
      context_.fail(context_.status.stamp + 1, context_.module.checks.size() - 1, 0);
    }
    out_.barrier(Space::global);
  }

  void begin_steps() override {
    std::int64_t spare = (context_.item_registers() - 64) / 4;
    for (const bool varies : {true, false}) {
      for (const Stage& stage : loop_.stages) {
        const StageShape shape(tiling_, stage);
        for (ValueId id = 0; id < stage.task.values.size() && stage.task.loops.empty(); ++id) {
          const Instruction& value = stage.task.values[id];
          const std::int64_t registers = shape.turns * shape.lanes * register_bytes(value.element) / 4;
          if (!value.is<tile::Load>() || !value.operands.empty() || is_stepwise(value) != varies || registers > spare)
            continue;
          spare -= registers;
          const std::string name =
              numbered(numbered("ahead", static_cast<std::size_t>(&stage - loop_.stages.data())) + "_", id);
          ahead_[&stage][id] = out_.array(register_type(value.element, shape.lanes), name, {shape.turns});
        }
      }
    }
    for (const Stage& stage : loop_.stages) {
      const auto inside = out_.when(ahead_.contains(&stage) ? has_work(stage) : true);
      fetch(stage, var::begin(), true);
    }
  }

  static bool is_stepwise(const Instruction& load) { return axes_of(*load.index()).contains(Axis::step); }

  /// Starts the loads for a step. Those that are the same at every step are made only for the first.
  void fetch(const Stage& stage, const Expr& number, bool is_first) const {
    const auto is_due = [&](const auto& entry) { return is_first || is_stepwise(stage.task.values[entry.first]); };
    if (!ahead_.contains(&stage) || std::ranges::none_of(ahead_.at(&stage), is_due)) return;
    const auto block = out_.block();
    declare_step(number);
    for_each_position(stage, [&](Emitter emitter, const Expr& turn) {
      for (const auto& entry : ahead_.at(&stage)) {
        if (is_due(entry)) out_.assign(entry.second[turn], emitter.evaluate_in_all_lanes(entry.first));
      }
    });
  }

  void for_each_position(const Stage& stage, const std::function<void(Emitter, const Expr& turn)>& body) const {
    const StageShape shape(tiling_, stage);
    const bool is_unrolled = ahead_.contains(&stage) || shape.turns * std::ssize(stage.task.values) <= 256;
    const auto turn = out_.range("turn", shape.turns, 1, is_unrolled ? Unroll::fully : Unroll::once);
    const Expr worker = tiling_.is_spread ? member() * tiling_.items + var::item() : var::item();
    const Expr at = out_.let(kir::u32, "at", (worker + turn * shape.workers) * shape.lanes);
    const auto inside = out_.when(shape.positions % (shape.workers * shape.lanes) == 0 ? true : at < shape.positions);
    out_.bind(var::row(), shape.positions == shape.width ? 0 : at / shape.width);
    out_.bind(var::n(), shape.positions == shape.width ? at : at % shape.width);
    declare_row(stage);
    body(Emitter(context_, stage.task, {Axis::n, shape.lanes}), turn);
  }

  /// A step is quicker with its addresses in registers, if there are enough of those.
  void forget_addresses() const {
    if (context_.item_registers() < 256) context_.renew_item();
  }

  void lower_stage(const Stage& stage) override {
    forget_addresses();
    for_each_position(stage, [&](Emitter emitter, const Expr& turn) {
      if (const auto fetched = ahead_.find(&stage); fetched != ahead_.end()) {
        for (const auto& [id, registers] : fetched->second) emitter.define(id, registers[turn]);
      }
      lower_position(stage, std::move(emitter), [&](std::size_t store) {
        return tiling_.is_spread || tiling_.cluster == 1
                   ? true
                   : eq(member(), static_cast<std::int64_t>(store) % tiling_.cluster);
      });
    });
    fetch(stage, least(taken() + 1, var::end() - 1), false);
    if (tiling_.lead > 0) prefetch(stage, least(taken() + tiling_.lead, var::end() - 1));
  }

  void prefetch(const Stage& stage, const Expr& number) const {
    if (!ahead_.contains(&stage)) return;
    const auto block = out_.block();
    declare_step(number);
    for_each_position(stage, [&](const Emitter&, const Expr&) {
      for (const auto& [id, registers] : ahead_.at(&stage)) {
        const Instruction& load = stage.task.values[id];
        if (is_stepwise(load))
          context_.backend.prefetch_near(
              context_, address(context_.buffer(load.tensor()), targets::lower(*load.index())), tiling_.slot_bytes);
      }
    });
  }

  [[nodiscard]] Place declare_place(const WeightTiling& way) const {
    const auto [m, n, k] = way.workers;
    const Expr item = cast(kir::u32, var::item());
    return {out_.let(i32, "column", item % n), k == 1 ? 0 : out_.let(i32, "part", item / n % k),
            m == 1 ? 0 : out_.let(i32, "first_row", item / (n * k) % m),
            m * n * k == tiling_.items ? true : var::item() < m * n * k};
  }

  /// Neighbouring parts take neighbouring vectors along K, which lie in different banks.
  static Expr position_along_k(const WeightTiling& way, const Place& place, const Expr& i) {
    return (i / 4 * way.workers.k + place.part) * 4 + i % 4;
  }

  [[nodiscard]] Expr weight_in_memory(std::size_t number, const Place& place, const Expr& i, const Expr& j) const {
    const WeightTiling& way = tiling_.weights[number];
    return weights_of(number)[(member() * way.depth + position_along_k(way, place, i)) * way.panel + j * way.workers.n +
                              place.column];
  }

  void multiply(const StagedLoop::Matmul& matmul) override {
    multiply_panel(matmul, tiling_.cluster > 1 ? matmul.partials : matmul.product);
    if (tiling_.cluster > 1) exchange(matmul);
  }

  void multiply_panel(const StagedLoop::Matmul& matmul, SlotId to) const {
    const WeightTiling& way = tiling_.weights[matmul.weights];
    const MatmulShare share(way, tiling_.rows);
    const Type element = element_of(to);
    const std::int64_t k = loop_.slots[matmul.operand].width;
    const std::int64_t chains =
        share.rows_together * share.columns < 4 ? 4 : 1;  // of sums that do not wait for each other
    forget_addresses();
    const Place place = declare_place(way);
    const auto inside = out_.when(place.has_work);
    const auto first = out_.range("first", share.rows, share.rows_together, Unroll::once);
    const auto row = [&](const Expr& r) { return (first + r) * way.workers.m + place.first_row; };
    const Expr sums = out_.array(element, "sums", {share.rows_together * share.columns, chains});
    {
      const auto s = out_.unrolled("s", share.rows_together * share.columns);
      for (std::int64_t chain = 0; chain < chains; ++chain) out_.assign(sums[s][chain], 0);
    }
    {
      const auto i = out_.range("i", share.depth, 4, way.in_registers ? Unroll::fully : kir::unroll_by(4));
      const auto r = out_.unrolled("r", share.rows_together);
      const Expr start = out_.let(i32, "start", position_along_k(way, place, i));
      const Expr four = out_.let("four", vector_at(line_of(matmul.operand, row(r)) + start, 4));
      const auto j = out_.unrolled("j", share.columns);
      for (std::int64_t lane = 0; lane < 4; ++lane) {
        // A slot's padding may hold anything, and the weights' zeros would not cancel a NaN.
        const Expr exists = k == way.depth ? true : i + 4 < share.depth || start + lane < k;
        const Expr weight = way.in_registers ? registers_.at(matmul.weights)[i + lane][j]
                                             : weight_in_memory(matmul.weights, place, i + lane, j);
        const Expr sum = sums[r * share.columns + j][lane % chains];
        out_.assign(sum, multiply_add(select(exists, lane_of(four, lane), cast(element, 0)), weight, sum));
      }
    }
    const auto r = out_.unrolled("r", share.rows_together);
    const auto j = out_.unrolled("j", share.columns);
    const Expr own = sums[r * share.columns + j];
    out_.assign(line_of(to, row(r), place.part)[j * way.workers.n + place.column],
                chains == 1 ? own[0] : (own[0] + own[1]) + (own[2] + own[3]));
  }

  /// Shares out the vectors of a matrix, and declares the `row` and `n` of each.
  void for_each_element(std::int64_t rows, std::int64_t width, std::int64_t lanes,
                        const std::function<void()>& body) const {
    const std::int64_t count = rows * width / lanes;
    const auto turn =
        out_.range("turn", count, tiling_.items, count <= 8 * tiling_.items ? Unroll::fully : kir::unroll_by(8));
    const Expr at = out_.let(kir::u32, "at", (turn + var::item()) * lanes);
    const auto inside = out_.when(count % tiling_.items == 0 ? true : at < rows * width);
    out_.bind(var::row(), at / width);
    out_.bind(var::n(), at % width);
    body();
  }

  /// Adds up this work-group's panel of the product.
  void for_each_result(const StagedLoop::Matmul& matmul,
                       const std::function<void(const Expr& column, const Expr& sum)>& body) const {
    const std::int64_t panel = tiling_.weights[matmul.weights].panel;
    for_each_element(tiling_.rows, panel, 1, [&] {
      body(member() * panel + var::n(), read({matmul.partials, compiler::along(Axis::n, panel)}, {}));
    });
  }

 private:
  /// Each work-group puts its panel of the product into global memory, and then takes all of it.
  void exchange(const StagedLoop::Matmul& matmul) const {
    const std::int64_t pitch = tiling_.slots[matmul.product].pitch;
    const Expr half = cluster() * 2 + cast(idx, meetings() & 1);
    const Expr shared = out_.let(
        "shared", pointer_to(element_of(matmul.product), var::exchange() + half * (tiling_.exchange_bytes / 2)));
    out_.barrier();
    for_each_result(
        matmul, [&](const Expr& column, const Expr& sum) { out_.assign(shared[var::row() * pitch + column], sum); });
    meet();
    for_each_element(tiling_.rows, pitch, 4, [&] {
      const Expr at = var::row() * pitch + var::n();
      out_.assign(vector_at(slot(matmul.product) + at, 4), vector_at(shared + at, 4));
    });
  }

  std::map<std::size_t, Expr> registers_;  ///< Of the weights that have some.
  std::map<const Stage*, std::map<ValueId, Expr>>
      ahead_;  ///< The loads that are made early, with a vector for each turn.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
