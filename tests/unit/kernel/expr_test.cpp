#include <doctest/doctest.h>

#include <fusegrad/kernel/builtins.hpp>
#include <fusegrad/kernel/printer.hpp>

namespace expr_test {
namespace {

using namespace fusegrad::kir;

struct Variables {
  Expr a = variable(i32, "a");
  Expr b = variable(i32, "b");
  Expr c = variable(i32, "c");
  Expr x = variable(f32, "x");
  Expr data = variable(f32.pointer(Space::global, true), "data");
};

}  // namespace

TEST_CASE_FIXTURE(Variables, "integer constants and identities fold") {
  CHECK((Expr(6) * 7 - 2).is(40));
  CHECK(a * 1 + 0 == a);
  CHECK((a * 0).is(0));
  CHECK((a % 1).is(0));
  CHECK((Expr(true) && a < b) == (a < b));
  CHECK(select(true, a, b) == a);
  CHECK((Expr(1) / 0)->op == Op::divide);
}

TEST_CASE_FIXTURE(Variables, "nothing folds or moves in floats, where that would change NaN, -0 or the rounding") {
  CHECK(to_source(x * 0) == "x * 0");
  CHECK(to_source(x + 0) == "x + 0");
  CHECK(to_source(x + (x + x)) == "x + (x + x)");
  CHECK(to_source(a + (b + c)) == "a + b + c");
}

TEST_CASE_FIXTURE(Variables, "types follow OpenCL's conversions") {
  CHECK((a + x).type() == f32);
  CHECK((broadcast(x, 4) * a).type() == f32.x(4));
  CHECK((data + a).type() == data.type());
  CHECK(data[a].type() == f32);
  CHECK((x < x).type() == boolean);
  CHECK((variable(f64.x(2), "d") < 0).type() == i64.x(2));
  CHECK(Expr(std::int64_t{1} << 40).type() == i64);
}

TEST_CASE_FIXTURE(Variables, "the printer brackets what C would read otherwise") {
  CHECK(to_source((a + b) * c) == "(a + b) * c");
  CHECK(to_source(a * b + c) == "a * b + c");
  CHECK(to_source(a - (b - c)) == "a - (b - c)");
  CHECK(to_source(a * (b / c)) == "a * (b / c)");
  CHECK(to_source(eq(a & 3, 0)) == "(a & 3) == 0");
  CHECK(to_source(a - Expr(-1)) == "a - -1");
  CHECK(to_source(select(select(a, b, c), b, c)) == "(a ? b : c) ? b : c");
  CHECK(to_source(lane_of(vector_at(data + a, 4), 3)) == "(*(__global const float4*)(data + a)).s3");
}

TEST_CASE_FIXTURE(Variables, "a formula keeps its operands whole, and stays whole itself") {
  const Expr negated = make(Op::formula, f32, {x + x}, "-{0}");
  CHECK(to_source(negated) == "-(x + x)");
  CHECK(to_source(make(Op::formula, f32, {x, negated}, "{1} - {0}") * x) == "((-(x + x)) - x) * x");
}

}  // namespace expr_test
