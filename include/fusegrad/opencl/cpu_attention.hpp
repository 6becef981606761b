// Attention on a CPU. All vectors run along the tile's rows, so a reduction along the depth needs no work across lanes,
// and both products have one form: single numbers of a streamed factor times a panel with a line of rows for each.
#pragma once

#include <fusegrad/opencl/attention.hpp>
#include <fusegrad/opencl/cpu_registers.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class CpuAttention {
 public:
  /// The lines of a result that are summed together, in registers.
  static constexpr std::int64_t tall = 4;

  CpuAttention(KernelText& kernel, const Task& task)
      : kernel_(&kernel),
        out_(&kernel.out),
        task_(&task),
        attention_(task),
        tile_(task.tiling.tile),
        width_(task.tiling.vector),
        element_(task.values[attention_.inner.at(0).id].element) {}

  /// The tile that fills the registers, or as much of it as the local memory allows.
  static std::optional<Tiling> tiling(const Target& target, const compiler::AttentionShape& heads,
                                      ElementType element) {
    constexpr std::int64_t most_reductions = 12;
    const std::int64_t vector = target.vector_width * 4 / register_bytes(element);
    const std::int64_t columns = round_up(heads.n, tall);
    const std::int64_t lengths = std::reduce(heads.head_dims.begin(), heads.head_dims.end());
    for (Block tile{vector * (target.vector_width == 16 ? 4 : 2), columns, 64}; tile.m >= vector;
         (tile.k > 16 ? tile.k : tile.m) /= 2) {
      const std::int64_t lines =
          lengths + columns + (tile.k * (std::ssize(heads.head_dims) + 1)) + (2 * most_reductions);
      const std::int64_t block = tile.k * std::max(columns, std::ranges::max(heads.head_dims));
      if (((lines * tile.m) + block) * register_bytes(element) + 2048 <= target.local_bytes)
        return Tiling{.tile = tile, .vector = vector};
    }
    return std::nullopt;
  }

  void write() {
    declare_blocks(*out_, *task_);
    out_->line("const int rows = least({}, {} - row0);", tile_.m, compiler::to_code(task_->domain.m));
    std::int64_t widest = tile_.n;
    for (const InnerProduct& product : attention_.inner) {
      widest = std::max(widest, product.kept.length.factor());
      declare(product.kept.name, element_, product.kept.length.factor() * tile_.m);
      declare(product.scores(), element_, tile_.k * tile_.m);
      keep(product.kept);
    }
    declare("block", element_, tile_.k * widest);
    declare("weights", element_, tile_.k * tile_.m);
    declare("sums", element_, tile_.n * tile_.m);
    for (const AttentionPass& pass : attention_.passes) write_pass(pass);
    finish();
  }

 private:
  void declare(std::string_view name, ElementType element, std::int64_t count) {
    const std::int64_t bytes = round_up(count * register_bytes(element), 128);
    kernel_->declare_local(type_of(element), name, std::exchange(used_, used_ + bytes), bytes);
  }

  void fill(std::string_view name, std::int64_t count, std::string_view value) {
    out_->line("for (int i = 0; i < {}; i++) {}[i] = {};", count, name, value);
  }

  /// Rows past the edge repeat the last one.
  void keep(const Factor& factor) {
    const std::int64_t length = factor.length.factor();
    const std::int64_t whole = length - (length % width_);
    const auto fetch = [&](std::string_view row, Vector run) {
      out_->line("const Index row = row0 + min({}, rows - 1);", row);
      return widened(Scope(*kernel_, *task_, run).evaluate(factor.value), run.width);
    };
    if (whole > 0) {
      const auto rows = out_->open("for (int r = 0; r < {}; r += {})", tile_.m, width_);
      const auto columns = out_->open("for (Index column = 0; column < {}; column += {})", whole, width_);
      turn_square(
          *out_, element_, width_, [&] { return fetch("r + i", {Axis::n, width_}); },
          [&](const std::string& line) {
            out_->line("{} = {};",
                       in_rows(fmt::format("{} + (column + i) * {}", factor.name, tile_.m), element_, width_).code,
                       line);
          });
    }
    if (whole == length) return;
    const auto rows = out_->open("for (int r = 0; r < {}; r++)", tile_.m);
    const auto columns = out_->open("for (Index column = {}; column < {}; column++)", whole, length);
    const std::string value = fetch("r", {});
    out_->line("{}[column * {} + r] = {};", factor.name, tile_.m, value);
  }

  /// Fills `block` with a line of `pitch` for each step. Steps past the edge repeat the last one.
  void stream(const Factor& factor, std::int64_t columns, std::int64_t pitch) {
    const auto steps = out_->open("for (int k = 0; k < (steps + {}) / {} * {}; k++)", tall - 1, tall, tall);
    out_->line("const Index depth = depth0 + min(k, steps - 1);");
    walk(*out_, {{Axis::n, width_}, "0", std::to_string(columns), columns % width_ == 0}, [&](Vector run) {
      const std::string value = widened(Scope(*kernel_, *task_, run).evaluate(factor.value), run.width);
      run.width == 1 ? out_->line("block[k * {} + column] = {};", pitch, value)
                     : out_->line("vstore{}({}, 0, block + k * {} + column);", run.width, value, pitch);
    });
    if (columns < pitch) out_->line("for (int c = {}; c < {}; c++) block[k * {} + c] = 0;", columns, pitch, pitch);
  }

  struct Multiplication {
    std::string into;
    std::string lines;   ///< Of the result.
    std::string steps;   ///< Lines of the panel.
    std::string number;  ///< For line `n + i` and step `k`.
    std::string panel;
    bool adds;
  };

  void multiply(const Multiplication& job) {
    const std::int64_t vectors = tile_.m / width_;
    const std::string vector = type_of(element_, width_);
    const auto for_each_sum = [&](const std::string& statement) {
      const auto lines = out_->unrolled("i", tall);
      const auto along = out_->unrolled("j", vectors);
      out_->line("{}", statement);
    };
    const auto lines = out_->open("for (int n = 0; n < {}; n += {})", job.lines, tall);
    out_->line("{} sum[{}][{}];", vector, tall, vectors);
    for_each_sum("sum[i][j] = 0;");
    {
      const auto steps = out_->open("for (int k = 0; k < {}; k++)", job.steps);
      out_->line("#pragma OPENCL FP_CONTRACT ON");
      for_each_sum(
          fmt::format("sum[i][j] += {} * ((__local {}*){})[k * {} + j];", job.number, vector, job.panel, vectors));
    }
    for_each_sum(fmt::format("((__local {}*){})[(n + i) * {} + j] {}= sum[i][j];", vector, job.into, vectors,
                             job.adds ? "+" : ""));
  }

  void write_pass(const AttentionPass& pass) {
    for (const ValueId id : pass.reductions) {
      declare(fmt::format("acc{}", id), task_->values[id].element, tile_.m);
      fill(fmt::format("acc{}", id), tile_.m, identity_for(*task_, id).code);
    }
    if (pass.outer) {
      fill("sums", tile_.n * tile_.m, "0");
      if (!task_->domain.m.divisible_by(tile_.m)) fill("weights", tile_.k * tile_.m, "0");
    }
    {
      const auto blocks = out_->open("for (Index depth0 = blocks_begin; depth0 < blocks_end; depth0 += {})", tile_.k);
      out_->line("const int steps = least({}, blocks_end - depth0);", tile_.k);
      for (const InnerProduct& product : pass.inner) {
        const std::int64_t length = product.kept.length.factor();
        stream(product.streamed, length, length);
        multiply({product.scores(), "steps", std::to_string(length), fmt::format("block[(n + i) * {} + k]", length),
                  product.kept.name, false});
      }
      make_terms(pass);
      if (pass.outer) {
        stream(pass.outer->right, task_->domain.n.factor(), tile_.n);
        multiply(
            {"sums", std::to_string(tile_.n), "steps", fmt::format("block[k * {} + n + i]", tile_.n), "weights", true});
      }
    }
    std::ranges::copy(pass.reductions, std::back_inserter(finished_));
  }

  /// The run that starts at row `r` of a line.
  [[nodiscard]] static Operand in_rows(const std::string& line, ElementType element, std::int64_t width) {
    return {fmt::format("(*(__local {}*)({} + r))", type_of(element, width), line), element, width};
  }

  [[nodiscard]] Scope scope_at_r(Vector run, std::int64_t rows) const {
    Scope scope(*kernel_, *task_, run);
    for (const ValueId id : finished_)
      scope.define(id, in_rows(fmt::format("acc{}", id), task_->values[id].element, rows));
    return scope;
  }

  void make_terms(const AttentionPass& pass) {
    const Vector run{Axis::m, width_, !task_->domain.m.divisible_by(width_)};
    const auto vectors = out_->open("for (int r = 0; r < rows; r += {})", width_);
    out_->line("const Index row = row0 + r, last_row = row0 + rows - 1;");
    Scope outside = scope_at_r(run, width_);
    const auto is_given = [&](ValueId id) { return task_->values[id].is<tile::Scores, tile::Reduce>(); };
    for (const ValueId id : task_->needs(pass.terms, is_given)) {
      if (!task_->values[id].axes.contains(Axis::k)) outside.evaluate(id);
    }
    for (const ValueId id : pass.reductions) {
      out_->line("{} part{} = {};", type_of(task_->values[id].element, width_), id, identity_for(*task_, id).code);
    }
    const auto fold_into = [&](ValueId id, const Operand& sum, const Operand& term) {
      out_->line("{} = {};", sum.code, fold(task_->values[id].as<tile::Reduce>()->kind, sum, term));
    };
    const auto part = [&](ValueId id) { return Operand{fmt::format("part{}", id), task_->values[id].element, width_}; };
    {
      const auto steps = out_->open("for (int k = 0; k < steps; k++)");
      out_->line("const Index depth = depth0 + k;");
      Scope scope = outside.nested(run);
      const auto line = [&](std::string_view name) {
        return in_rows(fmt::format("{} + k * {}", name, tile_.m), element_, width_);
      };
      for (const InnerProduct& product : pass.inner) scope.define(product.id, line(product.scores()));
      for (const ValueId id : pass.reductions) fold_into(id, part(id), scope.evaluate(task_->values[id].operands[0]));
      if (pass.outer) out_->line("{} = {};", line("weights").code, scope.evaluate(pass.outer->left.value).code);
    }
    for (const ValueId id : pass.reductions)
      fold_into(id, in_rows(fmt::format("acc{}", id), part(id).element, width_), part(id));
  }

  void finish() {
    const std::int64_t columns = task_->domain.n.factor();
    const std::int64_t whole = attention_.outer ? columns - (columns % width_) : 0;
    const std::string vector = type_of(element_, width_);
    const auto rows = out_->open("for (int r = 0; r < rows; r++)");
    if (whole > 0) {  // the next few rows of the sums are turned into `block`
      const auto first = out_->open("if (r % {} == 0)", width_);
      const auto squares = out_->open("for (int c = 0; c < {}; c += {})", whole, width_);
      turn_square(
          *out_, element_, width_,
          [&] { return in_rows(fmt::format("sums + (c + i) * {}", tile_.m), element_, width_).code; },
          [&](const std::string& line) {
            out_->line("*(__local {}*)(block + i * {} + c) = {};", vector, whole, line);
          });
    }
    out_->line("const Index row = row0 + r;");
    Scope in_row = scope_at_r({}, 1);
    in_row.perform(attention_.for_each_row);
    if (attention_.for_each_result.empty()) return;
    walk(*out_, {{Axis::n, width_}, "0", std::to_string(columns), columns % width_ == 0}, [&](Vector run) {
      Scope scope = in_row.nested(run);
      run.width == 1
          ? out_->line("const {} sum = sums[column * {} + r];", type_of(element_), tile_.m)
          : out_->line("const {0} sum = *(__local {0}*)(block + r % {1} * {2} + column);", vector, width_, whole);
      if (attention_.outer) scope.define(attention_.outer->id, {"sum", element_, run.width});
      scope.perform(attention_.for_each_result);
    });
  }

  KernelText* kernel_;
  Writer* out_;
  const Task* task_;
  Attention attention_;
  Block tile_;
  std::int64_t width_;
  ElementType element_;
  std::int64_t used_ = 0;  ///< Of local memory.
  std::vector<ValueId> finished_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
