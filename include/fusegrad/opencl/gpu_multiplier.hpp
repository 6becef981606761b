// Multiplies slabs with ordinary multiply-adds. A work-item owns squares of 4 x 4 sums, spread over the tile so that
// neighbours read neighbouring vectors of local memory.
#pragma once

#include <fusegrad/opencl/bit_dealer.hpp>
#include <fusegrad/opencl/multiplier.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class FmaMultiplier final : public Multiplier {
 public:
  FmaMultiplier(const Tiling& tiling, ElementType element)
      : Multiplier(tiling, Precision::fp32),
        element_(element),
        tall_(tile().m / workers().m),
        wide_(tile().n / workers().n) {}

  [[nodiscard]] std::int64_t grain() const override { return 4; }

  /// One spare vector a line puts the lines on different banks.
  [[nodiscard]] Slab slab(const Factor& factor) const override {
    return {type_of(element_), register_bytes(element_), false, breadth(factor) + 4, tile().k};
  }

  /// The bits of a work-item's number go to the two axes in turn, so that any few neighbours form a square and share
  /// their loads of both factors.
  void take_position(Writer& out) const override {
    BitDealer bits(workers());
    for (std::int64_t dealt = 1; dealt < std::max(workers().n, workers().m); dealt *= 2)
      bits.deal(Axis::n, 1).deal(Axis::m, 1);
    out.line("const int across = {};", bits[Axis::n]);
    out.line("const int down = {};", bits[Axis::m]);
    out.line("const int team = {};", workers().k == 1 ? "0" : over("item", workers().m * workers().n));
  }

  void multiply(Writer& out, const Factor& left, const Factor& right, std::string_view sum) const override {
    out.line("#pragma unroll{}", tile().k > 32 * workers().k ? " 16" : "");
    const auto steps = out.open("for (int step = 0; step < {}; step += {})", tile().k, workers().k);
    const auto read = [&](const Factor& factor, std::string_view name, std::int64_t count, std::string_view position) {
      out.line("{} {}[{}];", type_of(element_), name, count);
      const auto vectors = out.unrolled("i", count, 4);
      out.line("const {0} four = *(__local const {0}*)({1} + {2});", type_of(element_, 4), factor.name,
               slab(factor).at(fmt::format("i * {} + {} * 4", factor.is_left() ? workers().m : workers().n, position),
                               workers().k == 1 ? "step" : "(step + team)"));
      out.line("{0}[i] = four.x, {0}[i + 1] = four.y, {0}[i + 2] = four.z, {0}[i + 3] = four.w;", name);
    };
    read(left, "a", tall_, "down");
    read(right, "b", wide_, "across");
    const auto sums = out.unrolled("s", tall_ * wide_);
    if (is_real(element_)) {
      out.line("{1}[s] = fma(a[s / {0}], b[s % {0}], {1}[s]);", wide_, sum);
    } else {
      out.line("{1}[s] += a[s / {0}] * b[s % {0}];", wide_, sum);
    }
  }

  [[nodiscard]] Results results() const override {
    return {tall_ * wide_, 4, fmt::format("s / {} * {} + down * 4 + s / {} % 4", 4 * wide_, 4 * workers().m, wide_),
            fmt::format("s % {} / 4 * {} + across * 4", wide_, 4 * workers().n)};
  }

  [[nodiscard]] Rows rows() const override {
    return {tall_, over("s", wide_), times("r", wide_), workers().n, "across"};
  }

 private:
  ElementType element_;
  std::int64_t tall_;
  std::int64_t wide_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
