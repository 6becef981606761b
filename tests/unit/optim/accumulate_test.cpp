// Accumulated calls update as one batch of all their rows would.
#include <support/backends.hpp>

namespace {

using Column = fg::Input<"x", Shape<fg::dyn>>;

/// How far SGD at the rate 1 moves w = 1, in a round with these batches.
double accumulated_move(const support::Backend& backend, const auto& loss_of,
                        const std::vector<std::vector<float>>& batches, bool mean_of_calls = false) {
  const Column x;
  const fg::Parameter<Shape<>> w{1};
  const support::Step step(
      backend, fg::graph_of(fg::minimize(loss_of(w, x), w, fg::SGD{.lr = 1},
                                         {.accumulate = std::ssize(batches), .mean_of_calls = mean_of_calls})));
  for (const std::vector<float>& batch : batches) {
    CHECK(w.item() == 1);
    step({x.bind(batch)});
  }
  return w.item() - 1;
}

}  // namespace

TEST_CASE("accumulation does not depend on how the rows are batched") {
  const support::Backend backend = support::each_backend();
  const auto moves = [&](double want, const auto& loss_of) {
    expect_close({accumulated_move(backend, loss_of, {{1, 1, 1}, {9}})}, {want});
  };
  const auto mean = [](const auto& w, const Column& x) { return fg::mean(w * x); };
  moves(-3, mean);
  moves(-12, [](const auto& w, const Column& x) { return fg::sum(w * x); });
  moves(-5, [](const auto& w, const Column& x) { return fg::mean(w * x) + w * w; });
  moves(-std::sqrt(21), [](const auto& w, const Column& x) { return fg::sqrt(fg::mean(fg::square(w * x))); });
  moves(-9, [](const auto& w, const Column& x) {
    return fg::sum(fg::where(x > 1, w * x, 0)) / fg::sum(fg::cast<float>(x > 1));  // the first call has no such row
  });
  moves(-15, [](const auto& w, const Column& x) { return fg::mean(w * x) + fg::sum(w * x); });
  expect_close({accumulated_move(backend, mean, {{1, 1, 1}, {9}}, true)}, {-5});

  const auto peak = [](const auto& w, const Column& x) { return fg::max(w * x); };
  expect_error(fg::ErrorCode::unsupported, {"accumulate", "mean_of_calls"},
               [&] { accumulated_move(backend, peak, {{1}, {9}}); });
  expect_close({accumulated_move(backend, peak, {{1}, {9}}, true)}, {-5});
}

TEST_CASE("accumulated calls of a fixed size weigh as much as they have labels that count") {
  const fg::Input<"label", Shape<2>, int> label;
  const fg::Parameter<Shape<2>> w{0, 0};
  const auto loss = fg::cross_entropy(fg::broadcast_to<Shape<2, 2>>(w), label);
  const support::Step step(support::each_backend(),
                           fg::graph_of(fg::minimize(loss, w, fg::SGD{.lr = 1}, {.accumulate = 3})));
  for (const std::vector<int>& labels : {std::vector{0, 0}, {-100, -100}, {1, -100}}) step({label.bind(labels)});
  expect_close(values_of(w), {1.0 / 6, -1.0 / 6});
}

TEST_CASE("a moving average moves only when its model does") {
  const fg::Parameter<Shape<2>> w{1, -2};
  const auto average = fg::clone(w);
  const auto training = fg::minimize(fg::sum(w * w), w, fg::SGD{.lr = 0.25}, {.accumulate = 4});
  const support::Step step(support::each_backend(),
                           fg::graph_of(training, fg::moving_average(w, average, 0.5, training)));
  for (int call = 0; call < 8; ++call) step();
  expect_close(values_of(average), {0.5, -1});
}

TEST_CASE("clip_norm holds for gradients whose squares overflow") {
  const fg::Parameter<Shape<2>> w{1, -2};
  const Given<2> gradient{3e19F, 4e19F};
  const support::Step step(support::each_backend(),
                           fg::graph_of(fg::minimize(fg::sum(w * gradient), w, fg::SGD{.lr = 1}, {.clip_norm = 1})));
  step();
  expect_close(values_of(w), {0.4, -2.8});
  w.set({0, 0});
  gradient.set({-3e38F, 3e38F});
  step();
  expect_close(values_of(w), {std::sqrt(0.5), -std::sqrt(0.5)});
}
