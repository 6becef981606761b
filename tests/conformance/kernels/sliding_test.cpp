// Reductions over sliding windows, whose workers take blocks of neighbours.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/nn/convolution.hpp>
#include <fusegrad/nn/pooling.hpp>

#include "harness.hpp"

using namespace harness;

namespace {

/// An image that lies in memory with its channels last.
Value image(Case& test, fg::Dims positions) {
  positions.insert(positions.begin(), batch);
  positions.emplace_back(8);
  return fg::detail::untyped::move_axis(test.input(positions), positions.size() - 1, 1);
}

/// Tunes for a batch that is large enough for blocks.
void check_in_blocks(Case& test) {
  for (fg::CompileOptions options : targets()) {
    options.batch = 1 << 15;
    CHECK(fg::pipeline::print(fg::Stage::tiles, test.graph, device().target(options), options).find("multiply_add v") !=
          std::string::npos);
    test.check(options, {2});
  }
}

void check_depthwise(const fg::Dims& positions, std::int64_t taps, fg::ConvOptions how) {
  Case test;
  fg::Dims filter{8, 1};
  filter.resize(positions.size() + 2, taps);
  const std::vector variables{image(test, positions), test.input(filter)};
  how.groups = 8;
  const Value y = fg::detail::untyped::convolve({positions.size(), false, how}, variables[0], variables[1], {});
  test.output(relu(y));
  const fg::autodiff::Seed seed{y, image(test, {y->shape().begin() + 2, y->shape().end()})};
  for (const Value& gradient : fg::autodiff::pull_back(std::span(&seed, 1), variables)) test.output(gradient);
  check_in_blocks(test);
}

}  // namespace

TEST_CASE("blocks of neighbours fill a line") { check_depthwise({5, 16}, 3, {.padding = 1}); }
TEST_CASE("the last block of a line overlaps the one before") { check_depthwise({6, 19}, 5, {.padding = 2}); }
TEST_CASE("blocks hold whole phases of a stride") { check_depthwise({7, 22}, 5, {.stride = 2, .padding = 2}); }
TEST_CASE("blocks of a sequence take dilated taps") { check_depthwise({37}, 4, {.padding = 1, .dilation = 2}); }
TEST_CASE("a long line of taps is taken in blocks too") { check_depthwise({45}, 31, {.padding = 15}); }

TEST_CASE("a maximum over blocks of terms counts their overlap as nothing") {
  Case test;
  const Value x = test.input({batch, 21, 8}) - ir::constant(9.0, {{}});
  const auto terms = [&](std::int64_t start) { return ir::reshape(ir::slice(x, 1, start, 19), {batch * 19, 8}); };
  test.output(max(terms(0) + terms(1) + terms(2), {0}));
  test.output(sum(terms(0) * terms(2), {0}));
  check_in_blocks(test);
}
