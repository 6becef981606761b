// The PTX instructions that kernels use, as functions and macros.
#pragma once

#include <fusegrad/targets/common/library.hpp>
#include <fusegrad/targets/nvidia/wgmma.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia {

inline constexpr auto intrinsics = std::to_array<LibraryEntry>({
    {"PREFETCH", R"(#define PREFETCH(address) asm volatile("prefetch.global.L2 [%0];" : : "l"(address)))"},
    {"shuffle_xor", R"(static inline uint shuffle_xor(uint bits, int lanes) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(bits) : "r"(lanes));
  return bits;
})"},
    {"from_first_lane", R"(static inline int from_first_lane(int number) {
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(number));
  return number;
})"},
    {"opaque", R"(static inline int opaque(int number) {
  asm volatile("mov.b32 %0, %0;" : "+r"(number));
  return number;
})"},
    // Unlike those of `opaque`, equal calls may be merged.
    {"opaque_address", R"(static inline uint opaque_address(uint address) {
  asm("mov.b32 %0, %0;" : "+r"(address));
  return address;
})"},
    {"max_nan", R"(static inline float max_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
})"},
    {"at_most_zero_bf16x2", R"(static inline int2 at_most_zero_bf16x2(float2 x) {
  int low, high;
  asm("{ .reg .pred p, q; setp.le.bf16x2 p|q, %2, %3; selp.b32 %0, 1, 0, p; selp.b32 %1, 1, 0, q; }"
      : "=r"(low), "=r"(high) : "r"(as_uint(x.lo) >> 16 | (as_uint(x.hi) & 0xFFFF0000u)), "r"(0));
  return (int2)(low, high);
})"},
    {"quick_divide", R"(static inline float quick_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
})"},
    {"quick_sqrt", R"(static inline float quick_sqrt(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
})"},
    // One step of Newton's method on the exact remainder. Zeros, infinities and NaNs keep the first guess.
    {"refined_divide", R"(static inline float refined_divide(float a, float b) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(b));
  const float guess = quick_divide(a, b), rest = fma(-b, guess, a), better = fma(rest, reciprocal, guess);
  return (fabs(rest) >= FLT_MIN) & (fabs(better) < INFINITY) ? better : guess;
})",
     "quick_divide"},
    {"refined_sqrt", R"(static inline float refined_sqrt(float x) {
  float reciprocal;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  const float guess = quick_sqrt(x), rest = fma(-guess, guess, x);
  return fabs(rest) >= FLT_MIN ? fma(rest, 0.5f * reciprocal, guess) : guess;
})",
     "quick_sqrt"},
    {"arrive_and_wait", R"(static inline bool arrive_and_wait(__global uint* counter, uint expected) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counter) : "memory");
  uint seen;
  int tries = 1 << 23;
  do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  while (seen < expected && --tries > 0);
  return seen >= expected;
})"},
    {"SHARED", "#define SHARED(pointer) (uint)(size_t)(pointer)"},
    {"COMMIT_COPIES", R"(#define COMMIT_COPIES() asm volatile("cp.async.commit_group;" : : : "memory"))"},
    {"AWAIT_COPIES",
     R"(#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group " #pending ";" : : : "memory"))"},
    {"FENCE_ASYNC_PROXY",
     R"(#define FENCE_ASYNC_PROXY() asm volatile("fence.proxy.async.shared::cta;" : : : "memory"))"},
    {"LDMATRIX_AS", R"(#define LDMATRIX_AS(mode, r, address) \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory"))"},
    {"LDMATRIX", R"(#define LDMATRIX(r, address) LDMATRIX_AS("", r, address))", "LDMATRIX_AS"},
    {"LDMATRIX_TRANS", R"(#define LDMATRIX_TRANS(r, address) LDMATRIX_AS(".trans", r, address))", "LDMATRIX_AS"},
    {"to_bf16x2", R"(static inline uint to_bf16x2(float2 x) {
  uint pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x.y), "f"(x.x));
  return pair;
})"},
    {"to_bf16", "static inline ushort to_bf16(float x) { return to_bf16x2((float2)(x, 0)); }", "to_bf16x2"},
    {"to_bf16x4", "static inline uint2 to_bf16x4(float4 x) { return (uint2)(to_bf16x2(x.lo), to_bf16x2(x.hi)); }",
     "to_bf16x2"},
    {"to_bf16x8", "static inline uint4 to_bf16x8(float8 x) { return (uint4)(to_bf16x4(x.lo), to_bf16x4(x.hi)); }",
     "to_bf16x4"},
    {"to_tf32x2", "static inline uint2 to_tf32x2(float2 x) { return (uint2)(to_tf32(x.lo), to_tf32(x.hi)); }",
     "to_tf32"},
    {"to_tf32x4", "static inline uint4 to_tf32x4(float4 x) { return (uint4)(to_tf32x2(x.lo), to_tf32x2(x.hi)); }",
     "to_tf32x2"},
    {"SUMS4", R"(#define SUMS4(s, i) "+f"((s)[i]), "+f"((s)[i + 1]), "+f"((s)[i + 2]), "+f"((s)[i + 3]))"},
    {"SUMS16", "#define SUMS16(s, i) SUMS4(s, i), SUMS4(s, i + 4), SUMS4(s, i + 8), SUMS4(s, i + 12)", "SUMS4"},
});

inline constexpr auto math = std::to_array<GenericFunction>({
    // These are for results that are rounded to bf16 or tf32 next.
    {"approximate_exp", R"(
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.442695f));
  return x;)",
     GenericFunction::Form::by_lane},
    {"approximate_tanh", R"(
  float share;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(approximate_exp_@(x + x) + 1.0f));
  return fabs(x) < 0x1p-7f ? x : fma(share, -2.0f, 1.0f);)",
     GenericFunction::Form::by_lane},
    {"approximate_erfc", R"(
  // Abramowitz and Stegun, 7.1.26.
  float t;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(t) : "f"(fma(fabs(x), 0.3275911f, 1.0f)));
  const float series = fma(fma(fma(fma(1.061405429f, t, -1.453152027f), t, 1.421413741f), t, -0.284496736f), t, 0.254829592f);
  const float tail = series * t * approximate_exp_@(-x * x);
  return x < 0 ? 2.0f - tail : tail;)",
     GenericFunction::Form::by_lane},
    {"within_turn", R"(
  const @ n = fma(x, (@)0.15915494f, (@)0x1.8p23f) - 0x1.8p23f;
  return fma(n, (@)0x1.777a5cp-23f, fma(n, (@)-0x1.921fb6p2f, x));)"},
    {"unit_sin", R"(
  float y;
  asm("sin.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return fabs(x) < 0x1p-7f ? x : y;)",
     GenericFunction::Form::by_lane},
    {"unit_cos", R"(
  asm("cos.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;)",
     GenericFunction::Form::by_lane},
    {"approximate_sin", R"(
  @ y = unit_sin_@(within_turn_@(x));
  if (any(as_int$(0x1p17f - fabs(x)))) y = far_sine_@(x);
  return y;)"},
    {"approximate_cos", R"(
  @ y = unit_cos_@(within_turn_@(x));
  if (any(as_int$(0x1p17f - fabs(x)))) y = far_cosine_@(x);
  return y;)"},
    {"reciprocal", R"(
  float guess;  // for a finite x whose reciprocal is normal
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
  return fma(fma(-x, guess, 1.0f), guess, guess);)",
     GenericFunction::Form::by_lane},
    {"erfc", "return branchless_erfc_@(x);"},
    {"sigmoid", R"(
  // exp(-x) is 2^power * (1 + rest). Rounding down keeps the rest above 0, so that saturation can tame infinities.
  float power, rest, e, y;
  asm("mul.rm.f32 %0, %1, 0fBFB8AA3B;" : "=f"(power) : "f"(x));
  asm("fma.rn.sat.f32 %0, %1, 0fBF317218, %2;" : "=f"(rest) : "f"(power), "f"(-x));
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(power));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(fma(e, 1.0f + rest, 1.0f)));
  return y;)",
     GenericFunction::Form::by_lane},
    {"tanh", R"(
  const float size = fabs(x), square = x * x;
  const float series = fma(fma(fma(0.016437892f, square, -0.052672014f), square, 0.13320729f), square, -0.33332947f);
  float e, share;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(e) : "f"(size * 2.88539f));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(e + 1.0f));
  return copysign(size < 0.55f ? fma(series * square, size, size) : fma(share, -2.0f, 1.0f), x);)",
     GenericFunction::Form::by_lane},
});

/// So many sums as the outputs of an `asm`, and as its instruction names them.
inline std::pair<std::string, std::string> sum_operands(std::int64_t count) {
  const std::int64_t run = count % 16 == 0 ? 16 : 4;
  std::string outputs;
  std::string registers;
  for (std::int64_t s = 0; s < count; ++s) {
    if (s % run == 0) outputs += fmt::format("{}SUMS{}(s, {})", s == 0 ? "" : ", ", run, s);
    registers += numbered(s == 0 ? "%" : ",%", s);
  }
  return {outputs, registers};
}

/// The driver compiles OpenCL C for a chip without wgmma. So these instructions start as comments, which the runtime
/// uncovers in the PTX that it gets back.
inline std::optional<kir::Definition> define_wgmma(const std::string& name, const MatrixUnit& unit) {
  const auto macro = [&](std::string_view parameters, const std::string& instruction, const std::string& operands) {
    return kir::Definition{name,
                           fmt::format("#define {}({}) \\\n  asm volatile(\"{}wgmma.{};\" : {})", name, parameters,
                                       plan::hopper_only, instruction, operands),
                           {"SUMS16"}};
  };
  if (name == "WGMMA_COMMIT") return macro("", "commit_group.sync.aligned", R"(: : "memory")");
  if (name == "WGMMA_WAIT_FOR_EARLIER") return macro("", "wait_group.sync.aligned 1", R"(: : "memory")");
  for (std::int64_t n = 16; n <= wgmma_widths.back(); n += 16) {
    if (!name.ends_with(numbered("_N", n))) continue;
    const auto [sums, registers] = sum_operands(n / 2);
    if (name.starts_with("WGMMA_FENCE")) return macro("s", "fence.sync.aligned", sums + R"( : : "memory")");
    if (name.starts_with("WGMMA_WAIT")) return macro("s", "wait_group.sync.aligned 0", sums + R"( : : "memory")");
    if (name.starts_with("WGMMA_REGISTERS")) {
      return macro(
          "s, a, b, trans_b",
          fmt::format(
              R"(mma_async.sync.aligned.m64n{}k16.f32.bf16.bf16 {{{}}}, {{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1, " #trans_b ")",
              n, registers, n / 2, (n / 2) + 1, (n / 2) + 2, (n / 2) + 3, (n / 2) + 4),
          sums + R"( : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "l"(b))");
    }
    return macro("s, a, b, trans_a, trans_b",
                 fmt::format("mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {{{3}}}, %{4}, %{5}, 1, 1, 1{6}", n,
                             unit.k, name_of(unit.precision), registers, n / 2, (n / 2) + 1,
                             unit.transposes ? R"(, " #trans_a ", " #trans_b ")" : ""),
                 sums + R"( : "l"(a), "l"(b))");
  }
  return std::nullopt;
}

inline std::optional<kir::Definition> define(const std::string& name, const Target& target, const MatrixUnit& unit) {
  if (name.starts_with("WGMMA")) return define_wgmma(name, unit);
  if (name.starts_with("MMA_")) {
    return kir::Definition{name,
                           fmt::format(R"(#define {0}(s, a, b) \
  asm("mma.sync.aligned.m16n8k{1}.row.col.f32.{2}.{2}.f32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};" \
      : SUMS4(s, 0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"((b)[0]), "r"((b)[1])))",
                                       name, unit.k, name_of(unit.precision)),
                           {"SUMS4"}};
  }
  if (name.starts_with("COPY_ASYNC")) {
    const bool is_cached = name != "COPY_ASYNC_UNCACHED";
    const std::string size = is_cached ? name.substr(name.find_first_of("148")) : "16";
    return kir::Definition{name,
                           fmt::format(R"(#define {}(to, from, bytes) \
  asm volatile("cp.async.{}.shared.global [%0], [%1], {}, %2;" : : "r"(SHARED(to)), "l"(from), "r"(bytes) : "memory"))",
                                       name, is_cached ? "ca" : "cg", size),
                           {"SHARED"}};
  }
  if (name == "to_tf32") {  // Hopper rounds to even in one instruction, and away from zero in four
    return kir::Definition{name, fmt::format(R"(static inline uint to_tf32(float x) {{
  uint bits;
  asm("cvt.{}.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}})",
                                             target.generation >= 9 ? "rn" : "rna")};
  }
  const std::optional<kir::Definition> intrinsic = look_up(intrinsics, name);
  return intrinsic ? intrinsic : instantiate(math, name);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::nvidia
