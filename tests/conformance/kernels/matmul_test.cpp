#include "operand_sums.hpp"
#include "support/kernel_ir.hpp"

using namespace harness;

namespace {

void add_every_layout(Case& test, fg::Size rows, fg::Size columns, fg::Size depth) {
  for (const bool left : {false, true}) {
    for (const bool right : {false, true}) {
      test.output(ir::matmul(matrix(test, rows, depth, left), matrix(test, depth, columns, right)));
    }
  }
}

}  // namespace

TEST_CASE("matmuls are right in every layout, for whole and partial tiles") {
  for (const fg::CompileOptions& options : targets_and_precisions()) {
    Case test;
    add_every_layout(test, 17, 13, 31);
    add_every_layout(test, 68, 132, 36);
    test.output(ir::matmul(matrix(test, 2, 3, false), matrix(test, 3, 2, true)));
    test.output(ir::matmul(matrix(test, 32, 512, false), matrix(test, 512, 64, true)));
    test.check(options);
  }
}

TEST_CASE("matmuls are right in the large tiles that a large batch gets") {
  for (fg::CompileOptions options : targets_and_precisions()) {
    Case test;
    add_every_layout(test, batch, 132, 300);
    test.output(ir::matmul(matrix(test, batch, 67, false), matrix(test, 67, 61, false)));
    options.batch = 1 << 16;
    test.check(options, {131, 1});
  }
}

TEST_CASE("matmuls are right in the small tiles that a deep sum gets") {
  for (fg::CompileOptions options : targets_and_precisions()) {
    Case test;
    add_every_layout(test, 150, 204, batch);
    add_every_layout(test, 503, 509, batch);
    options.batch = 1200;
    test.check(options, {67});
  }
}

TEST_CASE("the batch can be any axis of a product, and changes without a build") {
  for (const fg::CompileOptions& options : targets_and_precisions()) {
    Case test;
    add_every_layout(test, 20, 24, batch);
    test.output(ir::matmul(matrix(test, batch, 12, false), matrix(test, 12, batch, true)));
    test.output(ir::matmul(test.input({batch, 5, 7}), test.input({batch, 7, 8})));
    test.check(options, {33, 0, 1, 300});
  }
}

TEST_CASE("a long product with few results is summed in parts") {
  for (fg::CompileOptions options : targets_and_precisions()) {
    Case test;
    test.output(relu(ir::matmul(matrix(test, 12, batch, true), matrix(test, batch, 20, false)) + test.input({20})));
    options.batch = 1 << 20;
    CHECK(fg::pipeline::print(fg::Stage::simplified, test.graph, {}, options).find(" splits>") != std::string::npos);
    test.check(options, {9001, 3, 0});
  }
}

TEST_CASE("matmuls take views, formulas, epilogues, vectors and every numeric type") {
  for (const fg::CompileOptions& options : targets_and_precisions()) {
    Case test;
    const Value wide = test.input({19, 50});
    const Value product = ir::matmul(ir::slice(wide, 1, 3, 24), ir::flip(test.input({24, 36}), 0));
    test.output(product);
    test.output(ir::less(relu(product + test.input({36})), ir::transpose(test.input({36, 19}))));
    test.output(ir::matmul(ir::transpose(test.input({2, 9, 3, 8}), {0, 2, 1, 3}), test.input({3, 8, 12})));
    test.output(ir::matmul(ir::broadcast(test.input({1, 50}), {6, 50}), ir::transpose(wide)));
    test.output(ir::matmul(wide, test.input({50, 1})));
    test.output(ir::matmul(test.input({1, 19}), wide));
    test.output(ir::matmul(test.input({1, 50}), ir::transpose(wide)));
    test.output(ir::matmul(test.input({5, 1}), test.input({1, 4})));
    for (const ElementType element :
         {ElementType::float64, ElementType::int32, ElementType::int64, ElementType::uint8}) {
      const Value sums = ir::matmul(matrix(test, 21, 40, false, element), matrix(test, 40, 36, true, element));
      test.output(ir::cast(sums, ElementType::float64));
    }
    test.check(options);
  }
}

TEST_CASE("a weight gradient's matmul sums the bias's, from either operand and in any work-group") {
  const auto is_operand_sum = [](const fg::kir::Declare& x) { return x.variable->text.starts_with("operand_sums"); };
  for (const auto& [outputs, limit] : {std::pair{136, 256}, {67, 16}}) {
    Case test;
    for (const bool transposed : {false, true}) add_layer_gradients(test, 140, outputs, transposed);
    const fg::CompileOptions options{.batch = 1 << 16, .target = fg::TargetKind::gpu, .max_group_size = limit};
    const auto module = fg::pipeline::kernels_of(test.graph, device().target(options), options);
    CHECK(std::ranges::count_if(support::statements<fg::kir::Declare>(module), is_operand_sum) == 2);
    test.check(options, {203, 1});
  }
}

TEST_CASE("matmuls and sums respect a small limit on work-groups") {
  for (const std::int64_t limit : {1, 16, 48}) {
    Case test;
    test.output(ir::matmul(test.input({17, 31}), test.input({31, 13})));
    for (const std::int64_t length : {63, 257, 4099}) test.output(sum(test.input({3, length}), {1}));
    test.output(max(test.input({65, 12}), {0}));
    test.check({.target = fg::TargetKind::gpu, .max_group_size = limit});
  }
}

TEST_CASE("the cpu target works at every vector width and with little local memory") {
  for (const auto& [width, bytes] : {std::pair{4, 32 << 10}, {8, 48 << 10}}) {
    Case test;
    test.output(relu(ir::matmul(matrix(test, 70, 301, false), matrix(test, 301, 45, true))));
    test.output(ir::matmul(matrix(test, 70, 301, true), matrix(test, 301, 45, false)));
    test.output(sum(test.input({5, 45}), {1}));
    test.check_on({.kind = fg::TargetKind::cpu, .local_bytes = bytes, .vector_width = width, .compute_units = 3});
  }
}
