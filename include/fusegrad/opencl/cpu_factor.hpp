// Reads one factor of a product on a CPU. Most are a single load whose index is a function of the row or column plus
// one of the depth, however many windows and reshapes lie between. Two tables then replace all that arithmetic.
#pragma once

#include <fusegrad/opencl/backend.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// Positions count from the tile's corner: `own` along the factor's own axis, and `k` from `depth0`.
class CpuFactor {
 public:
  CpuFactor(KernelText& kernel, const Task& task, Factor factor)
      : kernel_(&kernel), task_(&task), factor_(std::move(factor)) {
    const Instruction& value = task.values[factor_.value];
    const auto* load = value.as<tile::Load>();
    if (load == nullptr || !value.operands.empty() || bytes_of(value.element) < 4) return;
    own_.offset = load->index.offset;
    for (const compiler::Term& term : load->index.terms) {
      const compiler::AxisSet axes = compiler::axes_of({.terms = {term}});
      if (axes.contains(Axis::depth) && axes.contains(factor_.own)) return;
      (axes.contains(Axis::depth) ? along_depth_ : own_).terms.push_back(term);
    }
    load_ = load;
  }

  const Factor* operator->() const { return &factor_; }

  /// Once for a tile, which has `count` positions of its own, and once for each step.
  void list_own(std::string_view count) const {
    list("own", task_->tiling.tile[factor_.own], count, factor_.own, fmt::format("{}0", name_of(factor_.own)), own_);
  }
  void list_steps() const { list("steps", task_->tiling.tile.depth, "steps", Axis::depth, "depth0", along_depth_); }

  /// The value over `run`.
  [[nodiscard]] std::string fetch(std::string_view own, std::string_view k, Run run) const {
    if (load_ != nullptr && run.width == 1) return fmt::format("*({})", address(own, k));
    if (load_ != nullptr && stride_of(load_->index, run) == compiler::Stride::contiguous) {
      return fmt::format("vload{}(0, {})", run.width, address(own, k));
    }
    if (load_ != nullptr) {
      return from_lanes(type_of(task_->values[factor_.value].element), run.width, [&](std::int64_t lane) {
        const auto shifted = [&](std::string_view at) { return fmt::format("{} + {}", at, lane); };
        return fmt::format("*({})", run.axis == Axis::depth ? address(own, shifted(k)) : address(shifted(own), k));
      });
    }
    kernel_->out.line("const Index {0} = {0}0 + {1}, depth = depth0 + {2};", name_of(factor_.own), own, k);
    return widened(Scope(*kernel_, *task_, run).evaluate(factor_.value), run.width);
  }

  [[nodiscard]] bool can_prefetch() const { return load_ != nullptr; }
  void prefetch(std::string_view own, std::string_view k) const {
    if (can_prefetch()) kernel_->out.line("PREFETCH({});", address(own, k));
  }

 private:
  void list(std::string_view table, std::int64_t size, std::string_view count, Axis axis, std::string_view first,
            const compiler::Index& index) const {
    if (load_ == nullptr) return;
    kernel_->out.line("Index {}_{}[{}];", factor_.name, table, size);
    kernel_->out.line("#pragma nounroll");
    const auto each = kernel_->out.open("for (Index {0} = {1}; {0} < {1} + {2}; {0}++)", name_of(axis), first, count);
    kernel_->out.line("{}_{}[{} - {}] = {};", factor_.name, table, name_of(axis), first, to_code(index));
  }

  [[nodiscard]] std::string address(std::string_view own, std::string_view k) const {
    return fmt::format("{0} + {1}_own[{2}] + {1}_steps[{3}]", (*kernel_->names)(load_->tensor), factor_.name, own, k);
  }

  KernelText* kernel_;
  const Task* task_;
  Factor factor_;
  const tile::Load* load_ = nullptr;  ///< If there are tables.
  compiler::Index own_;
  compiler::Index along_depth_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
