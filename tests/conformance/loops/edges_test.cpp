// Counts, checks, random numbers and state around a loop, and what it costs.
#include <fusegrad/io/npy.hpp>
#include <set>
#include <simulation/plate.hpp>
#include <support/backends.hpp>

namespace {

using Steps = fg::Input<"steps", Shape<>, int>;

const auto add_up = [](const auto& total, const auto& x) { return std::pair(total + x, total * x); };

/// Long enough that its sum keeps a loop out of a kernel.
using Line = fg::Tensor<Shape<300>>;

Line centre(const Line& u) { return fg::tanh(u - fg::mean(u)); }

}  // namespace

TEST_CASE("a sequence may be as long as the batch, and a count may stop short of it") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const Steps steps;
  const auto [total, products] = fg::scan(fg::full<Shape<2>>(1), x, add_up);
  const auto [part, first] = fg::scan(fg::full<Shape<2>>(1), x, steps, add_up);
  const support::Step step(support::each_backend(), fg::graph_of(total, products, part, first, grad_of_sum(first, x)));
  CHECK(step({x.bind({1, 2, 3, 4, 5, 6}), steps.bind({2})}) ==
        std::vector<Reals>{{10, 13}, {1, 2, 6, 12, 25, 42}, {5, 7}, {1, 2, 6, 12, 0, 0}, {4, 5, 2, 3, 0, 0}});
  CHECK(step({x.bind({7, 8}), steps.bind({1})}) == std::vector<Reals>{{8, 9}, {7, 8}, {8, 9}, {7, 8}, {1, 1}});
  CHECK(step({x.bind({7, 8}), steps.bind({0})}) == std::vector<Reals>{{8, 9}, {7, 8}, {1, 1}, {0, 0}, {0, 0}});
  expect_error(fg::ErrorCode::out_of_range, {"scan: the count", "2"}, [&] { step({x.bind({7, 8}), steps.bind({2})}); });
}

TEST_CASE("a bad count, or a bad index at any step, is reported and updates nothing") {
  const Steps steps;
  const fg::Input<"tokens", Shape<4, 1>, int> tokens;
  const Given<3> table{10, 20, 30};
  const Given<1> sum{0};
  const fg::State<Shape<>, int> extra{0};
  const auto last = fg::scan(sum, tokens, steps + extra,
                             [&](const auto& total, const auto& token) { return total + fg::gather<0>(table, token); });
  const support::Step step(support::each_backend(), fg::graph_of(last, sum.next(last)));
  CHECK(step({tokens.bind({2, 0, 1, 7}), steps.bind({3})})[0] == Reals{60});
  expect_error(fg::ErrorCode::out_of_range, {"gather", "-4"},
               [&] { step({tokens.bind({2, -4, 1, 0}), steps.bind({4})}); });
  expect_error(fg::ErrorCode::out_of_range, {"scan: the count", "5"},
               [&] { step({tokens.bind({0, 0, 0, 0}), steps.bind({5})}); });
  expect_error(fg::ErrorCode::out_of_range, {"scan: the count", "-1"},
               [&] { step({tokens.bind({0, 0, 0, 0}), steps.bind({-1})}); });
  extra.set({1});
  CHECK(step({tokens.bind({1, 1, 1, 1}), steps.bind({1})})[0] == Reals{100});
}

TEST_CASE("each step draws new random numbers, and its gradient the same again") {
  const fg::Generator generator(3);
  const Given<3> scale{1, 1, 1};
  const auto fixed = fg::random_uniform<Shape<3>>(generator);
  const auto [total, draws] = fg::scan(fg::full<Shape<3>>(0), fg::iota<9>(), [&](const auto& sum, const auto&) {
    const auto fresh = fg::random_uniform<Shape<3>>(generator);
    return std::pair(sum + scale * fresh, std::tuple(fresh, fixed));
  });
  const auto got = support::Step(support::each_backend(), fg::graph_of(std::get<0>(draws), std::get<1>(draws), total,
                                                                       grad_of_sum(total, scale)))();
  CHECK(std::set(got[0].begin(), got[0].end()).size() == 27);
  CHECK(std::set(got[1].begin(), got[1].end()).size() == 3);
  expect_close(got[3], got[2]);
}

TEST_CASE("states may be integers, booleans, halves or empty, and may swap") {
  const Given<2> real{1.5F, -2};
  const auto first =
      std::tuple(fg::iota<2>(), fg::iota<2>() + 1, real > 0, fg::cast<fg::BFloat16>(real), fg::full<Shape<0>>(1));
  const auto [a, b, flag, half, none] = fg::scan(first, 7, [](const auto& state) {
    const auto& [low, high, sign, brief, empty] = state;
    return std::tuple(high, low + high, !sign, brief + brief, empty + 1);
  });
  expect({{a, {13, 34}, exact}, {b, {21, 55}, exact}, {flag, {0, 1}, exact}, {half, {192, -256}, exact}, {none, {}}});
}

TEST_CASE("scan says what is wrong with its operands") {
  const fg::AnyTensor<> pair = Given<2>();
  const auto same = [](const auto& state) { return state; };
  expect_error(fg::ErrorCode::out_of_range, {"scan: the count", "-3"}, [&] { fg::scan(pair, -3, same); });
  expect_error(fg::ErrorCode::shape_mismatch, {"state 0", "[2]", "[4]"},
               [&] { fg::scan(pair, 2, [](const auto& x) { return fg::concat<0>(x, x); }); });
  expect_error(fg::ErrorCode::shape_mismatch, {"first axis", "[2]", "[3]"},
               [&] { fg::scan(pair, std::tuple(pair, fg::iota<3>()), [](const auto& x, const auto&) { return x; }); });
  const fg::nn::BatchNorm<2> norm;
  expect_error(fg::ErrorCode::unsupported, {"running statistics"},
               [&] { fg::scan(Given<4, 2>(), 2, [&](const auto& x) { return norm(x); }); });
  const auto capturing = [&](const auto& x) {
    return fg::with_derivative<"f">(x, [=](const auto& seed, const auto&, const auto&) { return seed * pair; }, x);
  };
  expect_error(fg::ErrorCode::not_differentiable, {"not among its operands"},
               [&] { grad_of_sum(fg::scan(pair, 2, capturing), pair); });
}

TEST_CASE("memory grows with the root of the count, and the kernels not at all") {
  const Steps steps;
  const Given<300> start(fg::init::normal(0, 1));
  const auto growth = [&](const auto& body, int count, fg::ScanOptions options) {
    const auto gradient = [&](const auto& length) {
      return grad_of_sum(fg::scan(start, length, body, options), start);
    };
    const auto source = [&](int length) {
      return fg::pipeline::generate(fg::graph_of(gradient(length)), {}, {}).plan.source;
    };
    // Within its budget, a loop may keep all steps of a short count.
    if (options.budget_bytes == 0) CHECK(source(10) == source(1'000'000'000));
    CHECK(source(1'000'000'000).size() < source(1'000'000).size() * 11 / 10);
    const auto program = fg::compile(support::device(), gradient(steps));
    const auto bytes = [&](int length) {
      std::ignore = std::get<0>(program(steps.bind({length}))).to_vector();
      return static_cast<double>(program.device_bytes());
    };
    const double fewer = bytes(count);
    return bytes(10 * count) / fewer;
  };
  const auto apart = [](const Line& u) { return fg::sin(u); };
  for (const std::int64_t budget : {std::int64_t{0}, fg::ScanOptions().budget_bytes}) {
    CHECK(growth(apart, 1000, {.budget_bytes = budget}) < 3.3);
    CHECK(growth(centre, 1000, {.budget_bytes = budget}) < 3.3);
  }
  CHECK(growth(apart, 100, {.checkpoint = false}) > 9);
  CHECK(growth(centre, 100, {.checkpoint = false, .budget_bytes = 0}) > 9);
}

TEST_CASE("a loop may have no steps or no rows, and its batch may change") {
  const fg::Input<"x", Shape<fg::dyn>> x;
  const auto [same, none] = fg::scan(x, Given<0>(), add_up);
  const auto apart = fg::scan(x, 5, [](const auto& y) { return y * 2; });
  const auto together = fg::scan(x, 5, [](const auto& y) { return y + fg::sum(y); });
  const support::Step step(support::each_backend(),
                           fg::graph_of(same, none, grad_of_sum(apart * x, x), grad_of_sum(together, x)));
  CHECK(step({x.bind({3})}) == std::vector<Reals>{{3}, {}, {192}, {32}});
  CHECK(step({x.bind(std::vector<float>())}) == std::vector<Reals>(4));
  CHECK(step({x.bind({1, 2, 3})}) == std::vector<Reals>{{1, 2, 3}, {}, {64, 128, 192}, {1024, 1024, 1024}});
}

TEST_CASE("a step trains through a loop, and updates only after it" * doctest::test_suite("optimized")) {
  const Steps steps;
  const fg::Parameter<Shape<>> rate{0.5F};
  const auto grown = fg::scan(fg::full<Shape<>>(1), steps, [&](const auto& y) { return y * rate; });
  const fg::ir::Graph graph = fg::graph_of(fg::minimize(grown, rate, fg::SGD{.lr = 0.25}));
  const support::Step step(support::each_backend(), graph);
  CHECK(step({steps.bind({3})})[0] == Reals{0.125});
  CHECK(rate.item() == 0.3125F);
}

TEST_CASE("the checker and explain see into loops") {
  const Steps steps;
  const Given<300> start(fg::init::normal(0, 1));
  const auto sway = [](const Line& u) { return fg::sin(u) * 1.5F + fg::stop_gradient(u) * 0.25F; };
  const auto loss = fg::sum(fg::square(fg::scan(fg::scan(start, steps, sway), steps, centre)));
  const fg::ir::Graph graph = fg::graph_of(loss, fg::grad(loss, start));
  const support::Bindings six{steps.bind({6})};
  CHECK(!fg::check_gradients(loss, start, six).suspect);
  CHECK(!fg::compare_backends(graph, six, {.devices = {support::device()}}).at(0).suspect);

  for (const auto& [from, to, blamed] : {std::tuple("1.5f", "1.6f", "scan_"), std::tuple("300.0f", "200.0f", "sum")}) {
    fg::CompareOptions options{.devices = {support::device()}};
    options.edit_plan = [&, from = from, to = to](fg::plan::Plan& plan) {
      for (std::size_t at = 0; (at = plan.source.find(from, at)) != std::string::npos;)
        plan.source.replace(at, std::strlen(to), to);
    };
    const fg::BackendDivergence found = fg::compare_backends(graph, six, options).at(0);
    INFO(found);
    CHECK(found.kernel.value_or(fg::KernelDivergence{}).name.find(blamed) != std::string::npos);
  }
  const fg::Explanation explained = fg::AnyProgram(support::device(), graph).explain(six);
  CHECK(std::ranges::count(explained.kernels, std::vector<std::string>{"loop"}, &fg::KernelExplanation::schedules) ==
        1);
}

TEST_CASE("the gradient of the simulation example agrees with PyTorch's") {
  const plate::Field guess = fg::sin(9 * plate::position<1>() * plate::position<0>());
  const auto misfit = plate::misfit(guess, plate::simulate(plate::coefficients(plate::true_levels())));
  const std::vector<Reals> got = support::Step(fg::CompileOptions(), fg::graph_of(misfit, fg::grad(misfit, guess)))();
  const Reals want = fg::read_npy(RECORDED).to_vector<double>();
  expect_close(got[0], {want[0]}, {1e-8, 0});
  expect_close(got[1], {want.begin() + 1, want.end()}, {1e-8, 0});
}

TEST_CASE("a recurrent layer takes named sizes, ignores its padding, and checks the lengths") {
  constexpr auto width = fg::dim<"width">;
  const fg::nn::LSTM<1, width> original(width = 70);
  const auto lstm = fg::clone(original);
  const fg::Input<"x", Shape<fg::dyn, 3, 1>> x;
  const fg::Input<"lengths", Shape<fg::dyn>, int> lengths;
  const auto [output, hidden, cell] = lstm(x, {.lengths = lengths});
  static_assert(std::same_as<fg::ShapeOf<decltype(hidden)>, Shape<1, fg::dyn, width>>);
  const auto shorter = original(fg::slice<1, 0, 2>(fg::where(x < inf, x, 0)));
  const auto first_row = fg::cast<float>(fg::reshape<Shape<fg::dyn, 1>>(lengths == 2));
  const support::Step step(support::each_backend(),
                           fg::graph_of(cell, shorter.cell * first_row, grad_of_sum(output, lstm.weights[0]),
                                        grad_of_sum(fg::sum<1>(shorter.output) * first_row, original.weights[0])));
  const std::vector<float> padded{1, -2, not_a_number, not_a_number, not_a_number, not_a_number};
  const std::vector<Reals> got = step({x.bind(padded), lengths.bind({2, 0})});
  expect_close(got[0], got[1]);
  expect_close(got[2], got[3]);
  expect_error(fg::ErrorCode::out_of_range, {"LSTM: a length", "4"},
               [&] { step({x.bind(padded), lengths.bind({2, 4})}); });
}
