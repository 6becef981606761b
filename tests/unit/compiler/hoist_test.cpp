#include "fixture.hpp"

namespace compiler_test {

namespace {

std::ptrdiff_t persistent_buffers(const fc::Module& module) {
  return std::ranges::count(module.scratch, true, &fg::plan::Scratch::is_persistent);
}

}  // namespace

TEST_CASE("hoist takes a weight's rounded copy out of the launch that rounds the input") {
  FakeTarget target;
  target.matmul_precision = fg::Precision::bf16;
  target.format.least_work = 0;
  const Value weight = state({512, 512});
  const Value product = ir::matmul(input("x", {batch, 512}), weight);
  const fc::Module inference = compile({{product}}, target);
  REQUIRE(inference.kernels.size() == 3);
  CHECK(inference.prologue().size() == 1);
  CHECK(persistent_buffers(inference) == 1);

  CHECK(compile({{product}, {{weight, costly(weight)}}}, target).prologue().empty());
  CHECK(compile({{product}, {{state({4}), input("y", {4})}}}, target).prologue().size() == 1);
}

TEST_CASE("hoisted work is neither fused nor ordered with the call's, and only its last results persist") {
  const Value merged = ir::matmul(ir::matmul(state({8, 8}), state({8, 8})), state({8, 8}));
  const fc::Module module = compile({{merged + input("x", {8, 8}), costly(input("y", {5}))}});
  REQUIRE(module.kernels.size() == 3);
  CHECK(module.prologue().size() == 2);
  CHECK(module.kernels[2].tasks.size() == 2);
  CHECK(module.scratch.size() == 2);
  CHECK(persistent_buffers(module) == 1);
}

TEST_CASE("hoist keeps no large tensor that is made from few elements, unless it is merged into a weight") {
  const Value x = input("x", {batch, 1024});
  const Value low_rank = ir::matmul(state({1024, 2}), state({2, 1024}));
  CHECK(compile({{ir::matmul(x, low_rank)}}).prologue().empty());
  CHECK(compile({{ir::matmul(x, costly(state({1024, 1}) + state({1, 1024})))}}).prologue().empty());
  CHECK(compile({{ir::matmul(x, state({1024, 1024}) + low_rank)}}).prologue().size() == 1);
}

TEST_CASE("results, checks, and work that needs the batch size stay in the call") {
  const Value x = input("x", {batch, 8});
  const Value scale = costly(state({8}));
  CHECK(compile({{x * scale}}).prologue().size() == 1);
  CHECK(compile({{x * scale, scale}}).prologue().empty());
  const Value indices = ir::cast(scale, ElementType::int32);
  CHECK(compile({{x * scale}, {}, {ir::check(indices, 3, "index")}}).prologue().size() == 1);
  CHECK(compile({{costly(sum(ir::matmul(state({8, 8}), state({8, 8})), 0))}}).prologue().empty());
  CHECK(compile({{x * sum(ir::broadcast(state({1, 8}), {batch, 8}), 0)}}).prologue().empty());
}

}  // namespace compiler_test
