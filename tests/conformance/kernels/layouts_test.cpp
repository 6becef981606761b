// Tensors that a model turns around lie in memory as their large readers need them.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/convolution.hpp>
#include <regex>

#include "harness.hpp"

using namespace harness;
namespace untyped = fg::detail::untyped;

namespace {

Value convolved(Case& test, const Value& x, fg::Size outputs, std::int64_t taps, std::int64_t padding) {
  return untyped::convolve({2, false, {.padding = padding}}, x, test.input({outputs, x->shape()[1], taps, taps}), {});
}

/// The matmul over so many terms must load its left operand along them.
void check_channels_last(Case& test, std::int64_t terms) {
  const std::string tiles = fg::pipeline::print(fg::Stage::tiles, test.graph, {}, {.batch = 4096});
  const std::size_t task = tiles.rfind(", K " + std::to_string(terms) + "\n");
  REQUIRE(task != std::string::npos);
  const std::size_t load = tiles.find("load<", task);
  const std::string index = tiles.substr(load, tiles.find('\n', load) - load);
  CHECK_MESSAGE(std::regex_search(index, std::regex(R"([+] (k|[(]k % [0-9]+[)])( [+]|\]))")), index);
  for (const fg::CompileOptions& options : targets()) test.check(options, {2});
}

}  // namespace

TEST_CASE("an image keeps its channels last through a pad that reflects, wraps or repeats") {
  for (const fg::PadMode mode : {fg::PadMode::reflect, fg::PadMode::periodic, fg::PadMode::edge}) {
    Case test;
    Value x = relu(convolved(test, test.input({batch, 3, 6, 10}), 8, 3, 1));
    for (const std::int64_t axis : {3, 2}) x = untyped::pad(x, axis, 1, 1, {.mode = mode});
    test.output(convolved(test, x, 8, 3, 0));
    check_channels_last(test, 72);
  }
}

TEST_CASE("an image that a dense layer makes is turned around for its convolution") {
  for (const std::int64_t padding : {0, 1}) {
    Case test;
    const Value code = sum(convolved(test, test.input({batch, 3, 6, 10}), 8, 3, 1), {2, 3});
    const Value pixels = ir::matmul(ir::reshape(code, {batch, 8}), test.input({8, 240}));
    test.output(convolved(test, ir::reshape(relu(pixels), {batch, 8, 5, 6}), 8, 3, padding));
    check_channels_last(test, 72);
  }
}

TEST_CASE("a line of taps that fills whole vectors is read from a copy, although the image has few channels") {
  Case test;
  test.output(convolved(test, test.input({batch, 2, 9, 10}), 8, 4, 0));
  check_channels_last(test, 32);
}

TEST_CASE("an image that comes from a pixel shuffle is turned around too") {
  Case test;
  const Value phases = ir::reshape(convolved(test, test.input({batch, 3, 4, 6}), 80, 3, 1), {batch, 20, 2, 2, 4, 6});
  const Value image = ir::reshape(ir::transpose(relu(phases), {0, 1, 4, 2, 5, 3}), {batch, 20, 8, 12});
  test.output(convolved(test, image, 2, 3, 1));
  check_channels_last(test, 20);
}

TEST_CASE("a softmax over the transpose of a large product, and its gradient, run along the product's rows") {
  constexpr std::int64_t size = 1024;
  Case test;
  test.tolerance = 1e-5;
  const Value left = test.input({size, 5});
  const Value scores = ir::matmul(left, test.input({5, size})) * ir::constant(0.125, {{}});
  const Value both = untyped::softmax(scores, -1) + ir::transpose(untyped::softmax(ir::transpose(scores), -1));
  test.output(fg::autodiff::gradients(ir::reshape(sum(sum(both * both, {1}), {0}), {}), std::array{left})[0]);
  CHECK(fg::pipeline::print(fg::Stage::tiles, test.graph, {}, {}).find("attention: ") != std::string::npos);
  test.output(scores);
  const std::string tiles = fg::pipeline::print(fg::Stage::tiles, test.graph, {}, {});
  CHECK(tiles.find("reduction: 1 x 1024, K 1024") != std::string::npos);
  CHECK(tiles.find("[k * 1024 + m]") == std::string::npos);
  for (const fg::CompileOptions& options : targets()) test.check(options);
}
