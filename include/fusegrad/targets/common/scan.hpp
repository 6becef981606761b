// The one loop of a task with a running sum. A reduction group takes a chunk of K at a time, one position each.
#pragma once

#include <fusegrad/targets/common/radix_rank.hpp>
#include <fusegrad/targets/common/sub_groups.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// Turns each worker's `prefix` into the sum up to and including its own, and returns the sum of the group.
inline Expr scan_across(Context& context, Combiner add, const Expr& prefix, const Block& workers, const Expr& worker) {
  Builder& out = context.out;
  if (workers.k == 1) return out.let("chunk", prefix);
  Expr chunk = out.var(prefix.type(), "chunk", prefix);
  const auto own = out.block();
  const SubGroups sub_groups(context, add, bits_of({workers.n, workers.k}));
  sub_groups.scan(prefix, chunk);
  const Expr covered = declare_covered(out, sub_groups);
  if (covered.is(workers.k)) return chunk;
  const auto rest = beyond_sub_groups(context, covered, workers.k);
  const Expr item = var::item();
  const Expr sums = context.exchange_array(
      prefix.type(), 0, workers.m * workers.n * workers.k * prefix.lanes() * register_bytes(add.element));
  out.assign(sums[item], chunk);
  out.barrier();
  {
    const Expr distance = variable(i32, "distance");
    const auto rounds = out.loop({distance, covered, distance < workers.k, 2, kir::Op::multiply});
    {
      const auto has_earlier = out.when(worker >= distance);
      const Expr earlier = out.let(prefix.type(), "earlier", sums[item - distance * workers.n]);
      for (const Expr& sum : {prefix, chunk}) out.assign(sum, add(earlier, sum));
    }
    out.barrier();
    out.assign(sums[item], chunk);
    out.barrier();
  }
  out.assign(chunk, sums[item | ((workers.k - 1) * workers.n)]);
  out.barrier();
  return chunk;
}

inline void lower_scan(Emitter& emitter, const ReductionGroup& group) {
  const Task& task = emitter.task();
  Builder& out = emitter.context().out;
  const ReductionLoop& loop = task.loops.at(0);
  const ValueId id = *std::ranges::find_if(loop, [&](ValueId effect) { return task.values[effect].is<tile::Scan>(); });
  if (is_radix_rank(task.values[id])) {
    RadixRankLowering(emitter, group).lower(id);
    return;
  }
  const Combiner add = Combiner::of(task.values[id]);
  const Type type = add.type(emitter.vector().width);
  const bool is_alone = task.tiling.workers.k == 1;

  emitter.hoist(loop);
  const Expr total = out.var(type, "total", 0);
  const Expr error = add.loses_digits() ? out.var(type, "error", 0) : Expr();
  const auto first = out.loop(var::k0(), var::k_begin(), var::k_end(), task.tiling.workers.k);
  out.bind(var::k(), is_alone ? Expr(first) : least(first + group.worker, var::k_end() - 1));
  Emitter inner = emitter.nested(emitter.vector());
  const Expr prefix = out.var(type, "prefix", inner.operand_of(id));
  const Expr chunk = scan_across(emitter.context(), add, prefix, task.tiling.workers, group.worker);
  inner.define(id, out.let("running", add(total, error ? prefix + error : prefix)));
  inner.perform(loop, group.is_live && (is_alone ? true : first + group.worker < var::k_end()));
  if (!error) {
    add.accumulate(out, total, chunk);
    return;
  }
  const Expr term = out.let("term", chunk + error);
  const Expr next = out.let("next", total + term);
  out.assign(error, rounding_error(total, term, next));
  out.assign(total, next);
}

/// All that a pointwise, reduction or scan task does at one position of M and N.
inline void lower_at_position(Context& context, const Task& task, Vector vector, const ReductionGroup& group = {}) {
  Emitter emitter(context, task, vector);
  ReductionLowering reduction(emitter, group);
  task.domain.schedule == Schedule::scan ? lower_scan(emitter, group) : reduction.lower_loops();
  reduction.lower_epilogue();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
