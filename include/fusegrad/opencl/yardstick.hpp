// Kernels that only launch, copy and multiply, to find out how fast a device can.
#pragma once

#include <fusegrad/opencl/generate.hpp>
#include <fusegrad/opencl/nvidia_multiplier.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// Twelve independent sums take `rounds` steps each. The result is never stored, which no compiler can know.
inline void write_multiplications(Writer& out, std::int64_t width, bool tensor_cores, std::int64_t rounds) {
  const std::string type = vector_of("float", width);
  const auto for_each_sum = [&](std::initializer_list<std::string_view> statements) {
    const auto sums = out.unrolled("s", 12);
    for (const std::string_view statement : statements) out.line("{}", statement);
  };
  const auto kernel = out.open("__kernel void multiply(__global float* to)");
  out.line("const {} x = get_global_id(0) * 1e-9f * {};", type,
           from_lanes("float", width, [](std::int64_t lane) { return std::to_string(lane + 1); }));
  out.line("const uint bits[4] = {{as_uint(x.s0), as_uint(x.s1), as_uint(x.s2), as_uint(x.s3)}};");
  out.line("{} sum[12], total = 0;", type);
  for_each_sum({"sum[s] = s + x;"});
  {
    out.line("#pragma unroll 4");
    const auto steps = out.open("for (int round = 0; round < {}; round++)", rounds);
    if (tensor_cores) {
      for_each_sum({"float four[4] = {sum[s].x, sum[s].y, sum[s].z, sum[s].w};", "MULTIPLY(four, bits, bits);",
                    "sum[s] = (float4)(four[0], four[1], four[2], four[3]);"});
    } else {
      for_each_sum({"sum[s] = sum[s] * x + x;"});
    }
  }
  for_each_sum({"total += sum[s];"});
  out.line("if (any(total == -1)) to[0] = 0;");
}

inline Yardstick make_yardstick(const Target& target, Precision precision) {
  constexpr std::int64_t vectors = 1 << 21;  // of 64 bytes, beyond most caches
  const bool host = target.kind == TargetKind::cpu;
  const bool tensor_cores = target.kind == TargetKind::nvidia && precision != Precision::fp32;
  const std::int64_t items = host ? 1 : floor_pow2(std::min<std::int64_t>(target.max_group_size, 256));
  const std::int64_t groups = target.compute_units * (host ? 1 : 8);
  const std::int64_t width = host ? target.vector_width : 4;
  const std::int64_t rounds = host ? 1 << 19 : 1 << 10;
  const std::int64_t stretch = host ? 1 << 12 : 1;  // of float4s, for each work-item

  Writer out;
  if (tensor_cores) out.line("{}", TensorCoreMultiplier::prelude(precision, target));
  out.line("__kernel void idle(__global float* to) {{}}");
  {
    const auto kernel =
        out.open("__kernel void copy(__global float4* restrict to, __global const float4* restrict from)");
    out.line("const int first = get_global_id(0) * {};", stretch);
    out.line("for (int i = first; i < first + {}; i++) to[i] = from[i];", stretch);
  }
  write_multiplications(out, width, tensor_cores, rounds);

  const plan::Argument to{plan::Argument::Role::scratch, 0};
  const plan::Argument from{plan::Argument::Role::scratch, 1};
  Yardstick yardstick;
  yardstick.plan.target = target;
  yardstick.plan.source = out.text();
  yardstick.plan.scratch.assign(2, {{vectors * 64}});
  yardstick.plan.stages = {plan::Launch{"idle", {to}, {{{1, 1}}}, items},
                           plan::Launch{"copy", {to, from}, {{{4 * vectors, items * stretch}}}, items},
                           plan::Launch{"copy", {from, to}, {{{4 * vectors, items * stretch}}}, items},
                           plan::Launch{"multiply", {to}, {{{groups, 1}}}, items}};
  yardstick.bytes = 2 * vectors * 64;
  const std::int64_t lanes = tensor_cores ? 4 * TensorCoreMultiplier::step_of(precision) : width;
  yardstick.multiply_adds = groups * items * rounds * 12 * lanes;
  return yardstick;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
