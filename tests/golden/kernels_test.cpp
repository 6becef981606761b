// The .cl files beside this one show what the targets generate for a few small steps, and make every change to that
// visible in review. With FUSEGRAD_UPDATE_GOLDEN=1, the test writes them anew.
#include <doctest/doctest.h>

#include <filesystem>
#include <fstream>
#include <fusegrad/core/environment.hpp>
#include <fusegrad/language.hpp>
#include <fusegrad/program/generate.hpp>
#include <sstream>

namespace {

namespace fg = fusegrad;

constexpr fg::Target cpu{.kind = fg::TargetKind::cpu, .local_bytes = 512 << 10, .vector_width = 8, .compute_units = 8};
constexpr fg::Target gpu{};
constexpr fg::Target hopper{
    .kind = fg::TargetKind::nvidia, .local_bytes = 227 << 10, .compute_units = 132, .generation = 9};

void expect_golden(const std::string& name, const fg::ir::Graph& graph, const fg::Target& target,
                   const fg::CompileOptions& options = {}) {
  const std::filesystem::path path = std::filesystem::path(__FILE__).replace_filename(name + ".cl");
  const std::string source = fg::pipeline::generate(graph, target, options).plan.source;
  if (!fg::detail::environment("FUSEGRAD_UPDATE_GOLDEN").empty()) std::ofstream(path) << source;
  std::ostringstream golden;
  golden << std::ifstream(path).rdbuf();
  const bool is_unchanged = source == golden.str();
  CHECK_MESSAGE(is_unchanged, path.string(), " is out of date: run with FUSEGRAD_UPDATE_GOLDEN=1, and read the diff");
}

}  // namespace

TEST_CASE("pointwise") {
  const fg::Input<"x", fg::Shape<fg::dyn, 64>> x;
  const fg::Input<"bias", fg::Shape<64>> bias;
  expect_golden("bias_relu.cpu", fg::graph_of(fg::relu(x + bias)), cpu);
  expect_golden("bias_relu.gpu", fg::graph_of(fg::relu(x + bias)), gpu, {.batch = 4096});
}

TEST_CASE("reduction") {
  const fg::Input<"x", fg::Shape<fg::dyn, 1024>> x;
  expect_golden("softmax.nvidia", fg::graph_of(fg::softmax(x)), hopper, {.batch = 4096});
}

TEST_CASE("matmul") {
  const fg::Input<"x", fg::Shape<fg::dyn, 512>> x;
  const fg::nn::Linear<512, 512> dense;
  dense.weight.set_name("weight");
  dense.bias.set_name("bias");
  const fg::ir::Graph graph = fg::graph_of(fg::relu(dense(x)));
  expect_golden("linear.cpu", graph, cpu, {.batch = 4096});
  expect_golden("linear.gpu", graph, gpu, {.batch = 4096});
  expect_golden("linear.nvidia", graph, hopper, {.precision = fg::Precision::tf32, .batch = 4096});
}
