#include <numbers>
#include <numeric>
#include <support/backends.hpp>

using fg::ErrorCode;
using fg::LbfgsEnding;

namespace {

double rosenbrock(std::span<const double> x, std::span<double> gradient) {
  double value = 0;
  std::ranges::fill(gradient, 0);
  for (std::size_t i = 0; i + 1 < x.size(); ++i) {
    const double valley = x[i + 1] - (x[i] * x[i]);
    value += (100 * valley * valley) + ((1 - x[i]) * (1 - x[i]));
    gradient[i] += (-400 * valley * x[i]) - (2 * (1 - x[i]));
    gradient[i + 1] += 200 * valley;
  }
  return value;
}

/// A function of one variable, from a formula that gives its value and its slope.
fg::ValueAndGradient curve(const std::function<std::pair<double, double>(double)>& formula) {
  return [formula](std::span<const double> x, std::span<double> gradient) {
    gradient[0] = formula(x[0]).second;
    return formula(x[0]).first;
  };
}

template <fg::Real T>
struct Decay {
  BOOST_HANA_DEFINE_STRUCT(Decay, (fg::Parameter<Shape<2>, T>, heights), (fg::Parameter<Shape<3>, T>, unused),
                           (fg::Parameter<Shape<>, T>, rate), (fg::Parameter<Shape<>, T>, same_rate),
                           (fg::Parameter<Shape<>, T>, frozen), (fg::State<Shape<>, T>, kept));
};

}  // namespace

TEST_CASE("L-BFGS finds the end of Rosenbrock's valley, by steps that meet the strong Wolfe conditions") {
  for (const std::size_t size : {2, 50}) {
    Reals x(size, -1.2);
    Reals before = x;
    const auto check_step = [&](const fg::LbfgsResult& so_far) {
      Reals step(size);
      std::ranges::transform(x, before, step.begin(), std::minus());
      const auto look = [&](const Reals& point) {
        Reals gradient(size);
        const double value = rosenbrock(point, gradient);
        return std::pair(value, std::inner_product(step.begin(), step.end(), gradient.begin(), 0.0));
      };
      const auto [old_value, old_slope] = look(std::exchange(before, x));
      const auto [value, slope] = look(x);
      CHECK(so_far.value == value);
      CHECK(value <= old_value + (1e-4 * old_slope));
      CHECK(std::abs(slope) <= -0.9 * old_slope);
      return true;
    };
    const fg::LbfgsResult result = fg::lbfgs(rosenbrock, x, {.iterations = 400, .on_iteration = check_step});
    CHECK(result.ending == LbfgsEnding::converged);
    CHECK(result.evaluations < (size == 2 ? 60 : 400));
    expect_close(x, Reals(size, 1), {1e-8, 0});
  }
}

TEST_CASE("L-BFGS takes the same path whatever the unit of the value") {
  for (const double unit : {0x1p-100, 0x1p100}) {
    const auto scaled = [&](std::span<const double> x, std::span<double> gradient) {
      const double value = rosenbrock(x, gradient);
      for (double& slope : gradient) slope *= unit;
      return value * unit;
    };
    Reals plain{-1.2, 1};
    Reals x = plain;
    CHECK(fg::lbfgs(rosenbrock, plain, {.iterations = 20}).ending == LbfgsEnding::out_of_iterations);
    CHECK(fg::lbfgs(scaled, x, {.iterations = 20, .gradient_tolerance = 0}).iterations == 20);
    CHECK(x == plain);
  }
}

TEST_CASE("L-BFGS backs out of NaN, reaches what is far off, and says why it ends") {
  const auto barrier = curve([](double x) { return std::pair((1e4 * x) - std::log(x), 1e4 - (1 / x)); });
  Reals x{0.5};
  fg::lbfgs(barrier, x);
  expect_close(x, {1e-4}, {1e-6, 0});

  const auto far = curve([](double at) { return std::pair((at - 1e9) * (at - 1e9), 2 * (at - 1e9)); });
  CHECK(fg::lbfgs(far, x).evaluations < 20);
  expect_close(x, {1e9}, {1e-12, 0});
  CHECK(fg::lbfgs(far, x = {1e9}).evaluations == 1);

  const auto wrong_slope = curve([](double at) { return std::pair(at * at, -2 * at); });
  CHECK(fg::lbfgs(wrong_slope, x = {3}).ending == LbfgsEnding::stalled);
  CHECK(x == Reals{3});

  const auto third = [](const fg::LbfgsResult& so_far) { return so_far.iterations < 3; };
  const fg::LbfgsResult stopped = fg::lbfgs(rosenbrock, x = {-1.2, 1}, {.on_iteration = third});
  CHECK((stopped.ending == LbfgsEnding::stopped && stopped.iterations == 3));
  const fg::LbfgsResult content = fg::lbfgs(rosenbrock, x = {-1.2, 1}, {.value_tolerance = 0.5});
  CHECK((content.ending == LbfgsEnding::converged && content.value > 1));

  expect_error(ErrorCode::not_finite, {"value", "at the start"}, [&] { fg::lbfgs(barrier, x = {-1}); });
  const auto steep = curve([](double at) { return std::pair(std::sqrt(at), 0.5 / std::sqrt(at)); });
  expect_error(ErrorCode::not_finite, {"gradient"}, [&] { fg::lbfgs(steep, x = {0}); });
  expect_error(ErrorCode::invalid_option, {"history is 0"}, [&] { fg::lbfgs(far, x, {.history = 0}); });
  expect_error(ErrorCode::invalid_option, {"iterations is -1"}, [&] { fg::lbfgs(far, x, {.iterations = -1}); });
}

TEST_CASE_TEMPLATE("an objective is a model's loss as a function of one vector", T, float, double) {
  Decay<T> model{{1, 2}, {7, 8, 9}, {0}, {0}, {1}, {5}};
  model.same_rate = fg::tie(model.rate);
  fg::freeze(model.frozen);
  const fg::Input<"t", Shape<fg::dyn, 1>, T> t;
  const fg::Input<"y", Shape<fg::dyn, 1>, T> y;
  const auto [height, base] = fg::split<0, 1>(model.heights);
  const auto loss = fg::sum(fg::square((height * fg::exp(-model.rate * t)) + (model.frozen * base) - y));
  std::vector<T> seen;
  for (const double time : {0, 1, 2, 3}) seen.push_back(static_cast<T>((8 * std::exp2(-time)) + 1));
  const fg::Objective objective(support::device(), loss, model, {t.bind({0, 1, 2, 3}), y.bind(seen)});
  seen.assign(4, 0);  // it has a copy

  const fg::FlatView& view = objective.parameters();
  CHECK(view.template to_vector<float>() == std::vector<float>{1, 2, 7, 8, 9, 0});
  CHECK((view.segments().back().parameter.name == "rate" && view.segments().back().first == 5));

  // With a rate of 0 the curve is 5 throughout, and misses 9, 5, 3 and 2 by -4, 0, 2 and 3.
  std::vector<T> gradient(view.size(), 1);
  CHECK(objective(std::vector<T>{2, 3, 4, 5, 6, 0}, gradient) == 29);
  CHECK(gradient == std::vector<T>{2, 2, 0, 0, 0, -52});
  CHECK(values_of(model.unused) == Reals{4, 5, 6});
  CHECK(objective(view.to_vector(), {}) == 29);

  expect_error(ErrorCode::shape_mismatch, {"has 6", "given 2"}, [&] { view.set(Reals{1, 2}); });
  expect_error(ErrorCode::shape_mismatch, {"room for 5"},
               [&] { objective(std::vector<T>(6), std::span(gradient).first(5)); });
  expect_error(ErrorCode::not_differentiable, {"none of"},
               [&] { fg::Objective(support::device(), loss, model.unused); });

  const fg::LbfgsResult result = fg::lbfgs(objective);
  expect_close(view.to_vector(), {8, 1, 4, 5, 6, std::numbers::ln2}, {std::same_as<T, float> ? 1e-5 : 1e-9, 0});
  CHECK(objective(view.to_vector(), {}) == result.value);
  CHECK((model.frozen.item() == 1 && model.kept.item() == 5));
}

TEST_CASE("lbfgs refuses a loss that changes from call to call") {
  const fg::CompileOptions target = support::each_target();
  const fg::Parameter<Shape<2>> w{1, 2};
  const fg::Generator generator(1);
  const auto refuses = [&](std::string_view way_out, const auto& loss) {
    expect_error(fg::ErrorCode::invalid_option, {"lbfgs", way_out},
                 [&] { fg::lbfgs(fg::Objective(support::device(), loss, w, {}, target)); });
  };
  refuses("evaluating", fg::sum(fg::square(fg::dropout(w, generator))));
  refuses("bind them as data", fg::sum(fg::square(w - fg::random_normal<Shape<2>>(generator))));
  CHECK(values_of(w) == Reals{1, 2});
}
