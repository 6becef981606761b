// The cpu target. Drivers do not vectorize across work-items once a kernel has a loop. So a work-group is one
// work-item, which goes through its tiles with explicit vectors of the processor's width.
#pragma once

#include <fusegrad/targets/common/fused_mlp/kernel.hpp>
#include <fusegrad/targets/common/scan.hpp>
#include <fusegrad/targets/cpu/cost_model.hpp>
#include <fusegrad/targets/cpu/fused_mlp/engine.hpp>
#include <fusegrad/targets/cpu/library.hpp>
#include <fusegrad/targets/cpu/matmul.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Request request) : cost_model_(std::move(request)) {}

  static std::vector<Target> typical_devices() {
    std::vector<Target> all;
    for (const std::int64_t width : {16, 8, 4}) {
      for (const std::int64_t local_bytes : {512 << 10, 32 << 10}) {
        for (const std::int64_t cores : {2, 16})
          all.push_back({TargetKind::cpu, 1, local_bytes, 1024, width, cores, false});
      }
    }
    return all;
  }

  [[nodiscard]] const CostModel& cost_model() const override { return cost_model_; }
  [[nodiscard]] bool is_serial() const override { return true; }
  [[nodiscard]] std::optional<kir::Definition> define(const std::string& name) const override {
    return cpu::define(name);
  }

  void lower_elementwise(Context& context, const Task& task) const override {
    const auto range = [&](Axis axis, std::int64_t lanes) {
      const Size extent = task.domain.extent(axis);
      const Expr end =
          context.out.bind(var::at(axis, "_end"), least(var::origin(axis) + task.tiling.tile[axis], lower(extent)));
      return VectorLoop::serial({axis, lanes}, extent, var::origin(axis), end);
    };
    const auto along = [&](Axis axis, std::int64_t lanes, const std::function<void(Vector)>& body) {
      task.domain.extent(axis) == 1 ? body({}) : range(axis, lanes).emit(context.out, body);
    };
    along(Axis::m, 1, [&](Vector) {
      ColumnReduction::suits(task.domain)
          ? ColumnReduction(context, task, range(Axis::n, task.tiling.vector)).lower()
          : along(Axis::n, task.tiling.vector, [&](Vector vector) { lower_at_position(context, task, vector); });
    });
  }
  void lower_matmul(Context& context, const Task& task) const override { MatmulLowering(context, task).lower(); }
  void lower_attention(Context& context, const Task& task) const override { AttentionLowering(context, task).lower(); }
  void lower_fused_mlp(Context& context) const override { MlpLowering(context, CpuEngine()).lower(); }
  void lower_staged_loop(Context& context, const StagedLoop& loop) const override {
    CpuStagedLoop(context, loop).lower();
  }

 private:
  CpuCostModel cost_model_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
