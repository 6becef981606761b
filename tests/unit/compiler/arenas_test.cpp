// Which tensors lie in an arena, and where.
#include "fixture.hpp"

namespace compiler_test {
namespace {

/// So many layers of this width, each with a weight of its own.
Value layers(Value x, int count, std::int64_t width) {
  for (int layer = 0; layer < count; ++layer) x = relu(ir::matmul(x, state({x->shape().back(), width})));
  return x;
}

}  // namespace

TEST_CASE("a chain of small tensors takes turns in two places of an arena, and its equal kernels stay equal") {
  const fc::Module module = compile({{layers(input("x", {batch, 8}), 40, 8)}});
  REQUIRE(module.scratch.size() == 1);
  CHECK(module.scratch[0].tensor_bytes == fg::Dims{batch * 64});
  CHECK(module.offsets.size() == 39);
  CHECK(module.kernels[1].is_repeated);
  CHECK(module.kernels[38].equal_to == 1);
  CHECK_FALSE(module.kernels[39].equal_to);  // its result is in no arena
}

TEST_CASE("large tensors, and those of a step with few arguments, have buffers of their own") {
  CHECK(compile({{layers(input("x", {batch, 4096}), 40, 4096)}}).offsets.empty());
  CHECK(compile({{layers(input("x", {batch, 8}), 4, 8)}}).offsets.empty());
}

TEST_CASE("tensors that grow differently share an arena, but no place in it") {
  const fc::Module module = compile({{layers(input("x", {batch, 8}), 10, 8), layers(input("y", {64, 8}), 10, 8)}});
  REQUIRE(module.scratch.size() == 1);
  CHECK(module.scratch[0].tensor_bytes == fg::Dims{(batch * 64) + 4096});
}

TEST_CASE("the results of the prologue each keep a place, in an arena of their own") {
  Value x = input("x", {batch, 8});
  for (int layer = 0; layer < 16; ++layer) x = relu(ir::matmul(x, ir::matmul(state({8, 8}), state({8, 8}))));
  const fc::Module module = compile({{x}});
  REQUIRE(module.scratch.size() == 2);
  CHECK_FALSE(module.scratch[0].is_persistent);
  CHECK(module.scratch[1].is_persistent);
  CHECK(module.scratch[1].tensor_bytes == fg::Dims{16L * 256});
}

}  // namespace compiler_test
