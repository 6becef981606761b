// The work on the results of a matmul on a GPU. The sums go through local memory if several workers have a part of
// each, which are added in a fixed order, or if their places in registers do not suit loads and stores.
#pragma once

#include <fusegrad/targets/common/emitter.hpp>
#include <fusegrad/targets/gpu/mma.hpp>
#include <fusegrad/targets/gpu/prefetch.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// The loads and stores of a matmul's epilogue that have an element for each result.
inline std::vector<ValueId> epilogue_accesses(const Task& task) {
  std::vector<ValueId> found =
      dependencies(task, task.epilogue, [&](ValueId id) { return task.values[id].is<tile::Dot>(); });
  std::erase_if(found, [&](ValueId id) {
    const Instruction& value = task.values[id];
    return !value.is<tile::Load, tile::Store>() || !value.axes.contains(Axis::m) || !value.axes.contains(Axis::n);
  });
  return found;
}

class EpilogueLowering : TaskLowering {
 public:
  EpilogueLowering(Context& context, const Task& task, const Mma& mma)
      : TaskLowering(context, task),
        mma_(mma),
        matmul_(task),
        tile_(task.tiling.tile),
        accesses_(epilogue_accesses(task)) {
    const auto is_plain = [&](ValueId id) {
      return task.values[id].is<tile::Load>() && task.values[id].operands.empty() &&
             is_vectorizable(*task.values[id].index(), {Axis::n, 4}, task.domain.n);
    };
    if (mma.stages_epilogue()) std::ranges::copy_if(accesses_, std::back_inserter(loads_), is_plain);
  }

  /// Asks for what the epilogue will load, so that it comes into the cache while the tile is multiplied.
  void prefetch() {
    for (const ValueId id : loads_) {
      const Instruction& load = task_.values[id];
      const TilePrefetch tile{load.tensor(), targets::lower(*load.index()), tile_.m, tile_.n};
      tile.emit(context_, [&](const Expr& row, const Expr& column) {
        out_.bind(var::m(), var::m0() + row);
        out_.bind(var::n(), var::n0() + column);
        return exists();
      });
    }
  }

  void lower(const Expr& sums) {
    task_.tiling.workers.k > 1 || mma_.stages_epilogue() ? lower_through_local_memory(sums)
                                                         : lower_from_registers(sums);
  }

 private:
  [[nodiscard]] Expr exists() const {
    return in_bounds(Axis::m, task_.domain.m, tile_.m) && in_bounds(Axis::n, task_.domain.n, tile_.n);
  }

  /// Sums again, term by term, what has not come out finite. That is slow, and rare in any run worth having.
  void recompute_non_finite(const Expr& total) {
    const auto rare = out_.when(logical_not(all(is_finite(total))));
    const Expr plain = out_.var(total.type(), "plain", 0);
    {
      const auto k = out_.loop(var::k(), var::k_begin(), var::k_end(), 1, Unroll::once);
      Emitter values(context_, task_, {Axis::n, total.lanes()});
      const Expr lhs = values.evaluate_in_all_lanes(matmul_.lhs.value);
      out_.assign(plain, multiply_add(lhs, values.evaluate_in_all_lanes(matmul_.rhs.value), plain));
    }
    out_.assign(total, select(is_finite(total), total, plain));
  }

  void finish(const Expr& total, Emitter values) {
    const auto inside = out_.when(exists());
    if (mma_.needs_finite_operands()) recompute_non_finite(total);
    values.define(matmul_.id, total);
    values.perform(task_.epilogue);
  }

  void lower_from_registers(const Expr& sums) {
    const Accumulators own = mma_.accumulators();
    const std::int64_t lanes = own.lanes_for(task_.domain.n);
    const auto s = own.for_each(out_, lanes);
    out_.bind(var::m(), var::m0() + own.row);
    out_.bind(var::n(), var::n0() + own.column_for(lanes));
    finish(out_.let("total", Accumulators::vector(sums, lanes)), emitter_for({Axis::n, lanes}));
  }

  /// As many as fill 16 bytes of memory.
  [[nodiscard]] std::int64_t vector_width() const {
    const auto is_narrow = [&](ValueId id) {
      return bytes_of(task_.values[id].element) <= 2 &&
             is_vectorizable(*task_.values[id].index(), {Axis::n, 8}, task_.domain.n);
    };
    if (mma_.stages_epilogue() && !accesses_.empty() && std::ranges::all_of(accesses_, is_narrow)) return 8;
    return tile_.m * tile_.n >= 4 * context_.items() && task_.domain.n.divisible_by(4) ? 4 : 1;
  }

  /// Whether the epilogue loads what a whole column shares, such as a bias, and the sums differ from row to row.
  [[nodiscard]] bool loads_columns() const {
    if (!task_.values[matmul_.id].axes.contains(Axis::m)) return false;
    return std::ranges::any_of(
        task_.needs(task_.epilogue, [&](ValueId id) { return id == matmul_.id; }), [&](ValueId id) {
          const Instruction& value = task_.values[id];
          return value.is<tile::Load>() && value.axes.contains(Axis::n) && !value.axes.contains(Axis::m);
        });
  }

  [[nodiscard]] std::int64_t pitch() const { return tile_.n + (mma_.stages_epilogue() ? 8 : 0); }

  /// A work-item keeps its columns from turn to turn, and loads once what they share. If the work-items do not make
  /// whole rows of the tile, they take it in panels that are narrower.
  void lower_through_local_memory(const Expr& sums) {
    const Accumulators own = mma_.accumulators();
    const Expr partial = out_.local_array(register_type(matmul_.element), "partial", 0,
                                          task_.tiling.workers.k * tile_.m * pitch() * register_bytes(matmul_.element));
    const Vector vector{Axis::n, vector_width()};
    const std::int64_t span = context_.items() * vector.width;
    const bool keeps_columns = mma_.stages_epilogue() && loads_columns();
    const std::int64_t width = keeps_columns ? std::gcd(tile_.n, span) : tile_.n;
    out_.barrier();
    {
      const auto s = own.for_each(out_, own.lanes);
      out_.assign(vector_at(partial + (worker(Axis::k) * tile_.m + own.row) * pitch() + own.column, own.lanes),
                  Accumulators::vector(sums, own.lanes));
    }
    out_.barrier();
    const auto left = width < tile_.n ? out_.range("left", tile_.n, width, Unroll::once) : Builder::Loop(0);
    Emitter columns = emitter_for(vector);
    if (keeps_columns) {
      const Expr n = var::n0() + left + var::item() * vector.width % width;
      out_.bind(var::n(), held_within(n, task_.domain.n, tile_.n, vector.width));
      columns.define(matmul_.id, {});
      columns.hoist(task_.epilogue, Axis::m);
    }
    lower_panel(partial, left, width, columns);
  }

  /// Takes `width` columns from `left` on. The loads of a few turns are made together, so that they are all in flight
  /// at once.
  void lower_panel(const Expr& partial, const Expr& left, std::int64_t width, const Emitter& columns) {
    const std::int64_t items = context_.items();
    const std::int64_t lanes = columns.vector().width;
    const std::int64_t vectors = tile_.m * width / lanes;
    const std::int64_t together =
        mma_.stages_epilogue() ? std::gcd(vectors / items, loads_.empty() ? 16 / lanes : 4) : 1;
    const auto first = out_.range("first", vectors >= items ? vectors / items : var::item() < vectors, together,
                                  mma_.stages_epilogue() ? Unroll::once : Unroll::as_driver_likes);
    const auto position = [&](const Expr& turn) {
      const Expr at = out_.let(kir::u32, "at", (var::item() + (first + turn) * items) * lanes);
      return std::pair(at / width, left + at % width);
    };
    std::map<ValueId, Expr> loaded;
    for (const ValueId id : loads_)
      loaded[id] = out_.array(register_type(task_.values[id].element, lanes), numbered("loaded", id), {together});
    if (!loads_.empty()) {
      const auto turn = out_.unrolled("turn", together);
      const auto [row, column] = position(turn);
      out_.bind(var::m(), held_within(var::m0() + row, task_.domain.m, tile_.m));
      out_.bind(var::n(), held_within(var::n0() + column, task_.domain.n, tile_.n, lanes));
      Emitter values = columns;
      for (const auto& [id, array] : loaded) out_.assign(array[turn], values.evaluate_in_all_lanes(id));
    }
    const auto turn = together > 1 ? out_.unrolled("turn", together) : Builder::Loop(0);
    const auto [row, column] = position(turn);
    out_.bind(var::m(), var::m0() + row);
    out_.bind(var::n(), var::n0() + column);
    const Expr place = out_.let("place", partial + row * pitch() + column);
    const Expr total = out_.var(register_type(matmul_.element, lanes), "total", vector_at(place, lanes));
    if (const std::int64_t parts = task_.tiling.workers.k; parts > 1) {
      const auto part = out_.unrolled("part", parts - 1);
      out_.add_to(total, vector_at(place + (part + 1) * (tile_.m * pitch()), lanes));
    }
    Emitter values = columns;
    for (const auto& [id, array] : loaded) values.define(id, array[turn]);
    finish(total, std::move(values));
  }

  const Mma& mma_;
  Matmul matmul_;
  Block tile_;
  std::vector<ValueId> accesses_;
  std::vector<ValueId> loads_;  ///< Those that are made ahead of time.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
