// The functions that kernels call on a CPU, where a driver's own take each lane by itself.
#pragma once

#include <fusegrad/targets/common/library.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

inline constexpr auto math = std::to_array<GenericFunction>({
    {"exp_series", R"(
#pragma OPENCL FP_CONTRACT ON
  // (exp(x) - 1 - x) / x^2, within ln(2) / 2 of 0.
  return 0.49999997f + x * (0.16666546f + x * (0.041667435f + x * (0.008366259f + x * 0.0013870646f)));)"},
    {"exp", R"(
#pragma OPENCL FP_CONTRACT ON
  const @ near = x > 89.0f ? (@)89 : x;
  const @ shifted = near * 1.442695f + (0x1.8p23f + 254), n = shifted - (0x1.8p23f + 254);
  const @ r = near - n * 0.693359375f + n * 2.1219444e-4f;
  const @ y = 1.0f + r * (1.0f + r * exp_series_@(r));
  // 2^n in two factors reaches the subnormal numbers, and infinity.
  const uint$ first = as_uint$(shifted) >> 1 << 23, second = (as_uint$(shifted) << 23) - first;
  return x < -104.0f ? (@)0 : y * as_@(first) * as_@(second);)"},
    {"tanh", R"(
#pragma OPENCL FP_CONTRACT ON
  const @ size = fabs(x), twice = size > 10.0f ? (@)20 : size + size;
  const @ shifted = twice * 1.442695f + (0x1.8p23f + 127), n = shifted - (0x1.8p23f + 127);
  const @ r = twice - n * 0.693359375f + n * 2.1219444e-4f, scale = as_@(as_uint$(shifted) << 23);
  const @ excess = scale * (r * r * exp_series_@(r) + r) + (scale - 1.0f);  // exp(twice) - 1
  return copysign(excess / (excess + 2.0f), x);)"},
    {"erfc", "return branchless_erfc_@(x);"},
    // Each round sorts even from odd elements. Drivers are slow to compile that, so it exists once.
    {"transpose", R"(
  @ lines[$], sorted[$];
#pragma unroll
  for (int i = 0; i < $; i++) lines[i] = x[i];
#pragma unroll
  for (int span = 1; span < $; span *= 2) {
#pragma unroll
    for (int i = 0; i < $; i += 2) {
      sorted[i / 2] = (@)(lines[i].even, lines[i + 1].even);
      sorted[(i + $) / 2] = (@)(lines[i].odd, lines[i + 1].odd);
    }
#pragma unroll
    for (int i = 0; i < $; i++) lines[i] = sorted[i];
  }
#pragma unroll
  for (int i = 0; i < $; i++) x[i] = lines[i];)",
     GenericFunction::Form::in_place, false},
});

inline std::optional<kir::Definition> define(const std::string& name) {
  if (name != "PREFETCH") return instantiate(math, name);
  return kir::Definition{name, R"(#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(address) __builtin_prefetch((const void*)(size_t)(address), 0, 2)
#else
#define PREFETCH(address) prefetch(address, 1)
#endif)"};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
