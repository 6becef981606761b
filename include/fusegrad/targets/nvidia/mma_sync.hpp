// Multiplies with mma.sync. A worker is a warp. Stages keep their operand's own layout, and the loads from them deliver
// the order of registers that the instruction wants.
#pragma once

#include <fusegrad/targets/nvidia/matrix_unit.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

class WarpMma final : public TensorCoreMma {
 public:
  WarpMma(const Tiling& tiling, const MatrixUnit& unit)
      : TensorCoreMma(tiling, unit), own_{tile().m / workers().m, tile().n / workers().n} {}

  [[nodiscard]] std::int64_t k_unit() const override { return 16; }

  /// The spare elements of a line put the eight lines of one load on different banks.
  [[nodiscard]] gpu::OperandLayout layout(const Operand& operand) const override {
    return operand.is_k_major()
               ? gpu::OperandLayout{unit().bits, unit().element_bytes(), true, tile().k + (unit().k / 2),
                                    extent(operand)}
               : gpu::OperandLayout{unit().bits, unit().element_bytes(), false, extent(operand) + 8, tile().k};
  }

  [[nodiscard]] gpu::Accumulators accumulators() const override {
    return warp_accumulators(own_, gpu::worker(Axis::m), gpu::worker(Axis::n), workers().n);
  }

  void declare_position(Builder& out) const override {
    out.bind(lane(), var::item() & (warp_size - 1));
    out.bind(gpu::worker(Axis::k), var::item() / (warp_size * workers().m * workers().n));
    out.bind(gpu::worker(Axis::m), (var::item() / (warp_size * workers().n)) & (workers().m - 1));
    out.bind(gpu::worker(Axis::n), (var::item() / warp_size) & (workers().n - 1));
  }

  void multiply(Builder& out, const gpu::StagedOperand& lhs, const gpu::StagedOperand& rhs,
                const Expr& sums) const override {
    const Block fragments{own_.m / 16, own_.n / 16};
    const auto step = out.unrolled("step", tile().k, unit().k * workers().k);
    const Expr k = out.let("first", step + gpu::worker(Axis::k) * unit().k);
    const auto read = [&](const gpu::StagedOperand& operand, std::string_view name, Axis axis) {
      Expr registers = out.array(kir::u32, name, {fragments[axis], 4});
      const auto i = out.unrolled("i", fragments[axis]);
      const auto address = [&](const Expr& half, const Expr& outer, const Expr& inner) {
        return operand.at((gpu::worker(axis) * fragments[axis] + i) * 16 + half + outer, k + inner);
      };
      Fragment{axis == Axis::m, operand.layout.is_k_major, address}.load(out, unit(), registers[i]);
      return registers;
    };
    const Expr a = read(lhs, "a_fragments", Axis::m);
    multiply_fragments(out, unit(), a, read(rhs, "b_fragments", Axis::n), fragments, sums);
  }

 private:
  Block own_;  ///< The sums of one warp.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
