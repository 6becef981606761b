// Long reductions down the columns of a matrix, on a CPU. Following one vector of columns to the end would take a
// single line of the cache from each row. So all of a tile's columns go through a few rows, and then the next few.
#pragma once

#include <fusegrad/opencl/passes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class CpuColumns {
 public:
  /// `columns` are those of the tile.
  CpuColumns(KernelText& kernel, const Task& task, Walk columns)
      : kernel_(&kernel), out_(&kernel.out), task_(&task), columns_(std::move(columns)) {}

  static bool suits(const Domain& domain) {
    return domain.schedule == Schedule::reduction && !domain.n.at_most(16) && !domain.k.at_most(4 * block_steps);
  }

  void write() {
    for (const compiler::ReductionLoop& pass : task_->loops) write_pass(pass);
    walk(*out_, columns_, [&](Vector run) { scope_at(run).perform(task_->epilogue); });
  }

 private:
  static constexpr std::int64_t block_steps = 16;

  [[nodiscard]] ir::Reduction kind_of(ValueId id) const { return task_->values[id].as<tile::Reduce>()->kind; }

  /// Such a sum starts each block from what rounding has dropped so far, as in Kahan's summation.
  [[nodiscard]] bool is_compensated(ValueId id) const {
    return kind_of(id) == ir::Reduction::sum && is_real(task_->values[id].element);
  }

  [[nodiscard]] Operand in_array(std::string_view name, ValueId id, Vector run) const {
    const ElementType element = task_->values[id].element;
    return {fmt::format("(*({}*)({}{} + (column - column0)))", type_of(element, run.width), name, id), element,
            run.width};
  }

  [[nodiscard]] Scope scope_at(Vector run) const {
    Scope scope(*kernel_, *task_, run);
    for (const ValueId id : finished_) scope.define(id, in_array("totals", id, run));
    return scope;
  }

  void declare(std::string_view name, ValueId id) {
    const ElementType element = task_->values[id].element;
    const std::int64_t count = task_->tiling.tile.n;
    out_->line("{} {}{}[{}] __attribute__((aligned(128)));", type_of(element), name, id, count);
    out_->line("for (int i = 0; i < {}; i++) {}{}[i] = {};", count, name, id,
               literal(ir::identity_of(kind_of(id), element), element));
  }

  void write_pass(const compiler::ReductionLoop& pass) {
    std::vector<ValueId> sums;
    std::ranges::copy_if(pass, std::back_inserter(sums),
                         [&](ValueId id) { return task_->values[id].is<tile::Reduce>(); });
    for (const ValueId id : sums) {
      declare("totals", id);
      if (is_compensated(id)) declare("dropped", id);
    }
    const auto blocks = out_->open("for (Index block = depth_begin; block < depth_end; block += {})", block_steps);
    walk(*out_, columns_, [&](Vector run) { write_block(pass, sums, run); });
    finished_.insert(finished_.end(), sums.begin(), sums.end());
  }

  void write_block(const compiler::ReductionLoop& pass, std::span<const ValueId> sums, Vector run) {
    const auto running = [&](ValueId id) {
      return Operand{fmt::format("acc{}", id), task_->values[id].element, run.width};
    };
    Scope outside = scope_at(run);
    outside.hoist(pass);
    for (const ValueId id : sums) {
      out_->line("{} acc{} = {};", type_of(running(id).element, run.width), id,
                 in_array(is_compensated(id) ? "dropped" : "totals", id, run).code);
    }
    {
      const auto steps =
          out_->open("for (Index depth = block; depth < least(block + {}, depth_end); depth++)", block_steps);
      Scope scope = outside.nested(run);
      scope.perform(pass);
      for (const ValueId id : sums) {
        out_->line("acc{} = {};", id, fold(kind_of(id), running(id), scope.evaluate(task_->values[id].operands[0])));
      }
    }
    for (const ValueId id : sums) {
      const std::string total = in_array("totals", id, run).code;
      if (is_compensated(id)) {
        const std::string type = type_of(running(id).element, run.width);
        out_->line("const {0} next{1} = {2} + acc{1};", type, id, total);
        out_->line("{0} = isfinite(next{1}) ? acc{1} - (next{1} - {2}) : ({3})0;", in_array("dropped", id, run).code,
                   id, total, type);
      }
      out_->line("{} = {}{};", total, is_compensated(id) ? "next" : "acc", id);
    }
  }

  KernelText* kernel_;
  Writer* out_;
  const Task* task_;
  Walk columns_;
  std::vector<ValueId> finished_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
