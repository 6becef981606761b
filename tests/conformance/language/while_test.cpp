#include <support/backends.hpp>

namespace while_loops {

using Scalar = fg::Tensor<Shape<>>;
using enum fg::ErrorCode;

namespace {

/// Multiplies 1 by `factor` until it reaches 100.
Scalar grown(const Scalar& factor, const fg::StepCount auto& max_count, const fg::WhileOptions& options = {}) {
  return fg::while_loop(
      1.0F, max_count, [](const Scalar& x) { return x < 100; }, [&](const Scalar& x) { return x * factor; }, options);
}

}  // namespace

TEST_CASE("a while_loop has the derivatives of the steps that it takes") {
  const fg::Input<"factor", Shape<>> factor;
  const Scalar y = grown(factor, 1'000'000);
  const support::Step step(
      support::each_backend(),
      fg::graph_of(y, fg::grad(y, factor), fg::jvp(y, factor, 1), fg::grad(fg::grad(y, factor), factor),
                   fg::grad(grown(factor, 100, {.checkpoint = false}), factor)));
  for (const auto& [base, n] : {std::pair(2.0, 7), {200.0, 1}, {1.125, 40}, {5.0, 3}}) {
    const double slope = n * std::pow(base, n - 1);
    const std::vector got = step({factor.bind({static_cast<float>(base)})});
    expect_close(got[0], {std::pow(base, n)});
    for (const std::size_t i : {1, 2, 4}) expect_close(got[i], {slope});
    expect_close(got[3], {slope * (n - 1) / base});
  }
}

TEST_CASE("the gradient of a while_loop keeps few states, whatever its max_count") {
  const Given<256> start;
  const auto bytes = [&](int max_count) {
    const auto step = [](const auto& state) { return std::tuple(fg::sin(std::get<0>(state)), std::get<1>(state) + 1); };
    const auto last = fg::while_loop(
        std::tuple(1 * start, 0), max_count, [](const auto& state) { return std::get<1>(state) < 900; }, step);
    const auto program = fg::compile(support::device(), grad_of_sum(std::get<0>(last), start));
    CHECK(std::get<0>(program()).to_vector() == std::vector<float>(256, 1));
    return program.device_bytes();
  };
  CHECK(bytes(1000) == bytes(1'000'000'000));
  CHECK(bytes(1000) < 100 * 256 * 4);
}

TEST_CASE("a while_loop may take no step") {
  const Given<> start{150};
  const auto y =
      fg::while_loop(start, 0, [](const auto& x) { return x < 100; }, [](const auto& x) { return fg::sqrt(-x); });
  expect({{y, {150}}, {fg::grad(y, start), {1}}});
}

TEST_CASE("reaching max_count fails the step, unless the last state is wanted") {
  const fg::Input<"limit", Shape<>, int> limit;
  const fg::Parameter<Shape<>> factor{2};
  const support::Backend backend = support::each_backend();
  const support::Step learn(backend, fg::graph_of(factor.next(factor + fg::grad(grown(factor, limit), factor))));
  expect_error(out_of_range, {"while_loop", "max_count"}, [&] { (void)learn({limit.bind({6})}), (void)factor.item(); });
  CHECK(factor.item() == 2);
  const Scalar last = grown(factor, limit, {.at_limit = fg::AtLimit::keep_last});
  CHECK(support::Step(backend, fg::graph_of(last, fg::grad(last, factor)))({limit.bind({3})}) ==
        std::vector<Reals>{{8}, {12}});
  learn({limit.bind({7})});
  CHECK(factor.item() == 2 + (7 * 64));
}

TEST_CASE("conjugate gradients solve a system of any size, with its gradient") {
  constexpr auto n = fg::dyn_dim<"n">;
  using Vector = fg::Tensor<Shape<n>>;
  const fg::Input<"b", Shape<n>> b;
  const Vector diagonal = 1 + fg::iota<n, float>();
  const auto [x, r, p, steps] = fg::while_loop(
      std::tuple(0 * b, b, b, 0), 10'000, [](const auto& s) { return fg::sum(fg::square(std::get<1>(s))) > 1e-12F; },
      [&](const auto& s) {
        const auto& [x, r, p, steps] = s;
        const Scalar alpha = fg::sum(r * r) / fg::sum(p * diagonal * p);
        const Vector next = r - (alpha * diagonal * p);
        return std::tuple(x + (alpha * p), next, next + (fg::sum(next * next) / fg::sum(r * r) * p), steps + 1);
      });
  const support::Step step(support::each_backend(), fg::graph_of(x, grad_of_sum(x, b), steps));
  const std::vector got = step({b.bind({1, 2, 6})});
  expect_close(got[0], {1, 1, 2});
  expect_close(got[1], {1, 1.0 / 2, 1.0 / 3}, {1e-3});
  CHECK(got[2][0] <= 4);
  expect_close(step({b.bind({3, 3})})[0], {3, 1.5});
}

TEST_CASE("while_loop and scan nest in each other") {
  const Given<3> factors{2, 5, 10};
  const auto total =
      fg::scan(0.0F, factors, [](const Scalar& sum, const Scalar& factor) { return sum + grown(factor, 50); });
  const auto squared = [&](const Scalar& x) {
    return fg::scan(x, factors, [](const Scalar& y, const Scalar& f) { return y + f; });
  };
  const auto sum = fg::while_loop(0.0F, 50, [](const Scalar& x) { return x < 40; }, squared);
  expect({{total, {128 + 125 + 100}},
          {fg::grad(total, factors), {448, 75, 20}},
          {sum, {51}},
          {fg::grad(sum, factors), {3, 3, 3}}});
}

}  // namespace while_loops
