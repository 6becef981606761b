// The gpu target's reductions, scans and attention, with each form and size of sub-group that the driver can be made to
// use. Intel's CPU runtime has them all.
#include <fusegrad/core/format.hpp>

#include "attention.hpp"
#include "support/kernel_ir.hpp"

using namespace harness;

namespace {

/// Lines to put before a source.
std::vector<std::string> sub_group_forms() {
  if (device().driver().find("Intel(R) OpenCL") == std::string::npos) return {""};
  const auto sized = [](int size) {
    return fmt::format(
        "#undef cl_intel_vec_len_hint\n#define reqd_work_group_size(...) reqd_work_group_size(__VA_ARGS__), "
        "intel_reqd_sub_group_size({})\n",
        size);
  };
  const std::string shuffles = "#ifndef cl_intel_subgroups\n#error no sub-groups\n#endif\n";
  const std::string collectives =
      "#undef cl_intel_subgroups\n#undef cl_khr_subgroup_shuffle\n#define cl_khr_subgroups 1\n"
      "#undef __OPENCL_C_VERSION__\n#define __OPENCL_C_VERSION__ 200\n";
  return {shuffles + sized(4), shuffles + sized(64), collectives + sized(16)};
}

void check_in_sub_groups(Case& test) {
  const fg::Target target = device().target({.target = fg::TargetKind::gpu});
  CHECK(support::calls(fg::pipeline::kernels_of(test.graph, target, {}), "shuffle_xor"));
  for (const std::string& form : sub_group_forms()) {
    INFO(form);
    fg::pipeline::Generated generated = fg::pipeline::generate(test.graph, target, {});
    generated.plan.source.insert(0, form);
    test.check(fg::Executable(device(), generated.plan, generated.cells), {1});
  }
}

}  // namespace

TEST_CASE("reductions and scans are right in sub-groups of any size") {
  Case test;
  for (const fg::Dims& shape : {fg::Dims{5, 7}, {3, 29}, {2, 1000}}) {
    const Value x = test.input(shape);
    test.output(sum(x, {1}));
    test.output(max(x, {1}));
    test.output(ir::cumsum(x, 1));
  }
  const Value columns = test.input({300, 6}, ElementType::int32);
  test.output(sum(columns, {0}));
  test.output(ir::cumsum(columns, 0));
  const Value zeros = relu(test.input({3, 200}));
  const Value peaks = max(ir::map(ir::Arithmetic::divide, {zeros, zeros}), {1});  // a maximum keeps a NaN
  test.output(ir::equal(peaks, peaks));
  check_in_sub_groups(test);
}

TEST_CASE("attention is right in sub-groups of any size") {
  Case test;
  test.tolerance = 1e-5;
  add_attention(test, {.queries = 70, .keys = 70}, {.causal = true});
  test.graph.outputs.resize(1);  // the gradients take no softmax
  check_in_sub_groups(test);
}
