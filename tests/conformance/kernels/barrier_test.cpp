#include <fusegrad/kernel/printer.hpp>

#include "harness.hpp"

using namespace harness;

TEST_CASE("work-items go their own ways at a branch that comes straight after a barrier") {
  fg::plan::Plan plan;
  plan.target = device().target({.target = fg::TargetKind::gpu});
  plan.source = to_source(fg::kir::Module{.shields_barriers = true});  // for its BARRIER
  plan.source += R"(
    __kernel void branch(__global float* out, long turns) {
      const int item = get_local_id(0) & 63;
      __local float a[64], b[64], c[64];
      a[item] = item, b[item] = 0, c[item] = 1;
      float total = 0;
      for (int turn = 0; turn < (int)turns; turn++) {
        BARRIER(CLK_LOCAL_MEM_FENCE);
        if ((item & 7) != 0) b[item] += a[item ^ 8];
        BARRIER(CLK_LOCAL_MEM_FENCE);
        if ((item & 7) != 0) a[item] = 2 * b[item ^ 16];
        if (item % 32 < 31) c[item] += 1;
        BARRIER(CLK_LOCAL_MEM_FENCE);
        for (int at = item & 3; at < 31; at += 4) total += a[at];
        BARRIER(CLK_LOCAL_MEM_FENCE);
        if ((item & 3) == 0) c[item] += total;
        BARRIER(CLK_LOCAL_MEM_FENCE);
      }
      out[item] = a[item], out[64 + item] = c[item];
    })";
  using Role = fg::plan::Argument::Role;
  plan.inputs = {{"turns", {{batch}}}};
  plan.outputs = {{"out", {{128}}}};
  plan.stages = {fg::plan::Launch{"branch", {{Role::output, 0}, {Role::size}}, {{}}, 64}};

  const std::vector<fg::Binding> one_turn{{"turns", {0.0F}}};
  const std::vector<float> out = std::get<0>(fg::Executable(device(), plan).run_as<float>(one_turn)).to_vector();
  for (int item = 0; item < 64; ++item) CHECK(out[item] == (item % 8 == 0 ? item : 2 * (item ^ 24)));
}
