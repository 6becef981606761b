// Products on a CPU. For each step along the depth, the tile's columns of the right factor are packed into panels that
// stay in the second-level cache, and a few rows of the left factor at a time into one that stays in the first. A block
// of sums is kept in vector registers while one panel passes the other. The epilogue runs over the finished tile.
#pragma once

#include <fusegrad/opencl/cpu_registers.hpp>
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
        tile_(task.tiling.tile),
        tall_(tile_.rows / task.tiling.workers.rows),
        wide_(tile_.columns / task.tiling.workers.columns),
        width_(task.tiling.vector),
        scalar_(type_of(product_.element)),
        vector_(type_of(product_.element, width_)) {}

  static std::int64_t local_bytes(Block tile, std::int64_t tall, ElementType element) {
    return (((tile.depth + tile.rows) * tile.columns) + (tall * tile.depth)) * register_bytes(element);
  }

  void write() {
    const std::int64_t bytes = register_bytes(product_.element);
    const std::int64_t panels = tile_.depth * tile_.columns * bytes;
    const std::int64_t sums = tile_.rows * tile_.columns * bytes;
    kernel_->declare_local(scalar_, "right", 0, panels);
    kernel_->declare_local(scalar_, "sums", panels, sums);
    kernel_->declare_local(scalar_, "left", panels + sums, tall_ * tile_.depth * bytes);
    out_->line("const int rows = least({}, {} - row0), columns = least({}, {} - column0);", tile_.rows,
               compiler::to_code(task_->domain.rows), tile_.columns, compiler::to_code(task_->domain.columns));
    {
      const auto steps = out_->open(
          "for (Index depth0 = depth_begin; depth0 == depth_begin || depth0 < depth_end; depth0 += {})", tile_.depth);
      out_->line("const int steps = least({}, depth_end - depth0);", tile_.depth);
      pack_right();
      const auto blocks = out_->open("for (int r = 0; r < rows; r += {})", tall_);
      pack_left();
      const auto columns = out_->open("for (int c = 0; c < columns; c += {})", wide_);
      multiply();
    }
    finish();
  }

 private:
  /// The factor's value over `run`, at depth0 + `k` and at `own` along its other axis.
  std::string fetch(const Factor& factor, std::string_view own, Run run) {
    out_->line("const Index {} = {}, depth = depth0 + k;", name_of(factor.own), own);
    return widened(Scope(*kernel_, *task_, run).evaluate(factor.value), run.width);
  }

  /// Panels are `wide_` columns by the tile's depth, with zeros beyond the last column.
  [[nodiscard]] std::string in_panel(std::string_view k) const {
    return fmt::format("right + c / {0} * {1} + {2} * {0} + c % {0}", wide_, wide_ * tile_.depth, k);
  }

  void pack_right() {
    const bool turned = product_.right.fast == Axis::depth;
    out_->line("const int whole_columns = columns & ~{}, whole_steps = {};", width_ - 1,
               turned ? fmt::format("steps & ~{}", width_ - 1) : "steps");
    if (turned) {
      const auto columns = out_->open("for (int c = 0; c < whole_columns; c += {})", width_);
      const auto steps = out_->open("for (int k = 0; k < whole_steps; k += {})", width_);
      turn_square(
          *out_, product_.element, width_,
          [&] { return fetch(product_.right, "column0 + c + i", {Axis::depth, width_}); },
          [&](const std::string& line) { out_->line("*(__local {}*)({}) = {};", vector_, in_panel("(k + i)"), line); });
    } else {
      const auto steps = out_->open("for (int k = 0; k < steps; k++)");
      const auto columns = out_->open("for (int c = 0; c < whole_columns; c += {})", width_);
      const std::string value = fetch(product_.right, "column0 + c", {Axis::column, width_});
      out_->line("*(__local {}*)({}) = {};", vector_, in_panel("k"), value);
    }
    const auto columns = out_->open("for (int c = 0; c < (columns + {}) / {} * {}; c++)", wide_ - 1, wide_, wide_);
    const auto steps = out_->open("for (int k = c < whole_columns ? whole_steps : 0; k < steps; k++)");
    const std::string value = fetch(product_.right, "column0 + min(c, columns - 1)", {});
    out_->line("*({}) = c < columns ? {} : 0;", in_panel("k"), value);
  }

  /// The panel keeps the factor's own layout. Rows past the edge repeat the last one, and their sums are never read.
  [[nodiscard]] std::string in_left(std::string_view i) const {
    return product_.left.fast == Axis::depth ? fmt::format("{} * {} + k", i, tile_.depth)
                                             : fmt::format("k * {} + {}", tall_, i);
  }

  void pack_left() {
    const auto copy = [&](std::int64_t width) {
      const std::string value = fetch(product_.left, "row0 + min(r + i, rows - 1)", {Axis::depth, width});
      out_->line("*(__local {}*)(left + {}) = {};", type_of(product_.element, width), in_left("i"), value);
    };
    if (product_.left.fast != Axis::depth) {
      const auto steps = out_->open("for (int k = 0; k < steps; k++)");
      const auto rows = out_->unrolled("i", tall_);
      copy(1);
      return;
    }
    const auto rows = out_->open("for (int i = 0; i < {}; i++)", tall_);
    {
      const auto steps = out_->open("for (int k = 0; k + {0} <= steps; k += {0})", width_);
      copy(width_);
    }
    const auto steps = out_->open("for (int k = steps & ~{}; k < steps; k++)", width_ - 1);
    copy(1);
  }

  void multiply() {
    const std::int64_t vectors = wide_ / width_;
    const auto for_each_sum = [&](const std::string& statement) {
      const auto rows = out_->unrolled("i", tall_);
      const auto columns = out_->unrolled("j", vectors);
      out_->line("{}", statement);
    };
    out_->line("__local const {0}* const panel = (__local const {0}*)(right + c * {1});", vector_, tile_.depth);
    out_->line("{} sum[{}][{}];", vector_, tall_, vectors);
    for_each_sum("sum[i][j] = 0;");
    {
      const auto steps = out_->open("for (int k = 0; k < steps; k++)");
      out_->line("#pragma OPENCL FP_CONTRACT ON");  // fma() would be emulated, slowly, where the processor has none
      for_each_sum(fmt::format("sum[i][j] += left[{}] * panel[k * {} + j];", in_left("i"), vectors));
    }
    out_->line("__local {0}* const block = (__local {0}*)(sums + r * {1} + c);", vector_, tile_.columns);
    const std::string place = fmt::format("block[i * {} + j]", tile_.columns / width_);
    {
      const auto later = out_->open("if (depth0 != depth_begin)");
      for_each_sum(fmt::format("sum[i][j] += {};", place));
    }
    for_each_sum(place + " = sum[i][j];");
  }

  void finish() {
    const auto rows = out_->open("for (Index row = row0; row < row0 + rows; row++)");
    const Walk columns{
        {Axis::column, width_}, "column0", "(column0 + columns)", task_->domain.columns.divisible_by(width_)};
    walk(*out_, columns, [&](Run run) {
      out_->line("const {0} sum = *(__local {0}*)(sums + (row - row0) * {1} + (column - column0));",
                 type_of(product_.element, run.width), tile_.columns);
      Scope scope(*kernel_, *task_, run);
      scope.define(product_.id, {"sum", product_.element, run.width});
      scope.perform(task_->finish);
    });
  }

  KernelText* kernel_;
  Writer* out_;
  const Task* task_;
  Product product_;
  Block tile_;
  std::int64_t tall_;
  std::int64_t wide_;
  std::int64_t width_;
  std::string scalar_;
  std::string vector_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
