// The loops along the depth of a row task, for every target: targets differ only in how many workers share a row and
// in how those combine their results.
#pragma once

#include <functional>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/opencl/backend.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// One worker's share of [begin, end): every `workers`-th run, starting with number `worker`.
struct Walk {
  Run run;
  std::string begin;
  std::string end;
  bool whole_runs = true;  ///< Otherwise single positions follow the last whole run.
  std::int64_t workers = 1;
  std::string worker{};
};

/// Calls `body` inside a loop over the runs, and again inside one over the positions left.
inline void walk(Writer& out, const Walk& w, const std::function<void(Run)>& body) {
  const auto loop = [&](const std::string& from, Run run, std::int64_t slack) {
    const std::string first = w.workers == 1 ? from : from + " + " + times(w.worker, run.width);
    if (w.workers > 1) out.line("#pragma unroll 4");  // keeps several loads in flight
    const auto braces = out.open("for (Index {0} = {1}; {0} < {2}{3}; {0} += {4})", name_of(run.axis), first, w.end,
                                 slack == 0 ? "" : fmt::format(" - {}", slack), w.workers * run.width);
    body(run);
  };
  const bool rest = !w.whole_runs && w.run.width > 1;
  loop(w.begin, w.run, rest ? w.run.width - 1 : 0);
  if (rest) loop(fmt::format("({} & ~{})", w.end, w.run.width - 1), {w.run.axis, 1}, 0);
}

inline std::string fold(ir::Reduction kind, const Operand& a, const Operand& b) {
  return spell_map(*ir::definition_of(kind), std::array{a, b});
}

/// The workers that share a result.
struct Crew {
  std::string worker{};  ///< This one's number.
  std::string live{};    ///< Whether the result exists: a tile may hang over the edge.
  /// Leaves in each worker's variable the reduction over all of them.
  std::function<void(ir::Reduction, const Operand&)> combine{};
};

class PassWriter {
 public:
  PassWriter(Scope& scope, Crew crew)
      : scope_(&scope), out_(&scope.kernel().out), task_(&scope.task()), crew_(std::move(crew)) {}

  void write(const compiler::Pass& pass) {
    const Walk range = along_depth();
    const std::int64_t block = block_steps * range.workers * range.run.width;
    const bool is_long = !task_->domain.depth.at_most(2 * block * task_->domain.parts);
    std::vector<Accumulator> sums;
    scope_->hoist(pass);
    for (const ValueId id : pass) {
      const auto* reduce = task_->values[id].as<tile::Reduce>();
      if (reduce == nullptr) continue;
      const ElementType element = task_->values[id].element;
      sums.push_back({id,
                      reduce->kind,
                      {fmt::format("acc{}", id), element, std::max(range.run.width, scope_->run().width)},
                      {fmt::format("rest{}", id), element, 1},
                      is_long && reduce->kind == ir::Reduction::sum && is_real(element)});
      declare(sums.back().runs, reduce->kind);
      if (!range.whole_runs) declare(sums.back().rest, reduce->kind);
    }

    if (std::ranges::any_of(sums, &Accumulator::blocked)) {
      walk_in_blocks(range, block, pass, sums);
    } else {
      walk_through(range, pass, sums);
    }
    for (const Accumulator& sum : sums) conclude(sum, range);
  }

  void finish() {
    scope_->prepare(task_->finish);
    if (task_->tiling.workers.depth == 1) {
      scope_->perform(task_->finish, crew_.live);
      return;
    }
    // The whole crew may have read the state that its first worker is about to replace.
    if (std::ranges::any_of(task_->finish, [&](ValueId id) { return task_->values[id].updates_state(); })) {
      out_->line("barrier(CLK_GLOBAL_MEM_FENCE);");
    }
    scope_->perform(task_->finish, both(crew_.worker + " == 0", crew_.live));
  }

 private:
  /// A float sum loses digits in step with its length, so long ones add blocks of this many terms to a total, and keep
  /// what rounding drops from that.
  static constexpr std::int64_t block_steps = 128;

  struct Accumulator {
    ValueId id;
    ir::Reduction kind;
    Operand runs;  ///< Over whole runs.
    Operand rest;  ///< Over single positions, if there are any.
    bool blocked;
  };

  [[nodiscard]] Walk along_depth() const {
    const Domain& domain = task_->domain;
    const std::int64_t width = fast_axis(domain) == Axis::depth ? task_->tiling.vector : 1;
    return {{Axis::depth, width},        "depth_begin", "depth_end", domain.depth.divisible_by(width),
            task_->tiling.workers.depth, crew_.worker};
  }

  void declare(const Operand& variable, ir::Reduction kind) {
    out_->line("{} {} = {};", type_of(variable.element, variable.width), variable.code,
               literal(ir::identity_of(kind, variable.element), variable.element));
  }

  void walk_through(const Walk& range, const compiler::Pass& pass, std::span<const Accumulator> sums) {
    walk(*out_, range, [&](Run run) {
      Scope inner = scope_->nested(range.run.width == 1 ? scope_->run() : run);
      inner.perform(pass, crew_.live);
      for (const Accumulator& sum : sums) {
        const Operand& into = run.width == range.run.width ? sum.runs : sum.rest;
        out_->line("{} = {};", into.code, fold(sum.kind, into, inner.evaluate(task_->values[sum.id].operands[0])));
      }
    });
  }

  /// Each block starts from the rounding error of the last, as in Kahan's summation.
  void walk_in_blocks(Walk range, std::int64_t block, const compiler::Pass& pass, std::span<const Accumulator> sums) {
    const auto for_blocked = [&](std::string_view pattern) {
      for (const Accumulator& sum : sums) {
        const std::string type = type_of(sum.runs.element, sum.runs.width);
        if (sum.blocked) out_->line("{}", fmt::format(fmt::runtime(pattern), sum.id, type));
      }
    };
    for_blocked("{1} total{0} = 0;");
    {
      const auto blocks = out_->open("for (Index block = depth_begin; block < depth_end; block += {})", block);
      out_->line("const Index block_end = least(block + {}, depth_end);", block);
      range.begin = "block";
      range.end = "block_end";
      walk_through(range, pass, sums);
      for_blocked("const {1} next{0} = total{0} + acc{0};");
      for_blocked("acc{0} = isfinite(next{0}) ? acc{0} - (next{0} - total{0}) : ({1})0;");
      for_blocked("total{0} = next{0};");
    }
    for_blocked("acc{0} += total{0};");
  }

  void conclude(const Accumulator& sum, const Walk& range) {
    Operand result = sum.runs;
    while (range.run.width > 1 && result.width > 1) {
      const Operand half{fmt::format("acc{}_{}", sum.id, result.width / 2), result.element, result.width / 2};
      out_->line("{} {} = {};", type_of(half.element, half.width), half.code,
                 fold(sum.kind, {result.code + ".lo", half.element, half.width},
                      {result.code + ".hi", half.element, half.width}));
      result = half;
    }
    if (!range.whole_runs) out_->line("{} = {};", result.code, fold(sum.kind, result, sum.rest));
    if (range.workers > 1) crew_.combine(sum.kind, result);
    scope_->define(sum.id, result);
  }

  Scope* scope_;
  Writer* out_;
  const Task* task_;
  Crew crew_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
