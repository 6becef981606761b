// Hopper's own instructions. NVIDIA's driver compiles OpenCL C for a chip that lacks them, but the binary that it
// returns is PTX text. There they are uncovered, the target is changed, and the result is built again. None of this is
// documented, so a trial comes first.
#pragma once

#include <algorithm>
#include <array>
#include <fusegrad/plan/target.hpp>
#include <fusegrad/runtime/detail/compute.hpp>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The PTX of the second build, from that of the first. Empty if nothing is hidden in it, or if it has another form.
inline std::string uncover_hopper(std::string ptx) {
  constexpr std::string_view target = ".target sm_90";
  const std::size_t line = ptx.find(target);
  if (line == std::string::npos || ptx.find(plan::hopper_only) == std::string::npos) return {};
  ptx.insert(line + target.size(), "a");
  for (std::size_t at = 0; (at = ptx.find(plan::hopper_only, at)) != std::string::npos;) {
    ptx.replace(at, plan::hopper_only.size(), plan::hopper_only.size(), ' ');
  }
  return ptx;
}

/// A warpgroup multiplies ones, 16 deep.
inline constexpr const char* hopper_trial = R"(
  __kernel __attribute__((reqd_work_group_size(128, 1, 1))) void trial(__global float* out) {
    __local uint ones[2048] __attribute__((aligned(1024)));
    for (int i = get_local_id(0); i < 2048; i += 128) ones[i] = 0x3F803F80;
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint address = (uint)(size_t)ones;
    float a = address % 1024, b = 0, c = 0, d = 0;
    asm volatile("//sm_90a wgmma.fence.sync.aligned;\n"
                 "//sm_90a wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;\n"
                 "//sm_90a wgmma.commit_group.sync.aligned;\n"
                 "//sm_90a wgmma.wait_group.sync.aligned 0;"
                 : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(0x4000004000010000UL + (address >> 4)) : "memory");
    out[get_local_id(0)] = a + b + c + d;
  })";

/// `program` is the trial, built. It gets a queue of its own, since the other may be the application's.
inline bool passes_hopper_trial(const compute::program& program, const compute::context& context,
                                const compute::device& device) try {
  std::array<float, 128> sums{};
  compute::command_queue queue = open_queue(context, device);
  const compute::buffer out(context, sizeof(sums));
  compute::kernel trial(program, "trial");
  trial.set_arg(0, out);
  queue.enqueue_1d_range_kernel(trial, 0, sums.size(), sums.size());
  queue.enqueue_read_buffer(out, 0, sizeof(sums), sums.data());
  return std::ranges::all_of(sums, [](float sum) { return sum == 4 * 16; });
} catch (const compute::opencl_error&) {
  return false;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
