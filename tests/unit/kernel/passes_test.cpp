#include <doctest/doctest.h>

#include <fusegrad/kernel/builder.hpp>
#include <fusegrad/kernel/passes.hpp>

namespace passes_test {
namespace {

using namespace fusegrad::kir;

/// `b` and `c` overlap.
struct Arrays {
  Expr a = variable(f32.pointer(Space::local), "a");
  Expr b = variable(f32.pointer(Space::local), "b");
  Expr c = variable(f32.pointer(Space::local), "c");
  std::array<LocalArray, 3> all{{{a, 0, 64}, {b, 64, 64}, {c, 96, 64}}};
  Expr result = variable(f32, "result");

  /// A letter for each statement, and a bar for each barrier.
  [[nodiscard]] std::string barriers_in(std::initializer_list<Assign> assignments) const {
    Body body;
    for (const Assign& assignment : assignments) body.push_back({Block{{{assignment}}}});
    std::string picture;
    for (const Stmt& statement : place_barriers(body, all)) picture += statement.as<Barrier>() != nullptr ? '|' : 's';
    return picture;
  }
};

Function scaling(const std::string& name, const std::string& buffer, int factor) {
  Function function{.name = name};
  const Expr data = function.add_parameter(f32.pointer(Space::global), buffer);
  Builder out(function.body);
  out.comment("scales " + buffer);
  out.assign(data[0], data[0] * factor);
  return function;
}

}  // namespace

TEST_CASE_FIXTURE(Arrays, "a barrier parts accesses that overlap, unless both only read") {
  CHECK(barriers_in({{a[0], 1}, {result, a[1]}}) == "s|s");
  CHECK(barriers_in({{result, a[1]}, {a[0], 1}}) == "s|s");
  CHECK(barriers_in({{result, b[0]}, {*pointer_to(u32, c + 4), 1}}) == "s|s");
  CHECK(barriers_in({{result, a[0]}, {result, a[1]}}) == "ss");
  CHECK(barriers_in({{a[0], 1}, {b[0], 1}, {result, a[0]}, {result, b[0]}}) == "ss|ss");
}

TEST_CASE("local memory reaches to the end of the furthest array, at any depth") {
  Body body;
  Builder out(body);
  out.local_array(f32, "near", 0, 256);
  const auto loop = out.range("i", 4);
  const auto branch = out.when(loop < 2);
  out.local_array(f32, "far", 512, 100);
  CHECK(local_bytes(body) == 612);
}

TEST_CASE("kernels are equivalent whatever their names and comments") {
  CHECK(are_equivalent(scaling("one", "x", 2), scaling("two", "y", 2)));
  CHECK(hash_of(scaling("one", "x", 2)) == hash_of(scaling("two", "y", 2)));
  CHECK_FALSE(are_equivalent(scaling("one", "x", 2), scaling("one", "x", 3)));
  Function wider = scaling("one", "x", 2);
  wider.group_size = 64;
  CHECK_FALSE(are_equivalent(scaling("one", "x", 2), wider));
}

TEST_CASE("linking defines what is called once, each after what it uses") {
  const std::map<std::string, std::vector<std::string>> uses{
      {"first", {"shared"}}, {"second", {"shared", "fma"}}, {"shared", {}}, {"unused", {}}};
  Module module{.functions = {{}}};
  Builder(module.functions[0].body).evaluate(call(none, "second", {call(f32, "first")}));
  link(module, [&](const std::string& name) {
    return uses.contains(name) ? std::optional(Definition{name, "", uses.at(name)}) : std::nullopt;
  });
  std::vector<std::string> names;
  std::ranges::transform(module.definitions, std::back_inserter(names), &Definition::name);
  CHECK(names == std::vector<std::string>{"shared", "first", "second"});
}

TEST_CASE("linking leaves a function of the module alone, whatever its name") {
  Module module{.functions = {{.name = "multiply_add_work"}, {.name = "caller"}}};
  Builder(module.functions[1].body).evaluate(call(none, "multiply_add_work"));
  link(module, [](const std::string& name) { return std::optional(Definition{name, ""}); });
  CHECK(module.definitions.empty());
}

}  // namespace passes_test
