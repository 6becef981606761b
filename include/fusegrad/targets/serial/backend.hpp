// The cpu target's lowering for a single thread, which takes each task as one tile. That thread is a C++ program's, or
// a work-item of somebody else's kernel on any device.
#pragma once

#include <fusegrad/targets/common/scan.hpp>
#include <fusegrad/targets/cpu/library.hpp>
#include <fusegrad/targets/serial/library.hpp>
#include <fusegrad/targets/serial/matmul.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::serial {

class SerialCostModel final : public CostModel {
 public:
  SerialCostModel(const Target& target, kir::Language language) : CostModel({target, {}}), language_(language) {}

  [[nodiscard]] std::int64_t items_for(const Domain& /*domain*/, const Tiling& /*tiling*/) const override { return 1; }
  [[nodiscard]] std::int64_t splits(const Domain& /*domain*/, ElementType /*element*/) const override { return 1; }
  [[nodiscard]] bool can_share(const Domain& /*domain*/, const Tiling& /*tiling*/) const override { return false; }
  [[nodiscard]] bool can_host(const LocalMemoryPlan& /*plan*/) const override { return false; }
  [[nodiscard]] bool may_want_rows(const Task& /*flat*/) const override { return true; }
  [[nodiscard]] bool wants_rows(const Task& folded) const override { return is_linear(folded); }
  /// That adds floats as doubles, which a device may lack.
  [[nodiscard]] bool scatters_in_order() const override { return language_ == kir::Language::cpp; }
  [[nodiscard]] compiler::OperandFormat operand_format(Precision /*precision*/) const override {
    return {.vector = target().vector_width};
  }

  [[nodiscard]] bool can_fuse_attention(const compiler::AttentionShape& /*shape*/,
                                        ElementType /*element*/) const override {
    return false;
  }
  [[nodiscard]] compiler::MlpConfig mlp_config(Size /*rows*/, ElementType /*element*/) const override { return {}; }
  [[nodiscard]] bool plan_local_memory(compiler::Kernel& /*kernel*/, LocalMemoryPlan& /*plan*/) const override {
    return false;
  }

  /// No vector is wider than a register, since g++ would take such a one lane by lane.
  [[nodiscard]] Tiling tiling(const Domain& domain, const compiler::TaskTraits& traits) const override {
    const auto is_wide = [](const Instruction& x) { return bytes_of(x.element) == 8 && !x.is<tile::Offset>(); };
    std::int64_t lanes =
        floor_pow2(target().vector_width / (std::ranges::any_of(traits.task->values, is_wide) ? 2 : 1));
    if (domain.schedule != Schedule::matmul)
      lanes = std::min(lanes, floor_pow2(domain.extent(fast_axis(domain)).number()));
    return {.tile = {domain.m.number(), domain.n.number(), lanes}, .vector = lanes};
  }

 private:
  kir::Language language_;
};

class SerialBackend final : public Backend {
 public:
  /// Only the target's kind and vector width count.
  SerialBackend(const Target& target, kir::Language language) : cost_model_(target, language), language_(language) {}

  [[nodiscard]] kir::Language language() const { return language_; }
  [[nodiscard]] bool is_cpu() const { return target().kind == TargetKind::cpu; }

  /// How many statements a loop may be unrolled to. A GPU keeps an array in registers only if no loop indexes it,
  /// but spills if whole layers are unrolled.
  [[nodiscard]] std::int64_t unroll_budget() const { return is_cpu() ? 128 : 512; }

  /// A C++ compiler may fuse a product into the sum that follows it, in one place and not in another. That must not
  /// happen in a step that tests values for equality.
  void keep_products_apart() { keeps_products_apart_ = language_ == kir::Language::cpp; }

  [[nodiscard]] const CostModel& cost_model() const override { return cost_model_; }
  [[nodiscard]] bool is_serial() const override { return true; }
  [[nodiscard]] bool has_aligned_buffers() const override { return !is_cpu(); }
  [[nodiscard]] MathCalls math_calls(const compiler::Kernel& /*kernel*/) const override { return MathCalls::inlined; }

  [[nodiscard]] Expr own_form(const Context& /*context*/, const Task& task, ValueId id,
                              std::span<const Expr> operands) const override {
    const Instruction& map = task.values[id];
    if (!keeps_products_apart_ || !is_real(map.element) || !applies(map, ir::Arithmetic::multiply)) return {};
    const Expr product = operands[0] * operands[1];
    return call(product.type(), "rounded", {product});
  }

  [[nodiscard]] std::optional<kir::Definition> define(const std::string& name) const override {
    if (name == "fail") {
      return kir::Definition{name,
                             fmt::format("static inline void fail(int* status, int stamp, int check, {} value) {{\n"
                                         "  if (*status == 0) *status = check + 1;\n}}",
                                         language_ == kir::Language::cpp ? "std::int64_t" : "long")};
    }
    std::optional<kir::Definition> own = is_cpu() ? instantiate(low_latency_math, name, language_) : std::nullopt;
    if (!own && is_cpu()) own = instantiate(cpu::math, name, language_);
    if (!own) own = instantiate(common_math, name, language_);
    return own ? own : define_common(name);
  }

  void lower_elementwise(Context& context, const Task& task) const override {
    const auto along = [&](Axis axis, std::int64_t lanes, const std::function<void(Vector)>& body) {
      const Size extent = task.domain.extent(axis);
      extent == 1 ? body({}) : VectorLoop::serial({axis, lanes}, extent, 0, lower(extent)).emit(context.out, body);
    };
    along(Axis::m, 1, [&](Vector) {
      along(Axis::n, task.tiling.vector, [&](Vector vector) { lower_at_position(context, task, vector); });
    });
  }
  void lower_matmul(Context& context, const Task& task) const override { MatmulLowering(context, task).lower(); }

  void lower_attention(Context& /*context*/, const Task& /*task*/) const override { never(); }
  void lower_fused_mlp(Context& /*context*/) const override { never(); }
  void lower_staged_loop(Context& /*context*/, const compiler::StagedLoop& /*loop*/) const override { never(); }

 private:
  [[noreturn]] static void never() { detail::internal_error("a single thread has no work-groups"); }

  SerialCostModel cost_model_;
  kir::Language language_;
  bool keeps_products_apart_ = false;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::serial
