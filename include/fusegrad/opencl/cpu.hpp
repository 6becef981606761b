// The cpu target. Drivers do not vectorise across work-items once a kernel has a loop, so a work-group is one
// work-item, which walks its tiles with explicit vectors of the processor's width.
#pragma once

#include <fusegrad/opencl/cpu_attention.hpp>
#include <fusegrad/opencl/cpu_columns.hpp>
#include <fusegrad/opencl/cpu_contraction.hpp>
#include <fusegrad/opencl/resident/cpu_engine.hpp>
#include <fusegrad/opencl/resident/resident_writer.hpp>
#include <fusegrad/opencl/scan.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class CpuBackend final : public Backend {
 public:
  using Backend::Backend;

  [[nodiscard]] std::int64_t group_size() const override { return 1; }
  [[nodiscard]] bool is_host() const override { return true; }
  [[nodiscard]] bool can_share(const Domain& /*domain*/, const Tiling& /*tiling*/) const override { return true; }
  [[nodiscard]] bool scatters_in_order() const override { return true; }
  [[nodiscard]] bool can_host(const LocalMemoryPlan& /*floor*/) const override { return true; }
  [[nodiscard]] std::optional<std::int64_t> shortest_row() const override { return 8; }

  [[nodiscard]] std::string prelude() const override {
    return R"(
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(address) __builtin_prefetch((const void*)(size_t)(address), 0, 2)
#else
#define PREFETCH(address) prefetch(address, 1)
#endif
)";
  }

  [[nodiscard]] std::int64_t splits(const Domain& domain, ElementType /*element*/) const override {
    constexpr std::int64_t least_terms = 2048;  // of a part that is worth another launch
    constexpr std::int64_t least_work = 1 << 16;
    const Extents size = extents(domain);
    const std::int64_t results = size.copies * size.rows * size.columns;
    // Cutting a small product along its rows or columns would pack the other factor again for each piece.
    const std::int64_t tiles =
        domain.schedule != Schedule::matmul ? size.tiles(tile_sweep(domain).tile) : size.tiles({.m = 256, .n = 512});
    const std::int64_t most = std::min(size.depth / least_terms, results * size.depth / least_work);
    return std::max<std::int64_t>(std::min(target().compute_units / tiles, most), 1);
  }

  [[nodiscard]] Tiling tiling(const Domain& domain, const compiler::TaskTraits& habits) const override {
    if (domain.schedule == Schedule::attention) {
      const std::optional<Tiling> tiling =
          CpuAttention::tiling(target(), habits.task->attention_shape(), habits.element);
      if (!tiling) detail::internal_error("attention does not fit the local memory");
      return *tiling;
    }
    return domain.schedule == Schedule::matmul ? CpuTiler(target(), *habits.task, extents(domain)).tiling()
                                               : tile_sweep(domain);
  }

  void lower_sweep(KernelText& kernel, const Task& task) const override {
    const auto range = [&](Axis axis, std::int64_t width) {
      const Size extent = task.domain.extent(axis);
      kernel.out.line("const Index {0}_end = least({0}0 + {1}, {2});", name_of(axis), task.tiling.tile[axis],
                      compiler::to_code(extent));
      const std::string name(name_of(axis));
      return Walk::alone({axis, width}, extent, name + "0", name + "_end");
    };
    const auto loop = [&](Axis axis, std::int64_t width, const std::function<void(Vector)>& body) {
      task.domain.extent(axis) == 1 ? body({}) : walk(kernel.out, range(axis, width), body);
    };
    loop(Axis::m, 1, [&](Vector) {
      if (CpuColumns::suits(task.domain)) {
        CpuColumns(kernel, task, range(Axis::n, task.tiling.vector)).write();
        return;
      }
      loop(Axis::n, task.tiling.vector, [&](Vector run) {
        Scope scope(kernel, task, run);
        write_sweep(scope, {});
      });
    });
  }

  void lower_contraction(KernelText& kernel, const Task& task) const override { CpuContraction(kernel, task).write(); }

  [[nodiscard]] bool can_fuse_attention(const compiler::AttentionShape& heads, ElementType element) const override {
    return CpuAttention::tiling(target(), heads, element).has_value();
  }
  void lower_attention(KernelText& kernel, const Task& task) const override { CpuAttention(kernel, task).write(); }

  /// Launches cost little here, so rows stay on chip only if there are enough for vectors, or so few that all else is
  /// waiting.
  [[nodiscard]] compiler::MlpConfig mlp_config(Size rows, ElementType /*element*/) const override {
    constexpr std::int64_t least_share = 64;
    constexpr std::int64_t most_share = 1 << 18;  // longer running sums would lose digits
    const std::int64_t count = tuned(rows);
    if (count <= 2) return {.largest_weights = 1 << 17};
    if (count <= least_share) return {};
    const std::int64_t parts = std::clamp<std::int64_t>(target().compute_units, 2, ceil_div(count, least_share));
    return {.largest_weights = largest_streamed,
            .splits = parts * ceil_div(count, parts * most_share),
            .most_sums = 1 << 16};
  }

  [[nodiscard]] bool plan_local_memory(compiler::Kernel& kernel, LocalMemoryPlan& floor) const override {
    const std::int64_t share = floor.config.accumulates() ? ceil_div(tuned(floor.rows), floor.config.splits) : 1;
    return CpuEngine(target()).plan_local_memory(kernel, floor, share);
  }

  void lower_resident(KernelText& text, const compiler::Kernel& kernel) const override {
    const CpuEngine engine(target());
    ResidentWriter(text, kernel, engine).write();
  }

 private:
  [[nodiscard]] Tiling tile_sweep(const Domain& domain) const {
    constexpr std::int64_t tile_elements = 4096;
    const Extents size = extents(domain);
    const Size along = domain.extent(fast_axis(domain));
    const std::int64_t vector = std::min(target().vector_width, along.is_fixed() ? floor_pow2(along.factor()) : 16);
    std::int64_t results = std::max<std::int64_t>(tile_elements / size.depth, 1);
    if (CpuColumns::suits(domain)) {  // as wide as leaves work for every core, and room in the first-level cache
      const std::int64_t pieces = ceil_div(target().compute_units, size.copies * size.rows);
      results = ceil_div(size.columns, pieces * ceil_div(size.columns, pieces * 1024));
    }
    const std::int64_t columns = domain.n == 1 ? 1 : round_up(std::min(size.columns, results), 4 * vector);
    return {
        .tile = {.m = std::max<std::int64_t>(results / std::min(columns, size.columns), 1), .n = columns, .k = vector},
        .vector = vector};
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
