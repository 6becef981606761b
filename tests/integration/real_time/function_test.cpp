#include <agent.hpp>
#include <fusegrad/function.hpp>
#include <fusegrad/fusegrad.hpp>
#include <support/expect.hpp>
#include <support/own_kernel.hpp>

namespace {

namespace nn = fg::nn;
using fg::Shape;

support::Reals values_of(const fg::Array<float>& array) {
  const std::vector<float> values = array.to_vector();
  return {values.begin(), values.end()};
}

TEST_CASE("two functions in one kernel read the weights that training updates") {
  const fg::Device device = fg::Device::best();
  const nn::Sequential<nn::HashGrid<2, 64, 2>, nn::Linear<4, 8>, nn::Tanh, nn::Linear<8, 1>> field;
  const nn::Linear<2, 1> plane;
  const fg::Input<"p", Shape<fg::dyn, 2>> p;
  const auto height = field(p);
  const auto slope = fg::grad(fg::sum(height), p);
  const fg::Function first = fg::compile_function(device, "first", height, slope);
  const fg::Function second =
      fg::compile_function(device, "second", {.target = fg::TargetKind::gpu}, fg::tanh(plane(p)));
  // The application uses the names of both functions' helpers.
  const support::OwnKernel kernel(device, first.source() + second.source() + R"(
    typedef float2 Index;
    float tanh_float(float within) { return within; }
    kernel void own(global const Index* points, global float* sums, global float2* slopes, FIRST_PARAMETERS, SECOND_PARAMETERS) {
      const Index at = points[get_global_id(0)];
      float p[2] = {at.x, at.y}, height, level, slope[2];
      first(FIRST_ARGUMENTS, p, &height, 0);
      first(FIRST_ARGUMENTS, p, 0, slope);
      second(SECOND_ARGUMENTS, p, &level);
      sums[get_global_id(0)] = tanh_float(height + level);
      slopes[get_global_id(0)] = vload2(0, slope);
    })");
  CHECK(second.bind(kernel, first.bind(kernel, 3)) == 3 + 5 + 2);

  const fg::Array<float> points(device, {0.1F, 0.7F, 0.43F, 0.2F, 0.9F, 0.55F}, fg::Dims{3, 2});
  const auto sums = fg::Array<float>::zeros(device, {3});
  const auto slopes = fg::Array<float>::zeros(device, {3, 2});
  const auto sum = height + fg::tanh(plane(p));
  const auto train =
      fg::compile(device, sum, slope, fg::minimize(fg::mean(fg::square(sum - 3)), field, fg::Adam{.lr = 0.1}));
  for (int frame = 0; frame < 3; ++frame) {
    kernel.launch(3, std::array<fg::AnyArray, 3>{points, sums, slopes});
    const auto [wanted_sums, wanted_slopes, loss] = train(p.bind(points));
    support::expect_close(values_of(sums), values_of(wanted_sums));
    support::expect_close(values_of(slopes), values_of(wanted_slopes));
  }
  support::expect_error(fg::ErrorCode::bad_binding, {"5 parameters from position 6", "10 in all"},
                        [&] { first.bind(kernel, 6); });
}

TEST_CASE("a function without weights returns the number of a failed check, and writes nothing") {
  const fg::Device device = fg::Device::best();
  const fg::Input<"row", Shape<fg::dyn, 3>> row;
  const fg::Input<"column", Shape<fg::dyn, 1>, int> column;
  const fg::Function pick = fg::compile_function(device, "pick", fg::gather_along<1>(row, column));
  const support::OwnKernel kernel(device, pick.source() + R"(
    kernel void own(global float2* results, PICK_PARAMETERS) {
      const int column = get_global_id(0) + 2;
      float row[3] = {5, 6, 7}, picked = -1;
      const int status = pick(PICK_ARGUMENTS, &column, row, &picked);
      results[get_global_id(0)] = (float2)(status, picked);
    })");
  pick.bind(kernel, 1);
  const auto results = fg::Array<float>::zeros(device, {4});
  kernel.launch(2, std::array<fg::AnyArray, 1>{results});
  CHECK(results.to_vector() == std::vector<float>{0, 7, 1, -1});
}

TEST_CASE("a function keeps no copy of a matrix of weights") {
  const fg::Input<"x", Shape<fg::dyn, 1024>> x;
  const nn::Linear<1024, 1024> layer;  // which is larger than the private memory of a work-item
  CHECK_NOTHROW(std::ignore = fg::compile_function(fg::Device::best(), "f", fg::grad(fg::sum(fg::tanh(layer(x))), x)));
}

TEST_CASE("a stub's function reads the stub's weights") {
  const fg::Device device = fg::Device::best();
  const Agent agent(device);
  const support::OwnKernel kernel(device, agent.logits_of.source() + R"(
    kernel void own(global float* result, LOGITS_OF_PARAMETERS) {
      float x[16] = {1, 2}, logits[3];
      logits_of(LOGITS_OF_ARGUMENTS, x, logits);
      vstore3(vload3(0, logits), 0, result);
    })");
  agent.logits_of.bind(kernel, 1);
  const std::array<float, 16> x{1, 2};
  agent.learn({.label = {1}, .x = x});
  const auto result = fg::Array<float>::zeros(device, {3});
  kernel.launch(1, std::array<fg::AnyArray, 1>{result});
  support::expect_close(values_of(result), values_of(std::get<0>(agent.predict({.x = x}))));
}

TEST_CASE("what needs more than its own row is refused by name") {
  const fg::Input<"x", Shape<fg::dyn, 4>> x;
  const auto expect_refusal = [&](std::string_view words, const auto& output) {
    support::expect_error(fg::ErrorCode::unsupported, {"function \"f\"", words},
                          [&] { return fg::compile_function(fg::Device::best(), "f", x + 1, output); });
  };
  expect_refusal("result 1 must need only its own row, and the rows interact through sum along the batch",
                 x - fg::sum<0>(x));
  expect_refusal("cumsum along the batch at function_test.cpp", fg::cumsum<0>(x));
  expect_refusal("the size of the batch", fg::grad(fg::mean(x * x), x));
  expect_refusal("the position in the batch", fg::iota<fg::dyn>());
  expect_refusal("in batch_norm", nn::BatchNorm<4>()(x));
  expect_refusal("random numbers", x + fg::random_uniform<Shape<fg::dyn, 4>>(fg::Generator()));
  const fg::Input<"wide", Shape<fg::dyn, 1 << 20>> wide;
  expect_refusal("bytes of private memory", wide + 1);
  for (const char* name : {"", "1st", "a b", "a__b", "f(){}//"}) {
    support::expect_error(fg::ErrorCode::invalid_option, {"must start with a letter"},
                          [&] { return fg::compile_function(fg::Device::best(), name, x + 1); });
  }
}

}  // namespace
