#include <doctest/doctest.h>

#include <fusegrad/kernel/builder.hpp>
#include <fusegrad/kernel/verify.hpp>

namespace verify_test {
namespace {

using namespace fusegrad::kir;

struct Kernel {
  Module module{.functions = {{.name = "sample"}}};
  Expr input = module.functions[0].add_parameter(f32.pointer(Space::global, true), "input");
  Expr count = module.functions[0].add_parameter(i32, "count");
  Builder out{module.functions[0].body};
  Expr item = out.let(i32, "item", launch_query("get_local_id"));

  void expect_refusal(const char* rule) const { CHECK_THROWS_WITH(verify(module), doctest::Contains(rule)); }
};

}  // namespace

TEST_CASE_FIXTURE(Kernel, "barriers may stand where a whole work-group goes, and inner blocks may shadow") {
  {
    const auto i = out.range("i", count);
    const auto even = out.when(eq(i % 2, 0));
    out.let("item", input[i]);
    out.barrier();
  }
  CHECK_NOTHROW(verify(module));
}

TEST_CASE_FIXTURE(Kernel, "the verifier refuses a barrier that only some work-items reach") {
  SUBCASE("in a branch") {
    const auto first = out.when(out.let("is_first", eq(item, 0)));
    out.barrier();
  }
  SUBCASE("in a loop") {
    const auto i = out.loop(variable(i32, "i"), item, count);
    out.barrier();
  }
  SUBCASE("behind a load") {
    const auto positive = out.when(input[0] > 0);
    out.barrier();
  }
  expect_refusal("only some work-items");
}

TEST_CASE_FIXTURE(Kernel, "the verifier refuses mistakes of scope") {
  SUBCASE("after a block") {
    Expr inner;
    {
      const auto block = out.block();
      inner = out.var(f32, "inner", 0);
    }
    out.assign(inner, 1);
    expect_refusal("not in scope: inner");
  }
  SUBCASE("twice in one block") {
    out.let("item", count);
    expect_refusal("declared twice");
  }
  SUBCASE("shadowed by itself, which C would read as uninitialized") {
    const auto block = out.block();
    out.let("item", item + 1);
    expect_refusal("its own value");
  }
  SUBCASE("shadowed by another type") {
    const auto block = out.block();
    out.let("item", input[0]);
    out.let("next", item + 1);
    expect_refusal("another type");
  }
}

TEST_CASE_FIXTURE(Kernel, "the verifier refuses mistakes of type") {
  const Expr four = out.var(f32.x(4), "four", 0);
  SUBCASE("lanes") {
    out.assign(four, four + vload(input, 2));
    expect_refusal("operands differ");
  }
  SUBCASE("an address") {
    out.assign(four, input[input[0]]);
    expect_refusal("a pointer and an integer");
  }
  SUBCASE("a space") {
    out.let("moved", cast(f32.pointer(Space::local), input));
    expect_refusal("address space");
  }
  SUBCASE("a constant") {
    out.assign(input[0], 1);
    expect_refusal("a constant is assigned to");
  }
}

}  // namespace verify_test
