#include <algorithm>
#include <csignal>
#include <numeric>

#include "toy.hpp"

using support::expect_close;
using support::expect_error;
using namespace toy;

TEST_CASE("the last batch weighs as much as it has rows, and no stale row enters it" *
          doctest::test_suite("optimized")) {
  const Centring& model = centring(0);
  expect_close(fg::evaluate(model.score, numbers(1, 5), {.batch = 2}).means, {11, 0});
  expect_close(fg::evaluate(model.score, numbers(0, 5), {.batch = 1000}).means, {6, 0.2});

  const fg::History history = fg::fit(model.step, numbers(0, 1001), {.epochs = 2, .batch = 2, .verbosity = silent});
  expect_close(history.series("loss"), {333500, 333500});
  CHECK(history.steps == 1002);
  CHECK(history.ending == fg::Ending::epochs);

  // At a rate of 1, a step from 0 lands on minus its gradient.
  model.training.set_learning_rate(1);
  support::Reals gradients;
  const auto note = [&](std::int64_t) {
    gradients.push_back(-model.centre.item());
    model.centre.set({0});
  };
  const fg::FitOptions options{.batch = 2, .shuffle = false, .verbosity = silent, .on_step = note};
  expect_close(fg::fit(model.step, numbers(1, 5), options).series("loss"), {11});
  expect_close(gradients, {-3, -7, -10});
}

TEST_CASE("fit trains, and a second call builds nothing") {
  const Centring& model = centring(0.25);
  const fg::Dataset data = numbers(1, 4);
  const fg::FitOptions options{.batch = 2, .shuffle = false, .verbosity = silent};
  CHECK(fg::fit(model.step, data, options).epochs.at(0).training.loss() == (2.5 + 7.8125) / 2);
  CHECK(model.centre.item() == 2.125);

  const std::int64_t builds = data.device().usage().builds;
  fg::fit(model.step, data, options);
  CHECK(model.centre.item() == 2.65625);
  CHECK(data.device().usage().builds == builds);
}

TEST_CASE("the seed alone decides a run, wherever the data live") {
  const auto outcome = [](std::uint64_t seed, const fg::DatasetOptions& options) {
    const Centring& model = centring(0.01);
    const fg::Dataset data = numbers(0, 301, options);
    CHECK(data.columns()[0].array.has_value() == !options.device_bytes);
    support::Reals seen =
        fg::fit(model.step, data, {.epochs = 2, .batch = 2, .seed = seed, .verbosity = silent}).series("loss");
    seen.push_back(model.centre.item());
    return seen;
  };
  const support::Reals first = outcome(1, {});
  CHECK(outcome(1, {.device_bytes = 1000}) == first);
  CHECK(outcome(2, {}) != first);
}

TEST_CASE("a callback may make a pass of its own over the same data") {
  const Centring& model = centring(0);
  const fg::Dataset data = numbers(1, 5);
  const auto look = [&](std::int64_t) { expect_close({fg::evaluate(model.score, data, {.batch = 2}).loss()}, {11}); };
  const fg::FitOptions options{.epochs = 4, .batch = 2, .verbosity = silent, .on_step = look};
  expect_close(fg::fit(model.step, data, options).series("loss"), {11, 11, 11, 11});
}

TEST_CASE("predict gives a row for each row of the data") {
  const Centring& model = centring(0);
  model.centre.set({1});
  const std::vector<fg::HostArray> results = fg::predict(model.score, numbers(1, 301), {.batch = 2});
  REQUIRE(results.size() == 1);
  CHECK(results[0] == fg::HostArray::of(std::views::iota(0, 301), {301}).as<float>());
  expect_error(Code::shape_mismatch, {"predict", "a row for each"}, [&] { fg::predict(model.step, numbers(0, 2)); });
}

TEST_CASE("each rule stops a run, by the validation scores") {
  // The centre goes 4, 6, 7, 7.5 and so passes the validation data.
  const fg::Dataset data = column_of({8, 8});
  const fg::Validation validation{centring(0).score, column_of({6.25F, 6.25F})};
  std::vector<std::size_t> seen;
  const auto run = [&](fg::StopOptions stop) {
    seen.clear();
    const fg::History history =
        fg::fit(centring(0.25).step, data,
                {.epochs = 9,
                 .verbosity = silent,
                 .metrics = {"accuracy"},
                 .validation = validation,
                 .stop = std::move(stop),
                 .on_epoch = [&](const fg::History& so_far) { seen.push_back(so_far.epochs.size()); }});
    CHECK(seen.size() == history.epochs.size());
    return history;
  };
  const auto end_of = [&](fg::StopOptions stop) {
    const fg::History history = run(std::move(stop));
    return std::pair(history.ending, history.steps);
  };
  using Expected = std::pair<fg::Ending, std::int64_t>;
  using enum fg::Ending;
  CHECK(end_of({.loss = 5.0625}) == Expected(loss, 1));
  CHECK(end_of({.loss = 0.01}) == Expected(epochs, 9));
  CHECK(end_of({.accuracy = 1}) == Expected(accuracy, 2));
  CHECK(end_of({.patience = 2, .margin = 10}) == Expected(patience, 3));
  CHECK(end_of({.steps = 0}) == Expected(steps, 0));
  CHECK(end_of({.when = [](const fg::History& so_far) { return so_far.steps == 5; }}) == Expected(when, 5));

  const fg::History history = run({.patience = 2});
  CHECK(history.ending == patience);
  CHECK(history.best() == 1);
  CHECK(seen == std::vector<std::size_t>{1, 2, 3, 4});
  CHECK(history.series("loss") == support::Reals{64, 16, 4, 1});
  CHECK(history.series("val_loss") == support::Reals{5.0625, 0.0625, 0.5625, 1.5625});
  CHECK(history.series("val_accuracy") == support::Reals{0, 1, 1, 0});
  expect_error(Code::invalid_option, {"\"accuracy\"", "val_accuracy"}, [&] { return history.series("accuracy"); });
}

TEST_CASE("a loss that turns NaN stops the run, and names its step") {
  const Centring& model = centring(0);
  const auto spoil = [&](std::int64_t steps) { model.centre.set({steps == 7 ? support::not_a_number : 0}); };
  fg::FitOptions options{.epochs = 3, .batch = 2, .shuffle = false, .verbosity = silent, .on_step = spoil};
  expect_error(Code::not_finite, {"NaN at step 8 (batch 2 of epoch 3)"},
               [&] { fg::fit(model.step, numbers(1, 5), options); });

  model.centre.set({0});
  options.stop.non_finite = false;
  expect_close(fg::fit(model.step, numbers(1, 5), options).series("loss"), {11, 11, 10});
}

TEST_CASE("a signal ends a run that asked for that, and the handlers from before come back") {
  const auto before = std::signal(SIGTERM, SIG_IGN);
  const auto signal_at_3 = [](std::int64_t steps) {
    if (steps == 3) CHECK((std::raise(SIGTERM) == 0 && std::raise(SIGTERM) == 0));
  };
  fg::FitOptions options{.batch = 2, .verbosity = silent, .on_step = signal_at_3};
  CHECK(fg::fit(centring(0).step, numbers(0, 10), options).steps == 5);

  options.interruptible = true;
  const fg::History history = fg::fit(centring(0).step, numbers(0, 10), options);
  CHECK(history.ending == fg::Ending::interrupted);
  CHECK(history.steps == 3);
  CHECK(history.epochs.empty());
  CHECK_FALSE(fg::Interrupt().requested());
  CHECK((std::signal(SIGTERM, before) == SIG_IGN));
}

TEST_CASE("options that make no sense are refused before any step") {
  const Centring& model = centring(1);
  const auto refuses = [&](std::string_view why, const fg::FitOptions& options) {
    expect_error(Code::invalid_option, {why}, [&] { fg::fit(model.step, numbers(1, 2), options); });
  };
  refuses("batch is 0", {.batch = 0});
  refuses("epochs is -1", {.epochs = -1});
  refuses("stop.patience is 0", {.stop = {.patience = 0}});
  refuses("from 0 to 1", {.stop = {.accuracy = 90}});
  refuses("needs a step that returns the accuracy", {.stop = {.accuracy = 0.9}});
  refuses("1 metrics", {.metrics = {"accuracy"}});
  refuses("names that differ", {.metrics = {"loss"}, .validation = fg::Validation{model.score, numbers(1, 2)}});
  CHECK(model.centre.item() == 0);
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
  expect_error(Code::reduction_failed, {"real scalar"}, [&] { fg::fit(fg::compile(device, x + 1), good); });
  expect_error(Code::bad_binding, {"\"x\"", "twice"}, [&] { good.add("x", fg::Array<float>::zeros(device, {4})); });
  expect_error(Code::sample_count_mismatch, {"\"y\" has 5 rows", "\"x\" has 4"},
               [&] { good.add("y", fg::Array<float>::zeros(device, {5})); });
}
