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

  CHECK(copy.entries[0].variants.back().plan.source == module.entries[0].variants.back().plan.source);

  // Targets that give the same kernels share them.
  CHECK(
      std::ranges::any_of(module.entries[0].variants, [](const auto& variant) { return variant.requests.size() > 1; }));
  CHECK(fg::codegen::kernel_files(module).size() == module.entries[0].variants.size());
}

TEST_CASE("text that repeats earlier lines costs a few bytes") {
  std::string lines;
  for (int i = 0; i < 500; ++i) lines += "line " + std::to_string(i % 400) + '\n';
  Module module{.states = {}, .weights = {{lines}}, .entries = {}};
  const std::size_t once = Archive::write(module).size();
  module.weights.push_back({"new\n" + lines + "line 7\nline 7\nline 7\nline 7"});
  const std::string text = Archive::write(module);
  CHECK(text.size() < once + 60);
  CHECK(Archive::read<Module>(text).weights.at(1).path == module.weights[1].path);
}

TEST_CASE("an entry point has a few size classes, within its largest batch and its indices") {
  using Batches = std::vector<std::int64_t>;
  const auto entry_for = [](const fg::KernelOptions& options, const auto& x) {
    fg::Kernels kernels;
    kernels.options = options;
    kernels.add("twice", x * 2);
    return fg::codegen::compile_module(kernels).entries.at(0);
  };
  const auto batches_of = [](const Module::Entry& entry) {
    Batches batches;
    for (const Module::SizeClass& size_class : entry.size_classes) batches.push_back(size_class.batch);
    return batches;
  };
  const fg::Input<"x", fg::Shape<fg::dyn>> x;
  const Module::Entry usual = entry_for({}, x);
  CHECK(batches_of(usual) == Batches{1, 16, 128, 1024, 8192, 65536});
  CHECK(usual.size_class_of(0) == 1);
  CHECK(usual.size_class_of(64) == 128);
  CHECK(usual.size_class_of(2000) == 1024);
  CHECK(usual.size_class_of(std::int64_t{1} << 40) == 65536);
  CHECK(batches_of(entry_for({.max_batch = 4096, .batch = 64}, x)) == Batches{1, 16, 64, 1024, 4096});
  CHECK(batches_of(entry_for({.size_classes = false}, x)) == Batches{128});
  CHECK(batches_of(entry_for({}, fg::Input<"x", fg::Shape<3>>())) == Batches{128});

  const fg::Input<"x", fg::Shape<fg::dyn, 1 << 20>> wide;
  CHECK(batches_of(entry_for({}, wide)) == Batches{1, 16, 128, 1024});
  const Module::Entry large = entry_for({.max_batch = 10'000}, wide);
  CHECK(large.max_batch() == 10'000);
  CHECK(large.size_class_of(2100) == 8192);  // the kernels for 1024 have indices of 32 bits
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
