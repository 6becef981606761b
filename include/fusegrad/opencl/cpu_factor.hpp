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
      if (axes.contains(Axis::k) && axes.contains(factor_.own)) return;
      (axes.contains(Axis::k) ? along_depth_ : own_).terms.push_back(term);
    }
    load_ = load;
  }

  const Factor* operator->() const { return &factor_; }

  /// Once for a tile, which has `count` positions of its own, and once for each step.
  void list_own(std::string_view count) const {
    list("own", task_->tiling.tile[factor_.own], count, factor_.own, fmt::format("{}0", name_of(factor_.own)), own_);
  }
  void list_steps() const { list("steps", task_->tiling.tile.k, "steps", Axis::k, "depth0", along_depth_); }

  /// The value over `run`.
  [[nodiscard]] std::string fetch(std::string_view own, std::string_view k, Vector run) const {
    if (load_ != nullptr && run.width == 1) return fmt::format("*({})", address(own, k));
    if (load_ != nullptr && stride_of(load_->index, run) == compiler::Stride::contiguous) {
      return fmt::format("vload{}(0, {})", run.width, address(own, k));
    }
    if (load_ != nullptr) {
      return from_lanes(type_of(task_->values[factor_.value].element), run.width, [&](std::int64_t lane) {
        const auto shifted = [&](std::string_view at) { return fmt::format("{} + {}", at, lane); };
        return fmt::format("*({})", run.axis == Axis::k ? address(own, shifted(k)) : address(shifted(own), k));
      });
    }
    kernel_->out.line("const Index {0} = {0}0 + {1}, depth = depth0 + {2};", name_of(factor_.own), own, k);
    return widened(Scope(*kernel_, *task_, run).evaluate(factor_.value), run.width);
  }

  /// Whether vectors along the fast axis would straddle the gaps between a window's lines, or the factor's edge. It is
  /// then copied in stretches: a whole vector from the start of each, of which the next overwrites what was too much.
  [[nodiscard]] bool has_stretches() const {
    const auto is_contiguous = [&](std::int64_t width) {
      return load_ != nullptr && stride_of(load_->index, {factor_.fast, width}) == compiler::Stride::contiguous;
    };
    const std::int64_t width = task_->tiling.vector;
    return is_contiguous(1) && (!is_contiguous(width) || !factor_.fast_extent().divisible_by(width));
  }

  /// Declares `starts` and their number, `stretches`, for `count` positions from `first` on. One starts at each
  /// multiple of `wide`.
  void list_stretches(std::string_view first, std::string_view count, std::int64_t wide) const {
    Writer& out = kernel_->out;
    out.line("ushort starts[{}];", factor_.is_left() ? wide : task_->tiling.tile.n);
    out.line("int stretches = 0;");
    const auto each = out.open("for (int at = 0, start = 0; at < {}; at++)", count);
    out.line("const Index* const place = {}_{} + {} + at;", factor_.name, factor_.along_sum() ? "steps" : "own", first);
    out.line("if (at % {} == 0 || at - start == {} || place[0] != place[-1] + 1) starts[stretches++] = start = at;",
             wide, task_->tiling.vector);
  }

  /// Only the tensor's last few elements go one by one.
  void copy_stretch(std::string_view own, std::string_view k, std::string_view to) const {
    Writer& out = kernel_->out;
    const std::string& name = (*kernel_->names)(load_->tensor);
    out.line("const Index from = {0}_own[{1}] + {0}_steps[{2}], remaining = {3} - from;", factor_.name, own, k,
             compiler::to_code(load_->tensor->count()));
    out.line("if (remaining >= {0}) vstore{0}(vload{0}(0, {1} + from), 0, {2});", task_->tiling.vector, name, to);
    out.line("else for (int lane = 0; lane < remaining; lane++) ({})[lane] = {}[from + lane];", to, name);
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
