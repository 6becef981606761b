// Float matmuls on Hopper's tensor cores. A float is exactly the sum of three bf16 pieces, and of the nine products of
// pieces, three lie below a float's rounding. Tensor cores truncate their sums, so each stage is summed on its own,
// smallest products first, and then added to the total as floats are.
#pragma once

#include <fusegrad/targets/nvidia/wgmma.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

/// Each call of `multiply` is through when it returns, as attention needs it.
class SplitFloatMma : public WarpgroupMma {
 public:
  static constexpr std::int64_t pieces = 3;
  static constexpr std::int64_t products = 6;

  explicit SplitFloatMma(const Tiling& tiling) : WarpgroupMma(tiling, bf16_unit) {}

  [[nodiscard]] std::optional<Precision> copied_precision() const final { return std::nullopt; }

  [[nodiscard]] gpu::OperandLayout layout(const Operand& operand) const final {
    gpu::OperandLayout all = WarpgroupMma::layout(operand);
    all.planes = pieces;
    return all;
  }

  [[nodiscard]] bool prefers_moderate_operands() const final { return !needs_finite_operands(); }

  void store(Builder& out, const gpu::OperandLayout& layout, const Expr& place, const Expr& value,
             bool is_moderate) const final {
    const auto block = out.block();
    const Expr whole = out.let("whole", value);
    const Expr rest = out.var(whole.type(), "rest", whole);
    const auto plane = out.unrolled("plane", pieces);
    const Expr piece = is_moderate || needs_finite_operands() ? rest : careful_piece(whole, rest, plane);
    const Expr bits = out.let("bits", unit().round(piece));
    out.assign(vector_at(place + plane * (layout.elements() / pieces), bits.lanes()), bits);
    out.assign(
        rest,
        bits.lanes() == 4 ? call(rest.type(), "from_bf16x4", {bitcast(kir::u32.x(2), bits)}) : from_bfloat16(bits),
        kir::Op::subtract);
  }

  /// The sums must be zero.
  void multiply(Builder& out, const gpu::StagedOperand& lhs, const gpu::StagedOperand& rhs,
                const Expr& sums) const override {
    issue(out, lhs, rhs, sums, order);
    await(out, sums);
  }

  void accumulate(Builder& out, const gpu::StagedOperand& lhs, const gpu::StagedOperand& rhs,
                  const Expr& sums) const final {
    const auto block = out.block();
    const Expr own = declare_sums(out, ElementType::float32, "block_sum");
    multiply(out, lhs, rhs, own);
    const auto s = accumulators().for_each(out, 1);
    out.add_to(sums[s], own[s]);
  }

  void multiply_registers(Builder& out, const Expr& lhs, const gpu::StagedOperand& rhs, const Expr& sums) const final {
    const auto block = out.block();
    const SplitFloatMma part(with_width(part_width()));
    const Expr fragments = fragments_of(out, lhs, pieces);
    for (std::int64_t n = 0; n < tile().n; n += part_width()) {
      const auto own_block = out.block();
      const Expr own = part.declare_sums(out, ElementType::float32, "block_sum");
      part.issue_from(out, fragments, {rhs.at(n, 0), rhs.layout}, own, order);
      part.await(out, own);
      const auto s = part.accumulators().for_each(out, 1);
      out.add_to(sums[s + (n / 2)], own[s]);
    }
  }

  [[nodiscard]] std::int64_t scratch_registers(std::int64_t elements) const final {
    return takes_registers() ? (part_width() / 2) + (pieces * elements / 2) : width() / 2;
  }

 protected:
  static constexpr std::array<Planes, products> order{{{2, 0}, {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}}};

 private:
  /// An infinity goes into the last piece, which meets only the other operand's first. Its own first is then its sign.
  /// And the largest floats must not be rounded up to an infinity.
  static Expr careful_piece(const Expr& whole, const Expr& rest, const Expr& plane) {
    const Type type = whole.type();
    const Expr largest = cast(type, constant(kir::f32, "0x1.fep127f"));
    const Expr limit =
        select(eq(fabs(whole), constant(kir::f32, "INFINITY")), cast(type, select(eq(plane, 0), 1, 0)), largest);
    return select(eq(plane, pieces - 1), rest, call(type, "copysign", {call(type, "fmin", {fabs(rest), limit}), rest}));
  }

  /// A block's own sums are taken for so many columns at a time, which leaves registers for a second output.
  [[nodiscard]] std::int64_t part_width() const { return tile().n % 64 == 0 ? 64 : tile().n; }

  [[nodiscard]] Tiling with_width(std::int64_t n) const { return {{tile().m, n, tile().k}, workers()}; }
};

/// For matmuls: a stage is multiplied while the next is split.
class PipelinedSplitFloatMma final : public SplitFloatMma {
 public:
  using SplitFloatMma::SplitFloatMma;

  /// That spares the splitting its tests, and an infinity's lower pieces are then NaN.
  [[nodiscard]] bool needs_finite_operands() const override { return true; }

  void declare_position(Builder& out) const override {
    WarpgroupMma::declare_position(out);
    declare_sums(out, ElementType::float32, stage_sums()->text);
  }

  /// The last stage has been multiplied while this one was split.
  void publish(Builder& out, const Expr& sums) const override {
    WarpgroupMma::publish(out, sums);
    drain(out, sums);
  }

  void multiply(Builder& out, const gpu::StagedOperand& lhs, const gpu::StagedOperand& rhs,
                const Expr& /*sums*/) const override {
    issue(out, lhs, rhs, stage_sums(), order);
  }

  void drain(Builder& out, const Expr& sums) const override {
    await(out, stage_sums());
    const auto s = accumulators().for_each(out, 1);
    out.add_to(sums[s], stage_sums()[s]);
    out.assign(stage_sums()[s], 0);
  }

 private:
  static Expr stage_sums() { return variable(kir::f32.pointer(Space::thread), "stage_sum"); }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
