// Multiplies with Hopper's wgmma. A worker is a warpgroup of four warps. It owns 64 rows of the tile, or a share of the
// columns if there are no more rows. The instruction reads both operands from swizzled stages, and runs while the
// work-items go on.
#pragma once

#include <fusegrad/targets/nvidia/matrix_unit.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

inline constexpr std::int64_t warpgroup_size = 4 * warp_size;
inline constexpr std::int64_t warpgroup_rows = 64;
/// The sizes along N that tiles have.
inline constexpr std::array<std::int64_t, 6> wgmma_widths{32, 64, 96, 128, 192, 256};

class WarpgroupMma : public TensorCoreMma {
 public:
  using TensorCoreMma::TensorCoreMma;

  [[nodiscard]] std::int64_t k_unit() const override { return 2 * unit().k; }
  [[nodiscard]] bool stages_epilogue() const override { return true; }
  /// The swizzle goes by the bits of an address.
  [[nodiscard]] std::int64_t alignment() const override { return 1024; }
  /// With a short ring, a second work-group keeps the tensor cores busy instead.
  [[nodiscard]] std::int64_t stages_in_flight() const override { return stages() > 3 ? 1 : 0; }

  [[nodiscard]] gpu::OperandLayout layout(const Operand& operand) const override {
    const bool is_k_major = operand.is_k_major() || !unit().transposes;
    const std::int64_t length = is_k_major ? tile().k : extent(operand);
    const std::int64_t shares = is_k_major || operand.is_lhs() ? 1 : workers().n;  // each starts a panel
    const std::int64_t pitch = std::gcd(length / shares, 128 / unit().element_bytes());
    return {unit().bits,   unit().element_bytes(), is_k_major, pitch, is_k_major ? extent(operand) : tile().k,
            length / pitch};
  }

  [[nodiscard]] gpu::Accumulators accumulators() const override {
    const Expr warp = var::item() >> 5;
    return warp_accumulators({16, width()}, workers().n == 1 ? warp : warp & 3, column_worker(), workers().n);
  }

  void declare_position(Builder& out) const override {
    out.bind(lane(), var::item() & (warp_size - 1));
    out.bind(gpu::worker(Axis::k), 0);
    // A shuffle shows the driver that a warp has one descriptor, and so can keep it in uniform registers.
    const Expr warpgroup = call(i32, "from_first_lane", {var::item() / warpgroup_size});
    out.bind(gpu::worker(Axis::m), workers().m == 1 ? 0 : warpgroup);
    if (workers().n > 1) out.bind(column_worker(), warpgroup);
  }

  void publish(Builder& out, const Expr& /*sums*/) const override {
    out.evaluate(call(kir::none, "FENCE_ASYNC_PROXY"));
  }

  void multiply(Builder& out, const gpu::StagedOperand& lhs, const gpu::StagedOperand& rhs,
                const Expr& sums) const override {
    issue(out, lhs, rhs, sums, std::array{Planes{}});
    stages_in_flight() == 0 ? await(out, sums) : out.evaluate(call(kir::none, "WGMMA_WAIT_FOR_EARLIER"));
  }

  /// Pairs of sums lie in a warp just as pairs of bf16 must.
  [[nodiscard]] bool takes_registers() const override { return unit().element_bytes() == 2 && workers().n == 1; }

  void multiply_registers(Builder& out, const Expr& lhs, const gpu::StagedOperand& rhs,
                          const Expr& sums) const override {
    const auto block = out.block();
    issue_from(out, fragments_of(out, lhs, 1), rhs, sums, std::array{Planes{}});
    await(out, sums);
  }

  void drain(Builder& out, const Expr& sums) const override {
    if (stages_in_flight() > 0) await(out, sums);
  }

 protected:
  struct Planes {
    std::int64_t lhs;
    std::int64_t rhs;
  };

  /// Of one warpgroup's part of the tile.
  [[nodiscard]] std::int64_t width() const { return tile().n / workers().n; }

  /// Starts the products of these planes of the stages.
  void issue(Builder& out, const gpu::StagedOperand& lhs, const gpu::StagedOperand& rhs, const Expr& sums,
             std::span<const Planes> all) const {
    const auto block = out.block();
    const auto start = [](const gpu::StagedOperand& operand, const Expr& worker, std::int64_t share) {
      const gpu::OperandLayout& layout = operand.layout;
      return descriptor(layout, operand.array + worker * (share * (layout.is_k_major ? layout.pitch : layout.lines)));
    };
    const Expr a = out.let("a_descriptor", start(lhs, gpu::worker(Axis::m), warpgroup_rows));
    const Expr b = out.let("b_descriptor", start(rhs, column_worker(), width()));
    out.evaluate(call(kir::none, for_width("WGMMA_FENCE"), {sums}));
    for (const Planes planes : all) {
      for (std::int64_t k = 0; k < tile().k; k += unit().k) {
        out.evaluate(
            call(kir::none, for_width("WGMMA"),
                 {sums, a + chunks_before(lhs.layout, planes.lhs, k), b + chunks_before(rhs.layout, planes.rhs, k),
                  lhs.layout.is_k_major ? 0 : 1, rhs.layout.is_k_major ? 0 : 1}));
      }
    }
    out.evaluate(call(kir::none, "WGMMA_COMMIT"));
  }

  /// An array [plane][word] of the pieces of `sums` in bf16, largest first.
  Expr fragments_of(Builder& out, const Expr& sums, std::int64_t planes) const {
    const std::int64_t words = tile().k / 4;
    Expr fragments = out.array(kir::u32, "fragments", {planes, words});
    const auto word = out.unrolled("word", words);
    const Expr rest = out.var(kir::f32.x(2), "rest",
                              make_vector(kir::f32, 2, [&](std::int64_t lane) { return sums[word * 2 + lane]; }));
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      // `opaque` keeps the conversion ahead of the fence.
      out.assign(fragments[plane][word], call(i32, "opaque", {bitcast(i32, unit().round(rest))}));
      if (plane + 1 < planes)
        out.assign(rest, call(rest.type(), "from_bf16x2", {fragments[plane][word]}), kir::Op::subtract);
    }
    return fragments;
  }

  /// Like `issue`, with the left operand in registers.
  void issue_from(Builder& out, const Expr& fragments, const gpu::StagedOperand& rhs, const Expr& sums,
                  std::span<const Planes> all) const {
    const Expr b = out.let("b_descriptor", descriptor(rhs.layout, rhs.array));
    out.evaluate(call(kir::none, for_width("WGMMA_FENCE"), {sums}));
    for (const Planes planes : all) {
      for (std::int64_t k = 0; k < tile().k; k += unit().k) {
        out.evaluate(call(kir::none, for_width("WGMMA_REGISTERS"),
                          {sums, fragments[planes.lhs] + (k / 4), b + chunks_before(rhs.layout, planes.rhs, k),
                           rhs.layout.is_k_major ? 0 : 1}));
      }
    }
    out.evaluate(call(kir::none, "WGMMA_COMMIT"));
  }

  void await(Builder& out, const Expr& sums) const { out.evaluate(call(kir::none, for_width("WGMMA_WAIT"), {sums})); }

 private:
  [[nodiscard]] std::string for_width(std::string_view macro) const { return fmt::format("{}_N{}", macro, width()); }
  [[nodiscard]] Expr column_worker() const { return workers().n == 1 ? 0 : gpu::worker(Axis::n); }

  /// In chunks of 16 bytes: the address, the distance between panels and that between groups of eight lines. Then the
  /// kind of swizzle.
  static Expr descriptor(const gpu::OperandLayout& layout, const Expr& start) {
    const auto line = static_cast<std::uint64_t>(layout.pitch * layout.element_bytes / 16);
    const std::uint64_t panel = layout.is_k_major ? 1 : line * static_cast<std::uint64_t>(layout.lines);
    const std::uint64_t fields = (panel << 16U) | (8 * line << 32U) | (std::uint64_t{line == 8 ? 1U : 2U} << 62U);
    return constant(kir::u64, fmt::format("{:#x}UL", fields)) + (shared_address(start) >> 4);
  }

  /// Where position `k` starts, before swizzling.
  static std::int64_t chunks_before(const gpu::OperandLayout& layout, std::int64_t plane, std::int64_t k) {
    const std::int64_t elements =
        layout.is_k_major ? (k / layout.pitch * layout.pitch * layout.lines) + (k % layout.pitch) : k * layout.pitch;
    return ((plane * layout.bytes() / layout.planes) + (elements * layout.element_bytes)) / 16;
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
