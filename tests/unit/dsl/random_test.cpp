#include <algorithm>
#include <numeric>
#include <support/backends.hpp>

namespace {

double mean_of_power(const Reals& values, int power) {
  const auto add = [power](double total, double x) { return total + std::pow(x, power); };
  return std::accumulate(values.begin(), values.end(), 0.0, add) / static_cast<double>(values.size());
}

}  // namespace

TEST_CASE("the hash gives Threefry's published answer") {
  const auto word = [](std::uint32_t bits) { return fg::State<Shape<>, std::uint32_t>{bits}.value(); };
  const auto [low, high] =
      fg::detail::untyped::threefry({word(0x13198a2e), word(0x03707344)}, {word(0x243f6a88), word(0x85a308d3)});
  using Word = fg::AnyTensor<std::uint32_t>;
  expect({{Word(low), {0xc4923a9c}, exact}, {Word(high), {0x483df7a0}, exact}});
}

TEST_CASE("random tensors have their distributions, and a gradient sees the same draw") {
  const fg::Generator generator(1);
  using Many = Shape<100'000>;
  const fg::State<Many> ones(fg::init::constant(1));
  const auto dropped = fg::where(fg::random_bernoulli<Many>(generator, 0.25), 0, ones);
  const std::vector<Reals> got = support::Step(
      support::each_backend(),
      fg::graph_of(fg::random_uniform<Many>(generator, {.low = 2, .high = 4}), fg::random_normal<Many>(generator),
                   dropped, grad_of_sum(dropped, ones), fg::random_bernoulli(generator, ones * 0.5)))();
  // Each bound is five standard errors.
  CHECK(std::ranges::min(got[0]) >= 2);
  CHECK(std::ranges::max(got[0]) < 4);
  expect_close({mean_of_power(got[0], 1)}, {3}, {0, 0.009});
  expect_close({mean_of_power(got[1], 1)}, {0}, {0, 0.016});
  expect_close({mean_of_power(got[1], 2)}, {1}, {0, 0.022});
  expect_close({mean_of_power(got[1], 4)}, {3}, {0, 0.155});
  expect_close({mean_of_power(got[2], 1)}, {0.75}, {0, 0.007});
  CHECK(got[3] == got[2]);
  expect_close({mean_of_power(got[4], 1)}, {0.5}, {0, 0.008});
}

TEST_CASE("each use and each step draws anew, and a seed repeats them all on any backend") {
  const fg::Input<"x", Shape<fg::dyn>> x;
  const auto draws = [&](const fg::Generator& generator) {
    const auto first = fg::random_uniform<Shape<fg::dyn, 2>>(generator);
    return fg::graph_of(first, fg::random_uniform<Shape<fg::dyn, 2>>(generator), x);
  };
  const support::Bindings rows{x.bind({0, 0, 0})};
  const fg::Generator generator(7);
  const support::Step step(support::each_backend(), draws(generator));
  const support::Step twin({}, draws(fg::Generator(7)));
  const std::vector<Reals> first = step(rows);
  const std::vector<Reals> second = step(rows);
  CHECK(first[0] != first[1]);
  CHECK(first[0] != second[0]);
  CHECK(first[1] != second[0]);
  CHECK(twin(rows) == first);
  CHECK(twin(rows) == second);
  generator.seed(8);
  CHECK(step(rows)[0] != first[0]);
  fg::reseed(generator, 0);
  CHECK(step(rows) == first);
  expect_error(fg::ErrorCode::invalid_option, {"probability", "1.5"},
               [&] { fg::random_bernoulli<Shape<2>>(generator, 1.5); });
}
