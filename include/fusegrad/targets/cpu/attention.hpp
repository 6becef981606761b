// Attention on a CPU. All vectors run along M, so a reduction along K needs no work across lanes, and all matmuls have
// one form: scalars of a streamed operand times a panel whose lines run along M.
#pragma once

#include <fusegrad/targets/common/attention.hpp>
#include <fusegrad/targets/cpu/registers.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

class AttentionLowering : TaskLowering {
 public:
  AttentionLowering(Context& context, const Task& task)
      : TaskLowering(context, task),
        attention_(task),
        tile_(task.tiling.tile),
        lanes_(task.tiling.vector),
        vector_(register_type(attention_.element, lanes_)) {}

  /// The tile that fills the registers, or as much of it as the local memory allows.
  static std::optional<Tiling> tiling(const Target& target, const compiler::AttentionShape& shape,
                                      ElementType element) {
    constexpr std::int64_t most_reductions = 12;
    const std::int64_t lanes = target.vector_width * 4 / register_bytes(element);
    const std::int64_t n = round_up(shape.n, block_lines);
    const std::int64_t head_dims = std::reduce(shape.head_dims.begin(), shape.head_dims.end());
    for (Block tile{lanes * (target.vector_width == 16 ? 4 : 2), n, 64}; tile.m >= lanes;
         (tile.k > 16 ? tile.k : tile.m) /= 2) {
      const std::int64_t outputs = std::ssize(shape.outputs) * (n + tile.k);
      const std::int64_t lines = head_dims + outputs + (tile.k * std::ssize(shape.head_dims)) + (2 * most_reductions);
      const std::int64_t streamed =
          std::max(tile.k, std::ssize(shape.outputs) * lanes) * std::max(n, std::ranges::max(shape.head_dims));
      if (((lines * tile.m) + streamed) * register_bytes(element) + 2048 <= target.local_bytes)
        return Tiling{.tile = tile, .vector = lanes};
    }
    return std::nullopt;
  }

  void lower() {
    const UnmaskedRange range = UnmaskedRange::declare(out_, task_);
    out_.bind(rows_, least(tile_.m, targets::lower(task_.domain.m) - var::m0()));
    std::int64_t longest = tile_.n;
    for (const ScoreMatmul& matmul : attention_.scores) {
      const std::int64_t length = matmul.stationary.inner_extent.factor();
      longest = std::max(longest, length);
      stationary_[matmul.id] = allocate(matmul.stationary.name, attention_.element, length * tile_.m);
      panels_[matmul.id] = allocate(numbered("scores", matmul.id), attention_.element, tile_.k * tile_.m);
      load_stationary(matmul.stationary, stationary_[matmul.id]);
    }
    streamed_ =
        allocate("streamed", attention_.element, std::max(tile_.k, std::ssize(attention_.outputs) * lanes_) * longest);
    for (const Matmul& output : attention_.outputs) {
      weights_[output.id] = allocate(numbered("weights", output.id), attention_.element, tile_.k * tile_.m);
      panels_[output.id] = allocate(numbered("sums", output.id), attention_.element, tile_.n * tile_.m);
    }
    for (const AttentionLoop& loop : attention_.loops) lower_loop(loop, range);
    lower_epilogue();
  }

 private:
  /// The lines of a result that one register block sums.
  static constexpr std::int64_t block_lines = 4;

  Expr allocate(std::string_view name, ElementType element, std::int64_t count) {
    const std::int64_t bytes = round_up(count * register_bytes(element), 128);
    return out_.local_array(register_type(element), name, std::exchange(used_bytes_, used_bytes_ + bytes), bytes);
  }

  void fill(const Expr& array, std::int64_t count, const Expr& value) {
    const auto i = out_.range("i", count);
    out_.assign(array[i], value);
  }

  /// From row `r` of the tile on.
  [[nodiscard]] Expr in_panel(const Expr& panel, const Expr& line, std::int64_t lanes) const {
    return vector_at(panel + line * tile_.m + r_, lanes);
  }

  [[nodiscard]] VectorLoop along_n(std::int64_t count) const {
    return {{Axis::n, lanes_}, 0, count, count % lanes_ == 0};
  }

  /// Rows past the edge repeat the last one.
  void load_stationary(const Operand& operand, const Expr& panel) {
    const std::int64_t length = operand.inner_extent.factor();
    const std::int64_t whole = length - (length % lanes_);
    const auto read = [&](const Expr& row, Vector vector) {
      out_.bind(var::m(), var::m0() + min(row, rows_ - 1));
      return emitter_for(vector).evaluate_in_all_lanes(operand.value);
    };
    if (whole > 0) {
      const auto r = out_.loop(r_, 0, tile_.m, lanes_);
      const auto n = out_.loop(var::n(), 0, whole, lanes_);
      transpose(
          out_, vector_, [&](const Expr& i) { return read(r + i, {Axis::n, lanes_}); },
          [&](const Expr& i, const Expr& line) { out_.assign(in_panel(panel, n + i, lanes_), line); });
    }
    if (whole == length) return;
    const auto r = out_.loop(r_, 0, tile_.m);
    const auto n = out_.loop(var::n(), whole, length);
    out_.assign(in_panel(panel, n, 1), read(r, {}));
  }

  /// Fills `streamed_` with a line of `pitch` for each step. Steps past the edge repeat the last one.
  void stream(const Operand& operand, std::int64_t length, std::int64_t pitch) {
    const auto step = out_.range("step", (steps_ + (block_lines - 1)) / block_lines * block_lines);
    out_.bind(var::k(), var::k0() + min(step, steps_ - 1));
    along_n(length).emit(out_, [&](Vector vector) {
      out_.store(streamed_ + step * pitch + var::n(), emitter_for(vector).evaluate_in_all_lanes(operand.value));
    });
    if (length == pitch) return;
    const auto c = out_.loop(variable(i32, "c"), length, pitch);
    out_.assign(streamed_[step * pitch + c], 0);
  }

  /// Asks for a few steps of a streamed operand in the next block.
  void prefetch(const Operand& operand, const Expr& first) {
    const auto step = out_.range("ahead", block_lines);
    out_.bind(var::k(), least(var::k0() + tile_.k + first + step, var::k_end() - 1));
    const auto n =
        out_.loop(var::n(), 0, operand.fast_extent().factor(), cache_line / register_bytes(attention_.element));
    for (const ValueId id : dependencies(task_, std::array{operand.value})) {
      const auto* load = task_.values[id].as<tile::Load>();
      if (load != nullptr && task_.values[id].operands.empty() && task_.values[id].axes.contains(Axis::k))
        context_.prefetch(address(context_.buffer(load->tensor), targets::lower(load->index)));
    }
  }

  /// Line `l` of `result` gets the sum of `scalar(l, k)` times line `k` of the `panel`, or has it added with `op`. If
  /// the lines are the steps of a block, the `coming` operands of the next one are prefetched meanwhile.
  void multiply(const Expr& result, std::optional<kir::Op> op, const Expr& lines, const Expr& steps,
                const Subscript& scalar, const Expr& panel, std::span<const Operand> coming = {}) {
    const std::int64_t vectors = tile_.m / lanes_;
    const auto line = out_.range("line", lines, block_lines);
    for (const Operand& operand : coming) prefetch(operand, line);
    const RegisterBlock block(out_, vector_, block_lines, vectors);
    block.multiply(
        i32, steps, [&](const Expr& i, const Expr& k) { return scalar(line + i, k); },
        [&](const Expr& k, const Expr& j) { return pointer_to(vector_, panel)[k * vectors + j]; });
    block.for_each([&](const Expr& sum, const Expr& i, const Expr& j) {
      out_.assign(pointer_to(vector_, result)[(line + i) * vectors + j], sum, op);
    });
  }

  void lower_loop(const AttentionLoop& loop, const UnmaskedRange& range) {
    std::vector<ValueId> reductions = loop.reductions;
    if (loop.online) reductions.push_back(loop.online->maximum);
    for (const ValueId id : reductions) {
      panels_[id] = allocate(numbered("acc", id), task_.values[id].element, tile_.m);
      fill(panels_[id], tile_.m, combiner(id).identity());
    }
    for (const Matmul& output : loop.outputs) {
      fill(panels_.at(output.id), tile_.n * tile_.m, 0);
      if (!task_.domain.m.divisible_by(tile_.m)) fill(weights_.at(output.id), tile_.k * tile_.m, 0);
    }
    const auto k0 = out_.loop(var::k0(), range.begin, range.end, tile_.k);
    out_.bind(steps_, least(tile_.k, range.end - k0));
    for (const ScoreMatmul& matmul : loop.scores) {
      const std::int64_t length = matmul.stationary.inner_extent.factor();
      stream(matmul.streamed, length, length);
      std::vector coming{matmul.streamed};
      for (const Matmul& output : loop.outputs) {
        const auto streams_it = [&](const ScoreMatmul& other) { return other.streamed.value == output.rhs.value; };
        if (&matmul == loop.scores.data() && std::ranges::none_of(loop.scores, streams_it))
          coming.push_back(output.rhs);
      }
      std::erase_if(coming, [](const Operand& operand) { return operand.fast != Axis::n; });
      multiply(
          panels_.at(matmul.id), {}, steps_, length,
          [&](const Expr& line, const Expr& k) { return streamed_[line * length + k]; }, stationary_.at(matmul.id),
          coming);
    }
    lower_terms(loop);
    for (const Matmul& output : loop.outputs) {
      stream(output.rhs, task_.domain.n.factor(), tile_.n);
      multiply(
          panels_.at(output.id), kir::Op::add, tile_.n, steps_,
          [&](const Expr& line, const Expr& k) { return streamed_[k * tile_.n + line]; }, weights_.at(output.id));
    }
    finished_.insert(finished_.end(), reductions.begin(), reductions.end());
  }

  /// It knows the finished reductions, from row `r` on.
  [[nodiscard]] Emitter emitter(Vector vector) const {
    Emitter values(context_, task_, vector);
    for (const ValueId id : finished_) values.define(id, in_panel(panels_.at(id), 0, vector.width));
    return values;
  }

  void lower_terms(const AttentionLoop& loop) {
    const Vector vector{Axis::m, lanes_, !task_.domain.m.divisible_by(lanes_)};
    const auto r = out_.loop(r_, 0, rows_, lanes_);
    out_.bind(var::m(), var::m0() + r);
    out_.bind(var::last(Axis::m), var::m0() + rows_ - 1);
    Emitter outside = emitter(vector);
    if (loop.online) outside.define(loop.online->shift, advance_maximum(loop, *loop.online, outside));
    const auto is_known = [&](ValueId x) { return task_.values[x].is<tile::Scores, tile::Reduce>(); };
    for (const ValueId id : dependencies(
             task_, loop.terms, [&](ValueId x) { return is_known(x) || (loop.online && x == loop.online->shift); })) {
      if (!task_.values[id].axes.contains(Axis::k)) outside.evaluate(id);
    }
    std::map<ValueId, Expr> parts;
    for (const ValueId id : loop.reductions)
      parts[id] = out_.var(combiner(id).type(lanes_), numbered("part", id), combiner(id).identity());
    for_each_step(loop, outside, [&](Emitter& inner, const Expr& step) {
      for (const auto& [id, part] : parts) combiner(id).accumulate(out_, part, inner.operand_of(id));
      for (const Matmul& output : loop.outputs)
        out_.assign(in_panel(weights_.at(output.id), step, lanes_), inner.evaluate(output.lhs.value));
    });
    for (const auto& [id, part] : parts) combiner(id).accumulate(out_, in_panel(panels_.at(id), 0, lanes_), part);
  }

  void for_each_step(const AttentionLoop& loop, const Emitter& outside,
                     const std::function<void(Emitter&, const Expr& step)>& body) {
    const auto step = out_.range("step", steps_);
    out_.bind(var::k(), var::k0() + step);
    Emitter inner = outside.nested(outside.vector());
    for (const ScoreMatmul& matmul : loop.scores)
      inner.define(matmul.id, in_panel(panels_.at(matmul.id), step, lanes_));
    body(inner, step);
  }

  /// Takes the block into the running maximum, and scales the sums so far. Returns what to subtract.
  Expr advance_maximum(const AttentionLoop& loop, const compiler::OnlineSoftmax& online, const Emitter& outside) {
    const ValueId maximum = online.maximum;
    const Expr peak = out_.var(vector_, "peak", combiner(maximum).identity());
    for_each_step(loop, outside, [&](Emitter& inner, const Expr&) {
      combiner(maximum).accumulate(out_, peak, inner.operand_of(maximum));
    });
    const auto [shift, factor] =
        Rescaling::advance(context_, task_, online, in_panel(panels_.at(maximum), 0, lanes_), peak);
    for (const ValueId id : loop.reductions)
      out_.assign(in_panel(panels_.at(id), 0, lanes_), factor, kir::Op::multiply);
    for (const Matmul& output : loop.outputs) {
      const auto line = out_.range("line", tile_.n);
      out_.assign(in_panel(panels_.at(output.id), line, lanes_), factor, kir::Op::multiply);
    }
    return shift;
  }

  void lower_epilogue() {
    const std::int64_t columns = task_.domain.n.factor();
    const std::int64_t whole = columns - (columns % lanes_);
    const auto transposed = [&](std::size_t output, const Expr& row) {
      return streamed_ + (output * lanes_ + row) * whole;
    };
    const auto r = out_.loop(r_, 0, rows_);
    for (std::size_t output = 0; output < attention_.outputs.size() && whole > 0; ++output) {
      const auto first = out_.when(eq(r % lanes_, 0));  // the next few rows of the sums are transposed
      const auto c = out_.range("c", whole, lanes_);
      transpose(
          out_, vector_,
          [&](const Expr& i) { return in_panel(panels_.at(attention_.outputs[output].id), c + i, lanes_); },
          [&](const Expr& i, const Expr& line) { out_.assign(vector_at(transposed(output, i) + c, lanes_), line); });
    }
    out_.bind(var::m(), var::m0() + r);
    Emitter in_row = emitter({});
    in_row.perform(attention_.for_each_row);
    if (attention_.for_each_result.empty()) return;
    along_n(columns).emit(out_, [&](Vector vector) {
      Emitter values = in_row.nested(vector);
      for (std::size_t output = 0; output < attention_.outputs.size(); ++output) {
        const ValueId id = attention_.outputs[output].id;
        const Expr sum = vector.width == 1 ? in_panel(panels_.at(id), var::n(), 1)
                                           : vector_at(transposed(output, r % lanes_) + var::n(), lanes_);
        values.define(id, out_.let(numbered("sum", id), sum));
      }
      values.perform(attention_.for_each_result);
    });
  }

  Attention attention_;
  Block tile_;
  std::int64_t lanes_;
  Type vector_;
  std::int64_t used_bytes_ = 0;
  std::map<ValueId, Expr> stationary_;  ///< For each score matmul.
  std::map<ValueId, Expr> panels_;      ///< The results of matmuls and reductions.
  std::vector<ValueId> finished_;
  Expr streamed_;
  std::map<ValueId, Expr> weights_;  ///< For each output.
  Expr rows_ = variable(i32, "rows");
  Expr steps_ = variable(i32, "steps");
  Expr r_ = variable(i32, "r");
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
