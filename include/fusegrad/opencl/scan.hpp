// The one pass of a task with a running sum. A crew takes a stretch of the depth at a time, one position each.
#pragma once

#include <fusegrad/opencl/passes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// Turns each worker's `prefix` into the sum up to and including its own, and declares the crew's sum as `stretch`.
inline void scan_crew(KernelText& kernel, const Operand& prefix, const Block& workers, const Crew& crew) {
  Writer& out = kernel.out;
  const std::string type = type_of(prefix.element, prefix.width);
  if (workers.k == 1) {
    out.line("const {} stretch = prefix;", type);
    return;
  }
  kernel.declare_shares(type, 0, workers.m * workers.n * workers.k * prefix.width * register_bytes(prefix.element));
  out.line("shares[item] = prefix;");
  out.barrier();
  {
    const auto rounds = out.open("for (int reach = 1; reach < {}; reach *= 2)", workers.k);
    const Operand earlier{fmt::format("shares[item - reach * {}]", workers.n), prefix.element, prefix.width};
    out.line("if ({} >= reach) prefix = {};", crew.worker, fold(ir::Reduction::sum, earlier, prefix));
    out.barrier();
    out.line("shares[item] = prefix;");
    out.barrier();
  }
  out.line("const {} stretch = shares[item | {}];", type, (workers.k - 1) * workers.n);
  out.barrier();
}

inline void write_scan(Scope& scope, const Crew& crew) {
  const Task& task = scope.task();
  Writer& out = scope.kernel().out;
  const compiler::ReductionLoop& pass = task.loops.at(0);
  const ValueId id = *std::ranges::find_if(pass, [&](ValueId effect) { return task.values[effect].is<tile::Scan>(); });
  const auto variable = [&](std::string name) {
    return Operand{std::move(name), task.values[id].element, scope.run().width};
  };
  const Operand total = variable("total");
  const std::string type = type_of(total.element, total.width);
  const bool alone = task.tiling.workers.k == 1;
  const bool real = is_real(total.element);

  scope.hoist(pass);
  out.line("{} total = 0{};", type, real ? ", lost = 0" : "");  // what rounding has dropped, as in Kahan's summation
  const auto loop = out.open("for (Index first = depth_begin; first < depth_end; first += {})", task.tiling.workers.k);
  out.line("const Index depth = {};", alone ? "first" : fmt::format("least(first + {}, depth_end - 1)", crew.worker));
  Scope inner = scope.nested(scope.run());
  const Operand term = inner.evaluate(task.values[id].operands[0]);
  out.line("{} prefix = {};", type, term.code);
  scan_crew(scope.kernel(), variable("prefix"), task.tiling.workers, crew);
  out.line("const {} running = {};", type,
           fold(ir::Reduction::sum, total, variable(real ? "(prefix + lost)" : "prefix")));
  inner.define(id, variable("running"));
  inner.perform(pass, both(crew.live, alone ? "" : fmt::format("first + {} < depth_end", crew.worker)));
  if (real) {
    out.line("const {} term = stretch + lost, next = total + term;", type);
    out.line("lost = isfinite(next) ? term - (next - total) : ({})0;", type);
  }
  out.line("total = {};", real ? "next" : fold(ir::Reduction::sum, total, variable("stretch")));
}

/// All that a map or row task does at one position of its rows and columns.
inline void write_sweep(Scope& scope, const Crew& crew) {
  PassWriter passes(scope, crew);
  if (scope.task().domain.schedule == Schedule::scan) {
    write_scan(scope, crew);
  } else {
    passes.hold();
    for (const compiler::ReductionLoop& pass : scope.task().loops) passes.write(pass);
  }
  passes.finish();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
