// Products on a CPU. For each step along the depth, the tile's columns of the right factor are packed into panels that
// stay in the second-level cache, and a few rows of the left factor at a time into one that stays in the first. A block
// of sums is kept in vector registers while one panel passes the other. The epilogue follows each band of rows.
#pragma once

#include <fusegrad/opencl/cpu_factor.hpp>
#include <fusegrad/opencl/cpu_tiling.hpp>
#include <fusegrad/opencl/passes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class CpuContraction {
 public:
  /// The sums in registers are tile.rows / workers.rows by tile.columns / workers.columns; the blocks take turns.
  CpuContraction(KernelText& kernel, const Task& task)
      : kernel_(&kernel),
        out_(&kernel.out),
        task_(&task),
        product_(task),
        left_(kernel, task, product_.left),
        right_(kernel, task, product_.right),
        tile_(task.tiling.tile),
        tall_(tile_.m / task.tiling.workers.m),
        wide_(tile_.n / task.tiling.workers.n),
        width_(task.tiling.vector),
        band_(band_of(product_, tall_, width_)),
        is_deep_(!task.domain.k.at_most(tile_.k)),
        scalar_(type_of(product_.element)),
        vector_(type_of(product_.element, width_)) {}

  void write() {
    const std::int64_t bytes = register_bytes(product_.element);
    const std::int64_t panels = (tile_.k + 1) * tile_.n * bytes;
    const std::int64_t sums = (is_deep_ ? tile_.m : band_) * tile_.n * bytes;
    kernel_->declare_local(scalar_, "right", 0, panels);
    kernel_->declare_local(scalar_, "all_sums", panels, sums);
    kernel_->declare_local(scalar_, "left", panels + sums, ((band_ * tile_.k) + width_) * bytes);
    out_->line("const int rows = least({}, {} - row0), columns = least({}, {} - column0);", tile_.m,
               compiler::to_code(task_->domain.m), tile_.n, compiler::to_code(task_->domain.n));
    left_.list_own("rows");
    right_.list_own("columns");
    const auto steps = out_->open(
        "for (Index depth0 = depth_begin; depth0 == depth_begin || depth0 < depth_end; depth0 += {})", tile_.k);
    out_->line("const int steps = least({}, depth_end - depth0);", tile_.k);
    out_->line("const bool is_last = depth0 + steps == depth_end;");
    left_.list_steps();
    right_.list_steps();
    if (left_->along_sum() && left_.has_stretches()) left_.list_stretches("0", "steps", tile_.k);
    pack({&right_, "0", "columns", wide_});
    const auto bands = out_->open("for (int top = 0; top < rows; top += {})", band_);
    out_->line("const int height = min({}, rows - top);", band_);
    out_->line("__local {}* const sums = all_sums{};", scalar_,
               is_deep_ ? fmt::format(" + (steps == depth_end - depth_begin ? 0 : top * {})", tile_.n) : "");
    left_->along_sum() ? pack_lines() : pack({&left_, "top", "height", band_});
    {
      const auto columns = out_->open("for (int c = 0; c < columns; c += {})", wide_);
      const auto rows = out_->open("for (int r = 0; r < height; r += {})", tall_);
      prefetch_left();
      prefetch_epilogue();
      multiply();
    }
    const auto last = out_->open("if (is_last)");
    finish();
  }

 private:
  static constexpr std::int64_t cache_line = 64;

  /// `count` positions from `first` on, in panels with a line of `wide` for each step.
  struct Panels {
    const CpuFactor* factor;
    std::string first;
    std::string count;
    std::int64_t wide;
  };

  /// Each panel has a spare line, into which a stretch may spill.
  [[nodiscard]] std::string place_in(const Panels& panels, std::string_view k) const {
    return fmt::format("{0} + c / {1} * {2} + {3} * {1} + c % {1}", (*panels.factor)->name, panels.wide,
                       panels.wide * (tile_.k + 1), k);
  }

  void store(const Panels& panels, std::string_view k, std::int64_t width, std::string_view value) {
    out_->line("*(__local {}*)({}) = {};", type_of(product_.element, width), place_in(panels, k), value);
  }

  /// The sums for what lies past the edge are never read.
  void pack(const Panels& panels) {
    const CpuFactor& factor = *panels.factor;
    const auto block = out_->open("");
    out_->line("const uint whole = {} & ~{};", panels.count, width_ - 1);
    if (!factor->breadth.divisible_by(panels.wide)) {
      const auto edge = out_->open("for (uint c = whole; c < ({0} + {1} - 1) / {1} * {1}; c += {2})", panels.count,
                                   panels.wide, width_);
      const auto steps = out_->open("for (int k = 0; k < steps; k++)");
      store(panels, "k", width_, "0");
    }
    factor->along_sum() ? pack_turned(panels) : pack_straight(panels);
  }

  void pack_singles(const Panels& panels, std::string_view from_step, std::string_view from) {
    const auto steps = out_->open("for (int k = {}; k < steps; k++)", from_step);
    out_->line("#pragma nounroll");
    const auto each = out_->open("for (uint c = {}; c < {}; c++)", from, panels.count);
    store(panels, "k", 1, panels.factor->fetch(panels.first + " + c", "k", {}));
  }

  void pack_straight(const Panels& panels) {
    const CpuFactor& factor = *panels.factor;
    const bool in_stretches = factor.has_stretches();
    if (in_stretches) factor.list_stretches(panels.first, panels.count, panels.wide);
    if (!in_stretches && !factor->breadth.divisible_by(width_)) pack_singles(panels, "0", "whole");
    const auto steps = out_->open("for (int k = 0; k < steps; k++)");
    const auto runs = in_stretches ? out_->open("for (int s = 0; s < stretches; s++)")
                                   : out_->open("for (uint c = 0; c < whole; c += {})", width_);
    if (in_stretches) out_->line("const uint c = starts[s];");
    if (!factor->is_left() && !in_stretches) factor.prefetch("c", "min(k + 8, steps - 1)");
    in_stretches ? factor.copy_stretch(panels.first + " + c", "k", place_in(panels, "k"))
                 : store(panels, "k", width_, factor.fetch(panels.first + " + c", "k", {factor->own, width_}));
  }

  /// Only the right factor.
  void pack_turned(const Panels& panels) {
    if (!task_->domain.k.divisible_by(width_)) pack_singles(panels, fmt::format("steps & ~{}", width_ - 1), "0");
    const auto runs = out_->open("for (uint c = 0; c < columns; c += {})", width_);
    const auto steps = out_->open("for (int k = 0; k + {0} <= steps; k += {0})", width_);
    const auto read = [&] {
      right_.prefetch(fmt::format("min((int)c + i + {}, columns - 1)", width_), "k");
      return right_.fetch(right_->breadth.divisible_by(width_) ? "c + i" : "min((int)c + i, columns - 1)", "k",
                          {Axis::k, width_});
    };
    turn_square(*out_, product_.element, width_, read,
                [&](const std::string& line) { store(panels, "(k + i)", width_, line); });
  }

  /// A left factor whose lines run along the depth keeps that layout. Rows past the edge repeat the last one.
  void pack_lines() {
    const auto rows = out_->open("for (int i = 0; i < {}; i++)", tall_);
    if (left_.has_stretches()) {
      const auto stretches = out_->open("for (int s = 0; s < stretches; s++)");
      left_.copy_stretch("top + min(i, height - 1)", "starts[s]", fmt::format("left + i * {} + starts[s]", tile_.k));
      return;
    }
    const auto copy = [&](std::int64_t width) {
      const std::string value = left_.fetch("top + min(i, height - 1)", "k", {Axis::k, width});
      out_->line("*(__local {}*)(left + i * {} + k) = {};", type_of(product_.element, width), tile_.k, value);
    };
    if (!task_->domain.k.at_most(width_ - 1)) {
      const auto steps = out_->open("for (int k = 0; k + {0} <= steps; k += {0})", width_);
      copy(width_);
    }
    if (task_->domain.k.divisible_by(width_)) return;
    const auto steps = out_->open("for (int k = steps & ~{}; k < steps; k++)", width_ - 1);
    copy(1);
  }

  /// Each block asks for its share of the next band.
  void prefetch_left() {
    if (!left_.can_prefetch()) return;
    const std::int64_t line = cache_line / register_bytes(product_.element);
    const std::int64_t step = left_->along_sum() ? line : 1;
    const std::int64_t share = round_up(ceil_div(tile_.k, tile_.n / wide_ * (band_ / tall_)), step);
    out_->line("const int ahead = (c / {} * {} + r / {}) * {};", wide_, band_ / tall_, tall_, share);
    const auto rows = out_->open("for (int i = top + {0}; i < min(top + 2 * {0}, rows); i += {1})", band_, line / step);
    const auto steps = out_->open("for (int k = ahead; k < min(ahead + {}, steps); k += {})", share, step);
    left_.prefetch("i", "k");
  }

  /// What the epilogue will touch of this block arrives while the block is summed.
  void prefetch_epilogue() {
    std::set<std::string> addresses;
    for (const ValueId id : task_->needs(task_->epilogue, [&](ValueId known) { return known == product_.id; })) {
      const Instruction& value = task_->values[id];
      const bool direct =
          value.is<tile::Load>() ? value.operands.empty() : value.is<tile::Store>() && value.operands.size() == 1;
      if (!direct || !axes_of(*value.index()).contains(Axis::m) ||
          stride_of(*value.index(), {Axis::n, width_}) != compiler::Stride::contiguous)
        continue;
      addresses.insert(fmt::format("{} + ({})", (*kernel_->names)(value.tensor()), to_code(*value.index())));
    }
    if (addresses.empty()) return;
    const auto rows = out_->open("for (int i = r; is_last && i < min(r + {}, height); i++)", tall_);
    const auto lines = out_->open("for (int j = c; j < min(c + {}, columns); j += {})", wide_,
                                  cache_line / register_bytes(product_.element));
    out_->line("const Index row = row0 + top + i, column = column0 + j;");
    for (const std::string& address : addresses) out_->line("PREFETCH({});", address);
  }

  void multiply() {
    const std::int64_t vectors = wide_ / width_;
    const auto for_each_sum = [&](const std::string& statement) {
      const auto rows = out_->unrolled("i", tall_);
      const auto columns = out_->unrolled("j", vectors);
      out_->line("{}", statement);
    };
    out_->line("__local const {0}* const panel = (__local const {0}*)(right + c * {1});", vector_, tile_.k + 1);
    out_->line("{} sum[{}][{}];", vector_, tall_, vectors);
    for_each_sum("sum[i][j] = 0;");
    {
      const auto steps = out_->open("for (long k = 0; k < steps; k++)");
      out_->line("#pragma OPENCL FP_CONTRACT ON");  // fma() would be emulated, slowly, where the processor has none
      const std::string left =
          product_.left.along_sum() ? fmt::format("i * {} + k", tile_.k) : fmt::format("k * {} + r + i", band_);
      for_each_sum(fmt::format("sum[i][j] += left[{}] * panel[k * {} + j];", left, vectors));
    }
    out_->line("__local {0}* const block = (__local {0}*)(sums + r * {1} + c);", vector_, tile_.n);
    const std::string place = fmt::format("block[i * {} + j]", tile_.n / width_);
    if (is_deep_) {
      const auto later = out_->open("if (depth0 != depth_begin)");
      for_each_sum(fmt::format("sum[i][j] += {};", place));
    }
    for_each_sum(place + " = sum[i][j];");
  }

  void finish() {
    const auto rows = out_->open("for (int r = 0; r < height; r++)");
    out_->line("const Index row = row0 + top + r;");
    const Walk columns = Walk::alone({Axis::n, width_}, task_->domain.n, "column0", "(column0 + columns)");
    walk(*out_, columns, [&](Vector run) {
      out_->line("const {0} sum = *(__local {0}*)(sums + r * {1} + (column - column0));",
                 type_of(product_.element, run.width), tile_.n);
      Scope scope(*kernel_, *task_, run);
      scope.define(product_.id, {"sum", product_.element, run.width});
      scope.perform(task_->epilogue);
    });
  }

  KernelText* kernel_;
  Writer* out_;
  const Task* task_;
  Product product_;
  CpuFactor left_;
  CpuFactor right_;
  Block tile_;
  std::int64_t tall_;
  std::int64_t wide_;
  std::int64_t width_;
  std::int64_t band_;
  bool is_deep_;  ///< Whether there can be more than one step.
  std::string scalar_;
  std::string vector_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
