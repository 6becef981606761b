// Multiplies slabs on tensor cores with mma.sync. A warp owns squares of 16 x 16 sums. Slabs keep their factor's own
// layout, and the loads from them deliver the order of registers that the instruction wants.
#pragma once

#include <fusegrad/opencl/multiplier.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

struct SquareLayout {
  bool bf16;
  bool left;            ///< Whether it is the instruction's first factor.
  bool along_depth;     ///< Whether its lines in local memory run along the depth.
  std::string ahead{};  ///< Elements to add to the address, which unrolling makes a constant.
};

/// Loads 16 lines of a factor, one instruction deep. The four registers are the halves along both axes: the left
/// factor's go along its own axis first, the right factor's along the depth. `address` gets 0 or 8 for the half along
/// the factor's own axis, the position within that half, and the position along the depth.
inline void load_square(
    Writer& out, std::string_view registers, const SquareLayout& layout,
    const std::function<std::string(const std::string&, const std::string&, const std::string&)>& address) {
  const auto at = [&](std::string_view quarter, const std::string& own, std::string_view depth) {
    const std::string low = fmt::format("({} & 1)", quarter);
    const std::string high = fmt::format("({} >> 1)", quarter);
    return address((layout.left ? low : high) + " * 8", own,
                   fmt::format("{} * {} + {}", layout.left ? high : low, layout.bf16 ? 8 : 4, depth));
  };
  const std::string ahead = layout.ahead.empty() ? "0" : layout.ahead;
  if (layout.along_depth || layout.bf16) {
    const std::string start =
        layout.along_depth ? at("lane >> 3", "(lane & 7)", "0") : at("lane >> 3", "0", "(lane & 7)");
    out.line("LOAD_MATRICES(\"{}\", {}, {}(SHARED({})) + ({}) * {});", layout.along_depth ? "" : ".trans", registers,
             layout.ahead.empty() ? "" : "apart", start, ahead, layout.bf16 ? 2 : 4);
  } else {  // ldmatrix cannot transpose 32-bit elements
    const auto quarters = out.unrolled("q", 4);
    out.line("{}[q] = as_uint(({})[{}]);", registers, at("q", "(lane >> 2)", "(lane & 3)"), ahead);
  }
}

class TensorCoreMultiplier final : public Multiplier {
 public:
  /// The workers are warps.
  TensorCoreMultiplier(const Tiling& tiling, Precision precision)
      : Multiplier(tiling, precision),
        bf16_(precision == Precision::bf16),
        step_(step_of(precision)),
        tall_(tile().m / workers().m / 16),
        wide_(tile().n / workers().n / 16) {}

  /// The depth of one instruction.
  static std::int64_t step_of(Precision precision) { return precision == Precision::bf16 ? 16 : 8; }

  static std::string prelude(Precision precision, const Target& target) {
    constexpr std::string_view common = R"(
#define LOAD_MATRICES(mode, r, address)                                                   \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory")
#define SHARED(pointer) (uint)(size_t)(pointer)
#define COPY(to, from, bytes) \
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(SHARED(to)), "l"(from), "r"(bytes) : "memory")
#define COMMIT_COPIES asm volatile("cp.async.commit_group;" : : : "memory")
#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group " #pending ";" : : : "memory")
static inline uint apart(uint address) {  // like OPAQUE, but equal ones may be merged
  asm("mov.b32 %0, %0;" : "+r"(address));
  return address;
}
#define MULTIPLY(sum, a, b)                                                                    \
  asm("mma.sync.aligned." MMA ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"((sum)[0]), "+f"((sum)[1]), "+f"((sum)[2]), "+f"((sum)[3])                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"((b)[0]), "r"((b)[1]))
)";
    constexpr std::string_view bf16 = R"(#define MMA "m16n8k16.row.col.f32.bf16.bf16"
static inline uint narrow2(float2 x) {
  uint pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x.y), "f"(x.x));
  return pair;
}
static inline float2 widen2(uint pair) { return (float2)(as_float(pair << 16), as_float(pair & 0xFFFF0000u)); }
static inline float widen(ushort bits) { return as_float((uint)bits << 16); }
static inline float4 widen4(ushort4 bits) { return (float4)(widen2(as_uint2(bits).x), widen2(as_uint2(bits).y)); }
static inline ushort narrow(float x) { return narrow2((float2)(x, 0)); }
static inline ushort4 narrow4(float4 x) { return as_ushort4((uint2)(narrow2(x.lo), narrow2(x.hi))); }
)";
    constexpr std::string_view tf32 = R"(#define MMA "m16n8k8.row.col.f32.tf32.tf32"
static inline uint narrow(float x) {
  uint bits;
  asm("cvt." ROUNDING ".tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}
static inline uint2 narrow2(float2 x) { return (uint2)(narrow(x.x), narrow(x.y)); }
static inline uint4 narrow4(float4 x) { return (uint4)(narrow2(x.lo), narrow2(x.hi)); }
)";
    if (precision == Precision::bf16) return std::string(common).append(bf16);
    // Hopper rounds to even in one instruction, and away from zero in four.
    return fmt::format("{}#define ROUNDING \"{}\"\n{}", common, target.generation >= 9 ? "rn" : "rna", tf32);
  }

  [[nodiscard]] std::int64_t grain() const override { return 16; }

  /// The spare elements of a line put the eight lines of one load on different banks.
  [[nodiscard]] Slab slab(const Factor& factor) const override {
    const bool along_sum = factor.along_sum();
    return {bf16_ ? "ushort" : "uint", bf16_ ? 2 : 4, along_sum,
            along_sum ? tile().k + (step_ / 2) : breadth(factor) + 8, along_sum ? breadth(factor) : tile().k};
  }

  void take_position(Writer& out) const override {
    out.line("const int lane = item & 31, team = item / {};", 32 * workers().m * workers().n);
    out.line("const int down = item / {} & {}, across = item / 32 & {};", 32 * workers().n, workers().m - 1,
             workers().n - 1);
  }

  void multiply(Writer& out, const Factor& left, const Factor& right, std::string_view sum) const override {
    const auto steps = out.unrolled("step", tile().k, step_ * workers().k);
    out.line("const int k = step + team * {};", step_);
    out.line("uint a[{}][4], b[{}][4];", tall_, wide_);
    read(out, left);
    read(out, right);
    const auto rows = out.unrolled("i", tall_);
    const auto columns = out.unrolled("j", 2 * wide_);
    out.line("MULTIPLY({} + (i * {} + j) * 4, a[i], b[j / 2] + j % 2 * 2);", sum, 2 * wide_);
  }

  [[nodiscard]] Results results() const override {
    return {tall_ * wide_ * 8, 2,
            fmt::format("down * {} + s / {} * 16 + s / 2 % 2 * 8 + (lane >> 2)", 16 * tall_, wide_ * 8),
            fmt::format("across * {} + s / 4 % {} * 8 + (lane & 3) * 2", 16 * wide_, 2 * wide_)};
  }
  [[nodiscard]] Rows rows() const override {
    return {2 * tall_, fmt::format("s / {} * 2 + s / 2 % 2", wide_ * 8),
            fmt::format("r / 2 * {} + r % 2 * 2", wide_ * 8), 4 * workers().n, "across * 4 + (lane & 3)"};
  }

 private:
  void read(Writer& out, const Factor& factor) const {
    const bool left = factor.is_left();
    const auto squares = out.unrolled("i", left ? tall_ : wide_);
    load_square(out, left ? "a[i]" : "b[i]", {bf16_, left, factor.along_sum()},
                [&](const std::string& half, const std::string& own, const std::string& depth) {
                  const std::string line = fmt::format("(({} + i) * 16 + {} + {})",
                                                       left ? times("down", tall_) : times("across", wide_), half, own);
                  return fmt::format("{} + {}", factor.name, slab(factor).at(line, "(k + " + depth + ")"));
                });
  }

  bool bf16_;
  std::int64_t step_;
  std::int64_t tall_;
  std::int64_t wide_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
