// Work that shares a launch, a buffer or a copy with other work.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/encodings.hpp>

#include "harness.hpp"

using namespace harness;

namespace {

/// How many of the step's tasks have this schedule.
std::int64_t tasks_in(const ir::Graph& graph, const fg::CompileOptions& options, std::string_view schedule) {
  std::int64_t count = 0;
  for (const auto& kernel : fg::pipeline::trace(graph, device().target(options), options))
    count += std::ranges::count(kernel.schedules, schedule);
  return count;
}

}  // namespace

TEST_CASE("two matmuls that each leave compute units idle share a launch") {
  Case test;
  // Stacks of one, which make no fused MLP.
  test.output(relu(ir::matmul(test.input({1, batch, 72}), test.input({1, 72, 200}))));
  test.output(ir::matmul(test.input({1, batch, 72}), ir::transpose(test.input({1, 136, 72}), {0, 2, 1})));
  for (fg::CompileOptions options : targets_and_precisions()) {
    options.batch = 5000;
    fg::Target target = device().target(options);
    const bool may_pair = target.barriers_in_branches || target.kind == fg::TargetKind::cpu;
    target.compute_units = 1000;
    const auto kernels = fg::pipeline::trace(test.graph, target, options);
    const auto is_pair = [](const auto& kernel) {
      return kernel.schedules[0] == "matmul" && kernel.multiply_adds.size() == 2;
    };
    CHECK(std::ranges::any_of(kernels, is_pair) == may_pair);
    const fg::pipeline::Generated generated = fg::pipeline::generate(test.graph, target, options);
    test.check(fg::Executable(device(), generated.plan, generated.cells), {9});
  }
}

TEST_CASE("the pieces of a concatenation are stored straight into it") {
  for (fg::CompileOptions options : targets()) {
    options.batch = 1 << 12;
    for (const std::size_t axis : {0, 1, 2}) {
      Case test;
      const auto product = [&] { return ir::matmul(test.input({3, batch, 20}), test.input({3, 20, 16})); };
      const auto piece = [&] { return ir::transpose(product(), {1, 0, 2}); };
      test.output(ir::concat({piece(), piece(), piece()}, axis));
      CHECK(tasks_in(test.graph, options, "pointwise") == 0);
      test.check(options, {5, 0, 33});
    }
  }
}

TEST_CASE("a piece that other work reads keeps its own buffer") {
  Case test;
  const Value x = test.input({40, 24});
  const Value shared = ir::matmul(x, test.input({24, 16}));
  const Value whole = ir::concat({shared, ir::matmul(x, test.input({24, 16}))}, 1);
  test.output(ir::matmul(whole, test.input({32, 200})));
  test.output(ir::matmul(ir::transpose(shared), x));
  for (const fg::CompileOptions& options : targets()) test.check(options);
}

TEST_CASE("the gradient of a split is stored by the matmuls that compute its parts") {
  Case test;
  const Value whole = test.input({batch, 96});
  std::vector<fg::autodiff::Seed> seeds;
  for (const std::int64_t start : {64, 0, 32}) {
    const Value y = ir::matmul(ir::slice(whole, 1, start, 32), test.input({32, 400}));
    seeds.push_back({y, test.input(y->shape())});
  }
  test.output(fg::autodiff::pull_back(seeds, std::array{whole})[0]);
  for (fg::CompileOptions options : targets()) {
    options.batch = 1 << 12;
    CHECK(tasks_in(test.graph, options, "pointwise") == 0);
    test.check(options, {7, 1});
  }
}

TEST_CASE("a sum of pads has the zero that adding gives") {
  const Value x = ir::input("x", {{batch, 4}});
  const auto minus_zeros = [](const Value& y) {
    const fg::AnyProgram program(device(), {.outputs = {y}}, {.batch = 1 << 16, .size_classes = false});
    const std::vector<fg::Binding> zeros{{"x", {-0.0F, -0.0F, -0.0F, -0.0F}}};
    return std::ranges::count_if(std::get<0>(program.run_as<float>(zeros)).to_vector(),
                                 [](float zero) { return std::signbit(zero); });
  };
  const bool drops_additions_of_zero = device().name().starts_with("llvmpipe");
  CHECK(minus_zeros(x + ir::constant_like(x, 0)) == (drops_additions_of_zero ? 4 : 0));
  CHECK(minus_zeros(ir::pad(x, 1, 0, 4) + ir::pad(x, 1, 4, 0)) == (drops_additions_of_zero ? 8 : 0));
}

TEST_CASE("a result's buffer first holds an intermediate tensor") {
  Case test;
  Value x = test.input({batch, 340});
  for (int layer = 0; layer < 3; ++layer) x = ir::matmul(x, test.input({340, 340}));
  test.output(x);
  test.tolerance = 1e-6;
  for (fg::CompileOptions options : targets()) {
    options.batch = 1 << 12;
    CHECK(fg::pipeline::generate(test.graph, device().target(options), options).plan.scratch.size() == 1);
    test.check(options, {3, 0});
  }
}

TEST_CASE("a convolution and its gradient read one copy of the weights") {
  Case test;
  const Value x = test.input({batch, 32, 6, 5});
  const Value y = fg::detail::untyped::convolve({2, false, {.padding = 1}}, x, test.input({48, 32, 3, 3}), {});
  test.output(y);
  test.output(fg::autodiff::pull_back(std::array{fg::autodiff::Seed{y, test.input(y->shape())}}, std::array{x})[0]);
  for (const fg::CompileOptions& options : targets()) {
    std::int64_t copies = 0;
    for (const auto& kernel : fg::pipeline::trace(test.graph, device().target(options), options))
      copies +=
          std::ranges::count_if(kernel.formulas, [](const std::string& text) { return text.ends_with("copy(in_x1)"); });
    CHECK(copies == 1);
    test.check(options, {2});
  }
}

TEST_CASE("the corners of a grid's cell, which share its arithmetic, each get their gradient") {
  for (const auto& [axes, features] : {std::pair{3, 2}, {3, 4}, {4, 4}}) {
    Case test;
    const Value points = test.input({batch, axes}) * ir::constant(0.125, {}) + ir::constant(0.5, {});
    const Value table = test.input({3, 64, features});
    const Value y = fg::detail::untyped::hash_grid(points, table, {.resolution = 3, .growth = 2});
    test.output(
        fg::autodiff::pull_back(std::array{fg::autodiff::Seed{y, test.input(y->shape())}}, std::array{table})[0]);
    for (fg::CompileOptions options : targets()) {
      options.batch = 1 << 18;
      test.check(options, {37, 1});
    }
  }
}

TEST_CASE("equal kernels find their tensors in the arenas at every batch size") {
  for (fg::CompileOptions options : targets()) {
    Case test;
    Value x = test.input({2, batch, 20});
    for (int layer = 0; layer < 14; ++layer) {
      const Value product = ir::matmul(x, ir::matmul(test.state({2, 20, 20}), test.state({2, 20, 20})));
      x = ir::select(ir::less(product, ir::constant_like(product, 0)), ir::constant_like(x, -1),
                     ir::constant_like(x, 2));
    }
    test.output(x);
    options.batch = 7;
    const fg::AnyProgram program(device(), test.graph, options);
    program.prepare(7);
    CHECK(program.plan().source.find("long offset") != std::string::npos);
    test.check(options, {7, 300, 1, 7});
  }
}
