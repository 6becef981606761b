// The gpu target: standard OpenCL C 1.2 for devices with many work-items and local memory.
#pragma once

#include <fusegrad/targets/common/fused_mlp/kernel.hpp>
#include <fusegrad/targets/gpu/attention/lowering.hpp>
#include <fusegrad/targets/gpu/cost_model.hpp>
#include <fusegrad/targets/gpu/elementwise.hpp>
#include <fusegrad/targets/gpu/fused_mlp/engine.hpp>
#include <fusegrad/targets/gpu/matmul.hpp>
#include <fusegrad/targets/gpu/staged_loop/relay.hpp>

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

  void lower_elementwise(Context& context, const Task& task) const final { ElementwiseLowering(context, task).lower(); }

  void lower_matmul(Context& context, const Task& task) const final {
    MatmulLowering(context, task, *cost_model_->mma(task.tiling, Matmul(task).element)).lower();
  }
  void lower_attention(Context& context, const Task& task) const final {
    AttentionLowering(context, task,
                      cost_model_->plan_attention(task.tiling, task.attention_shape(), Attention(task).element))
        .lower();
  }
  void lower_fused_mlp(Context& context) const override { MlpLowering(context, GpuEngine()).lower(); }
  void lower_staged_loop(Context& context, const StagedLoop& loop) const final {
    loop.tiling.relayed.empty() ? GpuStagedLoop(context, loop).lower() : RelayedLoop(context, loop).lower();
  }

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
