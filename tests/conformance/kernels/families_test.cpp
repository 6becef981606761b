// The gpu target's tiles for families with fewer registers than the device has.
#include <fusegrad/kernel/analysis.hpp>

#include "attention.hpp"
#include "network.hpp"

using namespace harness;

namespace {

/// The most words that one kernel declares as private arrays outside its loops.
std::int64_t held_words(const fg::kir::Module& module) {
  std::int64_t most = 0;
  for (const fg::kir::Function& kernel : module.functions) {
    std::int64_t words = 0;
    for (const fg::kir::Stmt& statement : kernel.body) {
      const auto* array = statement.as<fg::kir::Declare>();
      if (array != nullptr && array->extents.size() == 1 && array->variable.type().space == fg::kir::Space::thread)
        words += array->extents[0] * array->variable.lanes();
    }
    most = std::max(most, words);
  }
  return most;
}

void check_with_few_registers(Case& test, std::int64_t rows = 1) {
  const fg::CompileOptions options{.batch = 1 << 16};
  fg::Target target = device().target({.target = fg::TargetKind::gpu});
  target.local_bytes = 32 << 10;
  target.compute_units = 2;
  target.family = fg::GpuFamily::rdna;
  const std::int64_t with_many = held_words(fg::pipeline::kernels_of(test.graph, target, options));
  target.family = fg::GpuFamily::mali;
  const std::int64_t with_few = held_words(fg::pipeline::kernels_of(test.graph, target, options));
  CHECK(with_few < with_many);
  CHECK(with_few < 64);
  const fg::pipeline::Generated generated = fg::pipeline::generate(test.graph, target, options);
  test.check(fg::Executable(device(), generated.plan, generated.cells), {rows});
}

}  // namespace

TEST_CASE("a family with few registers gets kernels that hold less") {
  Case test;
  SUBCASE("matmul") {
    test.output(ir::matmul(test.input({256, 200}), test.input({200, 256})));
    check_with_few_registers(test);
  }
  SUBCASE("fused MLP") {
    add_network(test, {32, 64, 64, 64, 3});
    check_with_few_registers(test, 70);
  }
  SUBCASE("attention") {
    test.tolerance = 1e-5;
    add_attention(test, {.head = 64, .mixed = 64}, {});
    check_with_few_registers(test);
  }
}
