// The nvidia target: the gpu target, with shuffles inside a warp and with tensor cores where the precision allows.
#pragma once

#include <fusegrad/opencl/gpu.hpp>
#include <fusegrad/opencl/nvidia_tiles.hpp>
#include <fusegrad/opencl/resident/tensor_engine.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class NvidiaBackend final : public GpuBackend {
 public:
  NvidiaBackend(const Target& target, std::int64_t batch, Precision precision)
      : GpuBackend(target, batch), precision_(precision) {
    if (group_size() < warp)
      throw Error(ErrorCode::invalid_option, "the nvidia target needs work-groups of 32 or more");
  }

  [[nodiscard]] std::string prelude() const override {
    constexpr std::string_view shuffle = R"(
static inline uint shuffle_xor(uint bits, int lanes) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(bits) : "r"(lanes));
  return bits;
}
#define PREFETCH(address) asm volatile("prefetch.global.L2 [%0];" : : "l"(address))
// Hides a number's bits, so that constants added to it end up inside instructions and not in registers of their own.
static inline int OPAQUE(int number) {
  asm volatile("mov.b32 %0, %0;" : "+r"(number));
  return number;
}
)";
    if (precision_ == Precision::fp32 && !has_warpgroups()) return std::string(shuffle);
    const Precision operands = precision_ == Precision::fp32 ? Precision::bf16 : precision_;
    return std::string(shuffle) + TensorCoreMultiplier::prelude(operands, target()) +
           (has_warpgroups() ? WarpgroupMultiplier::prelude(operands) : "");
  }
  void amend(std::string& kernels) const override {
    if (has_warpgroups()) WarpgroupMultiplier::hasten_first_build(kernels);
  }
  [[nodiscard]] bool narrows_to_bf16() const override { return precision_ == Precision::bf16; }
  /// Multiply-adds alone nearly fill the cache for instructions, where tensor cores leave room.
  [[nodiscard]] bool is_lengthy(const LocalMemoryPlan& floor) const override {
    return floor.config.accumulates() && !floor.config.rounds;
  }

  /// A product that takes no longer than its launch would lose digits and gain no time.
  [[nodiscard]] Precision precision(const Domain& domain, ElementType element) const override {
    const bool pays = domain.schedule == Schedule::attention || work_for_each_unit(domain) >= 1 << 19;
    return element == ElementType::float32 && pays ? precision_ : Precision::fp32;
  }

  /// Tensor cores load 16 bytes at a time, and take tf32 only along K.
  [[nodiscard]] compiler::OperandFormat operand_format(Precision precision) const override {
    return {.vector = precision == Precision::bf16 ? 8 : 4,
            .needs_k_major = precision == Precision::tf32,
            .least_work = 1 << 29,
            .least_reuse = 1024,
            .k_alignment = precision == Precision::bf16 ? 64 : 32,
            .can_truncate = precision == Precision::tf32};
  }

  [[nodiscard]] compiler::MlpConfig mlp_config(Size rows, ElementType element) const override {
    compiler::MlpConfig terms = GpuBackend::mlp_config(rows, element);
    terms.rounds = terms.accumulates() && element == ElementType::float32 && precision_ != Precision::fp32;
    return terms;
  }

 protected:
  [[nodiscard]] std::unique_ptr<GpuEngine> engine(const LocalMemoryPlan& floor) const override {
    if (floor.config.rounds) return std::make_unique<TensorEngine>(combiner(), precision_);
    return std::make_unique<GpuEngine>(combiner());
  }

  void combine(KernelText& kernel, ir::Reduction kind, const Operand& variable, std::int64_t stride,
               std::int64_t count) const override {
    const bool whole_warps = stride == 1;
    for (; register_bytes(variable.element) == 4 && stride < warp && count > 1; stride *= 2, count /= 2) {
      const std::string bits = from_lanes("uint", variable.width, [&](std::int64_t lane) {
        return fmt::format("shuffle_xor(as_uint({}), {})", component(variable, lane), stride);
      });
      const auto round = kernel.out.open("");
      kernel.out.line("const {0} other = as_{0}({1});", type_of(variable.element, variable.width), bits);
      kernel.out.line("{} = {};", variable.code, fold(kind, variable, {"other", variable.element, variable.width}));
    }
    if (stride != warp || !whole_warps || count == 1) {
      GpuBackend::combine(kernel, kind, variable, stride, count);
      return;
    }
    // Each warp has one value now. Every warp takes them all, one for each lane, and shuffles again.
    const auto round = kernel.out.open("");
    kernel.declare_shares(type_of(variable.element, variable.width), 0, warp * variable.width * 4);
    kernel.out.line("if ((item & 31) == 0) shares[item >> 5] = {};", variable.code);
    kernel.out.barrier();
    kernel.out.line("{0} = shares[(item >> 5 & ~{1}) + (item & {1})];", variable.code, count - 1);
    kernel.out.barrier();
    combine(kernel, kind, variable, 1, count);
  }

  [[nodiscard]] std::optional<Candidate> share_out(const Domain& domain, Block tile,
                                                   ElementType element) const override {
    if (precision(domain, element) == Precision::fp32) return GpuBackend::share_out(domain, tile, element);
    if (tile.m < 16 || tile.n < 16 || tile.m * tile.n > 64 * group_size()) return std::nullopt;
    // Halve the longer side of a warp's share until every warp has one; any that are left share out the depth.
    Block workers{.k = group_size() / warp};
    for (; workers.k > 1 && tile.m * tile.n > 256 * workers.m * workers.n; workers.k /= 2) {
      (tile.m / workers.m > tile.n / workers.n ? workers.m : workers.n) *= 2;
    }
    const std::int64_t step = TensorCoreMultiplier::step_of(precision_);
    tile.k = step * workers.k;
    const std::int64_t reads = (tile.m * workers.n) + (tile.n * workers.m);
    const auto work = static_cast<double>(std::max(tile.m * tile.n / 16, reads));
    return Candidate{
        {.tile = tile, .workers = workers, .worker_items = warp}, work / static_cast<double>(4 * step), 128};
  }

  [[nodiscard]] std::vector<Estimate> product_tilings(const Domain& domain, ElementType element,
                                                      const Task* task) const override {
    if (splits_floats(domain, element)) return split_tilings(target(), extents(domain));
    if (!has_warpgroups() || precision(domain, element) == Precision::fp32)
      return GpuBackend::product_tilings(domain, element, task);
    return warpgroup_tilings(target(), extents(domain), precision_, task);
  }

  /// Each warp has 16 whole rows.
  [[nodiscard]] std::optional<Tiling> share_scores(Block tile, ElementType element) const override {
    if (precision({.schedule = Schedule::attention}, element) == Precision::fp32)
      return GpuBackend::share_scores(tile, element);
    if (!has_warpgroups()) {
      tile.n = round_up(tile.n, 16);
      return Tiling{.tile = tile, .workers = {.m = tile.m / 16}, .worker_items = warp};
    }
    if (tile.m != WarpgroupMultiplier::team_rows) return std::nullopt;
    tile.n = *std::ranges::lower_bound(WarpgroupMultiplier::widths, tile.n);
    return Tiling{.tile = tile, .worker_items = WarpgroupMultiplier::team};
  }

  [[nodiscard]] std::unique_ptr<Multiplier> multiplier(const Tiling& tiling, ElementType element) const override {
    if (tiling.worker_items == 1) return GpuBackend::multiplier(tiling, element);
    if (tiling.worker_items == warp) return std::make_unique<TensorCoreMultiplier>(tiling, precision_);
    if (precision_ == Precision::fp32) return std::make_unique<SplitMultiplier>(tiling);
    return std::make_unique<WarpgroupMultiplier>(tiling, precision_);
  }

 private:
  static constexpr std::int64_t warp = 32;

  /// In multiply-adds.
  [[nodiscard]] double work_for_each_unit(const Domain& domain) const {
    return static_cast<double>(tuned(domain.results() / domain.splits)) * static_cast<double>(tuned(domain.k)) /
           static_cast<double>(target().compute_units);
  }

  /// A short sum of plain floats is the more precise, and a narrow product would mostly wait for the splitting.
  [[nodiscard]] bool splits_floats(const Domain& domain, ElementType element) const {
    return precision_ == Precision::fp32 && element == ElementType::float32 && has_warpgroups() &&
           work_for_each_unit(domain) >= 1 << 20 && tuned(domain.k) >= 128 &&
           std::min(tuned(domain.m), tuned(domain.n)) >= 16;
  }

  [[nodiscard]] bool has_warpgroups() const {
    return target().generation == 9 && group_size() >= 2 * WarpgroupMultiplier::team &&
           target().local_bytes > 3 * usual_local_bytes;
  }

  Precision precision_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
