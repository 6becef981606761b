// Matmuls on a GPU, as a software pipeline along K. While one stage of both operands is multiplied out of a ring in
// local memory, the next ones are on their way. A small tile keeps all work-items busy by sharing out each stage's K
// among several workers, whose sums are added in a fixed order at the end.
#pragma once

#include <fusegrad/targets/gpu/tile_loader.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class MatmulLowering : TaskLowering {
 public:
  MatmulLowering(Context& context, const Task& task, const Mma& mma)
      : TaskLowering(context, task),
        mma_(mma),
        matmul_(task),
        tile_(task.tiling.tile),
        stages_(task.tiling.stages),
        loaders_{TileLoader(context, task, mma, matmul_.lhs, k_exists()),
                 TileLoader(context, task, mma, matmul_.rhs, k_exists())},
        lead_(std::ranges::any_of(loaders_, &TileLoader::is_async) ? stages_ - 1 - mma.stages_in_flight() : 0) {}

  void lower() {
    context_.function.local_alignment = std::max(context_.function.local_alignment, mma_.alignment());
    mma_.declare_position(out_);
    sums_ = mma_.declare_sums(out_, matmul_.element, "sum");
    declare_rings();
    for (std::int64_t stage = 0; stage < lead_; ++stage) copy_async(var::k_begin(), stage, stage);
    fetch(var::k_begin());
    const Expr stage = out_.var(idx, "stage", 0);
    {
      const auto k0 = out_.loop(var::k0(), var::k_begin(), var::k_end(), tile_.k,
                                lead_ > 0 ? Unroll::once : Unroll::as_driver_likes);
      lower_step(stage);
      out_.assign(stage, stages_ == 2 ? stage ^ 1 : select(eq(stage, stages_ - 1), 0, stage + 1));
    }
    mma_.drain(out_, sums_);
    task_.tiling.workers.k > 1 || mma_.stages_epilogue() ? finish_through_local_memory() : finish_from_registers();
  }

 private:
  [[nodiscard]] Expr k_exists() const {
    const Domain& domain = task_.domain;
    const std::int64_t unit = domain.splits == 1 ? tile_.k : std::max(tile_.k, ir::share_unit) * domain.splits;
    return domain.k.is_fixed() && domain.k.divisible_by(unit) ? true : var::k() < var::k_end();
  }

  [[nodiscard]] bool has_step(std::int64_t number) const { return !task_.domain.k.at_most(number * tile_.k); }

  void declare_rings() {
    std::int64_t stages = stages_;
    while (stages > 1 && !has_step(stages - 1)) --stages;
    std::int64_t offset = 0;
    for (std::size_t side = 0; TileLoader & loader : loaders_) {
      const std::int64_t bytes = stages * loader.layout().bytes();
      rings_.at(side++) = out_.local_array(loader.layout().element, loader.operand().name + "_ring",
                                           std::exchange(offset, offset + bytes), bytes);
      loader.declare_registers();
    }
  }

  [[nodiscard]] Expr in_ring(std::size_t side, const Expr& stage) const {
    return rings_.at(side) + stage * loaders_.at(side).layout().elements();
  }

  /// Starts the copies for the step that lies `steps` beyond `k`.
  void copy_async(const Expr& k, std::int64_t steps, const Expr& stage) {
    if (has_step(steps)) {
      const Expr start = k + steps * tile_.k;
      const auto more = out_.when(start < var::k_end());
      for (std::size_t side = 0; side < 2; ++side) {
        const TileLoader& loader = loaders_.at(side);
        if (loader.is_async()) loader.fetch(var::origin(loader.operand().outer), start, in_ring(side, stage));
      }
    }
    commit_copies(out_);
  }

  void fetch(const Expr& k) {
    for (const TileLoader& loader : loaders_) {
      if (!loader.is_async()) loader.fetch(var::origin(loader.operand().outer), k);
    }
  }

  /// One barrier is enough: by then the stages that are filled next have been multiplied.
  void lower_step(const Expr& stage) {
    std::vector<StagedOperand> operands;
    for (const TileLoader& loader : loaders_) {
      operands.push_back({out_.let(loader.operand().name, in_ring(operands.size(), stage)), loader.layout()});
      loader.store(operands.back().array);
    }
    if (lead_ > 0) await_copies(out_, lead_ - 1);
    mma_.publish(out_, sums_);
    out_.barrier();
    if (const std::int64_t lag = stages_ - lead_; lead_ > 0)
      copy_async(var::k0(), lead_, select(stage < lag, stage + lead_, stage - lag));
    if (has_step(1) && !std::ranges::all_of(loaders_, &TileLoader::is_async)) {
      const auto more = out_.when(var::k0() + tile_.k < var::k_end());
      fetch(var::k0() + tile_.k);
    }
    mma_.multiply(out_, operands[0], operands[1], sums_);
  }

  /// Sums again, term by term, what has not come out finite. That is slow, and rare in any run worth having.
  void recompute_non_finite(const Expr& total) {
    const auto rare = out_.when(logical_not(all(is_finite(total))));
    const Expr plain = out_.var(total.type(), "plain", 0);
    {
      const auto k = out_.loop(var::k(), var::k_begin(), var::k_end(), 1, Unroll::once);
      Emitter values(context_, task_, {Axis::n, total.lanes()});
      const Expr lhs = values.evaluate_in_all_lanes(matmul_.lhs.value);
      out_.assign(plain, fma(lhs, values.evaluate_in_all_lanes(matmul_.rhs.value), plain));
    }
    out_.assign(total, select(is_finite(total), total, plain));
  }

  void lower_epilogue(const Expr& total) {
    const auto inside =
        out_.when(in_bounds(Axis::m, task_.domain.m, tile_.m) && in_bounds(Axis::n, task_.domain.n, tile_.n));
    if (mma_.needs_finite_operands()) recompute_non_finite(total);
    Emitter values(context_, task_, {Axis::n, total.lanes()});
    values.define(matmul_.id, total);
    values.perform(task_.epilogue);
  }

  void finish_from_registers() {
    const Accumulators own = mma_.accumulators();
    const std::int64_t lanes = own.lanes_for(task_.domain.n);
    const auto s = own.for_each(out_, lanes);
    out_.bind(var::m(), var::m0() + own.row);
    out_.bind(var::n(), var::n0() + own.column_for(lanes));
    lower_epilogue(out_.let("total", Accumulators::vector(sums_, lanes)));
  }

  void finish_through_local_memory() {
    const Accumulators own = mma_.accumulators();
    const std::int64_t items = context_.items();
    const std::int64_t parts = task_.tiling.workers.k;
    const std::int64_t area = tile_.m * tile_.n;
    const std::int64_t pitch = tile_.n + (mma_.stages_epilogue() ? 8 : 0);
    const std::int64_t lanes = area >= 4 * items && task_.domain.n.divisible_by(4) ? 4 : 1;
    const Expr partial = out_.local_array(register_type(matmul_.element), "partial", 0,
                                          parts * tile_.m * pitch * register_bytes(matmul_.element));
    out_.barrier();
    {
      const auto s = own.for_each(out_, own.lanes);
      out_.assign(vector_at(partial + (worker(Axis::k) * tile_.m + own.row) * pitch + own.column, own.lanes),
                  Accumulators::vector(sums_, own.lanes));
    }
    out_.barrier();
    const Unroll unroll =
        mma_.stages_epilogue() ? kir::unroll_by(16 / lanes) : Unroll::as_driver_likes;  // for loads in flight
    const auto turn =
        out_.range("turn", area >= items * lanes ? area / items / lanes : var::item() < area / lanes, 1, unroll);
    const Expr at = out_.let(kir::u32, "at", (var::item() + turn * items) * lanes);
    out_.bind(var::m(), var::m0() + at / tile_.n);
    out_.bind(var::n(), var::n0() + at % tile_.n);
    const Expr place = out_.let("place", partial + at / tile_.n * pitch + at % tile_.n);
    const Expr total = out_.var(register_type(matmul_.element, lanes), "total", vector_at(place, lanes));
    if (parts > 1) {
      const auto part = out_.unrolled("part", parts - 1);
      out_.add_to(total, vector_at(place + (part + 1) * (tile_.m * pitch), lanes));
    }
    lower_epilogue(total);
  }

  const Mma& mma_;
  Matmul matmul_;
  Block tile_;
  std::int64_t stages_;
  std::array<TileLoader, 2> loaders_;
  std::int64_t lead_;  ///< The steps by which asynchronous copies run ahead.
  std::array<Expr, 2> rings_;
  Expr sums_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
