// The nvidia target: the gpu target, with shuffles inside a warp and with tensor cores where the precision allows.
#pragma once

#include <fusegrad/targets/gpu/backend.hpp>
#include <fusegrad/targets/nvidia/cost_model.hpp>
#include <fusegrad/targets/nvidia/fused_mlp/engine.hpp>
#include <fusegrad/targets/nvidia/library.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

class NvidiaBackend final : public gpu::GpuBackend {
 public:
  explicit NvidiaBackend(Request request) : GpuBackend(std::make_unique<NvidiaCostModel>(std::move(request))) {}

  static std::vector<Target> typical_devices() {
    constexpr TargetKind kind = TargetKind::nvidia;
    return {{kind, 1024, plan::nvidia_local_bytes, 4096, 4, 132, true, 0, 1, GpuFamily::sm_80},
            {kind, 1024, plan::nvidia_local_bytes, 4096, 4, 40, true, 0, 1, GpuFamily::sm_86},
            {kind, 1024, plan::hopper_local_bytes, 4096, 4, 132, true, 9, 16, GpuFamily::sm_90}};
  }

  [[nodiscard]] std::optional<kir::Definition> define(const std::string& name) const override {
    return nvidia::define(name, target(), unit());
  }

  void lower_fused_mlp(Context& context) const override {
    context.mlp->config.rounds ? MlpLowering(context, TensorCoreEngine(unit())).lower()
                               : GpuBackend::lower_fused_mlp(context);
  }

  [[nodiscard]] Expr combine(Combiner combiner, const Expr& a, const Expr& b) const override {
    if (combiner.kind != ir::Reduction::max || combiner.element != ElementType::float32) return combiner(a, b);
    return make_vector(kir::f32, widest(std::array{a, b}),
                       [&](std::int64_t i) { return call(kir::f32, "max_nan", {lane_of(a, i), lane_of(b, i)}); });
  }

  void all_reduce(Context& context, Combiner combiner, const Expr& variable, Peers peers) const override {
    Builder& out = context.out;
    const bool spans_whole_warps = peers.stride == 1;
    const SubGroups warps(context, combiner, bits_of(peers));
    warps.reduce(variable);
    const std::int64_t covered = warps.covered()->value;
    peers = {peers.stride * covered, peers.count / covered};
    if (peers.stride != warp_size || !spans_whole_warps || peers.count == 1) {
      reduce_in_local_memory(context, combiner, variable, peers, 1);
      return;
    }
    // Each warp has one value now. Every warp takes them all, one for each lane, and shuffles again.
    const auto round = out.block();
    const Expr parts = context.exchange_array(variable.type(), 0, warp_size * variable.lanes() * 4);
    const Expr warp = var::item() >> 5;
    {
      const auto first = out.when(eq(var::item() & (warp_size - 1), 0));
      out.assign(parts[warp], variable);
    }
    out.barrier();
    out.assign(variable, parts[(warp & -peers.count) + (var::item() & (peers.count - 1))]);
    out.barrier();
    all_reduce(context, combiner, variable, {1, peers.count});
  }

  [[nodiscard]] Expr shuffle_width() const override { return warp_size; }
  [[nodiscard]] Expr collective_width() const override { return 1; }

  /// The prefetch instructions stop at the second-level cache. A copy of a word that nothing reads gets further.
  void prefetch_near(Context& context, const Expr& address, std::int64_t spare_offset) const override {
    const Type element = address.type().pointee();
    const std::int64_t bytes = 4 * context.items();
    if ((element != kir::f32 && element != i32) || spare_offset + bytes > target().local_bytes) {
      context.prefetch(address);
      return;
    }
    const auto block = context.out.block();
    const Expr unread = context.out.local_array(element, "unread", spare_offset, bytes);
    context.out.evaluate(call(kir::none, "COPY_ASYNC4", {unread + var::item(), address, 4}));
  }
  bool copy_async(Builder& out, const Expr& to, const Expr& from, std::int64_t bytes) const override {
    if (bytes < 4 || bytes > 16) return false;
    out.evaluate(
        call(kir::none, bytes < 16 ? numbered("COPY_ASYNC", bytes) : "COPY_ASYNC_UNCACHED", {to, from, bytes}));
    return true;
  }
  void await_copies(Builder& out) const override {
    gpu::commit_copies(out);
    gpu::await_copies(out, 0);
  }

  [[nodiscard]] Expr cast(ElementType to, const Expr& x) const override {
    const bool is_native =
        to == ElementType::bfloat16 && x.type().x(1) == kir::f32 && cost_model().least_precision() == Precision::bf16;
    if (!is_native) return cast_to(to, x);
    const Expr bits = bf16_unit.round(x);
    if (x.lanes() == 1) return from_bfloat16(bits);
    return call(x.type(), numbered("from_bf16x", x.lanes()), {bitcast(kir::u32.x(x.lanes() / 2), bits)});
  }

  /// The multiply-adds of a fused MLP nearly fill the instruction cache, where tensor cores leave room.
  [[nodiscard]] MathCalls math_calls(const compiler::Kernel& kernel) const override {
    const bool is_long = kernel.mlp && kernel.mlp->config.accumulates() && !kernel.mlp->config.rounds;
    return is_long ? MathCalls::paired_sines : Backend::math_calls(kernel);
  }

  /// The driver keeps the result of `&` in a predicate, and that of `min` in a register. Its correctly rounded forms
  /// may call a function. The latencies of a vector's lanes then add up, and kernels with wgmma lose a sixth of their
  /// speed.
  [[nodiscard]] Expr own_form(const Context& context, const Task& task, ValueId id,
                              std::span<const Expr> operands) const override {
    const Instruction& map = task.values[id];
    if (target().generation >= 9 && is_relu_mask(context, task, map) && operands[0].lanes() == 2)
      return call(i32.x(2), "at_most_zero_bf16x2", {operands[0]});
    if (map.element == ElementType::boolean && applies(map, ir::Arithmetic::minimum))
      return broadcast(operands[0], widest(operands)) & broadcast(operands[1], widest(operands));
    const bool divides = applies(map, ir::Arithmetic::divide);
    if (map.element != ElementType::float32 || (!divides && !compiler::is_square_root(*map.as<tile::Map>()->function)))
      return {};
    const std::string name =
        std::string(context.is_tolerant(id) ? "quick_" : "refined_") + (divides ? "divide" : "sqrt");
    return make_vector(kir::f32, widest(operands), [&](std::int64_t i) {
      const Expr first = lane_of(operands[0], i);
      return divides ? call(kir::f32, name, {first, lane_of(operands[1], i)}) : call(kir::f32, name, {first});
    });
  }

  /// A softmax's total is as coarse as the weights that it divides.
  [[nodiscard]] bool rounds_operand(const Task& task, const Instruction& value) const override {
    const Precision precision = cost_model().least_precision();
    if (task.domain.schedule == Schedule::attention && precision != Precision::fp32 && task.tiling.worker_items > 1 &&
        value.is<tile::Dot, tile::Reduce>())
      return true;
    return precision == Precision::bf16 && value.is<tile::Cast>() && value.element == ElementType::bfloat16;
  }

  std::int64_t multiply_add(Builder& out, const Expr& sum, const Expr& x) const override {
    if (cost_model().least_precision() == Precision::fp32) return Backend::multiply_add(out, sum, x);
    const auto word = [&](std::int64_t i) { return bitcast(kir::u32, lane_of(x, i)); };
    const Expr bits = out.array(kir::u32, "bits", {4}, 0, {word(0), word(1), word(2), word(3)});
    unit().multiply_into(out, {lane_of(sum, 0), lane_of(sum, 1), lane_of(sum, 2), lane_of(sum, 3)}, bits, bits);
    return 4 * unit().k;
  }

  /// A module with wgmma is built twice, and the machine code of the first build is thrown away. An exit at the head of
  /// each kernel, which the second build has inside a comment, saves most of the time to make it.
  void finish(kir::Module& module) const override {
    if (std::ranges::count(module.definitions, "WGMMA_COMMIT", &kir::Definition::name) == 0) return;
    for (kir::Function& kernel : module.functions)
      kernel.body.insert(kernel.body.begin(), {kir::Assembly{std::string(plan::first_build_exit)}});
  }

 private:
  /// Whether it tests a fused MLP's activations in bf16 for being at most 0, which Hopper does for two at a time.
  static bool is_relu_mask(const Context& context, const Task& task, const Instruction& map) {
    if (context.mlp == nullptr || !applies(map, ir::Arithmetic::less_equal)) return false;
    const auto* load = task.values[map.operands[0]].as<tile::LocalLoad>();
    const auto* limit = task.values[map.operands[1]].as<tile::Constant>();
    return load != nullptr && context.mlp->slots[load->slot].tile.storage == ElementType::bfloat16 &&
           limit != nullptr && limit->value == ir::Scalar(0.0);
  }

  [[nodiscard]] const MatrixUnit& unit() const { return unit_for(cost_model().least_precision()); }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
