#include <doctest/doctest.h>

#include <fusegrad/fusegrad.hpp>

namespace explain_test {

namespace fg = fusegrad;

TEST_CASE("explain accounts for each kernel, and leaves the state alone") {
  const fg::Input<"x", fg::Shape<fg::dyn, 400>> x;
  const fg::nn::Linear<400, 300> layer;
  const auto step =
      fg::compile(fg::Device::best(), fg::minimize(fg::mean(fg::tanh(layer(x))), layer, fg::SGD{.lr = 1}));
  const std::vector<float> before = layer.bias.to_vector();

  const fg::Explanation explanation = step.explain(x.bind(std::vector<float>(std::size_t{24} * 400, 0.5F)));
  CHECK(layer.bias.to_vector() == before);
  CHECK(explanation.batch == 24);
  REQUIRE(std::ssize(explanation.kernels) == step.launches());
  double multiply_adds = 0;
  for (const fg::KernelExplanation& kernel : explanation.kernels) {
    multiply_adds += kernel.multiply_adds;
    CHECK(std::isfinite(kernel.roofline_microseconds));
    CHECK(to_string(explanation).find(kernel.name) != std::string::npos);
  }
  CHECK(multiply_adds == 2 * 24 * 400 * 300);
  CHECK(explanation.kernels.front().bytes >= 4 * ((24 * 400) + (400 * 300)));
  CHECK(std::ranges::count(explanation.kernels.front().operations, "matmul") == 1);
  CHECK(explanation.kernels.front().why_unfused.empty());
  CHECK_FALSE(explanation.kernels.back().why_unfused.empty());
}

}  // namespace explain_test
