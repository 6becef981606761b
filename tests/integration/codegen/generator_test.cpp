#include <algorithm>
#include <set>
#include <spelling.hpp>
#include <stub_writer.hpp>
#include <support/expect.hpp>
#include <variants.hpp>

using fg::detail::Archive;
using fg::detail::Module;

TEST_CASE("literals and identifiers can hold any name") {
  using namespace std::string_view_literals;
  CHECK(fg::codegen::literal("a\"\\\n\0007?\?/\xff"sv) == "\"a\\\"\\\\\\n\\0007?\\?/\\377\"");
  fg::codegen::Scope scope{"taken"};
  CHECK(scope.snake_case("Hidden.0 weight") == "hidden_0_weight");
  CHECK(scope.snake_case("taken") == "taken_2");
  CHECK(scope.snake_case("int") == "int_");
  CHECK(scope.snake_case("__") == "x");
  CHECK(scope.snake_case("3d") == "x_3d");
  CHECK(scope.camel_case("fashion-kernels") == "FashionKernels");
}

TEST_CASE("a module survives as text, and cut text is refused") {
  fg::Kernels kernels;
  const fg::Input<"x", fg::Shape<fg::dyn, 2>> x;
  const fg::State<fg::Shape<2>> first{0.1F, -1};
  const fg::State<fg::Shape<2>> second(fg::init::normal(0.1, 2));
  kernels.add("step", (x * first) + second);
  const Module module = fg::codegen::compile_module(kernels);
  const std::string text = Archive::write(module);

  const auto copy = Archive::read<Module>(text);
  CHECK(Archive::write(copy) == text);
  REQUIRE(copy.states.size() == 2);
  CHECK(copy.states[0].name == "state");
  CHECK(copy.states[1].name == "state#2");
  CHECK(generate(copy.states[1].fill, copy.states[1].type) == generate(module.states[1].fill, module.states[1].type));
  CHECK(copy.entries.at(0).variants.at(0).plan.inputs.at(0).type == x.value()->type);
  support::expect_error(fg::ErrorCode::bad_file, {"damaged"},
                        [&] { Archive::read<Module>(text.substr(0, text.size() / 2)); });

  // Targets that give the same kernels share them.
  CHECK(
      std::ranges::any_of(module.entries[0].variants, [](const auto& variant) { return variant.targets.size() > 1; }));
  CHECK(fg::codegen::kernel_files(module).size() == module.entries[0].variants.size());
}

TEST_CASE("the precision reaches the kernels") {
  fg::Kernels kernels;
  const fg::Input<"x", fg::Shape<1024, 1024>> x;
  kernels.options.precision = fg::Precision::bf16;
  kernels.add("square", fg::matmul(x, x));
  const auto files = fg::codegen::kernel_files(fg::codegen::compile_module(kernels));
  CHECK(files.at("square.nvidia_group1024_local47k_units132.cl").find(".bf16.bf16") != std::string::npos);
}

TEST_CASE("bad entry points are refused") {
  fg::Kernels kernels;
  const auto refuses = [&](std::string_view why) {
    support::expect_error(fg::ErrorCode::invalid_option, {why}, [&] { fg::codegen::compile_module(kernels); });
  };
  refuses("no entry point");
  const fg::Input<"x", fg::Shape<>> x;
  kernels.add("same", x + 1);
  kernels.add("same", x + 2);
  refuses("\"same\": it is added twice");
  kernels = {};
  kernels.options.max_batch = 0;
  kernels.add("none", x + 1);
  refuses("at least 1");
}
