// The loops along K of a reduction task. Targets differ only in how many workers share a row, and in how those combine
// their results.
#pragma once

#include <fusegrad/targets/common/row_cache.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// A work-item's place among those that share a result.
struct ReductionGroup {
  Expr worker = 0;
  Expr is_live = true;  ///< Whether the result exists: a tile may hang over the edge.
};

/// The array in which a work-item sums its columns of a `BatchSum`, with a vector for each cached step.
inline Expr column_sums(const Task& task, ValueId id) {
  return variable(register_type(task.values[id].element, task.tiling.vector).pointer(Space::thread),
                  numbered("column_sums", id));
}

class ReductionLowering {
 public:
  ReductionLowering(Emitter& emitter, ReductionGroup group)
      : emitter_(emitter),
        context_(emitter.context()),
        out_(context_.out),
        task_(emitter.task()),
        tiling_(task_.tiling),
        group_(std::move(group)) {}

  void lower_loops() {
    cache_row();
    for (const ReductionLoop& loop : task_.loops) lower_loop(loop);
  }

  void lower_epilogue() {
    emitter_.prepare(task_.epilogue);
    wait_for_readers(task_.epilogue);
    emitter_.perform(task_.epilogue, tiling_.workers.k == 1 ? group_.is_live : eq(group_.worker, 0) && group_.is_live);
  }

 private:
  /// A float sum loses digits in step with its length, so long ones add blocks of this many terms to a compensated
  /// total.
  static constexpr std::int64_t block_steps = 128;

  struct Accumulator {
    ValueId id;
    Combiner combiner;
    Expr whole;  ///< Over whole vectors.
    Expr tail;   ///< Over the tail, if there is one.
    bool is_blocked;
  };

  /// An array of registers that keeps a value for each step along K, from one loop to the next.
  struct Cache {
    Expr array;
    ValueId value;
  };

  [[nodiscard]] bool is_reduction(ValueId id) const { return task_.values[id].is<tile::Reduce>(); }

  [[nodiscard]] VectorLoop along_k() const {
    const Vector vector{Axis::k, fast_axis(task_.domain) == Axis::k ? tiling_.vector : 1};
    VectorLoop range = VectorLoop::serial(vector, task_.domain.k, var::k_begin(), var::k_end());
    // The corners of a cell and the taps of a small window then have constant positions.
    const std::int64_t most_taps = context_.is_serial() ? 9 : 2048 / std::ssize(task_.values);
    if (vector.width == 1 && task_.domain.k.at_most(std::min<std::int64_t>(most_taps, 49)) && task_.domain.splits == 1)
      range.unroll = Unroll::fully;
    if (context_.is_serial()) return range;
    range.tail = 1;
    range.workers = tiling_.workers.k;
    range.worker = group_.worker;
    // Unrolling keeps several loads in flight, as far as the registers go.
    if (task_.jam > 1 && range.unroll != Unroll::fully) {
      range.unroll = Unroll::once;
    } else if (range.workers > 1) {
      const std::int64_t sums = std::ranges::count_if(task_.values, &Instruction::is<tile::Reduce>);
      const bool is_crowded = std::ssize(task_.values) * tiling_.vector > context_.item_registers() ||
                              3 * sums * tiling_.vector > context_.compute_unit().sum_registers;
      range.unroll = kir::unroll_by(is_crowded ? 2 : 4);
    }
    return range;
  }

  /// Inside a loop, vectors run along K, or else as they do outside it.
  [[nodiscard]] Emitter nested(Vector vector) const {
    return emitter_.nested(along_k().vector.width == 1 ? emitter_.vector() : vector);
  }

  [[nodiscard]] Expr cached_position(const Expr& step, const Expr& worker) const {
    return step * tiling_.tile.k + worker * along_k().vector.width;
  }

  /// Beside a long row there is no room for its positions, which a driver would keep from one loop to the next.
  [[nodiscard]] Expr worker_for(const ReductionLoop& loop) {
    if (tiling_.cached_steps * tiling_.vector <= context_.item_registers() / 4 || tiling_.workers.k == 1)
      return group_.worker;
    return out_.let(numbered("worker_in", loop[0]), context_.backend.opaque(group_.worker) & (tiling_.workers.k - 1));
  }

  /// Loads the row, and all else that can be, before anything waits. Steps past the end repeat the last vector.
  void cache_row() {
    if (tiling_.local_steps > 0) local_cache_.emplace(task_, along_k()).fill(emitter_);
    if (tiling_.cached_steps == 0) return;
    for (ValueId id = 0; id < task_.values.size(); ++id) {
      const Instruction& value = task_.values[id];
      if (value.is<tile::Load>() && !value.axes.contains(Axis::k) &&
          std::ranges::none_of(dependencies(task_, std::array{id}), [&](ValueId x) { return is_reduction(x); }))
        emitter_.evaluate(id);
    }
    const Vector vector = along_k().vector;
    for (const ValueId id : task_.cached_loads()) {
      const Type type = register_type(task_.values[id].element, tiling_.vector);
      caches_.push_back({out_.array(type, numbered("cached", id), {tiling_.cached_steps}), id});
    }
    const auto step = out_.unrolled("step", tiling_.cached_steps);
    out_.bind(var::k(), least(cached_position(step, group_.worker), var::k_end() - vector.width));
    Emitter inner = nested(vector);
    for (const Cache& cache : caches_) out_.assign(cache.array[step], inner.evaluate_in_all_lanes(cache.value));
  }

  void lower_loop(const ReductionLoop& loop) {
    const VectorLoop range = along_k();
    const std::int64_t block = block_steps * range.workers * range.vector.width;
    const bool is_long = !task_.domain.k.at_most(2 * block * task_.domain.splits);
    const std::int64_t lanes = std::max(range.vector.width, emitter_.vector().width);
    emitter_.hoist(loop);
    std::vector<Accumulator> sums;
    for (const ValueId id : loop) {
      if (!is_reduction(id)) continue;
      const Combiner combiner = Combiner::of(task_.values[id]);
      sums.push_back(
          {id, combiner, out_.var(combiner.type(lanes), numbered("acc", id), combiner.identity()),
           range.is_whole ? Expr() : out_.var(combiner.type(range.tail), numbered("tail", id), combiner.identity()),
           is_long && combiner.loses_digits()});
    }
    {
      // A group past the edge repeats the last row, and must not read its state while the row's own group replaces it.
      const auto inside = out_.when(wait_for_readers(loop) ? group_.is_live : true);
      std::ranges::any_of(sums, &Accumulator::is_blocked) ? walk_in_blocks(range, block, loop, sums)
                                                          : walk(range, loop, sums);
    }
    for (const auto& [id, combiner, whole, tail, is_blocked] : sums) {
      const Expr result = range.vector.width > 1 ? combiner.across_lanes(out_, whole) : whole;
      if (tail) combiner.accumulate(out_, result, combiner.across_lanes(out_, tail));
      if (range.workers > 1)
        context_.backend.all_reduce(context_, combiner, result, {tiling_.workers.n, range.workers});
      emitter_.define(id, result);
    }
  }

  /// Others in the work-group may have read a tensor that these effects replace. Returns whether there is one.
  bool wait_for_readers(std::span<const ValueId> effects) {
    const auto updates = [&](ValueId id) { return task_.values[id].updates_state() || task_.values[id].is_in_place(); };
    if (tiling_.workers.k == 1 || std::ranges::none_of(effects, updates)) return false;
    out_.barrier(Space::global);
    return true;
  }

  /// Loops over registers and over the taps of a block are bound by their arithmetic, so there a product goes into its
  /// sum as a multiply-add.
  [[nodiscard]] Expr with_term(Emitter& values, ValueId sum, const Expr& total) const {
    const Combiner combiner = Combiner::of(task_.values[sum]);
    const bool is_busy = tiling_.cached_steps > 0 || (task_.jam > 1 && task_.domain.k.at_most(block_steps));
    return is_busy && combiner.loses_digits() ? with_products(values, task_.values[sum].operands[0], total)
                                              : context_.backend.combine(combiner, total, values.operand_of(sum));
  }

  [[nodiscard]] Expr with_products(Emitter& values, ValueId id, const Expr& total) const {
    const Instruction& term = task_.values[id];
    const bool is_chain = term.is<tile::Map>() && term.as<tile::Map>()->function == compiler::multiply_add();
    if (!is_chain && !applies(term, ir::Arithmetic::multiply)) return total + values.evaluate(id);
    const Expr earlier =
        is_chain ? out_.let(numbered("with", term.operands[2]), with_products(values, term.operands[2], total)) : total;
    const Expr first = broadcast(values.evaluate(term.operands[0]), total.lanes());
    return multiply_add(first, broadcast(values.evaluate(term.operands[1]), total.lanes()), earlier);
  }

  /// One step of the loop, over a whole vector or else over the tail.
  void visit(Emitter& inner, const ReductionLoop& loop, std::span<const Accumulator> sums, bool is_whole = true) {
    std::vector<ValueId> effects = loop;  // the terms of a block are left to `with_term`
    if (task_.jam > 1) std::erase_if(effects, [&](ValueId id) { return is_reduction(id); });
    inner.perform(effects, group_.is_live);
    for (const Accumulator& sum : sums) {
      const Expr& total = is_whole ? sum.whole : sum.tail;
      out_.assign(total, with_term(inner, sum.id, total));
    }
  }

  /// The steps that registers keep, which end at `reach`.
  void walk_registers(Vector vector, std::int64_t reach, const ReductionLoop& loop, std::span<const Accumulator> sums) {
    const Expr worker = worker_for(loop);
    const auto step = out_.unrolled("step", tiling_.cached_steps);
    const Expr k = out_.bind(var::k(), cached_position(step, worker));
    const auto inside = out_.when(reach > task_.domain.k.factor() ? k < var::k_end() : true);
    Emitter inner = nested(vector);
    for (const Cache& cache : caches_) inner.define(cache.value, cache.array[step]);
    visit(inner, loop, sums);
    for (const ValueId id : loop) {
      if (!task_.values[id].is<tile::BatchSum>()) continue;
      const Expr total = column_sums(task_, id)[step];
      const Expr next = with_term(inner, id, total);
      const auto live = out_.when(group_.is_live);
      out_.assign(total, next);
    }
    for (Cache& cache : caches_) {
      if (const std::optional<ValueId> next = successor_of(cache.value, loop))
        out_.assign(cache.array[step], inner.evaluate_in_all_lanes(cache.value = *next));
    }
  }

  void walk(VectorLoop range, const ReductionLoop& loop, std::span<const Accumulator> sums) {
    if (const std::int64_t reach = tiling_.cached_steps * tiling_.tile.k; reach > 0) {
      walk_registers(range.vector, reach, loop, sums);
      range.begin = reach;
    }
    if (local_cache_) {
      if (&loop == task_.loops.data()) context_.backend.await_copies(out_);
      local_cache_->range().emit(out_, [&](Vector vector) {
        Emitter inner = nested(vector);
        local_cache_->define(inner);
        visit(inner, loop, sums);
      });
      range.begin = local_cache_->range().end;
    }
    const std::int64_t kept = (tiling_.cached_steps + tiling_.local_steps) * tiling_.tile.k;
    if (kept > 0 && task_.domain.k.at_most(kept)) return;
    range.emit(out_, [&](Vector vector) {
      Emitter inner = nested(vector);
      if (vector.width == range.vector.width) prefetch(loop, vector);
      visit(inner, loop, sums, vector.width == range.vector.width);
    });
  }

  /// Each block starts from the rounding error of the last.
  void walk_in_blocks(VectorLoop range, std::int64_t block, const ReductionLoop& loop,
                      std::span<const Accumulator> sums) {
    std::vector<std::pair<Expr, Expr>> totals;  // each with its accumulator
    for (const Accumulator& sum : sums) {
      if (sum.is_blocked) totals.emplace_back(out_.var(sum.whole.type(), numbered("total", sum.id), 0), sum.whole);
    }
    {
      const auto begin = out_.loop(variable(idx, "block"), var::k_begin(), var::k_end(), block);
      range.begin = begin;
      range.end = out_.let("block_end", least(begin + block, var::k_end()));
      walk(range, loop, sums);
      for (const auto& [total, sum] : totals) {
        const Expr next = out_.let("next_" + total->text, total + sum);
        out_.assign(sum, rounding_error(total, sum, next));
        out_.assign(total, next);
      }
    }
    for (const auto& [total, sum] : totals) out_.add_to(sum, total);
  }

  [[nodiscard]] std::span<const ReductionLoop> loops_after(const ReductionLoop& loop) const {
    return {&loop + 1, task_.loops.data() + task_.loops.size()};
  }

  /// What the effects of some loops need, not looking behind reductions or `known`.
  [[nodiscard]] std::vector<ValueId> needed_by(std::span<const ReductionLoop> loops,
                                               std::optional<ValueId> known = {}) const {
    std::vector<ValueId> roots;
    for (const ReductionLoop& loop : loops) {
      for (const ValueId id : loop)
        roots.insert(roots.end(), task_.values[id].operands.begin(), task_.values[id].operands.end());
    }
    return dependencies(task_, roots, [&](ValueId id) { return id == known || is_reduction(id); });
  }

  /// A costly value of this loop through which alone the later ones need `cached`, and which can take its registers.
  [[nodiscard]] std::optional<ValueId> successor_of(ValueId cached, const ReductionLoop& loop) const {
    if (!std::ranges::binary_search(needed_by(loops_after(loop)), cached)) return std::nullopt;
    for (const ValueId id : needed_by({&loop, 1})) {
      const auto* map = task_.values[id].as<tile::Map>();
      if (map == nullptr || map->function->cheap || std::ranges::count(caches_, id, &Cache::value) > 0 ||
          task_.values[id].element != task_.values[cached].element)
        continue;
      if (!std::ranges::binary_search(needed_by(loops_after(loop), id), cached)) return id;
    }
    return std::nullopt;
  }

  /// On a CPU the second loop finds its row in the cache, so meanwhile the next row and the results' places can come.
  void prefetch(const ReductionLoop& loop, Vector vector) {
    if (!context_.is_serial() || &loop != task_.loops.data() + 1 || vector.width == 1) return;
    const auto ask_for = [&](const Instruction& access) {
      if (stride_of(*access.index(), vector) == Stride::contiguous)
        context_.prefetch(address(context_.buffer(access.tensor()), lower(*access.index())));
    };
    for (const ReductionLoop& later : loops_after(loop)) {
      for (const ValueId id : later) {
        if (task_.values[id].is<tile::Store>() && task_.values[id].operands.size() == 1) ask_for(task_.values[id]);
      }
    }
    if (task_.domain.m == 1) return;
    const Expr next =
        out_.let("m_next", least(var::m() + (tiling_.tile.m == 1 ? var::groups() : 1), lower(task_.domain.m) - 1));
    const auto block = out_.block();
    out_.bind(var::m(), next);
    for (const ValueId id : task_.cached_loads()) ask_for(task_.values[id]);
  }

  Emitter& emitter_;
  Context& context_;
  Builder& out_;
  const Task& task_;
  const Tiling& tiling_;
  ReductionGroup group_;
  std::vector<Cache> caches_;
  std::optional<LocalRowCache> local_cache_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
