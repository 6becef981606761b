// Lowers a loop that runs inside a kernel. Each row of its states has a work-item on a GPU, and a lane of a vector on a
// CPU. Neither needs a barrier or local memory, so one lowering serves all targets. N counts the rows, and K the steps.
#pragma once

#include <fusegrad/compiler/loops/rows.hpp>
#include <fusegrad/targets/common/emitter.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// What the runtime passes to such a kernel: see `plan::Loop`.
struct LoopArguments {
  Expr stride;       ///< The steps from one checkpoint to the next: a segment.
  Expr pause;        ///< Keeps the variables from one launch to the next.
  Expr checkpoints;  ///< These two if the program needs them.
  Expr segment;
};

/// All steps of one row, or of one vector of rows.
class LoopLowering {
 public:
  LoopLowering(Context& context, const compiler::LoopProgram& program, const LoopArguments& arguments, Vector vector)
      : out_(context.out),
        program_(program),
        task_(program.task),
        arguments_(arguments),
        taped_(program.taped()),
        emitter_(context, task_, vector) {}

  void lower() {
    hoist();
    const compiler::LoopBody& own = program_.own();
    const Expr has_earlier = var::begin() > 0;
    const Expr has_later = var::end() < var::count();
    for (const Variable& variable : own.variables) declare(variable, emitter_.evaluate(variable.first));
    {
      const auto resumes = out_.when(program_.backward ? has_later : has_earlier);
      for (const auto& [variable, address] : addresses(own.variables, arguments_.pause, 0, 1))
        out_.assign(state(*variable), vload(address, state(*variable).lanes()));
    }
    if (program_.backward) {
      go_back(*program_.backward);
    } else if (program_.has_reverse) {
      const auto place =
          out_.loop(variable(i32, "place"), var::begin() / arguments_.stride, segments_until(var::end()));
      const auto [begin, end] = declare_segment(place);
      save(taped_, arguments_.checkpoints, place, segments());
      const auto steps = out_.loop(var::k(), begin, end);
      step(own);
    } else {
      const auto steps = out_.loop(var::k(), var::begin(), var::end());
      step(own);
    }
    {
      const auto pauses = out_.when(program_.backward ? has_earlier : has_later);
      save(own.variables, arguments_.pause, 0, 1);
    }
    const auto ends = out_.otherwise();
    store(emitter_, own.at_end);
  }

 private:
  using Variable = compiler::LoopVariable;

  [[nodiscard]] Expr segments_until(const Expr& step) const {
    return cast(i32, (cast(kir::i64, step) + arguments_.stride - 1) / arguments_.stride);
  }
  [[nodiscard]] Expr segments() const { return segments_until(var::count()); }

  /// What is the same at every step comes before the first.
  void hoist() {
    std::vector<ValueId> roots;
    for (const compiler::LoopBody* body : {&program_.forward, program_.backward ? &*program_.backward : nullptr}) {
      if (body == nullptr) continue;
      for (const Variable& variable : body->variables) roots.push_back(variable.next);
      roots.insert(roots.end(), body->each_step.begin(), body->each_step.end());
    }
    std::vector<bool> varies(task_.values.size());
    for (const ValueId id : dependencies(task_, roots)) {
      const Instruction& value = task_.values[id];
      varies[id] = value.is<tile::LocalLoad, tile::Store>() || value.axes.contains(Axis::k) ||
                   std::ranges::any_of(value.operands, [&](ValueId operand) { return varies[operand]; });
      if (!varies[id]) emitter_.evaluate(id);
    }
  }

  [[nodiscard]] Expr state(const Variable& own) const {
    const Instruction& value = task_.values[own.now];
    return variable(register_type(value.element, value.axes.contains(Axis::n) ? emitter_.vector().width : 1),
                    numbered("carry", own.now));
  }

  void declare(const Variable& variable, const Expr& first) {
    emitter_.define(variable.now, out_.var(state(variable).type(), state(variable)->text, first));
  }

  std::pair<Expr, Expr> declare_segment(const Expr& place) {
    const Expr begin = out_.let("first", place * arguments_.stride);
    return {begin, out_.let("limit", begin + least(arguments_.stride, var::count() - begin))};
  }

  void step(const compiler::LoopBody& body) {
    Emitter inner = emitter_.nested(emitter_.vector());
    std::vector<kir::Assign> updates;
    for (const Variable& variable : body.variables) {
      const Expr own = state(variable);
      updates.push_back({own, out_.let(own.type(), "next_" + own->text, inner.evaluate(variable.next))});
    }
    store(inner, body.each_step);
    for (const kir::Assign& update : updates) out_.assign(update.target, update.value);
  }

  /// What has no rows is stored once.
  void store(Emitter& emitter, std::span<const ValueId> stores) const {
    for (const ValueId id : stores) {
      const bool has_rows = axes_of(*task_.values[id].index()).contains(Axis::n) || task_.domain.n == 1;
      emitter.perform(std::array{id}, has_rows ? true : eq(var::n(), 0));
    }
  }

  /// The last state of a segment stays in its variables. Each earlier one is loaded a step before it is needed.
  void go_back(const compiler::LoopBody& backward) {
    const Expr place = variable(i32, "place");
    const auto each = out_.loop(
        {place, segments_until(var::end()) - 1, place >= var::begin() / arguments_.stride, 1, kir::Op::subtract});
    const auto [begin, end] = declare_segment(place);
    for (const auto& [own, address] : addresses(taped_, arguments_.checkpoints, place, segments()))
      declare(*own, vload(address, state(*own).lanes()));
    {
      const auto k = out_.loop(var::k(), begin, end - 1);
      save(taped_, arguments_.segment, k - begin, arguments_.stride);
      step(program_.forward);
    }
    const auto k = out_.loop({var::k(), end - 1, var::k() >= begin, 1, kir::Op::subtract});
    std::vector<kir::Assign> updates;
    for (const auto& [own, address] : addresses(taped_, arguments_.segment, k - begin - 1, arguments_.stride)) {
      const Expr now = state(*own);
      updates.push_back({now, out_.let("earlier_" + now->text, select(k > begin, vload(address, now.lanes()), now))});
    }
    step(backward);
    for (const kir::Assign& update : updates) out_.assign(update.target, update.value);
  }

  /// Each variable's address at one of the `places` of a tape. A GPU has neighbouring rows side by side, and a CPU all
  /// places of one vector. Every row has its own copy of what they share, since they do not keep in step.
  [[nodiscard]] std::vector<std::pair<const Variable*, Expr>> addresses(std::span<const Variable> variables,
                                                                        const Expr& tape, const Expr& place,
                                                                        const Expr& places) const {
    std::vector<std::pair<const Variable*, Expr>> all;
    const std::int64_t bytes = program_.bytes_of_row(variables);
    const Expr row = cast(kir::i64, var::n());
    std::int64_t offset = 0;
    for (const std::int64_t size : {8, 4}) {
      for (const Variable& variable : variables) {
        const ElementType element = task_.values[variable.now].element;
        if (register_bytes(element) != size) continue;
        const Expr line = cast(kir::i64, place) * bytes + std::exchange(offset, offset + size);
        const Expr position = emitter_.context().is_serial() ? row * places * bytes + line * emitter_.vector().width
                                                             : line * targets::lower(task_.domain.n) + row * size;
        all.emplace_back(&variable, pointer_to(register_type(element), tape + position));
      }
    }
    return all;
  }

  void save(std::span<const Variable> variables, const Expr& tape, const Expr& place, const Expr& places) {
    for (const auto& [own, address] : addresses(variables, tape, place, places)) out_.store(address, state(*own));
  }

  Builder& out_;
  const compiler::LoopProgram& program_;
  const Task& task_;
  const LoopArguments& arguments_;
  std::vector<Variable> taped_;
  Emitter emitter_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
