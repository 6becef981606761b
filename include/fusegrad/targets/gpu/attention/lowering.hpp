// Attention on a GPU, over any MMA. The stationary operands stay in local memory, and the others take turns in two
// stages: one is on its way while the other is multiplied. Scores stay in registers until they become the left operand
// of the output's matmul.
#pragma once

#include <fusegrad/targets/common/attention.hpp>
#include <fusegrad/targets/gpu/attention/plan.hpp>
#include <fusegrad/targets/gpu/tile_loader.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class AttentionLowering : TaskLowering {
 public:
  AttentionLowering(Context& context, const Task& task, const AttentionPlan& plan)
      : TaskLowering(context, task),
        plan_(plan),
        attention_(task),
        tile_(task.tiling.tile),
        own_(plan.output->accumulators()) {}

  void lower() {
    context_.function.local_alignment = std::max(context_.function.local_alignment, plan_.output->alignment());
    plan_.output->declare_position(out_);
    range_ = UnmaskedRange::declare(out_, task_);
    ring_ = out_.local_array(kir::u8, "ring", plan_.ring_offset, plan_.bytes - plan_.ring_offset);
    stage_ = out_.var(i32, "stage", 0);
    load_stationary();
    for (const AttentionLoop& loop : attention_.loops) lower_loop(loop);
    lower_epilogue();
  }

 private:
  struct Scores {
    const Mma* mma = nullptr;
    StagedOperand stationary{};
    Expr sums{};
  };

  [[nodiscard]] TileLoader loader_for(const ScoreMatmul& matmul, const Operand& operand) const {
    const Mma& mma = *scores_.at(matmul.id).mma;
    return {context_, task_, mma, operand, in_bounds(Axis::n, operand.inner_extent, mma.tile().k)};
  }

  /// The barrier of the first block serves these too.
  void load_stationary() {
    std::vector<TileLoader> loaders;
    for (const ScoreMatmul& matmul : attention_.scores) {
      const std::size_t number = loaders.size();
      Scores& scores = scores_[matmul.id] = {plan_.scores[number].get()};
      TileLoader& loader = loaders.emplace_back(loader_for(matmul, matmul.stationary));
      const OperandLayout& layout = loader.layout();
      scores.stationary = {
          out_.local_array(layout.element, matmul.stationary.name, plan_.stationary_offsets[number], layout.bytes()),
          layout};
      loader.declare_registers();
      loader.fetch(var::m0(), 0, scores.stationary.array);
      copies_async_ = copies_async_ || loader.is_async();
    }
    for (std::size_t i = 0; i < loaders.size(); ++i)
      loaders[i].store(scores_.at(attention_.scores[i].id).stationary.array);
  }

  [[nodiscard]] Expr stage_for(const TileLoader& loader) const {
    return pointer_to(loader.layout().element, ring_ + stage_ * plan_.stage_bytes);
  }

  void fetch(const TileLoader& loader, const Expr& k) {
    const auto more = out_.when(k < range_.end);
    loader.operand().outer == Axis::k ? loader.fetch(k, 0, stage_for(loader))
                                      : loader.fetch(var::n0(), k, stage_for(loader));
  }

  void await_all_copies() {
    if (!copies_async_) return;
    commit_copies(out_);
    await_copies(out_, 0);
  }

  /// Makes operand number `turn` of the block ready, and starts to load the next.
  StagedOperand take_turn(std::span<const TileLoader> loaders, std::size_t turn) {
    const TileLoader& loader = loaders[turn];
    StagedOperand staged{out_.let(loader.operand().name, stage_for(loader)), loader.layout()};
    loader.store(staged.array);
    await_all_copies();
    plan_.output->publish(out_, sums_);
    out_.barrier();
    out_.assign(stage_, 1, kir::Op::bit_xor);
    turn + 1 < loaders.size() ? fetch(loaders[turn + 1], var::k0()) : fetch(loaders[0], var::k0() + tile_.k);
    return staged;
  }

  void lower_loop(const AttentionLoop& loop) {
    std::vector<TileLoader> loaders;
    loaders.reserve(loop.scores.size() + 1);
    for (const ScoreMatmul& matmul : loop.scores) loaders.push_back(loader_for(matmul, matmul.streamed));
    if (loop.output) {
      loaders.emplace_back(context_, task_, *plan_.output, loop.output->rhs,
                           in_bounds(Axis::k, task_.domain.k, tile_.k));
      sums_ = plan_.output->declare_sums(out_, loop.output->element, "sum");
    }
    for (const ValueId id : loop.reductions) {
      reductions_[id] = out_.array(combiner(id).type(), numbered("acc", id), {own_.rows});
      const auto r = out_.unrolled("r", own_.rows);
      out_.assign(reductions_[id][r], combiner(id).identity());
    }
    copies_async_ = copies_async_ || std::ranges::any_of(loaders, &TileLoader::is_async);
    {
      const auto block = out_.block();
      for (TileLoader& loader : loaders) loader.declare_registers();
      if (!loaders.empty()) fetch(loaders[0], range_.begin);
      const auto k0 = out_.loop(var::k0(), range_.begin, range_.end, tile_.k, Unroll::once);
      lower_block(loop, loaders);
    }
    for (const ValueId id : loop.reductions) reduce_across_peers(id);
  }

  void lower_block(const AttentionLoop& loop, std::span<const TileLoader> loaders) {
    for (std::size_t turn = 0; const ScoreMatmul& matmul : loop.scores) {
      auto& [mma, stationary, sums] = scores_.at(matmul.id);
      const StagedOperand streamed = take_turn(loaders, turn++);
      sums = mma->declare_sums(out_, attention_.element, numbered("scores", matmul.id));
      mma->multiply(out_, stationary, streamed, sums);
    }
    if (!loop.output) {
      lower_terms(loop, {});
      return;
    }
    if (loop.scores.empty()) out_.barrier();  // the last block's weights have been read
    const OperandLayout layout = plan_.output->layout({.outer = Axis::m, .fast = Axis::k});
    const StagedOperand weights{out_.local_array(layout.element, "weights", plan_.weights_offset, layout.bytes()),
                                layout};
    lower_terms(loop, weights);
    plan_.output->multiply(out_, weights, take_turn(loaders, loop.scores.size()), sums_);
  }

  /// It knows the finished reductions, for the work-item's row with this number.
  [[nodiscard]] Emitter emitter(const Expr& row_number, Vector vector) const {
    Emitter values(context_, task_, vector);
    for (const ValueId id : finished_) values.define(id, reductions_.at(id)[row_number]);
    return values;
  }

  /// Past an edge, a work-item repeats the last position, and its terms count for nothing.
  void lower_terms(const AttentionLoop& loop, const StagedOperand& weights) {
    const Domain& domain = task_.domain;
    const Accumulators scores = plan_.scores[0]->accumulators();
    const std::int64_t lanes = scores.lanes_for(domain.k);
    const bool is_whole = domain.k.divisible_by(tile_.k);
    const auto s = scores.for_each(out_, lanes);
    const Expr row = out_.let(i32, "row", scores.row);
    const Expr column = out_.let(i32, "column", scores.column_for(lanes));
    out_.bind(var::m(),
              domain.m.divisible_by(tile_.m) ? var::m0() + row : least(var::m0() + row, targets::lower(domain.m) - 1));
    out_.bind(var::k(), is_whole ? var::k0() + column : least(var::k0() + column, var::k_end() - lanes));
    Emitter values = emitter(scores.row_number, {Axis::k, lanes});
    for (const ScoreMatmul& matmul : loop.scores)
      values.define(matmul.id, Accumulators::vector(scores_.at(matmul.id).sums, lanes));
    const auto term_of = [&](ValueId id) {
      const Expr exists = is_whole ? true : var::k0() + column < var::k_end();
      return out_.let(numbered("term", id), select(exists, broadcast(values.operand_of(id), lanes),
                                                   broadcast(combiner(id).identity(), lanes)));
    };
    for (const ValueId id : loop.reductions) {
      const Expr term = term_of(id);
      for (std::int64_t lane = 0; lane < lanes; ++lane)
        combiner(id).accumulate(out_, reductions_.at(id)[scores.row_number], lane_of(term, lane));
    }
    if (loop.output) store_vector(out_, *plan_.output, weights, row, column, term_of(loop.output->id), true);
  }

  /// `body` gets the number of each of this work-item's rows, and its place in the tile.
  void for_each_row(const std::function<void(const Expr& r, const Expr& row)>& body) {
    const auto r = out_.unrolled(Accumulators::r()->text, own_.rows);
    out_.bind(Accumulators::s(), own_.first_in_row);
    body(r, out_.let(i32, "row", own_.row));
  }

  void reduce_across_peers(ValueId id) {
    const Expr& sums = reductions_.at(id);
    const auto block = out_.block();
    const Expr parts = context_.exchange_array(combiner(id).type(), plan_.weights_offset, 0);
    out_.barrier();
    for_each_row([&](const Expr& r, const Expr& row) { out_.assign(parts[own_.peer * tile_.m + row], sums[r]); });
    out_.barrier();
    for_each_row([&](const Expr& r, const Expr& row) {
      out_.assign(sums[r], parts[row]);
      const auto peer = out_.unrolled("peer", own_.peers - 1);
      combiner(id).accumulate(out_, sums[r], parts[(peer + 1) * tile_.m + row]);
    });
    out_.barrier();
    finished_.push_back(id);
  }

  void lower_epilogue() {
    const Domain& domain = task_.domain;
    const Expr row_exists = in_bounds(Axis::m, domain.m, tile_.m);
    await_all_copies();  // in case the mask has left no block
    if (!attention_.for_each_row.empty()) {
      for_each_row([&](const Expr& r, const Expr& row) {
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
    if (attention_.output) values.define(attention_.output->id, Accumulators::vector(sums_, lanes));
    values.perform(attention_.for_each_result);
  }

  const AttentionPlan& plan_;
  Attention attention_;
  Block tile_;
  Accumulators own_;  ///< Of the output.
  UnmaskedRange range_;
  Expr ring_;
  Expr stage_;
  Expr sums_;
  std::map<ValueId, Scores> scores_;
  std::map<ValueId, Expr> reductions_;  ///< An element for each of the work-item's rows.
  std::vector<ValueId> finished_;
  bool copies_async_ = false;  ///< Whether any such copy has been started.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
