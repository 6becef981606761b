// A step that meets a NaN, an infinity or a bad index: what it leaves in the state, and who hears of it.
#include <fusegrad/train/checkpoint.hpp>
#include <support/backends.hpp>
#include <support/files.hpp>

#include "regularized.hpp"

namespace {
namespace failures {

using namespace toy;

bool is_all_finite(const fg::States& states) {
  return std::ranges::all_of(states.cells(), [](const auto& cell) {
    return std::ranges::all_of(fg::HostArray{cell->type, read(*cell)}.to_vector<double>(),
                               [](double value) { return std::isfinite(value); });
  });
}

struct Normed {
  BOOST_HANA_DEFINE_STRUCT(Normed, (fg::nn::Linear<1, 8>, hidden), (fg::nn::BatchNorm<8>, norm),
                           (fg::nn::Linear<8, 1>, out));
  auto operator()(const auto& x) const { return out(fg::relu(norm(hidden(x)))); }
};

fg::Dataset rows_with_one(float bad) {
  std::vector<float> values(1000);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 17) / 8;
  values[730] = bad;
  return fg::Dataset(support::device()).add("x", values, {1});
}

TEST_CASE("one bad row among 1,000 stops fit at its step, and leaves the state as it was before" *
          doctest::test_suite("optimized")) {
  const fg::CompileOptions target = support::each_target();
  const auto check_model = [&](const auto& net) {
    const fg::Input<"x", Shape<fg::dyn, 1>> x;
    const auto step = fg::compile(support::device(), target, fg::minimize(fg::mse(net(x), x), net, fg::Adam{}));
    const fg::FitOptions options{.batch = 10, .shuffle = false, .verbosity = silent};
    expect_error(Code::not_finite, {"the loss is NaN at step 74 (batch 74 of epoch 1)"},
                 [&] { fg::fit(step, rows_with_one(not_a_number), options); });
    const auto state = snapshot(step);
    CHECK(state.at("step") == fg::HostArray::of(std::vector<std::int64_t>{73}, {}).bytes);
    expect_error(Code::not_finite, {"at step 74 "}, [&] { fg::fit(step, rows_with_one(inf), options); });
    CHECK(is_all_finite(step));

    fg::FitOptions tolerant = options;
    tolerant.stop.non_finite = false;
    CHECK(std::isfinite(fg::fit(step, rows_with_one(not_a_number), tolerant).series("loss").at(0)));
    CHECK(snapshot(step).at("step") == fg::HostArray::of(std::vector<std::int64_t>{73 + 73 + 99}, {}).bytes);
  };
  check_model(Normed());
  check_model(fg::nn::Sequential<fg::nn::Linear<1, 16>, fg::nn::Tanh, fg::nn::Linear<16, 1>>());  // in one fused kernel
}

TEST_CASE("a finite loss with a NaN gradient stops fit too") {
  const fg::Input<"x", Rows> x;
  const fg::Parameter<Shape<>> w{1};
  const auto step =
      fg::compile(support::device(), support::each_target(), fg::minimize(fg::sqrt(fg::mse(w * x, x)), w, fg::Adam{}));
  expect_error(Code::not_finite, {"a gradient or an update is NaN or infinite at step 1 (batch 1 of epoch 1)"},
               [&] { fg::fit(step, numbers(1, 8), {.batch = 2, .verbosity = silent}); });
  CHECK(w.item() == 1);
  CHECK(is_all_finite(step));
}

TEST_CASE("no update stores a NaN or an infinity into a weight or a statistic, but plain state may hold one") {
  const support::Backend backend = support::each_backend();
  const Given<35> x(fg::init::constant(1e30));
  const fg::Parameter<Shape<35>> w(fg::init::constant(1e-30));
  const auto refuses = [&](const auto&... parts) {
    const support::Step step(backend, fg::graph_of(parts...));
    expect_error(Code::not_finite, {"update"}, step);
  };
  refuses(fg::minimize(fg::sum(w * x), w, fg::SGD{.lr = 1e30}));
  refuses(fg::sum(w), w.next(w * x * x * x));
  CHECK(w.to_vector() == std::vector(35, 1e-30F));

  const fg::nn::BatchNorm<1> norm;
  refuses(norm(Given<2, 1>{3e38F, -3e38F}));
  CHECK(values_of(norm.running_var) == Reals{1});

  const Given<> best{1};
  support::Step(backend, fg::graph_of(best.next(best / 0)))();
  CHECK(best.item() == inf);
}

TEST_CASE("skip_non_finite passes over a bad loss, gradient or update, and goes on") {
  const fg::Input<"x", Shape<>> x;
  const fg::Parameter<Shape<>> w{0};
  const support::Step step(support::each_backend(),
                           fg::graph_of(fg::minimize(fg::sqrt(fg::abs(x)) * w + fg::sqrt(w + x), w, fg::SGD{.lr = 1e30},
                                                     {.skip_non_finite = true})));
  for (const float bad : {-1.0F, 0.0F, 1e20F}) step({x.bind({bad})});
  CHECK(w.item() == 0);
  step({x.bind({1})});
  expect_close(values_of(w), {-1.5e30});
}

TEST_CASE("a loop that reads nothing hears of a failure within a few dozen calls, and can go on") {
  const fg::Input<"x", Shape<>> x;
  const fg::Input<"label", Shape<1>, int> label;
  const fg::Parameter<Shape<1, 3>> w(fg::init::constant(0));
  const auto step = fg::compile(support::device(), support::each_target(),
                                fg::minimize(fg::cross_entropy(w * x, label), w, fg::SGD{}));
  const auto calls_until_heard = [&](Code code, std::string_view cause, float value, int first_label) {
    step(x.bind({value}), label.bind({first_label}));
    int calls = 0;
    expect_error(code, {cause}, [&] {
      for (; calls < 1000; ++calls) step(x.bind({1}), label.bind({0}));
    });
    return calls;
  };
  CHECK(calls_until_heard(Code::not_finite, "the loss is NaN at step 1", not_a_number, 0) <= 48);
  CHECK(calls_until_heard(Code::out_of_range, "label 3", 1, 3) <= 48);
  CHECK(values_of(w) == Reals(3));
  step(x.bind({1}), label.bind({0}));
  CHECK(values_of(w)[0] > 0);
}

TEST_CASE("a failure goes with a result into the program that trains on it") {
  const fg::CompileOptions target = support::each_target();
  const fg::Input<"index", Shape<1>, int> index;
  const fg::Input<"x", Shape<1>> x;
  const fg::Parameter<Shape<>> w{0};
  const auto pick = fg::compile(support::device(), target, fg::gather(Given<3>{1, 2, 3}, index));
  const auto twice = fg::compile(support::device(), target, x * 2);
  const auto train = fg::compile(support::device(), target, fg::minimize(fg::sum(w * x), w, fg::SGD{.lr = 1}));
  const auto train_on = [&](int position) {
    const auto [picked] = pick(index.bind({position}));
    const auto [doubled] = twice(x.bind(picked));
    train(x.bind(doubled));
  };
  train_on(1);
  expect_error(Code::out_of_range, {"7 is outside the range [0, 3)"}, [&] {
    train_on(7);
    return w.item();
  });
  CHECK(w.item() == -4);
  train_on(2);
  CHECK(w.item() == -10);
}

TEST_CASE("a failure goes with the state into a program that reads it") {
  const fg::CompileOptions target = support::each_target();
  const fg::Input<"label", Shape<1>, int> label;
  const fg::Parameter<Shape<1, 3>> w(fg::init::constant(0));
  const auto train = fg::compile(support::device(), target, fg::minimize(fg::cross_entropy(w, label), w, fg::SGD{}));
  const auto look = fg::compile(support::device(), target, fg::max(w));
  train(label.bind({5}));
  expect_error(Code::out_of_range, {"label 5"}, [&] { return std::get<0>(look()).item(); });
  CHECK(std::get<0>(look()).item() == 0);
}

TEST_CASE_FIXTURE(support::Files, "state that holds a NaN does not replace a good file, unless that is asked for") {
  const fg::Parameter<Shape<2>> w{1, 2};
  const auto step = fg::compile(support::device(), support::each_target(), fg::minimize(fg::sum(w), w, fg::SGD{}));
  const std::filesystem::path checkpoint = folder / "checkpoint";
  fg::save_weights(path, fg::weights_of(w));
  fg::save_checkpoint(checkpoint, step);

  w.set({1, not_a_number});
  expect_error(Code::not_finite, {"holds NaN", "allow_nan"}, [&] { fg::save_weights(path, fg::weights_of(w)); });
  expect_error(Code::not_finite, {"holds NaN", "allow_nan"}, [&] { fg::save_checkpoint(checkpoint, step); });
  fg::load_checkpoint(checkpoint, step);
  CHECK(values_of(w) == Reals{1, 2});
  w.set({inf, not_a_number});
  fg::save_checkpoint(checkpoint, step, {}, {.allow_nan = true});
  fg::load_weights(path, fg::weights_of(w));
  CHECK(values_of(w) == Reals{1, 2});
  fg::load_checkpoint(checkpoint, step);
  expect_close(values_of(w), {static_cast<double>(inf), not_a_number});
}

}  // namespace failures
}  // namespace
