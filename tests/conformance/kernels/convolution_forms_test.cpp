// A convolution has several forms, for several shapes. Each is compared with the plain formula and its gradients.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/nn/convolution.hpp>

#include "harness.hpp"

using namespace harness;
namespace untyped = fg::detail::untyped;

namespace {

Value by_formula(const Value& x, const Value& weight, const fg::detail::ConvKind& kind, const fg::Dims& shape) {
  std::vector<fg::detail::Slide> slides;
  slides.reserve(kind.axes);
  for (std::size_t i = 0; i < kind.axes; ++i) slides.push_back(kind.slide(i, weight->shape()[2 + i].number()));
  const std::int64_t groups = kind.options.groups;
  const fg::Size depth = weight->shape()[1];
  const fg::Size taps = weight->count() / shape[1] / depth;
  const fg::Size places = fg::element_count(std::span(shape).subspan(2));
  const Value windows = ir::reshape(untyped::windows(x, 2, slides), {shape[0], groups, 1, depth, places, taps});
  return ir::reshape(sum(windows * ir::reshape(weight, {groups, shape[1] / groups, depth, 1, taps}), {3, 5}), shape);
}

/// `expected` is a part of the tile IR that only the form in question has.
void check_form(const fg::Dims& image, const fg::Dims& filters, const fg::ConvOptions& how, std::string_view expected) {
  INFO(fg::to_string(image), " by ", fg::to_string(filters));
  Case test;
  const fg::detail::ConvKind kind{image.size() - 2, false, how};
  const std::vector variables{test.state(image), test.state(filters)};
  const Value y = untyped::convolve(kind, variables[0], variables[1], {});
  const Value seed = test.state(y->shape());
  const auto with_gradients = [&](const Value& result) {
    std::vector<Value> all = fg::autodiff::pull_back(std::vector{fg::autodiff::Seed{result, seed}}, variables);
    all.push_back(result);
    return ir::Graph{all};
  };
  test.graph = with_gradients(y);
  const auto own = fg::check::interpret(test.graph, {}).outputs;
  const auto plain =
      fg::check::interpret(with_gradients(by_formula(variables[0], variables[1], kind, y->shape())), {}).outputs;
  for (std::size_t i = 0; i < own.size(); ++i) CHECK_MESSAGE((own[i].elements == plain[i].elements), "result ", i);
  CHECK(fg::pipeline::print(fg::Stage::tiles, test.graph, {}, {}).find(expected) != std::string::npos);
  for (const fg::CompileOptions& options : targets()) test.check(options);
}

}  // namespace

TEST_CASE("groups of a few channels are plain sums") {
  check_form({2, 12, 7, 9}, {12, 4, 3, 3}, {.padding = 1, .groups = 3}, "reduction: 126 x 12, K 36");
  check_form({2, 6, 8, 9}, {10, 3, 3, 2}, {.stride = 2, .padding = 1, .groups = 2}, "reduction: 40 x 10, K 18");
  check_form({1, 4, 6, 13}, {2, 2, 2, 11}, {.padding = {0, 3}, .groups = 2}, "reduction: 45 x 2, K 44");
}

TEST_CASE("the gradient of a long depthwise filter has whole runs of taps") {
  check_form({2, 4, 50}, {4, 1, 31}, {.padding = 15, .groups = 4}, "reduction: 1 x 16, K 100");
  check_form({2, 4, 50}, {8, 1, 13}, {.stride = 2, .dilation = 2, .groups = 4}, "reduction: 1 x 16, K 26");
}

TEST_CASE("with few outputs, taps count as outputs") {
  check_form({2, 32, 6, 7}, {3, 32, 3, 3}, {.padding = 1}, "matmul: 84 x 27, K 32");
  check_form({2, 16, 9, 12}, {2, 16, 3, 5}, {.stride = {2, 1}, .padding = 1, .dilation = {1, 2}}, "x 10, K 48");
  check_form({2, 17, 20}, {1, 17, 7}, {.padding = 8, .padding_after = 1}, "matmul: 40 x 7, K 17");
  check_form({1, 27, 4, 3, 5}, {1, 27, 3, 3, 3}, {}, "matmul: 60 x 27, K 27");
}

TEST_CASE("with few inputs, so they do in the input's gradient, and lines of taps are merged in a volume too") {
  check_form({2, 2, 6, 7}, {24, 2, 3, 3}, {.padding = 1}, "matmul: 84 x 18, K 24");
  check_form({2, 1, 1}, {16, 1, 3}, {.padding = 4, .padding_after = 0}, "K 48");  // too short for that
  check_form({1, 1, 5, 6, 7}, {8, 1, 3, 2, 3}, {.stride = {1, 2, 1}, .padding = 1}, "matmul: 140 x 8, K 18");
}
