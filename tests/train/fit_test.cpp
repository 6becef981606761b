#include <algorithm>
#include <fusegrad/fusegrad.hpp>
#include <numeric>
#include <ranges>
#include <support/expect.hpp>

namespace {

using support::expect_error;
using Code = fg::ErrorCode;
using Rows = fg::Shape<fg::dyn>;

fg::Dataset numbers(const fg::Device& device, int first, int count) {
  return fg::Dataset(device).add("x", fg::Array<float>(device, std::views::iota(first, first + count)));
}

}  // namespace

TEST_CASE("the last batch weighs as much as it has rows") {
  const fg::Device device = fg::Device::best();
  const fg::Input<"x", Rows> x;
  const auto step = fg::compile(device, fg::mean(x * x), x + 1, fg::mean(x));
  const fg::Dataset data = numbers(device, 1, 5);
  support::expect_close(fg::evaluate(step, data, {.batch = 2}).means, {11, 3});
  support::expect_close(fg::evaluate(step, data, {.batch = 1000}).means, {11, 3});

  const auto history = fg::fit(step, numbers(device, 0, 1001), {.epochs = 2, .batch = 2, .verbose = false});
  REQUIRE(history.size() == 2);
  for (const fg::Scores& epoch : history) support::expect_close(epoch.means, {333500, 500});
}

TEST_CASE("fit trains, and a second call builds nothing") {
  const fg::Device device = fg::Device::best();
  const fg::Input<"x", Rows> x;
  const fg::Parameter<fg::Shape<>> centre(fg::init::constant(0));
  const auto step = fg::compile(device, fg::minimize(fg::mean(fg::square(x - centre)), centre, fg::SGD{.lr = 0.25}));
  const fg::Dataset data = numbers(device, 1, 4);
  const fg::FitOptions options{.batch = 2, .shuffle = false, .verbose = false};
  CHECK(fg::fit(step, data, options).at(0).loss() == (2.5 + 7.8125) / 2);
  CHECK(centre.item() == 2.125);

  const std::int64_t builds = device.usage().builds;
  fg::fit(step, data, options);
  CHECK(centre.item() == 2.65625);
  CHECK(device.usage().builds == builds);
}

TEST_CASE("a bad label in the data stops fit") {
  const fg::Device device = fg::Device::best();
  const fg::Input<"x", fg::Shape<fg::dyn, 3>> x;
  const fg::Input<"label", Rows, int> label;
  std::vector<std::uint8_t> labels(40);
  labels[21] = 200;
  fg::Dataset data(device);
  data.add("x", fg::Array<float>::zeros(device, {40, 3})).add("label", fg::Array(device, labels));
  const auto step = fg::compile(device, fg::cross_entropy(x, label));
  expect_error(Code::out_of_range, {"label 200", "[0, 3)"},
               [&] { fg::fit(step, data, {.batch = 4, .verbose = false}); });
}

TEST_CASE("data that do not fit the step are refused by name") {
  const fg::Device device = fg::Device::best();
  const fg::Input<"x", fg::Shape<fg::dyn, 3>> x;
  const auto step = fg::compile(device, fg::mean(x));
  const auto with = [&](const char* name, const fg::TensorType& type) {
    return fg::Dataset(device).add(name, fg::AnyArray::zeros(device, type));
  };
  fg::Dataset good = with("x", {{4, 3}});
  expect_error(Code::bad_binding, {"input \"x\"", "[\"y\"]"}, [&] { fg::fit(step, with("y", {{4, 3}})); });
  expect_error(Code::shape_mismatch, {"[4, 2]", "[batch, 3]"}, [&] { fg::fit(step, with("x", {{4, 2}})); });
  expect_error(Code::type_mismatch, {"float64"}, [&] { fg::fit(step, with("x", {{4, 3}, fg::ElementType::float64})); });
  expect_error(Code::shape_mismatch, {"no rows"}, [&] { fg::evaluate(step, with("x", {{0, 3}})); });
  expect_error(Code::invalid_option, {"batch is 0"}, [&] { fg::fit(step, good, {.batch = 0}); });
  expect_error(Code::invalid_option, {"epochs is -1"}, [&] { fg::fit(step, good, {.epochs = -1}); });
  expect_error(Code::reduction_failed, {"real scalar"}, [&] { fg::fit(fg::compile(device, x + 1), good); });
  expect_error(Code::bad_binding, {"\"x\"", "twice"}, [&] { good.add("x", fg::Array<float>::zeros(device, {4})); });
  expect_error(Code::sample_count_mismatch, {"\"y\" has 5 rows", "\"x\" has 4"},
               [&] { good.add("y", fg::Array<float>::zeros(device, {5})); });
}
