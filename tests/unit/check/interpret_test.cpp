#include <fusegrad/check/interpret.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <support/expect.hpp>

namespace ir = fg::ir;
using fg::ElementType;
using fg::ErrorCode;
using fg::check::Integers;
using fg::check::interpret;
using fg::check::Reals;
using support::expect_error;

TEST_CASE("reals are carried in float64, and sums lose nothing to cancellation") {
  const ir::Value x = ir::input("x", {{3}});
  const auto step = interpret({{ir::reduce(ir::Reduction::sum, x, {0}), x / ir::constant_like(x, 3)}},
                              {{"x", Reals{0x1p100, 1, -0x1p100}}});
  CHECK(std::get<Reals>(step.outputs[0].elements) == Reals{1});
  CHECK(std::get<Reals>(step.outputs[1].elements)[1] == 1.0 / 3);
}

TEST_CASE("integers are exact, and wrap to their type") {
  const ir::Value wide = ir::input("wide", {{1}, ElementType::int64});
  const ir::Value byte = ir::input("byte", {{2}, ElementType::uint8});
  const auto step =
      interpret({{wide + ir::constant_like(wide, 1), byte * byte, ir::reduce(ir::Reduction::sum, byte, {0})}},
                {{"wide", Integers{1LL << 60}}, {"byte", Integers{200, 100}}});
  CHECK(std::get<Integers>(step.outputs[0].elements) == Integers{(1LL << 60) + 1});
  CHECK(std::get<Integers>(step.outputs[1].elements) == Integers{64, 16});
  CHECK(std::get<Integers>(step.outputs[2].elements) == Integers{44});
}

TEST_CASE("the batch comes from the bindings, which must be complete and agree") {
  const ir::Value x = ir::input("x", {{fg::Size::batch(), 2}});
  const ir::Value y = ir::input("y", {{fg::Size::batch(), 1}});
  const ir::Graph graph{{x + y}};
  CHECK(interpret(graph, {{"x", Reals(6)}, {"y", Reals(3)}}).outputs[0].type.shape == fg::Dims{3, 2});
  expect_error(ErrorCode::bad_binding, {"\"y\" is not bound"}, [&] { interpret(graph, {{"x", Reals(6)}}); });
  expect_error(ErrorCode::bad_binding, {"no input \"z\""}, [&] { interpret(graph, {{"z", Reals(6)}}); });
  expect_error(ErrorCode::sample_count_mismatch, {"\"x\" has a batch of 3", "\"y\" one of 2"},
               [&] { interpret(graph, {{"x", Reals(6)}, {"y", Reals(2)}}); });
}

TEST_CASE("a range check runs even if no result reads it") {
  const ir::Graph graph{.kept = {ir::check(ir::input("i", {{2}, ElementType::int32}), 3, "index")}};
  CHECK_NOTHROW(interpret(graph, {{"i", Integers{0, 2}}}));
  expect_error(ErrorCode::out_of_range, {"index 3", "[0, 3)"}, [&] { interpret(graph, {{"i", Integers{0, 3}}}); });
}

TEST_CASE("state changes only when the step is applied") {
  const auto cell = std::make_shared<fg::detail::Cell>(fg::detail::Cell{"w", {}, {.first = 3}});
  const ir::Value w = ir::state(cell);
  const ir::Graph graph{{w}, {{w, w * w}}};
  const fg::check::Evaluation step = interpret(graph);
  CHECK(std::get<Reals>(step.next_states[0].elements) == Reals{9});
  CHECK(std::get<Reals>(interpret(graph).outputs[0].elements) == Reals{3});
  fg::check::advance(graph, step);
  CHECK(std::get<Reals>(interpret(graph).outputs[0].elements) == Reals{9});
}
