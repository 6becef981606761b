// The choices for NVIDIA's GPUs: those of the gpu target, and when and how to use tensor cores.
#pragma once

#include <fusegrad/targets/nvidia/fused_mlp/plan.hpp>
#include <fusegrad/targets/nvidia/hopper_tiling.hpp>
#include <fusegrad/targets/nvidia/mma_sync.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

class NvidiaCostModel final : public gpu::GpuCostModel {
 public:
  explicit NvidiaCostModel(Request request) : GpuCostModel(std::move(request)) {
    if (group_size() < warp_size)
      throw Error(ErrorCode::invalid_option, "the nvidia target needs work-groups of 32 or more");
  }

  /// A matmul that takes no longer than its launch would lose digits and gain no time.
  [[nodiscard]] Precision precision(const Domain& domain, ElementType element) const override {
    const bool pays =
        domain.schedule == Schedule::attention || work_for_each_unit(domain) >= 1 << 19 || waits_for_memory(domain);
    return element == ElementType::float32 && pays ? least_precision() : Precision::fp32;
  }

  [[nodiscard]] bool narrows_activations() const override { return least_precision() == Precision::bf16; }

  /// Tensor cores load 16 bytes at a time.
  [[nodiscard]] compiler::OperandFormat operand_format(Precision precision) const override {
    if (precision == Precision::fp32) return {};
    const MatrixUnit& own = unit_for(precision);
    return {.vector = 16 / own.element_bytes(),
            .needs_k_major = !own.transposes,
            .least_work = 1 << 29,
            .least_reuse = 1024,
            .k_alignment = 128 / own.element_bytes(),
            .can_truncate = own.element == ElementType::float32};
  }

  [[nodiscard]] compiler::MlpConfig mlp_config(Size rows, ElementType element) const override {
    compiler::MlpConfig config = GpuCostModel::mlp_config(rows, element);
    config.rounds = config.accumulates() && element == ElementType::float32 && least_precision() != Precision::fp32;
    // From about this width on, plain multiply-adds take longer than the rows would take through memory.
    const auto width = static_cast<std::int64_t>(compute_unit().multiply_adds) / 2;
    config.largest_unrounded = width * width;
    return config;
  }

  [[nodiscard]] std::unique_ptr<gpu::Mma> mma(const Tiling& tiling, ElementType element) const override {
    if (tiling.worker_items == 1) return GpuCostModel::mma(tiling, element);
    if (tiling.worker_items == warp_size) return std::make_unique<WarpMma>(tiling, unit());
    if (least_precision() != Precision::fp32) return std::make_unique<WarpgroupMma>(tiling, unit());
    return tiling.staging == gpu::Staging::none ? std::make_unique<PipelinedSplitFloatMma>(tiling)
                                                : std::make_unique<SplitFloatMma>(tiling);
  }

 protected:
  /// Halves the longer side of a warp's part until every warp has one. Any that are left share out K.
  [[nodiscard]] std::optional<Partition> partition(const Domain& domain, Block tile,
                                                   ElementType element) const override {
    if (precision(domain, element) == Precision::fp32) return GpuCostModel::partition(domain, tile, element);
    if (tile.m < 16 || tile.n < 16 || tile.m * tile.n > 64 * group_size()) return std::nullopt;
    Block warps{.k = group_size() / warp_size};
    for (; warps.k > 1 && tile.m * tile.n > 256 * warps.m * warps.n; warps.k /= 2)
      (tile.m / warps.m > tile.n / warps.n ? warps.m : warps.n) *= 2;
    tile.k = unit().k * warps.k;
    const std::int64_t reads = (tile.m * warps.n) + (tile.n * warps.m);
    const auto work = static_cast<double>(std::max(tile.m * tile.n / 16, reads));
    return Partition{
        {.tile = tile, .workers = warps, .worker_items = warp_size}, work / static_cast<double>(4 * unit().k), 128};
  }

  [[nodiscard]] double matrix_speed_up() const override {
    return least_precision() != Precision::fp32 ? 5 : has_warpgroups() ? 1.5 : 1;
  }
  [[nodiscard]] double fused_matrix_speed_up() const override { return least_precision() == Precision::tf32 ? 3 : 6; }

  /// Each warp has 16 rows. Only warpgroups can share those.
  [[nodiscard]] std::optional<Tiling> matrix_unit_attention(Block tile, std::int64_t peers,
                                                            ElementType element) const override {
    if (element != ElementType::float32 || ((least_precision() == Precision::fp32 || peers > 1) && !has_warpgroups()))
      return std::nullopt;
    if (!has_warpgroups())
      return Tiling{
          .tile = {tile.m, round_up(tile.n, 16), tile.k}, .workers = {.m = tile.m / 16}, .worker_items = warp_size};
    if (tile.m % warpgroup_rows != 0 || tile.n > wgmma_widths.back()) return std::nullopt;
    const std::int64_t width = *std::ranges::lower_bound(wgmma_widths, ceil_div(tile.n, peers));
    return Tiling{.tile = {tile.m, width * peers, tile.k},
                  .workers = {tile.m / warpgroup_rows, peers},
                  .worker_items = warpgroup_size};
  }

  [[nodiscard]] std::vector<gpu::Estimate> matmul_tilings(const Domain& domain, ElementType element,
                                                          const Task* task) const override {
    const HopperTiler hopper{target(), extents(domain)};
    if (splits_floats(domain, element)) return hopper.split_floats();
    if (has_warpgroups() && precision(domain, element) != Precision::fp32) return hopper.rounded(unit(), task);
    return GpuCostModel::matmul_tilings(domain, element, task);
  }

  [[nodiscard]] std::unique_ptr<gpu::MlpPlanner> mlp_planner(const LocalMemoryPlan& plan) const override {
    return plan.config.rounds ? std::make_unique<TensorCorePlanner>(compute_unit(), unit())
                              : GpuCostModel::mlp_planner(plan);
  }

 private:
  [[nodiscard]] const MatrixUnit& unit() const { return unit_for(least_precision()); }

  /// In multiply-adds.
  [[nodiscard]] double work_for_each_unit(const Domain& domain) const {
    return static_cast<double>(tuned(domain.results() / domain.splits)) * static_cast<double>(tuned(domain.k)) /
           static_cast<double>(target().compute_units);
  }

  /// A thin matmul has little arithmetic, but takes half the time to read a large operand in bf16.
  [[nodiscard]] bool waits_for_memory(const Domain& domain) const {
    const std::int64_t largest = tuned(domain.batch * domain.k) * std::max(tuned(domain.m), tuned(domain.n));
    return least_precision() == Precision::bf16 && largest >= target().compute_units << 16;
  }

  /// A short sum of plain floats is the more precise, and a narrow matmul would mostly wait for the splitting.
  [[nodiscard]] bool splits_floats(const Domain& domain, ElementType element) const {
    return least_precision() == Precision::fp32 && element == ElementType::float32 && has_warpgroups() &&
           work_for_each_unit(domain) >= 1 << 20 && tuned(domain.k) >= 96 &&
           std::min(tuned(domain.m), tuned(domain.n)) >= 16;
  }

  [[nodiscard]] bool has_warpgroups() const {
    return target().generation == 9 && group_size() >= 2 * warpgroup_size && target().local_bytes > 192 << 10;
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
