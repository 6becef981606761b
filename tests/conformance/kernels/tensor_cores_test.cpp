// These run on NVIDIA's hardware, or with its instructions emulated on a simulator. Elsewhere they only look at
// the kernel IR.
#include <fusegrad/dsl/types/input.hpp>

#include "attention.hpp"
#include "emulated_ptx.hpp"
#include "network.hpp"
#include "operand_sums.hpp"
#include "support/kernel_ir.hpp"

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

/// What a test is about: the kernels must call this function, or declare this variable.
struct Request {
  std::string_view expected;
  std::int64_t units = 1;  ///< With more, a matmul is split.
  std::int64_t batch = 8192;
  bool is_fused_mlp = false;
  std::int64_t local_kib = 48;  ///< Before Hopper.
};

std::optional<fg::Executable> build_for(const Case& test, Chip chip, Request request) {
  const fg::Target target{.kind = fg::TargetKind::nvidia,
                          .local_bytes = (chip.generation == 9 ? 227 : request.local_kib) << 10,
                          .compute_units = request.units,
                          .barriers_in_branches = false,
                          .generation = chip.generation};
  const fg::CompileOptions options{.precision = chip.precision, .batch = request.batch};
  const kir::Module module = fg::pipeline::kernels_of(test.graph, target, options);
  CHECK(support::calls(module, chip.generation == 9 && !request.is_fused_mlp ? "WGMMA_N" : "MMA_"));
  CHECK((support::calls(module, request.expected) || !support::values_of(module, request.expected).empty()));
  if (!is_simulated() && device().target().generation < chip.generation) return std::nullopt;
  fg::pipeline::Generated generated = fg::pipeline::generate(test.graph, target, options);
  if (is_simulated()) generated.plan.source = with_emulated_ptx(module, chip.precision);
  return fg::Executable(device(), generated.plan, generated.cells);
}

/// As a stack of one, so that small matrices make no fused MLP.
Value stacked_matmul(const Value& a, const Value& b) {
  const auto stacked = [](const Value& x) { return ir::reshape(x, {1, x->shape()[0], x->shape()[1]}); };
  return ir::matmul(stacked(a), stacked(b));
}

void check_on_chip(Case& test, Chip chip, std::int64_t rows, Request request) {
  INFO("generation ", chip.generation, ", ", std::string(name_of(chip.precision)));
  if (const auto program = build_for(test, chip, request)) test.check(*program, {rows});
}

}  // namespace

TEST_CASE("tensor cores multiply in every layout, copied directly and through registers") {
  for (const Chip chip : chips) {
    const ElementType stored = chip.precision == fg::Precision::bf16 ? ElementType::bfloat16 : ElementType::float32;
    const std::int64_t wide = is_simulated() ? 0 : 128;
    Case test;
    const auto operand = [&](fg::Size rows, fg::Size columns, bool transposed) {
      return ir::cast(matrix(test, rows, columns, transposed, stored), ElementType::float32);
    };
    for (const bool transposed : {false, true}) {
      test.output(relu(stacked_matmul(operand(batch, 72 + wide, false), operand(72 + wide, wide + 24, transposed))));
      test.output(ir::matmul(operand(40 + wide, batch, true), operand(batch, 24 + wide, !transposed)));
    }
    test.output(stacked_matmul(operand(batch, 68, false), operand(68, 22 + wide, false)));
    test.output(stacked_matmul(operand(batch, 75, false), operand(75, 20 + wide, false)));
    test.output(stacked_matmul(relu(test.input({batch, 32})), relu(test.input({32, 24}))));
    test.output(stacked_matmul(matrix(test, batch, 67, false), matrix(test, 67, 21 + wide, false)));
    check_on_chip(test, chip, is_simulated() ? 9 : 777, {"COPY_ASYNC"});
  }
}

TEST_CASE("an epilogue loads once what a column shares, in a whole tile and in panels") {
  for (const auto& [columns, expected] : {std::pair{56, "WGMMA_N64"}, {88, "WGMMA_N96"}, {86, "WGMMA_N96"}}) {
    Case test;
    const Value product = stacked_matmul(test.input({batch, 64}), test.input({64, columns}));
    test.output(relu((product * test.input({columns})) + test.input({batch, 1})) + test.input({batch, columns}));
    const Value equal_rows = ir::broadcast(test.input({1, 64}), {batch, 64});
    test.output(relu(stacked_matmul(equal_rows, test.input({64, columns})) + test.input({columns})));
    check_on_chip(test, chips[3], is_simulated() ? 70 : 777, {expected});
  }
}

TEST_CASE("tensor cores go round their ring of stages, and split K") {
  for (const Chip chip : chips) {
    Case test;
    const Value x = relu(test.input({batch, 64}));
    test.output(ir::matmul(ir::transpose(x), relu(test.input({batch, 32}))));
    check_on_chip(test, chip, is_simulated() ? 450 : 20'011, {.expected = "split", .units = 2});
  }
}

TEST_CASE("tensor cores sum an operand, copied directly and through registers") {
  for (const Chip chip : {chips[1], chips[3], splitting}) {
    Case test;
    const ElementType stored = chip.precision == fg::Precision::bf16 ? ElementType::bfloat16 : ElementType::float32;
    add_layer_gradients(test, 32, is_simulated() ? 88 : 344, false, stored);
    add_layer_gradients(test, 40, is_simulated() ? 35 : 291, true, stored);
    check_on_chip(test, chip, is_simulated() ? 70 : 2777, {.expected = "first_turn", .batch = 1 << 16});
  }
}

TEST_CASE("floats in pieces multiply in every layout") {
  Case test;
  const std::int64_t wide = is_simulated() ? 0 : 161;
  test.output(relu(ir::matmul(matrix(test, batch, 130, false), matrix(test, 130, 32 + wide, true))));
  test.output(ir::matmul(matrix(test, 36, batch, true), matrix(test, batch, 35 + wide, false)));
  check_on_chip(test, splitting, is_simulated() ? 9 : 777, {"stage_sum"});
}

TEST_CASE("floats in pieces keep all their bits, and infinities stay infinities") {
  constexpr std::size_t size = 128;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  Case test;
  test.output(ir::matmul(ir::input("rows", {{batch, size}}), ir::input("picks", {{size, 32}})));
  const std::optional<fg::Executable> program = build_for(test, splitting, {"stage_sum"});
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

TEST_CASE("tensor cores take a convolution's padding in their loads") {
  for (const Chip chip : {chips[1], chips[2], chips[3], splitting}) {
    Case test;
    const Value image = test.input({batch, 3, 4, 16});
    const Value x = ir::transpose(relu(image), {0, 3, 1, 2});
    test.output(fg::detail::untyped::convolve({2, false, {.padding = 1}}, x, test.input({16, 16, 3, 3}), {}));
    check_on_chip(test, chip, is_simulated() ? 2 : 777, {"exists"});
  }
}

TEST_CASE("tensor cores attend") {
  for (const Chip chip : {chips[0], chips[1], chips[2], chips[3], splitting}) {
    Case test;
    test.tolerance = chip.precision == fg::Precision::fp32 ? 1e-5 : chip.precision == fg::Precision::tf32 ? 2e-3 : 2e-2;
    add_attention(test, {.slices = batch, .queries = 35, .keys = 66, .head = 12, .mixed = 16}, {.causal = true});
    if (!is_simulated()) {
      add_attention(test, {batch, 333, 333, 80, 80}, {.causal = true});
      for (const std::int64_t head : {48, 64, 96, 128}) add_attention(test, {batch, 192, 256, head, head}, {});
    }
    check_on_chip(test, chip, 1, {"blocks_begin"});
  }
}

TEST_CASE("tensor cores attend under a mask that is loaded ahead of the scores") {
  for (const Chip chip : {chips[1], chips[3]}) {
    Case test;
    test.tolerance = 2e-2;
    const fg::Input<"mask", fg::Shape<35, 66>> mask;
    add_attention(test, {.slices = batch, .queries = 35, .keys = 66, .head = 12, .mixed = 16}, {.mask = mask});
    check_on_chip(test, chip, 1, {"blocks_begin"});
    const fg::Target target{.kind = fg::TargetKind::nvidia, .local_bytes = 227 << 10, .generation = chip.generation};
    CHECK(
        fg::pipeline::print(fg::Stage::source, test.graph, target, {.precision = chip.precision}).find("float ahead") !=
        std::string::npos);
  }
}

TEST_CASE("tensor cores attend in floats through a single stage, and take a wide output in parts") {
  Case test;
  test.tolerance = 1e-5;
  add_attention(test, {.slices = batch, .queries = 33, .keys = 66, .head = 12, .mixed = 100}, {});
  check_on_chip(test, splitting, 1, {"PREFETCH"});
}

TEST_CASE("two warpgroups attend to the same rows, if one lacks the registers for both gradients") {
  for (const Chip chip : {chips[2], chips[3], splitting}) {
    Case test;
    test.tolerance = chip.precision == fg::Precision::fp32 ? 1e-5 : chip.precision == fg::Precision::tf32 ? 2e-3 : 2e-2;
    const std::int64_t head = chip.precision == fg::Precision::fp32 ? 136 : 200;
    add_attention(test, {batch, is_simulated() ? 32 : 333, is_simulated() ? 33 : 301, head, head}, {.causal = true});
    test.graph.outputs = {test.graph.outputs[2], test.graph.outputs[3]};
    check_on_chip(test, chip, 1, {"worker_n"});
  }
}

TEST_CASE("the nvidia target copies the end of a long row to local memory in the background") {
  Case test;
  const Value x = test.input({batch, 60'000});
  test.output(sum(relu(x - max(x, {1}) + ir::constant(2.0, {{}})), {1}));
  const fg::Target hopper{
      .kind = fg::TargetKind::nvidia, .max_group_size = 1024, .local_bytes = 227 << 10, .generation = 9};
  const kir::Module module = fg::pipeline::kernels_of(test.graph, hopper, {.batch = 8192});
  CHECK(support::calls(module, "COPY_ASYNC_UNCACHED"));
  if (!is_simulated() && device().target().generation < 9) return;
  fg::pipeline::Generated generated = fg::pipeline::generate(test.graph, hopper, {.batch = 8192});
  if (is_simulated()) generated.plan.source = with_emulated_ptx(module, fg::Precision::fp32);
  test.check(fg::Executable(device(), generated.plan, generated.cells), {1});
}

TEST_CASE("two warpgroups share the keys of a long attention in floats") {
  Case test;
  test.tolerance = 1e-5;
  add_attention(test, {batch, 1100, 1030, 16, 24}, {.causal = true});
  const fg::Target hopper{.kind = fg::TargetKind::nvidia, .local_bytes = 227 << 10, .generation = 9};
  CHECK(
      fg::pipeline::print(fg::Stage::tiles, test.graph, hopper, {.batch = 64}).find("tile 128 x 32 x 64, workers 2") !=
      std::string::npos);
  if (!is_simulated()) check_on_chip(test, splitting, 1, {"blocks_begin"});
}

TEST_CASE("tensor cores attend to infinite keys and to the largest values as ordinary arithmetic does") {
  Case test;
  test.tolerance = 1e-5;
  const auto positive = [](const Value& x) { return (x * x * ir::constant_like(x, 0.1)) + ir::constant_like(x, 0.5); };
  const auto is_row = [](double row) {
    return ir::equal(ir::reshape(ir::iota(40, ElementType::int32), {40, 1}),
                     ir::constant(row, {{}, ElementType::int32}));
  };
  const Value keys = ir::select(is_row(7), ir::constant(-HUGE_VAL, {{}}), test.input({batch, 40, 16}));
  test.output(
      fg::detail::untyped::attention({positive(test.input({batch, 35, 16})), keys, test.input({batch, 40, 16})}, {}));
  const Value largest = ir::constant(double{std::numeric_limits<float>::max()}, {{}});
  const Value values = ir::select(is_row(7), largest, test.input({batch, 40, 16}));
  const auto small = [&](std::int64_t rows) { return test.input({batch, rows, 16}) * ir::constant(0.25, {{}}); };
  const Value strong = ir::select(is_row(8), ir::constant(2.0, {{}}), small(40));  // so that no sum overflows
  test.output(fg::detail::untyped::attention({positive(small(35)), strong, values}, {}));
  check_on_chip(test, splitting, 1, {"blocks_begin"});
}

TEST_CASE("tensor cores take a fused MLP forward and backward") {
  for (const Chip chip : chips) {
    Case test;
    add_network(test, {5, 19, 48, 3});
    const bool masks_pairs = chip.generation == 9 && chip.precision == fg::Precision::bf16;
    check_on_chip(test, chip, is_simulated() ? 37 : 1001,
                  {.expected = masks_pairs ? "at_most_zero_bf16x2" : "m_last", .batch = 128, .is_fused_mlp = true});
  }
}

TEST_CASE("tensor cores read a fused MLP's weights in place if local memory has no room for them") {
  for (const Chip chip : std::span(chips).first(2)) {
    Case test;
    add_network(test, {5, 51, 48, 3});
    const std::int64_t kib = chip.precision == fg::Precision::tf32 ? 16 : 12;
    check_on_chip(test, chip, is_simulated() ? 19 : 1001,
                  {.expected = "own_k", .batch = 128, .is_fused_mlp = true, .local_kib = kib});
  }
}
