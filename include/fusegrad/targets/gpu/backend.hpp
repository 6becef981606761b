// The gpu target: standard OpenCL C 1.2 for devices with many work-items and local memory.
#pragma once

#include <fusegrad/targets/common/fused_mlp/kernel.hpp>
#include <fusegrad/targets/gpu/attention/lowering.hpp>
#include <fusegrad/targets/gpu/cost_model.hpp>
#include <fusegrad/targets/gpu/elementwise.hpp>
#include <fusegrad/targets/gpu/fused_mlp/engine.hpp>
#include <fusegrad/targets/gpu/library.hpp>
#include <fusegrad/targets/gpu/matmul.hpp>
#include <fusegrad/targets/gpu/staged_loop/relay.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class GpuBackend : public Backend {
 public:
  explicit GpuBackend(Request request) : GpuBackend(std::make_unique<GpuCostModel>(std::move(request))) {}

  static std::vector<Target> typical_devices() {
    using enum GpuFamily;
    const auto device = [](GpuFamily family, std::int64_t items, std::int64_t kib, std::int64_t units, bool branches) {
      return Target{.max_group_size = items,
                    .local_bytes = kib << 10,
                    .compute_units = units,
                    .barriers_in_branches = branches,
                    .family = family};
    };
    return {device(sm_60, 1024, 47, 132, true), device(gcn, 256, 47, 132, true), device(xe, 256, 32, 32, true),
            device(unknown, 256, 32, 2, false), device(mali, 64, 16, 8, false),  device(mali, 1, 1, 8, false)};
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

  void all_reduce(Context& context, Combiner combiner, const Expr& variable, Peers peers) const override {
    const auto own = context.out.block();
    const SubGroups sub_groups(context, combiner, bits_of(peers));
    sub_groups.reduce(variable);
    reduce_in_local_memory(context, combiner, variable, peers, declare_covered(context.out, sub_groups));
  }
  [[nodiscard]] Expr shuffle_width() const override { return call(i32, "SHUFFLE_WIDTH"); }
  [[nodiscard]] Expr collective_width() const override { return call(i32, "COLLECTIVE_WIDTH"); }

  void prefetch_near(Context& context, const Expr& address, std::int64_t /*spare_offset*/) const override {
    context.prefetch(address);
  }
  [[nodiscard]] Expr opaque(const Expr& number) const final { return call(i32, "opaque", {number}); }

  [[nodiscard]] std::optional<kir::Definition> define(const std::string& name) const override {
    return look_up(extensions, name);
  }

 protected:
  explicit GpuBackend(std::unique_ptr<GpuCostModel> cost_model) : cost_model_(std::move(cost_model)) {}

  /// In rounds of up to 16 peers. Each block of `covered` peers has been reduced already.
  static void reduce_in_local_memory(Context& context, Combiner combiner, const Expr& variable, Peers peers,
                                     const Expr& covered) {
    Builder& out = context.out;
    for (std::int64_t done = 1, radix = 0; done < peers.count; done *= radix) {
      radix = std::min<std::int64_t>(peers.count / done, 16);
      const std::int64_t stride = peers.stride * done;
      const auto round = beyond_sub_groups(context, covered, done * radix);
      const Expr parts = context.exchange_array(variable.type(), 0,
                                                context.items() * variable.lanes() * register_bytes(combiner.element));
      out.assign(parts[var::item()], variable);
      out.barrier();
      const Expr first = out.let("first", var::item() & (-1 - ((radix - 1) * stride)));
      out.assign(variable, parts[first]);
      for_other_peers(out, {done, radix}, covered,
                      [&](const Expr& peer) { combiner.accumulate(out, variable, parts[first + peer * stride]); });
      out.barrier();
    }
  }

 private:
  std::unique_ptr<GpuCostModel> cost_model_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
