// NVIDIA's tensor cores as data, which matmuls, attention and fused MLPs all use. A warp holds blocks of 16 x 8 sums,
// four in each lane, whether it computes them with mma.sync or as part of a warpgroup with wgmma.
#pragma once

#include <fusegrad/targets/gpu/mma.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

inline constexpr std::int64_t warp_size = 32;

struct MatrixUnit {
  Precision precision;    ///< Its name is PTX's too.
  ElementType element;    ///< As a local-memory tile holds an operand...
  Type bits;              ///< ...and as a register does.
  std::int64_t k;         ///< Of one instruction.
  bool transposes;        ///< Whether its instructions can read operands whose lines do not run along K.
  std::int64_t row_skew;  ///< Without that, single loads need this to spread over the banks.

  [[nodiscard]] constexpr std::int64_t element_bytes() const { return 32 / k; }

  /// Rounds floats to the nearest operands.
  [[nodiscard]] Expr round(const Expr& x) const {
    const bool is_packed = element_bytes() == 2 && x.lanes() > 1;
    const std::string function =
        "to_" + std::string(name_of(precision)) + (x.lanes() == 1 ? "" : numbered("x", x.lanes()));
    return bitcast(bits.x(x.lanes()), call(is_packed ? kir::u32.x(x.lanes() / 2) : bits.x(x.lanes()), function, {x}));
  }

  /// Adds to four sums the product of four registers of the left operand and two of the right one.
  void multiply(Builder& out, const Expr& sums, const Expr& lhs, const Expr& rhs) const {
    out.evaluate(call(kir::none, "MMA_" + std::string(name_of(precision)), {sums, lhs, rhs}));
  }

  /// The same for sums that lie in vectors. It needs a block of its own.
  void multiply_into(Builder& out, const std::array<Expr, 4>& sums, const Expr& lhs, const Expr& rhs) const {
    const Expr four = out.array(kir::f32, "four", {4}, 0, {sums[0], sums[1], sums[2], sums[3]});
    multiply(out, four, lhs, rhs);
    for (std::size_t i = 0; i < 4; ++i) out.assign(sums.at(i), four[i]);
  }
};

inline constexpr MatrixUnit bf16_unit{Precision::bf16, ElementType::bfloat16, kir::u16, 16, true, 0};
inline constexpr MatrixUnit tf32_unit{Precision::tf32, ElementType::float32, kir::u32, 8, false, 4};

/// Floats are multiplied as pieces in bf16.
constexpr const MatrixUnit& unit_for(Precision precision) {
  return precision == Precision::tf32 ? tf32_unit : bf16_unit;
}

/// The number of a work-item in its warp.
inline Expr lane() { return variable(i32, "lane"); }

/// Where a lane's sum number `s` lies, given the row and the column of its block. The column is that of an even `s`.
inline Expr fragment_row(const Expr& s, const Expr& block) { return block * 16 + s / 2 % 2 * 8 + (lane() >> 2); }
inline Expr fragment_column(const Expr& block) { return block * 8 + (lane() & 3) * 2; }

/// A warp's `size.m` by `size.n` sums, which are number `m` and `n` of such pieces of the tile. `peers` is along N.
inline gpu::Accumulators warp_accumulators(Block size, const Expr& m, const Expr& n, std::int64_t peers) {
  const Expr s = gpu::Accumulators::s();
  const Expr r = gpu::Accumulators::r();
  const std::int64_t blocks = size.n / 8;
  // The driver makes a slower kernel of a division that is always 0, although unrolling removes it.
  const bool is_one_row = size.m == 16;
  const Expr block_row = is_one_row ? 0 : s / (4 * blocks);
  return {.count = size.m * size.n / warp_size,
          .lanes = 2,
          .row = m * size.m + fragment_row(s, block_row),
          .column = n * size.n + fragment_column(is_one_row ? s / 4 : s / 4 % blocks),
          .rows = size.m / 8,
          .row_number = block_row * 2 + s / 2 % 2,
          .first_in_row = is_one_row ? r * 2 : r / 2 * (4 * blocks) + r % 2 * 2,
          .peers = 4 * peers,
          .peer = n * 4 + (lane() & 3),
          .peer_bits = {1, 2}};
}

/// A 32-bit address in local memory.
inline Expr shared_address(const Expr& pointer) { return call(kir::u32, "SHARED", {pointer}); }

/// 16 lines of an operand along its outer axis, by one instruction's K.
struct Fragment {
  bool is_lhs;
  bool is_k_major;
  /// The address for 0 or 8 as the half along the outer axis, a position in that half, and a position along K.
  std::function<Expr(const Expr& half, const Expr& outer, const Expr& inner)> address;
  Expr ahead{};  ///< Elements to add to the address, which unrolling makes a constant.

  /// The four registers are the halves along both axes. Those of the left operand go along its outer axis first, and
  /// those of the right one along K.
  void load(Builder& out, const MatrixUnit& unit, const Expr& registers) const {
    const auto at = [&](const Expr& quarter, const Expr& outer, const Expr& inner) {
      const Expr low = quarter & 1;
      const Expr high = quarter >> 1;
      return address((is_lhs ? low : high) * 8, outer, (is_lhs ? high : low) * (unit.k / 2) + inner);
    };
    if (!is_k_major && !unit.transposes) {
      const auto q = out.unrolled("q", 4);
      out.assign(registers[q], bitcast(kir::u32, at(q, lane() >> 2, lane() & 3)[ahead ? ahead : 0]));
      return;
    }
    const Expr start = shared_address(is_k_major ? at(lane() >> 3, lane() & 7, 0) : at(lane() >> 3, 0, lane() & 7));
    out.evaluate(
        call(kir::none, is_k_major ? "LDMATRIX" : "LDMATRIX_TRANS",
             {registers, ahead ? call(kir::u32, "opaque_address", {start}) + ahead * unit.element_bytes() : start}));
  }
};

/// Multiplies all pairs of fragments, from arrays [fragment][4], into blocks of sums in row-major order.
inline void multiply_fragments(Builder& out, const MatrixUnit& unit, const Expr& lhs, const Expr& rhs, Block fragments,
                               const Expr& sums) {
  const auto i = out.unrolled("i", fragments.m);
  const auto j = out.unrolled("j", 2 * fragments.n);
  unit.multiply(out, sums + (i * (2 * fragments.n) + j) * 4, lhs[i], rhs[j / 2] + j % 2 * 2);
}

/// What all MMAs on tensor cores share.
class TensorCoreMma : public gpu::Mma {
 public:
  TensorCoreMma(const Tiling& tiling, const MatrixUnit& unit) : Mma(tiling), unit_(unit) {}

  [[nodiscard]] std::optional<Precision> copied_precision() const override { return unit_.precision; }

  void store(Builder& out, const gpu::OperandLayout& layout, const Expr& place, const Expr& value,
             bool is_moderate) const override {
    Mma::store(out, layout, place, unit_.round(value), is_moderate);
  }

 protected:
  [[nodiscard]] const MatrixUnit& unit() const { return unit_; }

 private:
  MatrixUnit unit_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
