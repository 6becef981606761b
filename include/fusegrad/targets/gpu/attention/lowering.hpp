// Attention on a GPU, over any MMA. The stationary operands stay in local memory if there is room, and the others are
// streamed past them. Scores stay in registers until they become the left operand of an output's matmul.
#pragma once

#include <fusegrad/targets/gpu/attention/statistics.hpp>
#include <fusegrad/targets/gpu/attention/stream.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class AttentionLowering : TaskLowering {
 public:
  AttentionLowering(Context& context, const Task& task, const AttentionPlan& plan)
      : TaskLowering(context, task),
        plan_(plan),
        mma_(*plan.whole),
        attention_(task),
        tile_(task.tiling.tile),
        own_(mma_.accumulators()),
        terms_(plan.scores[0].mma->accumulators()) {
    for (const ScoreMatmul& matmul : attention_.scores) products_.emplace(matmul.id, &plan.scores[products_.size()]);
    for (std::size_t i = 0; i < attention_.outputs.size(); ++i) products_[attention_.outputs[i].id] = &plan.outputs[i];
  }

  void lower() {
    context_.function.local_alignment = std::max(context_.function.local_alignment, mma_.alignment());
    mma_.declare_position(out_);
    range_ = UnmaskedRange::declare(out_, task_);
    ring_ = out_.local_array(kir::u8, "ring", plan_.ring_offset, plan_.bytes - plan_.ring_offset);
    stage_ = task_.tiling.stages == 1 ? 0 : out_.var(i32, "stage", 0);
    if (plan_.staging != Staging::slice) load_stationary();
    for (const AttentionLoop& loop : attention_.loops) lower_loop(loop);
    lower_epilogue();
  }

 private:
  /// Elementwise work at sum `s` of the block's scores. It gets a function that gives the term of a reduction or a
  /// matmul.
  using Term = std::function<Expr(ValueId)>;
  using Visit = std::function<void(Emitter&, const Term&)>;

  /// The barrier of the first block serves these too.
  void load_stationary() {
    std::vector<TileLoader> loaders;
    for (const ScoreMatmul& matmul : attention_.scores) {
      const AttentionPlan::Product& product = *products_.at(matmul.id);
      TileLoader& loader = loaders.emplace_back(loader_for(context_, task_, product, matmul.stationary));
      const OperandLayout& layout = loader.layout();
      const Expr array = out_.local_array(layout.element, matmul.stationary.name, product.lhs, layout.bytes());
      stationary_[matmul.id] = {array, layout};
      loader.declare_registers();
      loader.fetch(var::m0(), 0, array);
      copies_async_ = copies_async_ || loader.is_async();
    }
    for (std::size_t i = 0; i < loaders.size(); ++i)
      loaders[i].store_speculatively(var::m0(), 0, stationary_.at(attention_.scores[i].id).array);
  }

  void await_all_copies() {
    if (!copies_async_) return;
    commit_copies(out_);
    await_copies(out_, 0);
  }

  void publish() {
    await_all_copies();
    mma_.publish(out_, {});
  }

  [[nodiscard]] OperandStream stream_for(const AttentionLoop& loop) const {
    OperandStream stream(context_, task_, plan_, ring_, stage_, range_.end);
    for (const ScoreMatmul& matmul : loop.scores) {
      const std::array operands{matmul.stationary, matmul.streamed};
      stream.add(*products_.at(matmul.id), std::span(operands).last(plan_.staging == Staging::slice ? 2 : 1), false);
    }
    for (const Matmul& output : loop.outputs) {
      const auto loads_it = [&](const ScoreMatmul& matmul) { return matmul.streamed.value == output.rhs.value; };
      const AttentionPlan::Product& product = *products_.at(output.id);
      stream.add(product, std::array{output.rhs}, product.is_shared && std::ranges::any_of(loop.scores, loads_it));
    }
    return stream;
  }

  void lower_loop(const AttentionLoop& loop) {
    for (const Matmul& output : loop.outputs)
      sums_[output.id] = mma_.declare_sums(out_, output.element, numbered("sum", output.id));
    if (loop.online) start_reduction(loop.online->maximum);
    for (const ValueId id : loop.reductions) start_reduction(id);
    {
      const auto block = out_.block();
      OperandStream stream = stream_for(loop);
      copies_async_ = stream.start(range_.begin) || copies_async_;
      Statistics statistics(context_, task_, plan_, loop);
      statistics.fetch(range_.begin);
      const auto k0 = out_.loop(var::k0(), range_.begin, range_.end, tile_.k, Unroll::once);
      if (task_.tiling.worker_items == 1) {
        context_.renew_item();
        mma_.declare_position(out_);
      }
      statistics.store();
      statistics.fetch(k0 + tile_.k);
      lower_block(loop, stream, statistics);
    }
    for (const ValueId id : loop.reductions) reduce_across_peers(id, sums_.at(id));
    if (&loop != &attention_.loops.back()) out_.barrier();  // the columns' statistics have been read
    finished_.insert(finished_.end(), loop.reductions.begin(), loop.reductions.end());
    if (loop.online) finished_.push_back(loop.online->maximum);
  }

  Expr per_row(ValueId id, std::string_view name) {
    Expr array = out_.array(combiner(id).type(), numbered(name, id), {own_.rows});
    const auto r = out_.unrolled("r", own_.rows);
    out_.assign(array[r], combiner(id).identity());
    return array;
  }

  void start_reduction(ValueId id) { sums_[id] = per_row(id, "acc"); }

  void lower_block(const AttentionLoop& loop, OperandStream& stream, const Statistics& statistics) {
    const auto publish = [this] { this->publish(); };
    std::map<ValueId, Expr> known;  // arrays like the scores
    if (task_.tiling.worker_items > 1) load_ahead(loop, statistics, known);
    for (const ScoreMatmul& matmul : loop.scores) {
      const Mma& mma = *products_.at(matmul.id)->mma;
      const Expr scores = known[matmul.id] = mma.declare_sums(out_, attention_.element, numbered("scores", matmul.id));
      stream.next(publish, [&](const std::vector<StagedOperand>& operands, const Expr&) {
        mma.multiply(out_, operands.size() == 2 ? operands[0] : stationary_.at(matmul.id), operands.back(), scores);
      });
    }
    const Expr shifts = loop.online ? advance_maximum(loop, *loop.online, statistics, known) : Expr();
    std::map<ValueId, Expr> weights;
    for (const Matmul& output : loop.outputs) weights[output.id] = like_scores("weights", output.id);
    for_each_term(statistics, known, [&](Emitter& values, const Term& term) {
      if (loop.online) values.define(loop.online->shift, shifts[terms_.row_number]);
      for (const ValueId id : loop.reductions) fold(id, sums_.at(id), term(id));
      for (const auto& [id, array] : weights) keep(array, term(id));
    });
    for (const Matmul& output : loop.outputs) {
      const bool follows_barrier = !loop.scores.empty() && &output == loop.outputs.data();
      const StagedOperand staged =
          mma_.takes_registers() ? StagedOperand() : stage_weights(weights.at(output.id), follows_barrier);
      stream.next(publish, [&](const std::vector<StagedOperand>& operands, const Expr& start) {
        const Mma& mma = *products_.at(output.id)->mma;
        mma.takes_registers() ? mma.multiply_registers(out_, weights.at(output.id), operands[0], sums_.at(output.id))
                              : mma.accumulate(out_, {start.is(0) ? staged.array : staged.at(0, start), staged.layout},
                                               operands[0], sums_.at(output.id));
      });
    }
  }

  /// A load that has an element for each score, as a mask may, is on its way while the scores are multiplied. That is
  /// as far as the registers go.
  void load_ahead(const AttentionLoop& loop, const Statistics& statistics, std::map<ValueId, Expr>& known) {
    const auto is_sum = [&](ValueId id) { return task_.values[id].is<tile::Scores, tile::Reduce>(); };
    std::int64_t room = AttentionPlan::most_register_bytes(context_.compute_unit()) - plan_.accumulator_bytes;
    for (const ValueId id : dependencies(task_, loop.terms, is_sum)) {
      const Instruction& value = task_.values[id];
      if (!value.is<tile::Load>() || !value.operands.empty() || !value.axes.contains(Axis::m) ||
          !value.axes.contains(Axis::k))
        continue;
      room -= terms_.count * register_bytes(value.element);
      if (room < 0) return;
      const Expr array = known[id] = out_.array(register_type(value.element), numbered("ahead", id), {terms_.count});
      visit_terms(
          statistics, {}, [&](Emitter& values, const Term&) { keep(array, values.evaluate_in_all_lanes(id)); }, true);
    }
  }

  Expr like_scores(std::string_view name, ValueId id) {
    return out_.array(register_type(attention_.element), numbered(name, id), {terms_.count});
  }

  void keep(const Expr& array, const Expr& value) {
    for (std::int64_t lane = 0; lane < value.lanes(); ++lane)
      out_.assign(array[Accumulators::s() + lane], lane_of(value, lane));
  }

  void fold(ValueId id, const Expr& rows, const Expr& term) {
    const Expr total = rows[terms_.row_number];
    for (std::int64_t lane = 0; lane < term.lanes(); ++lane)
      out_.assign(total, context_.backend.combine(combiner(id), total, lane_of(term, lane)));
  }

  /// Takes the block into the running maximum, and scales the sums so far. Returns what to subtract in each row.
  Expr advance_maximum(const AttentionLoop& loop, const compiler::OnlineSoftmax& online, const Statistics& statistics,
                       std::map<ValueId, Expr>& known) {
    const ValueId maximum = online.maximum;
    const Expr peaks = per_row(maximum, "peak");
    const Expr logits = like_scores("logits", maximum);
    for_each_term(statistics, known, [&](Emitter&, const Term& term) {
      const Expr value = term(maximum);
      keep(logits, value);
      fold(maximum, peaks, value);
    });
    known[task_.values[maximum].operands[0]] = logits;
    reduce_across_peers(maximum, peaks);
    const Expr factors = per_row(maximum, "factor");
    {
      const auto r = out_.unrolled("r", own_.rows);
      const auto [shift, factor] = Rescaling::advance(context_, task_, online, sums_.at(maximum)[r], peaks[r]);
      out_.assign(peaks[r], shift);
      out_.assign(factors[r], factor);
      for (const ValueId id : loop.reductions) out_.assign(sums_.at(id)[r], factor, kir::Op::multiply);
    }
    for (const Matmul& output : loop.outputs) {
      const auto s = own_.for_each(out_, 1);
      out_.assign(sums_.at(output.id)[s], factors[own_.row_number], kir::Op::multiply);
    }
    return peaks;
  }

  /// Hands an array like the scores to the work-group, through local memory.
  StagedOperand stage_weights(const Expr& weights, bool follows_barrier) {
    const OperandLayout layout = mma_.layout({.outer = Axis::m, .fast = Axis::k});
    StagedOperand staged{
        out_.local_array(layout.element, weights->text + "_tile", plan_.weights_offset, layout.bytes()), layout};
    if (!follows_barrier) out_.barrier();  // the last weights have been read
    {
      const auto s = terms_.for_each(out_, terms_.lanes);
      const Expr row = out_.let(i32, "row", terms_.row);
      store_vector(out_, mma_, staged, row, out_.let(i32, "column", terms_.column),
                   Accumulators::vector(weights, terms_.lanes), true);
    }
    if (plan_.staging == Staging::block) {  // otherwise the other operand's barrier follows
      mma_.publish(out_, {});
      out_.barrier();
    }
    return staged;
  }

  /// It knows the finished reductions, for the work-item's row with this number.
  [[nodiscard]] Emitter emitter(const Expr& row_number, Vector vector) const {
    Emitter values(context_, task_, vector);
    for (const ValueId id : finished_) values.define(id, sums_.at(id)[row_number]);
    return values;
  }

  /// On tensor cores a mask costs a good part of the time, so the blocks that it leaves whole get code without it.
  void for_each_term(const Statistics& statistics, const std::map<ValueId, Expr>& known, const Visit& visit) {
    const Expr is_inside = task_.domain.k.divisible_by(tile_.k) ? true : var::k0() + tile_.k <= var::k_end();
    const Expr is_whole = task_.tiling.worker_items > 1 ? is_inside && is_unmasked(task_) : true;
    if (!is_whole.is(1)) {
      const auto whole = out_.when(is_whole);
      visit_terms(statistics, known, visit, false);
    }
    const auto masked = is_whole.is(1) ? Builder::Scope() : out_.otherwise();
    visit_terms(statistics, known, visit, true);
  }

  /// Past an edge, a work-item repeats the last position, and its terms count for nothing.
  void visit_terms(const Statistics& statistics, const std::map<ValueId, Expr>& known, const Visit& visit,
                   bool is_masked) {
    const Domain& domain = task_.domain;
    const std::int64_t lanes = terms_.lanes_for(domain.k);
    const auto s = terms_.for_each(out_, lanes);
    const Expr column = out_.let(i32, "column", terms_.column_for(lanes));
    const Expr k = var::k0() + column;
    out_.bind(var::m(), held_within(var::m0() + terms_.row, domain.m, tile_.m));
    out_.bind(var::k(), is_masked ? held_within(k, domain.k, tile_.k, lanes) : k);
    Emitter values = emitter(terms_.row_number, {Axis::k, lanes});
    statistics.define(values, terms_.row_number, column);
    for (const auto& [id, array] : known) values.define(id, Accumulators::vector(array, lanes));
    for (const auto& edge : {task_.band.ahead, task_.band.behind}) {
      if (edge && !is_masked) values.define(edge->condition, edge->holds_beyond ? 0 : 1);
    }
    visit(values, [&](ValueId id) {
      const Expr exists = !is_masked || domain.k.divisible_by(tile_.k) ? true : k < var::k_end();
      return out_.let(numbered("term", id), select(exists, broadcast(values.operand_of(id), lanes),
                                                   broadcast(combiner(id).identity(), lanes)));
    });
  }

  /// `sums` has an element for each of the work-item's rows.
  void reduce_across_peers(ValueId id, const Expr& sums) {
    const SubGroups sub_groups(context_, combiner(id), own_.peer_bits);
    {
      const auto r = out_.unrolled("r", own_.rows);
      sub_groups.reduce(sums[r]);
    }
    if (sub_groups.covered().is(own_.peers)) return;
    const auto block = out_.block();
    const Expr covered = declare_covered(out_, sub_groups);
    const auto rest = beyond_sub_groups(context_, covered, own_.peers);
    const Expr parts = context_.exchange_array(combiner(id).type(), plan_.weights_offset, 0);
    out_.barrier();
    for_each_row(out_, own_,
                 [&](const Expr& r, const Expr& row) { out_.assign(parts[own_.peer * tile_.m + row], sums[r]); });
    out_.barrier();
    for_each_row(out_, own_, [&](const Expr& r, const Expr& row) {
      out_.assign(sums[r], parts[row]);
      for_other_peers(out_, {1, own_.peers}, covered,
                      [&](const Expr& peer) { combiner(id).accumulate(out_, sums[r], parts[peer * tile_.m + row]); });
    });
    out_.barrier();
  }

  void lower_epilogue() {
    const Domain& domain = task_.domain;
    const Expr row_exists = in_bounds(Axis::m, domain.m, tile_.m);
    await_all_copies();  // in case the mask has left no block
    if (!attention_.for_each_row.empty()) {
      for_each_row(out_, own_, [&](const Expr& r, const Expr& row) {
        out_.bind(var::m(), var::m0() + row);
        const auto first = out_.when(eq(own_.peer, 0) && row_exists);
        emitter(r, {}).perform(attention_.for_each_row);
      });
    }
    if (attention_.for_each_result.empty()) return;
    const std::int64_t lanes = own_.lanes_for(domain.n);
    const auto s = own_.for_each(out_, lanes);
    out_.bind(var::m(), var::m0() + own_.row);
    out_.bind(var::n(), own_.column_for(lanes));
    const auto inside = out_.when(row_exists && in_bounds(Axis::n, domain.n, tile_.n));
    Emitter values = emitter(own_.row_number, {Axis::n, lanes});
    for (const Matmul& output : attention_.outputs)
      values.define(output.id, Accumulators::vector(sums_.at(output.id), lanes));
    values.perform(attention_.for_each_result);
  }

  const AttentionPlan& plan_;
  const Mma& mma_;
  Attention attention_;
  Block tile_;
  Accumulators own_;    ///< Of an output.
  Accumulators terms_;  ///< Of a block's scores.
  std::map<ValueId, const AttentionPlan::Product*> products_;
  UnmaskedRange range_;
  Expr ring_;
  Expr stage_;
  std::map<ValueId, StagedOperand> stationary_;
  std::map<ValueId, Expr> sums_;  ///< Those of an output, or one for each row of a reduction.
  std::vector<ValueId> finished_;
  bool copies_async_ = false;  ///< Whether any such copy has been started.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
