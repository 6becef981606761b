// Convolutions with the work around them: layouts, pools, and what the backward pass keeps.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/compiler/tile/domain.hpp>
#include <fusegrad/nn/convolution.hpp>
#include <fusegrad/nn/pooling.hpp>
#include <set>

#include "harness.hpp"

using namespace harness;

namespace {

struct Stage {
  std::int64_t channels;
  std::int64_t groups = 1;
  bool largest = true;
};

/// Convolutions, each with a bias, a ReLU and a pool of 2 x 2. Returns the result, and then the weights.
std::vector<Value> image_stages(Case& test, Value x, std::initializer_list<Stage> stages) {
  std::vector<Value> all(1);
  for (const auto& [channels, groups, largest] : stages) {
    const Value weight = all.emplace_back(test.input({channels, x->shape()[1] / groups, 3, 3}));
    x = fg::detail::untyped::convolve({2, false, {.padding = 1, .groups = groups}}, x, weight, test.input({channels}));
    x = fg::detail::untyped::pool({2, largest, 2, {}}, relu(x));
  }
  all[0] = x;
  return all;
}

std::size_t launches_of(const ir::Graph& graph, const fg::Target& target) {
  return fg::pipeline::generate(graph, target, {}).plan.stages.size();
}

}  // namespace

TEST_CASE("a convolution, its bias, its activation and its pool are one launch") {
  for (const bool largest : {true, false}) {
    Case test;
    test.output(sum(image_stages(test, test.input({batch, 1, 16, 12}), {{32, 1, largest}})[0], {0, 2, 3}));
    for (const fg::Target& target :
         {fg::Target{}, fg::Target{.kind = fg::TargetKind::cpu, .local_bytes = 512 << 10, .vector_width = 16}}) {
      const std::vector<fg::compiler::KernelTrace> kernels = fg::pipeline::trace(test.graph, target, {});
      const auto convolution =
          std::ranges::find_if(kernels, [](const auto& kernel) { return !kernel.multiply_adds.empty(); });
      REQUIRE(convolution != kernels.end());
      const auto is_pooled = [](const fg::plan::Port& tensor) {
        return element_count(tensor.type.shape) == batch * 8 * 6 * 32;
      };
      CHECK(std::ranges::any_of(convolution->arguments, is_pooled));
    }
  }
}

TEST_CASE("pooled convolutions and their gradients are right: plain, depthwise, and with a line left over") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const std::vector<Value> all = image_stages(test, test.input({batch, 3, 12, 20}), {{8}, {12, 1, false}, {24, 12}});
    const fg::autodiff::Seed seed{all[0], test.input(all[0]->shape())};
    test.output(all[0]);
    for (const Value& gradient : fg::autodiff::pull_back(std::span(&seed, 1), std::span(all).subspan(1)))
      test.output(gradient);
    test.check(options, {5, 1});
  }
}

TEST_CASE("strided, dilated, thin and depthwise convolutions and overlapping pools are right, with their gradients") {
  namespace untyped = fg::detail::untyped;
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    std::vector variables{test.input({batch, 3, 40, 37})};
    const auto convolve = [&](const Value& x, std::int64_t outputs, std::int64_t taps, fg::ConvOptions how) {
      return untyped::convolve({2, false, how}, x,
                               variables.emplace_back(test.input({outputs, x->shape()[1] / how.groups, taps, taps})),
                               {});
    };
    const Value stem = convolve(Value(variables[0]), 16, 7, {.stride = 2, .padding = 3});
    const Value x = variables.emplace_back(test.input({batch, 16, 9, 10}));
    std::vector<fg::autodiff::Seed> seeds;
    for (const Value& y : {untyped::pool({2, true, 3, {.stride = 2, .padding = 1}}, stem),
                           untyped::pool({2, false, {4, 2}, {.stride = {3, 1}, .padding = 1}}, x),
                           untyped::pool({2, true, 3, {.stride = {1, 2}, .dilation = 2}}, x),
                           convolve(x, 16, 5, {.stride = 2, .padding = 2, .groups = 16}),
                           convolve(x, 8, 3, {.stride = {3, 1}, .padding = 2, .dilation = 2, .groups = 2})}) {
      test.output(y);
      seeds.push_back({y, test.input(y->shape())});
    }
    for (const Value& gradient : fg::autodiff::pull_back(seeds, variables)) test.output(gradient);
    test.check(options, {100});
  }
}

TEST_CASE("no image is transposed between convolutions") {
  const auto launches = [](std::initializer_list<Stage> stages) {
    Case test;
    test.output(image_stages(test, test.input({batch, 16, 32, 32}), stages)[0]);
    return launches_of(test.graph, {});
  };
  CHECK(launches({{16}, {16}, {16}}) == launches({{16}, {16}}) + 1);
}

TEST_CASE("the gradient of a pool with a line left over reaches its convolution with the channels last") {
  Case test;
  const Value x = test.input({batch, 8, 15, 15});
  const Value y = image_stages(test, x, {{56}})[0];
  const fg::autodiff::Seed seed{y, test.input(y->shape())};
  test.output(fg::autodiff::pull_back(std::span(&seed, 1), std::span(&x, 1))[0]);
  const auto is_channels_last = [](const std::string& stored) {
    return stored.find("batch, 225, 56] =") != std::string::npos ||
           stored.find("batch, 15, 15, 56] =") != std::string::npos;
  };
  CHECK(std::ranges::any_of(fg::pipeline::trace(test.graph, {}, {}), [&](const auto& kernel) {
    return std::ranges::any_of(kernel.formulas, is_channels_last);
  }));
}

TEST_CASE("of the pieces of an activation, the backward pass keeps one") {
  Case test;
  const Value weight = test.input({512, 512});
  const Value x = ir::matmul(test.input({512, 512}), weight);
  const Value square = x * x;
  const Value cube = square * x;
  const Value y = ir::matmul(cube * (cube + square), test.input({512, 512}));
  const fg::autodiff::Seed seed{y, y};
  test.output(fg::autodiff::pull_back(std::span(&seed, 1), std::span(&weight, 1)).front());
  CHECK(launches_of(test.graph, {.compute_units = 1}) == 4);
  CHECK(fg::pipeline::generate(test.graph, {.compute_units = 1}, {}).plan.scratch.size() == 3);
}

TEST_CASE("equal layers share their kernels") {
  const auto kernels = [](int layers) {
    Case test;
    Value x = test.input({batch, 512});
    for (int layer = 0; layer < layers; ++layer) x = relu(ir::matmul(x, test.input({512, 512})));
    test.output(x);
    std::set<std::string> names;
    const fg::plan::Plan plan = fg::pipeline::generate(test.graph, {}, {}).plan;
    for (const auto& stage : plan.stages) names.insert(std::get<fg::plan::Launch>(stage).kernel);
    return names.size();
  };
  CHECK(kernels(10) == kernels(2));
}
