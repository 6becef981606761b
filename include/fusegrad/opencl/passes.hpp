// The loops along the depth of a row task, for every target: targets differ only in how many workers share a row and
// in how those combine their results.
#pragma once

#include <functional>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/opencl/backend.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// One worker's share of [begin, end): every `workers`-th run, starting with number `worker`.
struct Walk {
  Vector run;
  std::string begin;
  std::string end;
  bool whole_runs = true;  ///< Otherwise runs of `tail` follow the last whole one.
  std::int64_t workers = 1;
  std::string worker{};
  std::int64_t tail = 1;

  /// For a single worker, along an axis of this extent.
  static Walk alone(Vector run, Size extent, std::string begin, std::string end) {
    return {.run = run,
            .begin = std::move(begin),
            .end = std::move(end),
            .whole_runs = extent.divisible_by(run.width),
            .tail = std::gcd(extent.factor(), run.width)};
  }
};

/// Calls `body` inside a loop over the runs, and again inside one over the positions left.
inline void walk(Writer& out, const Walk& w, const std::function<void(Vector)>& body) {
  const auto loop = [&](const std::string& from, Vector run, std::int64_t slack) {
    const std::string first = w.workers == 1 ? from : from + " + " + times(w.worker, run.width);
    if (w.workers > 1) out.line("#pragma unroll 4");  // keeps several loads in flight
    const auto braces = out.open("for (Index {0} = {1}; {0} < {2}{3}; {0} += {4})", name_of(run.axis), first, w.end,
                                 slack == 0 ? "" : fmt::format(" - {}", slack), w.workers * run.width);
    body(run);
  };
  const bool rest = !w.whole_runs && w.run.width > 1;
  loop(w.begin, w.run, rest ? w.run.width - 1 : 0);
  if (rest) loop(fmt::format("({} & ~{})", w.end, w.run.width - 1), {w.run.axis, w.tail}, 0);
}

inline std::string fold(ir::Reduction kind, const Operand& a, const Operand& b) {
  return spell_map(*ir::definition_of(kind), std::array{a, b});
}

/// Folds the lanes of a variable into one.
inline Operand fold_lanes(Writer& out, ir::Reduction kind, Operand lanes) {
  for (const std::string name = lanes.code; lanes.width > 1;) {
    const Operand half{fmt::format("{}_{}", name, lanes.width / 2), lanes.element, lanes.width / 2};
    out.line(
        "{} {} = {};", type_of(half.element, half.width), half.code,
        fold(kind, {lanes.code + ".lo", half.element, half.width}, {lanes.code + ".hi", half.element, half.width}));
    lanes = half;
  }
  return lanes;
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

  /// Loads the row, and all else that can be, before anything waits. Steps past the end repeat the last run.
  void hold() {
    const std::int64_t steps = task_->tiling.cached_steps;
    if (steps == 0) return;
    const auto after_sums = [&](ValueId id) { return task_->values[id].is<tile::Reduce>(); };
    for (ValueId id = 0; id < task_->values.size(); ++id) {
      const Instruction& value = task_->values[id];
      if (!value.is<tile::Load>() || value.axes.contains(Axis::k)) continue;
      if (std::ranges::none_of(task_->needs(std::array{id}, [](ValueId) { return false; }), after_sums))
        scope_->evaluate(id);
    }
    const Vector run = along_depth().run;
    for (const ValueId id : task_->reread()) held_[id] = id;
    for (const ValueId id : task_->reread())
      out_->line("{} held{}[{}];", type_of(task_->values[id].element, run.width), id, steps);
    const auto loop = out_->unrolled("step", steps);
    out_->line("const Index depth = least({}, depth_end - {});", held_depth(), run.width);
    Scope inner = scope_->nested(run);
    for (const ValueId id : task_->reread())
      out_->line("held{}[step] = {};", id, widened(inner.evaluate(id), run.width));
  }

  void write(const compiler::ReductionLoop& pass) {
    const Walk range = along_depth();
    const std::int64_t block = block_steps * range.workers * range.run.width;
    const bool is_long = !task_->domain.k.at_most(2 * block * task_->domain.splits);
    std::vector<Accumulator> sums;
    scope_->hoist(pass);
    for (const ValueId id : pass) {
      const auto* reduce = task_->values[id].as<tile::Reduce>();
      if (reduce == nullptr) continue;
      const ElementType element = task_->values[id].element;
      sums.push_back({id,
                      reduce->kind,
                      {fmt::format("acc{}", id), element, std::max(range.run.width, scope_->run().width)},
                      {fmt::format("rest{}", id), element, range.whole_runs ? 1 : range.tail},
                      is_long && reduce->kind == ir::Reduction::sum && is_real(element)});
      declare(sums.back().runs, reduce->kind);
      if (!range.whole_runs) declare(sums.back().rest, reduce->kind);
    }

    {
      // A crew past the edge repeats the last row, and must not read its state while the row's own crew replaces it.
      const auto inside = out_->open_if(wait_for_readers(pass) ? crew_.live : "");
      if (std::ranges::any_of(sums, &Accumulator::blocked)) {
        walk_in_blocks(range, block, pass, sums);
      } else {
        walk_through(range, pass, sums);
      }
    }
    for (const Accumulator& sum : sums) conclude(sum, range);
  }

  void finish() {
    scope_->prepare(task_->epilogue);
    if (task_->tiling.workers.k == 1) {
      scope_->perform(task_->epilogue, crew_.live);
      return;
    }
    wait_for_readers(task_->epilogue);
    scope_->perform(task_->epilogue, both(crew_.worker + " == 0", crew_.live));
  }

 private:
  /// A float sum loses digits in step with its length, so long ones add blocks of this many terms to a total, and keep
  /// what rounding drops from that.
  static constexpr std::int64_t block_steps = 128;

  struct Accumulator {
    ValueId id;
    ir::Reduction kind;
    Operand runs;  ///< Over whole runs.
    Operand rest;  ///< Over the tail, if there is one.
    bool blocked;
  };

  /// Others in the work-group may have read a state that these effects replace. Returns whether there is one.
  bool wait_for_readers(std::span<const ValueId> effects) {
    const auto updates = [&](ValueId id) { return task_->values[id].updates_state(); };
    if (task_->tiling.workers.k == 1 || std::ranges::none_of(effects, updates)) return false;
    out_->global_barrier();
    return true;
  }

  [[nodiscard]] Walk along_depth() const {
    const Domain& domain = task_->domain;
    const std::int64_t width = fast_axis(domain) == Axis::k ? task_->tiling.vector : 1;
    if (scope_->kernel().on_host) return Walk::alone({Axis::k, width}, domain.k, "depth_begin", "depth_end");
    return {{Axis::k, width},        "depth_begin", "depth_end", domain.k.divisible_by(width),
            task_->tiling.workers.k, crew_.worker};
  }

  void declare(const Operand& variable, ir::Reduction kind) {
    out_->line("{} {} = {};", type_of(variable.element, variable.width), variable.code,
               literal(ir::identity_of(kind, variable.element), variable.element));
  }

  [[nodiscard]] std::string held_depth() const {
    const Tiling& tiling = task_->tiling;
    return fmt::format("step * {}{}", tiling.tile.k,
                       tiling.workers.k == 1 ? "" : " + " + times(crew_.worker, tiling.vector));
  }

  void walk_through(Walk range, const compiler::ReductionLoop& pass, std::span<const Accumulator> sums) {
    const auto visit = [&](Scope& inner, Vector run) {
      inner.perform(pass, crew_.live);
      for (const Accumulator& sum : sums) {
        const Operand& into = run.width == range.run.width ? sum.runs : sum.rest;
        out_->line("{} = {};", into.code, fold(sum.kind, into, inner.evaluate(task_->values[sum.id].operands[0])));
      }
    };
    if (const std::int64_t reach = task_->tiling.cached_steps * task_->tiling.tile.k; reach > 0) {
      const auto steps = out_->unrolled("step", task_->tiling.cached_steps);
      out_->line("const Index depth = {};", held_depth());
      const auto inside = out_->open_if(reach > task_->domain.k.factor() ? "depth < depth_end" : "");
      Scope inner = scope_->nested(range.run);
      for (const auto& [array, id] : held_) {
        inner.define(id, {fmt::format("held{}[step]", array), task_->values[id].element, range.run.width});
      }
      visit(inner, range.run);
      for (auto& [array, id] : held_) {
        const std::optional<ValueId> heir = heir_of(id, pass);
        if (heir) out_->line("held{}[step] = {};", array, widened(inner.evaluate(id = *heir), range.run.width));
      }
      if (task_->domain.k.at_most(reach)) return;
      range.begin = std::to_string(reach);
    }
    // The corners of a cell and the taps of a small window then have constant positions.
    if (scope_->kernel().on_host && range.run.width == 1 && task_->domain.k.at_most(9) && task_->domain.splits == 1) {
      out_->line("#pragma unroll");
    }
    walk(*out_, range, [&](Vector run) {
      Scope inner = scope_->nested(range.run.width == 1 ? scope_->run() : run);
      if (run.width == range.run.width) prefetch(pass);
      visit(inner, run);
    });
  }

  /// What the effects of some passes need, not looking behind sums or `known`.
  [[nodiscard]] std::vector<ValueId> needed_by(std::span<const compiler::ReductionLoop> passes,
                                               std::optional<ValueId> known = {}) const {
    std::vector<ValueId> roots;
    for (const ValueId id : std::views::join(passes))
      std::ranges::copy(task_->values[id].operands, std::back_inserter(roots));
    return task_->needs(roots, [&](ValueId id) { return id == known || task_->values[id].is<tile::Reduce>(); });
  }

  [[nodiscard]] std::span<const compiler::ReductionLoop> after(const compiler::ReductionLoop& pass) const {
    return {std::next(std::ranges::find(task_->loops, pass)), task_->loops.end()};
  }

  /// A costly value of this pass through which alone the later ones need `held`, and which can take its registers.
  [[nodiscard]] std::optional<ValueId> heir_of(ValueId held, const compiler::ReductionLoop& pass) const {
    if (!std::ranges::binary_search(needed_by(after(pass)), held)) return std::nullopt;
    for (const ValueId id : needed_by({&pass, 1})) {
      const auto* map = task_->values[id].as<tile::Map>();
      const bool is_taken = std::ranges::count(std::views::values(held_), id) > 0;
      if (map == nullptr || map->function->cheap || is_taken ||
          task_->values[id].element != task_->values[held].element)
        continue;
      if (!std::ranges::binary_search(needed_by(after(pass), id), held)) return id;
    }
    return std::nullopt;
  }

  /// On a CPU the second pass finds its row in the cache, so meanwhile the next row and the results' places can come.
  void prefetch(const compiler::ReductionLoop& pass) {
    const KernelText& kernel = scope_->kernel();
    const Vector run = along_depth().run;
    if (!kernel.on_host || task_->loops.size() < 2 || pass != task_->loops[1] || run.width == 1) return;
    const auto ask = [&](const Instruction& access) {
      if (stride_of(*access.index(), run) != compiler::Stride::contiguous) return;
      out_->line("PREFETCH({} + ({}));", (*kernel.names)(access.tensor()), to_code(*access.index()));
    };
    for (const ValueId id : std::views::join(after(pass))) {
      if (task_->values[id].is<tile::Store>() && task_->values[id].operands.size() == 1) ask(task_->values[id]);
    }
    if (task_->domain.m == 1) return;
    out_->line("const Index next_row = least(row + {}, {} - 1);", task_->tiling.tile.m == 1 ? "groups" : "1",
               compiler::to_code(task_->domain.m));
    const auto next = out_->open("");
    out_->line("const Index row = next_row;");
    for (const ValueId id : task_->reread()) ask(task_->values[id]);
  }

  /// Each block starts from the rounding error of the last, as in Kahan's summation.
  void walk_in_blocks(Walk range, std::int64_t block, const compiler::ReductionLoop& pass,
                      std::span<const Accumulator> sums) {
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
    const Operand result = range.run.width > 1 ? fold_lanes(*out_, sum.kind, sum.runs) : sum.runs;
    if (!range.whole_runs)
      out_->line("{} = {};", result.code, fold(sum.kind, result, fold_lanes(*out_, sum.kind, sum.rest)));
    if (range.workers > 1) crew_.combine(sum.kind, result);
    scope_->define(sum.id, result);
  }

  Scope* scope_;
  Writer* out_;
  const Task* task_;
  Crew crew_;
  std::map<ValueId, ValueId> held_;  ///< What each array of registers, named for a load, holds by now.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
