// These run on NVIDIA's hardware, or with its instructions emulated on a simulator. Elsewhere they only read the
// source.
#include "attention.hpp"
#include "emulated_ptx.hpp"

using namespace harness;

namespace {

bool is_simulated() { return device().name().find("Oclgrind") != std::string::npos; }

struct Chip {
  std::int64_t generation;
  fg::Precision precision;
};

constexpr std::array chips{Chip{8, fg::Precision::tf32}, Chip{8, fg::Precision::bf16}, Chip{9, fg::Precision::tf32},
                           Chip{9, fg::Precision::bf16}};

/// Tuned for a batch of 8192, and for one compute unit unless the product should be split.
void check_on_chip(Case& test, Chip chip, std::int64_t rows, std::string_view expected, std::int64_t units = 1) {
  INFO("generation ", chip.generation, ", ", std::string(name_of(chip.precision)));
  const fg::Target target{.kind = fg::TargetKind::nvidia,
                          .local_bytes = (chip.generation == 9 ? 227 : 48) << 10,
                          .compute_units = units,
                          .barriers_in_branches = false,
                          .generation = chip.generation};
  fg::opencl::Generated generated =
      fg::opencl::generate(test.graph, target, {.precision = chip.precision, .batch = 8192});
  std::string& source = generated.plan.source;
  const std::string_view kernels = std::string_view(source).substr(source.find("__kernel"));
  CHECK(kernels.find(chip.generation == 9 ? "MULTIPLY_N" : "MULTIPLY(") != std::string::npos);
  CHECK(kernels.find(expected) != std::string::npos);
  if (!is_simulated() && device().target().generation < chip.generation) return;
  if (is_simulated()) source = with_emulated_ptx(source, chip.precision);
  test.check(fg::Executable(device(), generated.plan, generated.cells), {rows});
}

}  // namespace

TEST_CASE("tensor cores multiply in every layout, copied directly and through registers") {
  for (const Chip chip : chips) {
    const ElementType stored = chip.precision == fg::Precision::bf16 ? ElementType::bfloat16 : ElementType::float32;
    const std::int64_t wide = is_simulated() ? 0 : 128;
    Case test;
    const auto factor = [&](fg::Size rows, fg::Size columns, bool turned) {
      return ir::cast(matrix(test, rows, columns, turned, stored), ElementType::float32);
    };
    for (const bool turned : {false, true}) {
      test.output(relu(ir::matmul(factor(batch, 136, false), factor(136, wide + (turned ? 24 : 56), turned))));
      test.output(ir::matmul(factor(40 + wide, batch, true), factor(batch, 24 + wide, !turned)));
    }
    test.output(ir::matmul(matrix(test, batch, 67, false), matrix(test, 67, 21 + wide, false)));
    check_on_chip(test, chip, is_simulated() ? 9 : 777, "COPY(");
  }
}

TEST_CASE("tensor cores go round their ring of slabs, and sum in parts") {
  for (const Chip chip : chips) {
    Case test;
    const Value x = relu(test.input({batch, 64}));
    test.output(ir::matmul(ir::transpose(x), relu(test.input({batch, 32}))));
    check_on_chip(test, chip, is_simulated() ? 810 : 20'011, "part * share", 2);
  }
}

TEST_CASE("tensor cores attend") {
  for (const Chip chip : chips) {
    Case test;
    test.tolerance = chip.precision == fg::Precision::tf32 ? 2e-3 : 2e-2;
    add_attention(test, {.slices = batch, .queries = 70, .keys = 66, .head = 24, .mixed = 16}, {.causal = true});
    if (!is_simulated()) {
      for (const std::int64_t head : {48, 64, 96, 128}) add_attention(test, {batch, 192, 256, head, head}, {});
    }
    check_on_chip(test, chip, 1, "scores");
  }
}
