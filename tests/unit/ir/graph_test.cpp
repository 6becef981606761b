#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/graph.hpp>
#include <support/expect.hpp>

namespace ir = fg::ir;
using fg::ElementType;
using fg::ErrorCode;
using support::expect_error;

namespace {

const fg::Size batch = fg::Size::batch();

ir::Value leaf(fg::Dims shape, ElementType element = ElementType::float32) {
  return ir::input("x", {std::move(shape), element});
}

}  // namespace

TEST_CASE("a broken rule names the operation and the operands") {
  const ir::Value x = leaf({2, 3});
  const auto wrong = [](std::string_view message, const auto& build) {
    expect_error(ErrorCode::shape_mismatch, {message}, build);
  };
  wrong("matmul: the inner sizes differ: [2, 3] times [2, 3]", [&] { ir::matmul(x, x); });
  wrong("add: [2, 3] and [batch, 3] do not broadcast", [&] { x + leaf({batch, 3}); });
  wrong("[2, 3] to [5]", [&] { ir::reshape(x, {5}); });
  wrong("no order of the axes", [&] { ir::transpose(x, {0, 0}); });
  wrong("2 elements from 2", [&] { ir::slice(x, 1, 2, 2); });
  wrong("differ off axis 0", [&] { ir::concat({x, leaf({2, 4})}, 0); });
  wrong("max: axis 0 of [0] is empty", [&] { ir::reduce(ir::Reduction::max, leaf({0}), {0}); });
  expect_error(ErrorCode::type_mismatch, {"float32[2, 3]", "int32[3]"}, [&] { x* leaf({3}, ElementType::int32); });
}

TEST_CASE("a graph prints a line for each node, and a shared node once") {
  const ir::Value x = leaf({batch, 2});
  CHECK(ir::to_string(ir::Graph{.outputs = {ir::reduce(ir::Reduction::sum, x * x, {1})}}) ==
        "%0 = input<x> : float32[batch, 2]\n"
        "%1 = multiply %0 %0 : float32[batch, 2]\n"
        "%2 = sum<axes 1:2> %1 : float32[batch, 1]\n"
        "return %2\n");
}

TEST_CASE("a long chain is walked and freed without recursion") {
  ir::Value y = leaf({});
  const auto cell = std::make_shared<fg::detail::Cell>();
  y = y + ir::state(cell);
  for (int i = 0; i < 200'000; ++i) y = y + y;
  CHECK(ir::topological_order(std::span(&y, 1)).size() == 200'003);
  y = {};
  CHECK(cell.use_count() == 1);
}

TEST_CASE("validation refuses a step that has no one meaning") {
  const ir::Value state = ir::state(std::make_shared<fg::detail::Cell>(fg::detail::Cell{"w", {{2}}}));
  expect_error(ErrorCode::bad_binding, {"two different inputs", "\"x\""}, [] { ir::validate({{leaf({}), leaf({})}}); });
  expect_error(ErrorCode::bad_binding, {"batch"}, [] { ir::validate({{ir::iota(batch, ElementType::int32)}}); });
  expect_error(ErrorCode::shape_mismatch, {"\"w\"", "[2]", "[3]"}, [&] { ir::validate({{}, {{state, leaf({3})}}}); });
  expect_error(ErrorCode::invalid_option, {"two next values"},
               [&] { ir::validate({{}, {{state, state}, {state, -state}}}); });
}
