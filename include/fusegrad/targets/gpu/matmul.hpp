// Matmuls on a GPU, as a software pipeline along K. While one stage of both operands is multiplied out of a ring in
// local memory, the next ones are on their way. A small tile keeps all work-items busy by sharing out each stage's K
// among several workers.
#pragma once

#include <fusegrad/targets/gpu/epilogue.hpp>
#include <fusegrad/targets/gpu/operand_sum.hpp>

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
    for (const ValueId id : std::span(task_.loops[0]).subspan(1))
      operand_sums_.emplace_back(context_, task_, id,
                                 loaders_.at(task_.values[id].operands[0] == matmul_.lhs.value ? 0 : 1));
    for (std::int64_t stage = 0; stage < lead_; ++stage) copy_async(var::k_begin(), stage, stage);
    fetch(var::k_begin());
    EpilogueLowering epilogue(context_, task_, mma_);
    epilogue.prefetch();
    const Expr stage = out_.var(idx, "stage", 0);
    {
      const auto k0 = out_.loop(var::k0(), var::k_begin(), var::k_end(), tile_.k, Unroll::once);
      lower_step(stage);
      out_.assign(stage, stages_ == 2 ? stage ^ 1 : select(eq(stage, stages_ - 1), 0, stage + 1));
    }
    if (!has_step(1) && task_.tiling.worker_items == 1 && matmul_.element == ElementType::float32) settle_sums();
    if (mma_.stages_epilogue()) prefetch_next_rows();
    mma_.drain(out_, sums_);
    for (OperandSum& sum : operand_sums_) sum.store();
    epilogue.lower(sums_);
  }

 private:
  /// With no loop to hold them, a driver may move the multiply-adds into the branches of the epilogue, and keep both
  /// operands in registers until then.
  void settle_sums() {
    const auto s = mma_.accumulators().for_each(out_, 1);
    out_.assign(sums_[s], bitcast(kir::f32, context_.backend.opaque(bitcast(i32, sums_[s]))));
  }

  /// With a short K, a tile spends much of its time waiting for its first rows. So the epilogue of one tile overlaps
  /// with the way into the cache of the rows that its compute unit is likely to take next.
  void prefetch_next_rows() {
    constexpr std::int64_t short_k = 512;
    constexpr std::int64_t cached_bytes = 16 << 20;
    const Domain& domain = task_.domain;
    const std::optional<PlainLoad> plain = PlainLoad::of(task_, matmul_.lhs);
    if (!plain || plain->guard || !matmul_.lhs.is_k_major() || !domain.k.at_most(short_k) || !domain.n.is_fixed() ||
        domain.splits > 1 || plain->load.unless_empty != 1 ||
        (domain.m * domain.k).at(context_.module.sizes) * bytes_of(plain->load.tensor->element()) <= cached_bytes ||
        !(domain.m * domain.k).at_most(plain->load.tensor->count()))
      return;
    const std::int64_t ahead = ceil_div(context_.backend.target().compute_units, ceil_div(domain.n.factor(), tile_.n));
    const auto first = out_.when(eq(var::n0(), 0));
    const TilePrefetch rows{plain->load.tensor, plain->position(), tile_.m, domain.k.factor()};
    rows.emit(context_, [&](const Expr& row, const Expr& k) {
      out_.bind(var::m(), var::m0() + ahead * tile_.m + row);
      out_.bind(var::k(), k);
      return var::m() < targets::lower(domain.m);
    });
  }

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
    add_to_operand_sums(stage, false);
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
    add_to_operand_sums(stage, true);
  }

  void add_to_operand_sums(const Expr& stage, bool are_async) {
    for (OperandSum& sum : operand_sums_) {
      if (sum.loader().is_async() == are_async) sum.add(in_ring(sum.loader().operand().is_lhs() ? 0 : 1, stage));
    }
  }

  const Mma& mma_;
  Matmul matmul_;
  Block tile_;
  std::int64_t stages_;
  std::array<TileLoader, 2> loaders_;
  std::int64_t lead_;  ///< The steps by which asynchronous copies run ahead.
  std::array<Expr, 2> rings_;
  Expr sums_;
  std::vector<OperandSum> operand_sums_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
