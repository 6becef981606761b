// Writes a kernel that holds a loop. On a GPU each row has a work-item, and on a CPU a lane of a vector. Neither needs
// a barrier or local memory, so one writer serves all targets.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/opencl/passes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// The steps of one row, or of one run of rows, which starts at `column`.
class StepWriter {
 public:
  StepWriter(KernelText& text, const compiler::LoopProgram& program, Vector run)
      : out_(&text.out), program_(&program), task_(&program.task), scope_(text, program.task, run) {}

  void write() {
    hoist();
    const compiler::LoopBody& own = program_->backward ? *program_->backward : program_->forward;
    for (const compiler::LoopVariable& variable : own.variables) {
      const Operand first = scope_.evaluate(variable.first);
      out_->line("{} = {};", declare(variable), widened(first, operand(variable).width));
    }
    if (program_->backward) {
      unwind(*program_->backward);
    } else if (program_->has_reverse) {
      const auto stretches = out_->open("for (int place = 0; place < stretches; place++)");
      declare_stretch();
      save("checkpoints", "place", "stretches");
      const auto steps = out_->open("for (Index depth = begin; depth < end; depth++)");
      step(own);
    } else {
      const auto steps = out_->open("for (Index depth = 0; depth < count; depth++)");
      step(own);
    }
    store(scope_, own.at_end);
  }

 private:
  /// What is the same at every step comes before the first.
  void hoist() {
    std::vector<ValueId> roots;
    for (const compiler::LoopBody* course : {&program_->forward, program_->backward ? &*program_->backward : nullptr}) {
      if (course == nullptr) continue;
      for (const compiler::LoopVariable& variable : course->variables) roots.push_back(variable.next);
      roots.insert(roots.end(), course->each_step.begin(), course->each_step.end());
    }
    std::vector<bool> varies(task_->values.size());
    for (const ValueId id : task_->needs(roots, [](ValueId) { return false; })) {
      const Instruction& value = task_->values[id];
      varies[id] = value.is<tile::LocalLoad, tile::Store>() || value.axes.contains(Axis::k) ||
                   std::ranges::any_of(value.operands, [&](ValueId operand) { return varies[operand]; });
      if (!varies[id]) scope_.evaluate(id);
    }
  }

  [[nodiscard]] Operand operand(const compiler::LoopVariable& variable) const {
    const Instruction& value = task_->values[variable.now];
    return {fmt::format("state{}", variable.now), value.element, value.axes.contains(Axis::n) ? scope_.run().width : 1};
  }

  std::string declare(const compiler::LoopVariable& variable) {
    const Operand own = operand(variable);
    scope_.define(variable.now, own);
    return type_of(own.element, own.width) + " " + own.code;
  }

  void declare_stretch() { out_->line("const int begin = place * stride, end = begin + min(stride, count - begin);"); }

  void step(const compiler::LoopBody& course) {
    Scope inner = scope_.nested(scope_.run());
    for (const compiler::LoopVariable& variable : course.variables) {
      const Operand own = operand(variable);
      const Operand next = inner.evaluate(variable.next);
      out_->line("const {} next_{} = {};", type_of(own.element, own.width), own.code, widened(next, own.width));
    }
    store(inner, course.each_step);
    for (const compiler::LoopVariable& variable : course.variables)
      out_->line("{0} = next_{0};", operand(variable).code);
  }

  /// What has no rows is stored once.
  void store(Scope& scope, std::span<const ValueId> stores) const {
    for (const ValueId id : stores) {
      const bool has_rows = axes_of(*task_->values[id].index()).contains(Axis::n) || task_->domain.n == 1;
      scope.perform(std::array{id}, has_rows ? "" : "column == 0");
    }
  }

  /// The last state of a stretch stays in its variables. Each earlier one is fetched a step before it is needed.
  void unwind(const compiler::LoopBody& backward) {
    const compiler::LoopBody& forward = program_->forward;
    const auto stretches = out_->open("for (int place = stretches - 1; place >= 0; place--)");
    declare_stretch();
    for_each_taped("checkpoints", "place", "stretches", [&](const auto& variable, const std::string& address) {
      out_->line("{} = {};", declare(variable), fetch(variable, address));
    });
    {
      const auto again = out_->open("for (Index depth = begin; depth < end - 1; depth++)");
      save("stretch", "(depth - begin)", "stride");
      step(forward);
    }
    const auto steps = out_->open("for (Index depth = end - 1; depth >= begin; depth--)");
    for_each_taped("stretch", "(depth - begin - 1)", "stride", [&](const auto& variable, const std::string& address) {
      const Operand own = operand(variable);
      out_->line("const {0} earlier_{1} = depth > begin ? {2} : {1};", type_of(own.element, own.width), own.code,
                 fetch(variable, address));
    });
    step(backward);
    for (const compiler::LoopVariable& variable : forward.variables)
      out_->line("{0} = earlier_{0};", operand(variable).code);
  }

  /// Gives each variable its address at one of the `places` of a tape. A GPU has neighbouring rows side by side, and a
  /// CPU all the places of one run. Every row has its own copy of what they share, since they do not keep in step.
  template <std::invocable<const compiler::LoopVariable&, const std::string&> Visit>
  void for_each_taped(std::string_view tape, std::string_view place, std::string_view places, const Visit& visit) {
    const std::int64_t bytes = program_->tape_bytes();
    std::int64_t offset = 0;
    for (const std::int64_t size : {8, 4}) {
      for (const compiler::LoopVariable& variable : program_->forward.variables) {
        const ElementType element = operand(variable).element;
        if (!variable.taped || register_bytes(element) != size) continue;
        const std::string line =
            fmt::format("((long){} * {} + {})", place, bytes, std::exchange(offset, offset + size));
        const std::string position =
            scope_.kernel().on_host
                ? fmt::format("(long)column * {} * {} + {}", places, bytes, times(line, scope_.run().width))
                : fmt::format("{} * {} + (long)column * {}", line, compiler::to_code(task_->domain.n), size);
        visit(variable, fmt::format("(__global {}*)({} + {})", type_of(element), tape, position));
      }
    }
  }

  void save(std::string_view tape, std::string_view place, std::string_view places) {
    for_each_taped(tape, place, places, [&](const auto& variable, const std::string& address) {
      const Operand own = operand(variable);
      own.width == 1 ? out_->line("*{} = {};", address, own.code)
                     : out_->line("vstore{}({}, 0, {});", own.width, own.code, address);
    });
  }

  [[nodiscard]] std::string fetch(const compiler::LoopVariable& variable, const std::string& address) const {
    const std::int64_t width = operand(variable).width;
    return width == 1 ? "*" + address : fmt::format("vload{}(0, {})", width, address);
  }

  Writer* out_;
  const compiler::LoopProgram* program_;
  const Task* task_;
  Scope scope_;
};

class LoopWriter {
 public:
  LoopWriter(const compiler::Module& module, const compiler::TensorNames& names, const Target& target,
             const compiler::LoopProgram& program)
      : program_(&program), rows_(program.task.domain.n), text_{&module, &names, target.kind == TargetKind::cpu} {
    // Small work-groups spread few rows over many compute units.
    constexpr std::int64_t group_size = 64;
    const std::int64_t most =
        text_.on_host ? target.vector_width : floor_pow2(std::min(target.max_group_size, group_size));
    tile_ = rows_.is_fixed() ? std::min(most, floor_pow2(rows_.factor())) : most;
  }

  /// Appends the kernel to `source`. The launch lacks the loop's own arguments, which come last.
  plan::Launch write(compiler::NamePool& kernel_names, std::string& source) && {
    const std::string name =
        fmt::format("{}_{}_kernel", program_->backward ? "unwind" : "scan", compiler::name_of(program_->task));
    plan::Launch launch{.kernel = kernel_names.take(name),
                        .arguments = {},
                        .grids = {{{rows_, tile_}}},
                        .group_size = text_.on_host ? 1 : tile_,
                        .loops_over_tiles = text_.on_host};
    source += "\n" + head(launch);
    write_body();
    source += text_.out.text() + "}\n";
    return launch;
  }

 private:
  [[nodiscard]] bool takes_batch() const { return text_.module->limits.max_batch != compiler::Limits{}.max_batch; }

  [[nodiscard]] std::string head(plan::Launch& launch) const {
    const compiler::Kernel& kernel = text_.module->kernels[0];
    std::vector<std::string> parameters;
    for (const compiler::Tensor tensor : kernel.tensors) {
      launch.arguments.push_back(text_.module->buffers.at(tensor));
      parameters.push_back(fmt::format("__global {}{}* restrict {}", kernel.writes(tensor) ? "" : "const ",
                                       stored_type_of(tensor->element()), (*text_.names)(tensor)));
    }
    if (takes_batch()) {
      launch.arguments.push_back({plan::Argument::Role::batch});
      parameters.emplace_back("long batch_size");
    }
    parameters.insert(parameters.end(), {"long step_count", "long step_stride"});
    if (program_->has_reverse) parameters.emplace_back("__global uchar* restrict checkpoints");
    if (program_->backward) parameters.emplace_back("__global uchar* restrict stretch");

    Writer head;
    head.line("// loop: each of {} rows goes {} through all the steps", to_string(rows_),
              program_->backward ? "back" : "forward");
    head.line("__kernel __attribute__((reqd_work_group_size({}, 1, 1)))", launch.group_size);
    head.line("void {}(\n    {}) {{", launch.kernel, fmt::join(parameters, ",\n    "));
    return head.text();
  }

  void write_body() {
    Writer& out = text_.out;
    const std::string rows = compiler::to_code(rows_);
    if (takes_batch()) out.line("const Index batch = batch_size;");
    out.line("const int count = step_count, stride = step_stride;");
    if (program_->has_reverse) out.line("const int stretches = (step_count + stride - 1) / stride;");
    const auto steps = [&](Vector run) { StepWriter(text_, *program_, run).write(); };
    if (!text_.on_host) {
      out.line("const Index column = get_global_id(0);");
      const auto exists = out.open_if(rows_.divisible_by(tile_) ? "" : "column < " + rows);
      steps({});
      return;
    }
    const auto tiles = out.open("for (Index group = get_group_id(0); group < {}; group += get_num_groups(0))",
                                tiles_along(rows_, tile_));
    out.line("const Index column0 = {}, column_end = least(column0 + {}, {});", times("group", tile_), tile_, rows);
    walk(out, {{Axis::n, tile_}, "column0", "column_end", rows_.divisible_by(tile_)}, steps);
  }

  const compiler::LoopProgram* program_;
  Size rows_;
  KernelText text_;
  std::int64_t tile_ = 1;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
