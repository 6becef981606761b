// The gpu target: standard OpenCL C 1.2 for devices with many work-items and local memory.
#pragma once

#include <fusegrad/targets/common/fused_mlp/kernel.hpp>
#include <fusegrad/targets/common/scan.hpp>
#include <fusegrad/targets/gpu/attention/lowering.hpp>
#include <fusegrad/targets/gpu/cost_model.hpp>
#include <fusegrad/targets/gpu/fused_mlp/engine.hpp>
#include <fusegrad/targets/gpu/matmul.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class GpuBackend : public Backend {
 public:
  explicit GpuBackend(Request request) : GpuBackend(std::make_unique<GpuCostModel>(std::move(request))) {}

  static std::vector<Target> typical_devices() {
    constexpr TargetKind kind = TargetKind::gpu;
    return {{kind, 1024, 47 << 10, 1024, 4, 132},    {kind, 256, 47 << 10, 1024, 4, 132},
            {kind, 256, 32 << 10, 1024, 4, 32},      {kind, 256, 32 << 10, 1024, 4, 2, false},
            {kind, 64, 16 << 10, 1024, 4, 8, false}, {kind, 1, 1 << 10, 1024, 4, 8, false}};
  }

  [[nodiscard]] const GpuCostModel& cost_model() const final { return *cost_model_; }
  [[nodiscard]] bool is_serial() const final { return false; }

  /// Work-items past the edge repeat the last position, so that they reach every barrier, and store nothing.
  void lower_elementwise(Context& context, const Task& task) const final {
    Builder& out = context.out;
    const Block& workers = task.tiling.workers;
    const Vector vector{Axis::n, fast_axis(task.domain) == Axis::n ? task.tiling.vector : 1};
    ReductionGroup group;
    const auto declare = [&](Axis axis, const Expr& offset, std::int64_t lanes) {
      const Size extent = task.domain.extent(axis);
      const Expr position = var::origin(axis) + offset;
      const bool is_whole = extent.divisible_by(task.tiling.tile[axis]);
      if (!is_whole) group.is_live = group.is_live && position < lower(extent);
      if (extent != 1) out.bind(var::at(axis), is_whole ? position : least(position, lower(extent) - lanes));
    };
    declare(Axis::m, var::item() / (workers.n * workers.k), 1);
    declare(Axis::n, (var::item() & (workers.n - 1)) * vector.width, vector.width);
    if (workers.k > 1) group.worker = out.bind(worker(Axis::k), (var::item() / workers.n) & (workers.k - 1));
    if (!group.is_live.is(1)) group.is_live = out.let("live", group.is_live);

    // With no barrier to reach, they can just as well stay out.
    const auto inside = out.when(workers.k == 1 ? std::exchange(group.is_live, true) : true);
    lower_at_position(context, task, vector, group);
  }

  void lower_matmul(Context& context, const Task& task) const final {
    MatmulLowering(context, task, *cost_model_->mma(task.tiling, Matmul(task).element)).lower();
  }
  void lower_attention(Context& context, const Task& task) const final {
    AttentionLowering(context, task,
                      cost_model_->plan_attention(task.tiling, task.attention_shape(), Attention(task).element))
        .lower();
  }
  void lower_fused_mlp(Context& context) const override { MlpLowering(context, GpuEngine()).lower(); }

  /// In rounds of up to 16 peers, through local memory.
  void all_reduce(Context& context, Combiner combiner, const Expr& variable, Peers peers) const override {
    Builder& out = context.out;
    for (std::int64_t radix = 0; peers.count > 1; peers = {peers.stride * radix, peers.count / radix}) {
      radix = std::min<std::int64_t>(peers.count, 16);
      const auto round = out.block();
      const Expr parts = context.exchange_array(variable.type(), 0,
                                                context.items() * variable.lanes() * register_bytes(combiner.element));
      out.assign(parts[var::item()], variable);
      out.barrier();
      const Expr first = out.let("first", var::item() & (-1 - ((radix - 1) * peers.stride)));
      out.assign(variable, parts[first]);
      {
        const auto peer = out.unrolled("peer", radix - 1);
        combiner.accumulate(out, variable, parts[first + (peer + 1) * peers.stride]);
      }
      out.barrier();
    }
  }

  void add_kernel(kir::Function kernel, kir::Module& module) const final {
    allocate_local_memory(kernel, local_bytes(kernel.body));
    module.functions.push_back(std::move(kernel));
  }

 protected:
  explicit GpuBackend(std::unique_ptr<GpuCostModel> cost_model) : cost_model_(std::move(cost_model)) {}

 private:
  std::unique_ptr<GpuCostModel> cost_model_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
