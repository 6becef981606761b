#include <set>
#include <support/backends.hpp>

namespace maps {

namespace nn = fg::nn;
using Scalar = fg::Tensor<Shape<>>;
using Net = nn::Sequential<nn::Linear<2, 3>, nn::Tanh, nn::Linear<3, 1>>;
using enum fg::ErrorCode;

TEST_CASE("vmap maps over the first axis, and nests") {
  const Given<2, 2> a{1, 2, 3, 4};
  const Given<2> b{10, 20};
  const auto [dots, scaled] =
      fg::vmap([&](const auto& row, const auto& k) { return std::tuple(fg::sum(row * b), row * k); })(a, b);
  const auto outer = fg::vmap([&](const auto& x) { return fg::vmap([&](const auto& y) { return x - y; })(b); })(b);
  const auto slopes = fg::vmap([](const auto& row) { return fg::jacobian(row * fg::sum(row), row); })(a);
  expect({{dots, {50, 110}},
          {scaled, {10, 20, 60, 80}},
          {outer, {0, -10, 10, 0}},
          {slopes, {4, 1, 2, 5, 10, 3, 4, 11}},
          {grad_of_sum(dots, b), {4, 6}},
          {fg::vmap([&](const auto&) { return 1 * b; })(a), {10, 20, 10, 20}}});
  expect_error(shape_mismatch, {"vmap", "[2, 2]", "[3]"},
               [&] { fg::vmap([](const auto& x, const auto&) { return x; })(a, Given<3>()); });
}

TEST_CASE("per-sample gradients are those of each sample alone, in memory like their own") {
  const Net net;
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const auto& weight = net.at<0>().weight;
  const auto loss = [&](const auto& rows) { return fg::sum(fg::square(net(rows))); };
  const auto each = fg::vmap([&](const auto& row) { return fg::backward(loss(row), net); })(x);
  const support::Backend backend = support::each_backend();
  const Reals got = support::Step(backend, fg::graph_of(each[weight]))({x.bind({1, 2, -1, 0.5F})})[0];
  const support::Step alone({}, fg::graph_of(fg::grad(loss(x), weight)));
  expect_close({got.begin(), got.begin() + 6}, alone({x.bind({1, 2})})[0]);
  expect_close({got.begin() + 6, got.end()}, alone({x.bind({-1, 0.5F})})[0]);
  if (!backend) return;
  const auto program = fg::compile(support::device(), *backend, each[weight]);
  program(x.bind(std::vector<float>(8192)));
  CHECK(program.device_bytes() < 4096 * 6 * 4 * 8);
}

TEST_CASE("each lane of a loop takes its own steps") {
  const fg::Input<"factor", Shape<fg::dyn>> factors;
  const fg::Input<"count", Shape<fg::dyn>, int> counts;
  // A lane that went on after its end would take the root of a negative number.
  const auto until = fg::vmap([](const Scalar& factor) {
    return fg::while_loop(
        1.0F, 50, [](const Scalar& y) { return y < 100; },
        [&](const Scalar& y) { return (y * factor) + (0 * fg::sqrt(100 - y)); });
  })(factors);
  const auto counted = fg::vmap([](const Scalar& factor, const auto& count) {
    return fg::scan(1.0F, count, [&](const Scalar& y) { return y * factor; });
  })(factors, counts);
  const support::Step step(support::each_backend(),
                           fg::graph_of(until, grad_of_sum(until, factors), fg::jvp(until, factors, 1), counted,
                                        grad_of_sum(counted, factors)));
  CHECK(step({factors.bind({2, 5, 200}), counts.bind({3, 0, 1})}) ==
        std::vector<Reals>{{128, 125, 200}, {448, 75, 1}, {448, 75, 1}, {8, 1, 200}, {12, 0, 1}});
  CHECK(step({factors.bind(std::vector<float>()), counts.bind(std::vector<int>())}) == std::vector<Reals>(5));
  expect_error(out_of_range, {"max_count"}, [&] { step({factors.bind({2, 1}), counts.bind({1, 1})}); });
}

TEST_CASE("each lane draws random numbers of its own") {
  const fg::Generator generator(1);
  const auto noise = fg::vmap([&](const Scalar& x) { return x + fg::random_uniform<Shape<>>(generator); })(Given<3>());
  const Reals drawn = support::Step(support::each_backend(), fg::graph_of(noise))()[0];
  CHECK(std::set(drawn.begin(), drawn.end()).size() == 3);
}

TEST_CASE("a stack of models trains as each would alone") {
  using Normed = nn::Sequential<nn::Linear<2, 3>, nn::BatchNorm<3>, nn::Tanh, nn::Linear<3, 1>>;
  const std::vector<Normed> nets(3);
  const fg::Stack<3, Normed> stack(nets);
  const Given<4, 2> x{1, 2, -1, 0.5F, 3, 0, 0, -2};
  const auto loss = [&](const Normed& net) { return fg::mean(fg::square(net(x) - 1)); };
  const fg::SGD optimizer{.lr = 0.1, .momentum = 0.9};
  const support::Step together(support::each_backend(),
                               fg::graph_of(fg::minimize(fg::sum(fg::vmap(loss)(stack)), stack, optimizer)));
  const support::Step alone({}, fg::graph_of(fg::minimize(loss(nets[2]), nets[2], optimizer)));
  for (int i = 0; i < 3; ++i) together(), alone();

  const Normed last = stack.at(2);
  expect_close(values_of(last.at<0>().weight), values_of(nets[2].at<0>().weight), {1e-4, 1e-5});
  expect_close(values_of(last.at<1>().running_var), values_of(nets[2].at<1>().running_var), {1e-4, 1e-5});
  CHECK(values_of(stack.at(0).at<0>().weight) != values_of(last.at<0>().weight));
  CHECK(fg::parameters(stack).front().name == "models.0.weight");
  expect_error(out_of_range, {"Stack", "3"}, [&] { (void)stack.at(3); });
  expect_error(unsupported, {"running statistics"},
               [&] { fg::vmap([&](const auto& rows) { return nets[0](rows); })(Given<5, 4, 2>()); });
}

TEST_CASE("many models take the launches of few") {
  const Given<16, 2> x;
  const auto launches = [&](const auto& stack) {
    const auto losses = fg::vmap([&](const Net& net) { return fg::mean(fg::square(net(x))); })(stack);
    return fg::compile(support::device(), fg::minimize(fg::sum(losses), stack, fg::Adam{})).launches();
  };
  CHECK(launches(fg::Stack<64, Net>()) <= launches(fg::Stack<2, Net>()) + 1);
}

}  // namespace maps
