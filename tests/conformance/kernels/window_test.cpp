#include <fusegrad/autodiff/reverse.hpp>

#include "harness.hpp"

using namespace harness;

TEST_CASE("windows are views, as operands of sums and matmuls and in their own adjoint") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const Value x = test.input({batch, 11, 4});
    for (const ir::op::Window how : {ir::op::Window{1, 1, 1}, {1, 2, 3}, {1, 4, 1}}) {
      const Value windows = ir::window(relu(x), how, 3);
      const fg::autodiff::Seed seed{windows, test.input(windows->shape())};
      test.output(max(windows, {2}));
      test.output(fg::autodiff::pull_back(std::span(&seed, 1), windows->operands).front());
    }
    const Value patches = ir::window(ir::pad(x, 1, 2, -1), {1, 2, 1}, 3);
    test.output(ir::matmul(ir::merge_axes(patches, 2), test.input({12, 5})));
    const Value lines = ir::reshape(ir::transpose(ir::window(test.input({batch, 3, 30}), {2, 3, 1}, 21), {0, 2, 1, 3}),
                                    {batch * 4, 63});
    test.output(ir::matmul(lines, test.input({63, 24})));
    test.output(ir::matmul(ir::transpose(lines), lines));
    test.check(options, {9, 1});
  }
}

TEST_CASE("the adjoint of windows that are far apart is that of their slices") {
  for (const auto [length, stride, taps] : {std::array<std::int64_t, 3>{40, 4, 16}, {47, 5, 12}, {13, 3, 13}}) {
    Case test;
    const Value x = test.input({batch, length, 2});
    const Value windows = ir::window(x, {1, stride, 1}, taps);
    const Value seed = test.input(windows->shape());
    std::vector<Value> slices;
    for (std::int64_t start = 0; start + taps <= length; start += stride)
      slices.push_back(ir::slice(x, 1, start, taps));
    const auto adjoint = [&](const Value& y) {
      const fg::autodiff::Seed own{y, ir::reshape(seed, y->shape())};
      return fg::autodiff::pull_back(std::span(&own, 1), std::array{x}).front();
    };
    test.graph.kept = {ir::check(ir::map(ir::Arithmetic::not_equal, {adjoint(windows), adjoint(ir::concat(slices, 1))}),
                                 1, "the adjoints differ")};
    test.output(adjoint(windows));
    for (const fg::CompileOptions& options : targets()) test.check(options, {3});
  }
}
