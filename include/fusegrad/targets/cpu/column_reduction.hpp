// Long reductions down the columns of a matrix. To follow one vector of columns to the end would use a single cache
// line of each row. So all of a tile's columns go through a few rows, and then through the next few.
#pragma once

#include <fusegrad/targets/common/emitter.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

class ColumnReduction : TaskLowering {
 public:
  /// `columns` are those of the tile.
  ColumnReduction(Context& context, const Task& task, VectorLoop columns)
      : TaskLowering(context, task), columns_(std::move(columns)) {}

  static bool suits(const Domain& domain) {
    return domain.schedule == Schedule::reduction && !domain.n.at_most(16) && !domain.k.at_most(4 * block_steps);
  }

  void lower() {
    for (const ReductionLoop& loop : task_.loops) lower_loop(loop);
    columns_.emit(out_, [&](Vector vector) { emitter(vector).perform(task_.epilogue); });
  }

 private:
  static constexpr std::int64_t block_steps = 16;

  /// Arrays with an element for each column.
  struct Accumulator {
    ValueId id;
    Combiner combiner;
    Expr totals;
    Expr errors;  ///< For a float sum, what rounding has dropped. Each block starts from it, as in Kahan's summation.
  };

  static Expr at_n(const Expr& array, Vector vector) {
    return vector_at(address(array, var::n() - var::n0()), vector.width);
  }

  [[nodiscard]] Emitter emitter(Vector vector) const {
    Emitter values(context_, task_, vector);
    for (const Accumulator& sum : finished_) values.define(sum.id, at_n(sum.totals, vector));
    return values;
  }

  Expr declare(const std::string& name, Combiner combiner) {
    Expr array = out_.array(combiner.type(), name, {task_.tiling.tile.n}, 128);
    const auto i = out_.range("i", task_.tiling.tile.n);
    out_.assign(array[i], combiner.identity());
    return array;
  }

  void lower_loop(const ReductionLoop& loop) {
    std::vector<Accumulator> sums;
    for (const ValueId id : loop) {
      if (!task_.values[id].is<tile::Reduce>()) continue;
      const Combiner combiner = Combiner::of(task_.values[id]);
      sums.push_back({id, combiner, declare(numbered("totals", id), combiner),
                      combiner.loses_digits() ? declare(numbered("errors", id), combiner) : Expr()});
    }
    const auto k0 = out_.loop(var::k0(), var::k_begin(), var::k_end(), block_steps);
    columns_.emit(out_, [&](Vector vector) { lower_block(loop, sums, vector); });
    finished_.insert(finished_.end(), sums.begin(), sums.end());
  }

  void lower_block(const ReductionLoop& loop, std::span<const Accumulator> sums, Vector vector) {
    Emitter outside = emitter(vector);
    outside.hoist(loop);
    std::vector<Expr> parts;
    for (const auto& [id, combiner, totals, errors] : sums)
      parts.push_back(
          out_.var(combiner.type(vector.width), numbered("acc", id), at_n(errors ? errors : totals, vector)));
    {
      const auto k = out_.loop(var::k(), var::k0(), least(var::k0() + block_steps, var::k_end()));
      Emitter inner = outside.nested(vector);
      inner.perform(loop);
      for (std::size_t i = 0; i < sums.size(); ++i)
        sums[i].combiner.accumulate(out_, parts[i], inner.operand_of(sums[i].id));
    }
    for (std::size_t i = 0; const auto& [id, combiner, totals, errors] : sums) {
      const Expr& part = parts[i++];
      const Expr total = at_n(totals, vector);
      const Expr next = errors ? out_.let(numbered("next", id), total + part) : part;
      if (errors) out_.assign(at_n(errors, vector), rounding_error(total, part, next));
      out_.assign(total, next);
    }
  }

  VectorLoop columns_;
  std::vector<Accumulator> finished_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
