// The activations of a single row on a CPU. With so little work, the time goes to instructions that wait for each
// other. So polynomials are evaluated in pairs, and large operands are replaced at the end instead of clamped first.
#pragma once

#include <fusegrad/targets/common/math.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::serial {

inline constexpr auto low_latency_math = std::to_array<GenericFunction>({
    {"exp_excess", R"(
#pragma OPENCL FP_CONTRACT ON
  // exp(x) - 1, within ln(2) / 2 of 0.
  const @ square = x * x, low = 0.49999997f + x * 0.16666546f, high = 0.041667435f + x * 0.008366259f;
  return (square * square) * (square * 0.0013870646f + high) + (square * low + x);)"},
    {"tanh", R"(
#pragma OPENCL FP_CONTRACT ON
  const @ size = fabs(x), shifted = size * 2.88539f + (0x1.8p23f + 127), scale = as_@(as_uint$(shifted) << 23);
  const @ rest = exp_excess_@((size + size) - (shifted - (0x1.8p23f + 127)) * 0.6931472f);
  return copysign(size > 10.0f ? (@)1 : (scale * rest + (scale - 1.0f)) / (scale * rest + (scale + 1.0f)), x);)"},
    {"sigmoid", R"(
#pragma OPENCL FP_CONTRACT ON
  const @ shifted = x * -1.442695f + (0x1.8p23f + 127), n = shifted - (0x1.8p23f + 127);
  const @ rest = exp_excess_@(n * 2.1219444e-4f - (x + n * 0.693359375f)), scale = as_@(as_uint$(shifted) << 23);
  const @ limit = x < 0.0f ? (@)0 : (@)1;
  return fabs(x) > 87.4f ? limit : 1.0f / (scale * rest + (scale + 1.0f));)"},
});

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::serial
