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

constexpr Chip splitting{9, fg::Precision::fp32};

/// Tuned for a batch of 8192, and for one compute unit unless the product should be split.
std::optional<fg::Executable> build_for(const Case& test, Chip chip, std::string_view expected,
                                        std::int64_t units = 1) {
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
  if (!is_simulated() && device().target().generation < chip.generation) return std::nullopt;
  if (is_simulated()) source = with_emulated_ptx(source, chip.precision);
  return fg::Executable(device(), generated.plan, generated.cells);
}

/// As a stack of one, so that small matrices make no resident kernel. Its warps part ways, which the emulation forbids.
Value stacked_product(const Value& a, const Value& b) {
  const auto stacked = [](const Value& x) { return ir::reshape(x, {1, x->shape()[0], x->shape()[1]}); };
  return ir::matmul(stacked(a), stacked(b));
}

void check_on_chip(Case& test, Chip chip, std::int64_t rows, std::string_view expected, std::int64_t units = 1) {
  INFO("generation ", chip.generation, ", ", std::string(name_of(chip.precision)));
  if (const auto program = build_for(test, chip, expected, units)) test.check(*program, {rows});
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
      test.output(relu(stacked_product(factor(batch, 72 + wide, false), factor(72 + wide, wide + 24, turned))));
      test.output(ir::matmul(factor(40 + wide, batch, true), factor(batch, 24 + wide, !turned)));
    }
    test.output(stacked_product(factor(batch, 75, false), factor(75, 20 + wide, false)));
    test.output(stacked_product(relu(test.input({batch, 32})), relu(test.input({32, 24}))));
    test.output(stacked_product(matrix(test, batch, 67, false), matrix(test, 67, 21 + wide, false)));
    check_on_chip(test, chip, is_simulated() ? 9 : 777, "COPY(");
  }
}

TEST_CASE("tensor cores go round their ring of slabs, and sum in parts") {
  for (const Chip chip : chips) {
    Case test;
    const Value x = relu(test.input({batch, 64}));
    test.output(ir::matmul(ir::transpose(x), relu(test.input({batch, 32}))));
    check_on_chip(test, chip, is_simulated() ? 450 : 20'011, "part * share", 2);
  }
}

TEST_CASE("floats in pieces multiply in every layout") {
  Case test;
  const std::int64_t wide = is_simulated() ? 0 : 161;
  test.output(relu(ir::matmul(matrix(test, batch, 130, false), matrix(test, 130, 32 + wide, true))));
  test.output(ir::matmul(matrix(test, 36, batch, true), matrix(test, batch, 35 + wide, false)));
  check_on_chip(test, splitting, is_simulated() ? 9 : 777, "piece");
}

TEST_CASE("floats in pieces keep all their bits, and infinities stay infinities") {
  constexpr std::size_t size = 128;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  Case test;
  test.output(ir::matmul(ir::input("rows", {{batch, size}}), ir::input("picks", {{size, 32}})));
  const std::optional<fg::Executable> program = build_for(test, splitting, "piece");
  if (!program) return;
  // Each column picks one element of a row, and gets a trace of the last.
  std::vector<float> picks(size * 32);
  for (std::size_t column = 0; column < 32; ++column)
    picks[(column * 33)] = 1, picks[((size - 1) * 32) + column] = 0x1p-10F;
  std::vector<float> rows(4 * size);
  std::vector<float> expected(4UL * 32);
  for (std::size_t i = 0; i < 32; ++i) {
    expected[i] = rows[i] = std::ldexp(std::sqrt(static_cast<float>(i) + 2), (5 * static_cast<int>(i)) - 80);
    expected[32 + i] = rows[(2 * size) - 1] = infinity;
    expected[64 + i] = rows[(3 * size) - 1] = -infinity;
    expected[96 + i] = rows[(3 * size) + i] = std::numeric_limits<float>::max();
  }
  std::vector<fg::Binding> bindings;
  bindings.emplace_back("rows", rows);
  bindings.emplace_back("picks", picks);
  CHECK(fg::Array<float>(program->run(bindings).at(0)).to_vector() == expected);
}

TEST_CASE("tensor cores attend") {
  for (const Chip chip : chips) {
    Case test;
    test.tolerance = chip.precision == fg::Precision::tf32 ? 2e-3 : 2e-2;
    add_attention(test, {.slices = batch, .queries = 35, .keys = 66, .head = 12, .mixed = 16}, {.causal = true});
    if (!is_simulated()) {
      for (const std::int64_t head : {48, 64, 96, 128}) add_attention(test, {batch, 192, 256, head, head}, {});
    }
    check_on_chip(test, chip, 1, "scores");
  }
}
