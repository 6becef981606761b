// The choices for a CPU: a few large tiles for each core, sized for its caches.
#pragma once

#include <fusegrad/targets/cpu/attention.hpp>
#include <fusegrad/targets/cpu/column_reduction.hpp>
#include <fusegrad/targets/cpu/fused_mlp/plan.hpp>
#include <fusegrad/targets/cpu/matmul_tiling.hpp>
#include <fusegrad/targets/cpu/staged_loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

class CpuCostModel final : public CostModel {
 public:
  using CostModel::CostModel;

  [[nodiscard]] std::int64_t items_for(const Domain& /*domain*/, const Tiling& /*tiling*/) const override { return 1; }
  [[nodiscard]] bool can_share(const Domain& /*domain*/, const Tiling& /*tiling*/) const override { return true; }
  [[nodiscard]] bool can_host(const LocalMemoryPlan& /*plan*/) const override { return true; }
  [[nodiscard]] bool scatters_in_order() const override { return true; }
  [[nodiscard]] bool may_want_rows(const Task& /*flat*/) const override { return true; }
  [[nodiscard]] bool wants_rows(const Task& folded) const override { return is_linear(folded); }

  /// The widest vectors come with twice the registers. A small reduction would not repay the longer build.
  [[nodiscard]] std::int64_t jam_factor(const Domain& reduction, Axis /*axis*/) const override {
    const Extents size = extents(reduction);
    return size.results() * size.k < 1 << 18 ? 1 : std::max<std::int64_t>(target().vector_width / 2, 4);
  }

  [[nodiscard]] std::int64_t splits(const Domain& domain, ElementType /*element*/) const override {
    constexpr std::int64_t least_terms = 2048;  // of a split that is worth another launch
    constexpr std::int64_t least_work = 1 << 16;
    const Extents size = extents(domain);
    // To cut a small matmul along M or N would pack the other operand again for each piece.
    const std::int64_t tiles =
        size.tiles(domain.schedule == Schedule::matmul ? Block{.m = 256, .n = 512} : tile_elementwise(domain).tile);
    const std::int64_t most = std::min(size.k / least_terms, size.results() * size.k / least_work);
    return std::max<std::int64_t>(std::min(target().compute_units / tiles, most), 1);
  }

  [[nodiscard]] Tiling tiling(const Domain& domain, const compiler::TaskTraits& traits) const override {
    if (domain.schedule == Schedule::matmul) return MatmulTiler(target(), *traits.task, extents(domain)).tiling();
    if (domain.schedule != Schedule::attention) return tile_elementwise(domain);
    const std::optional<Tiling> tiling =
        AttentionLowering::tiling(target(), traits.task->attention_shape(), traits.element);
    if (!tiling) detail::internal_error("attention does not fit the local memory");
    return *tiling;
  }

  [[nodiscard]] bool can_fuse_attention(const compiler::AttentionShape& shape, ElementType element) const override {
    return AttentionLowering::tiling(target(), shape, element).has_value();
  }

  [[nodiscard]] double row_loop_cycles(Size rows, double instructions) const override {
    return instructions * static_cast<double>(ceil_div(tuned(rows), target().vector_width * target().compute_units));
  }
  [[nodiscard]] bool tile_loop(StagedLoop& loop) const override {
    std::optional<LoopTiling> tiling = tile_staged_loop(target(), loop, tuned(loop.rows));
    if (tiling) loop.tiling = std::move(*tiling);
    return tiling.has_value();
  }

  /// Launches cost little here. An MLP is fused if it has enough rows for vectors, or so few that launches are all of
  /// its time.
  [[nodiscard]] compiler::MlpConfig mlp_config(Size rows, ElementType /*element*/) const override {
    constexpr std::int64_t least_rows = 64;      // of a work-group
    constexpr std::int64_t most_rows = 1 << 18;  // longer running sums would lose digits
    const std::int64_t count = tuned(rows);
    if (count <= 2) return {.largest_weights = 1 << 17};
    if (count <= least_rows) return {};
    const std::int64_t groups = std::clamp<std::int64_t>(target().compute_units, 2, ceil_div(count, least_rows));
    return {.largest_weights = largest_streamed_weights,
            .splits = groups * ceil_div(count, groups * most_rows),
            .most_sums = 1 << 16,
            .traffic_cost = 1};
  }

  [[nodiscard]] bool plan_local_memory(compiler::Kernel& kernel, LocalMemoryPlan& plan) const override {
    return plan_fused_mlp(target(), kernel, plan,
                          plan.config.accumulates() ? ceil_div(tuned(plan.rows), plan.config.splits) : 1);
  }

 private:
  [[nodiscard]] Tiling tile_elementwise(const Domain& domain) const {
    constexpr std::int64_t tile_elements = 4096;
    const Extents size = extents(domain);
    const Size along = domain.extent(fast_axis(domain));
    const std::int64_t lanes = std::min(target().vector_width, along.is_fixed() ? floor_pow2(along.factor()) : 16);
    std::int64_t results = std::max<std::int64_t>(tile_elements / size.k, 1);
    if (ColumnReduction::suits(domain)) {  // as wide as leaves work for every core, and room in the first-level cache
      const std::int64_t pieces = ceil_div(target().compute_units, size.matrices * size.m);
      results = ceil_div(size.n, pieces * ceil_div(size.n, pieces * 1024));
    }
    const std::int64_t n = domain.n == 1 ? 1 : round_up(std::min(size.n, results), 4 * lanes);
    return {.tile = {.m = std::max<std::int64_t>(results / std::min(n, size.n), 1), .n = n, .k = lanes},
            .vector = lanes};
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
