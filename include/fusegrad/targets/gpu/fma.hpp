// Multiplies with ordinary multiply-adds. A work-item owns squares of 4 x 4 sums, spread over the tile so that
// neighbours read neighbouring vectors of local memory.
#pragma once

#include <fusegrad/targets/gpu/mma.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class FmaMma final : public Mma {
 public:
  FmaMma(const Tiling& tiling, ElementType element)
      : Mma(tiling), element_(element), own_{tile().m / workers().m, tile().n / workers().n} {}

  [[nodiscard]] std::int64_t k_unit() const override { return 4; }

  /// One spare vector puts the lines on different banks.
  [[nodiscard]] OperandLayout layout(const Operand& operand) const override {
    return {register_type(element_), register_bytes(element_), false, extent(operand) + 4, tile().k};
  }

  [[nodiscard]] Accumulators accumulators() const override {
    const Expr s = Accumulators::s();
    return {.count = own_.m * own_.n,
            .lanes = 4,
            .row = s / (4 * own_.n) * (4 * workers().m) + worker(Axis::m) * 4 + s / own_.n % 4,
            .column = s % own_.n / 4 * (4 * workers().n) + worker(Axis::n) * 4,
            .rows = own_.m,
            .row_number = s / own_.n,
            .first_in_row = Accumulators::r() * own_.n,
            .peers = workers().n,
            .peer = worker(Axis::n),
            .peer_bits = threads().bits(Axis::n)};
  }

  void declare_position(Builder& out) const override {
    for (const Axis axis : {Axis::n, Axis::m}) out.bind(worker(axis), threads()[axis]);
    out.bind(worker(Axis::k), workers().k == 1 ? 0 : var::item() / (workers().m * workers().n));
  }

  void multiply(Builder& out, const StagedOperand& lhs, const StagedOperand& rhs, const Expr& sums) const override {
    const auto step =
        out.range("step", tile().k, workers().k, tile().k > 32 * workers().k ? kir::unroll_by(16) : Unroll::fully);
    const auto read = [&](const StagedOperand& operand, std::string_view name, Axis axis) {
      Expr values = out.array(register_type(element_), name, {own_[axis]});
      const auto i = out.unrolled("i", own_[axis], 4);
      const Expr place =
          operand.at(i * workers()[axis] + worker(axis) * 4, step + (workers().k == 1 ? 0 : worker(Axis::k)));
      const Expr four = out.let("four", vector_at(place, 4));
      for (std::int64_t lane = 0; lane < 4; ++lane) out.assign(values[i + lane], lane_of(four, lane));
      return values;
    };
    const Expr a = read(lhs, "a_values", Axis::m);
    const Expr b = read(rhs, "b_values", Axis::n);
    const auto s = out.unrolled("s", own_.m * own_.n);
    out.assign(sums[s], multiply_add(a[s / own_.n], b[s % own_.n], sums[s]));
  }

 private:
  /// The bits go to the two axes in turn, so that any few neighbours form a square.
  [[nodiscard]] ThreadLayout threads() const {
    ThreadLayout layout(workers());
    for (std::int64_t reach = 1; reach < std::max(workers().n, workers().m); reach *= 2)
      layout.assign(Axis::n, 1).assign(Axis::m, 1);
    return layout;
  }

  ElementType element_;
  Block own_;  ///< The sums of one work-item.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
