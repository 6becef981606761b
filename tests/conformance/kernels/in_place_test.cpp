// Results that take over the buffer of an operand.
#include "harness.hpp"

using namespace harness;

namespace {

/// Whether a kernel has one scratch buffer for two of its tensors.
bool works_in_place(const fg::plan::Plan& plan) {
  return std::ranges::any_of(plan.stages, [](const fg::plan::Stage& stage) {
    const std::vector<fg::plan::Argument>& arguments = std::get<fg::plan::Launch>(stage).arguments;
    return std::ranges::any_of(arguments, [&](fg::plan::Argument x) { return std::ranges::count(arguments, x) > 1; });
  });
}

/// Stores a product, changes it, and stores that for another product.
void check_between_matmuls(const std::function<Value(const Value&)>& change, bool is_in_place) {
  Case test;
  const Value changed = change(ir::matmul(test.input({batch, 80}), test.input({80, 332})));
  test.output(ir::matmul(ir::transpose(changed), test.input({batch, 8})));
  for (fg::CompileOptions options : targets()) {
    options.batch = 1 << 16;
    CHECK(works_in_place(fg::pipeline::generate(test.graph, device().target(options), options).plan) == is_in_place);
    test.check(options, {9, 1});
  }
}

}  // namespace

TEST_CASE("a row overwrites itself after its reduction") {
  check_between_matmuls([](const Value& x) { return x - ir::reduce(ir::Reduction::sum, x, {1}); }, true);
}

TEST_CASE("elementwise work overwrites its operand, also where it would repeat the last row") {
  check_between_matmuls([](const Value& x) { return (x - max(x, {0})) - max(-x, {0}); }, true);
}

TEST_CASE("blocks of neighbours overwrite an operand, unless two of them can overlap") {
  for (const std::int64_t line : {16, 19}) {
    Case test;
    const Value gate = ir::matmul(test.input({batch * line, 80}), test.input({80, 332}));
    const Value windows = ir::window(test.input({batch, line + 2, 332}) - max(gate, {0}), {1, 1, 1}, 3);
    const Value gated = ir::reshape(sum(windows, {2}), gate->shape()) * gate;
    test.output(ir::matmul(ir::transpose(gated), test.input({batch * line, 8})));
    for (fg::CompileOptions options : targets()) {
      options.batch = 1 << 12;
      CHECK(works_in_place(fg::pipeline::generate(test.graph, device().target(options), options).plan) == (line == 16));
      test.check(options, {3});
    }
  }
}

TEST_CASE("an operand that is read at another position is left alone") {
  check_between_matmuls([](const Value& x) { return ir::flip(x, 1) - ir::reduce(ir::Reduction::sum, x, {1}); }, false);
}
