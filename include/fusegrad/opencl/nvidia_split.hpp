// Float products on Hopper's tensor cores. A float is exactly the sum of three bf16 pieces, and of the nine products of
// pieces, three lie below a float's rounding. Tensor cores cut their sums off rather than round them, so each slab is
// summed on its own, smallest products first, and then added to the total as floats are.
#pragma once

#include <fusegrad/opencl/nvidia_warpgroups.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class SplitMultiplier final : public WarpgroupMultiplier {
 public:
  static constexpr std::int64_t pieces = 3;
  static constexpr std::int64_t products = 6;

  explicit SplitMultiplier(const Tiling& tiling) : WarpgroupMultiplier(tiling, Precision::bf16) {}

  [[nodiscard]] std::optional<Precision> copies() const override { return std::nullopt; }
  /// An infinity's lower pieces are NaN.
  [[nodiscard]] bool needs_finite_factors() const override { return true; }

  [[nodiscard]] Slab slab(const Factor& factor) const override {
    Slab all = WarpgroupMultiplier::slab(factor);
    all.planes = pieces;
    return all;
  }

  void put(Writer& out, const Slab& slab, const std::string& place, const Operand& value) const override {
    const auto own = out.open("");
    const std::string bits = vector_of("ushort", value.width);
    out.line("{} rest = {};", type_of(value.element, value.width), value.code);
    const auto planes = out.unrolled("plane", pieces);
    out.line("const {} bits = {};", bits, narrowed({"rest", value.element, value.width}));
    out.line("*(__local {}*)({} + plane * {}) = bits;", bits, place, slab.elements() / pieces);
    out.line("rest -= {}(bits);", vector_of("widen", value.width));
  }

  void take_position(Writer& out) const override {
    WarpgroupMultiplier::take_position(out);
    declare_sums(out, ElementType::float32, "piece");
  }

  /// The last slab has been multiplied while this one was split.
  void publish(Writer& out, std::string_view sum) const override {
    WarpgroupMultiplier::publish(out, sum);
    drain(out, sum);
  }

  void multiply(Writer& out, const Factor& left, const Factor& right, std::string_view /*sum*/) const override {
    constexpr std::array<Planes, products> order{{{2, 0}, {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}}};
    issue(out, left, right, "piece", order);
  }

  void drain(Writer& out, std::string_view sum) const override {
    await(out, "piece");
    const auto sums = out.unrolled("s", results().count);
    out.line("{}[s] += piece[s], piece[s] = 0;", sum);
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
