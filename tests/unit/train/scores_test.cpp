// Scoring changes no model, and gives what one batch of all the rows would.
#include <support/backends.hpp>

#include "regularized.hpp"

namespace {
namespace scores {

using namespace toy;

/// 256 rows of two classes. The first 127 have the label -100, and only the next is guessed wrong.
fg::Dataset half_ignored() {
  std::vector<float> logits;
  std::vector<int> labels;
  for (int row = 0; row < 256; ++row) {
    logits.insert(logits.end(), {2, 0});
    labels.push_back(row < 127 ? -100 : row == 127 ? 1 : 0);
  }
  return fg::Dataset(support::device()).add("logits", logits, {2}).add("label", labels);
}

TEST_CASE("a mean over the labels that count does not depend on the batches") {
  const fg::Input<"logits", Shape<fg::dyn, 2>> logits;
  const fg::Input<"label", Rows, int> label;
  const auto loss = fg::cross_entropy(logits, label);
  const auto score =
      fg::compile(support::device(), support::each_target(), loss, fg::accuracy(logits, label), 3 * loss + 1);
  const double want = std::log1p(std::exp(-2.0)) + (2.0 / 129);
  for (const std::int64_t batch : {7, 100, 128, 256})
    expect_close(fg::evaluate(score, half_ignored(), {.batch = batch}).means, {want, 128.0 / 129, (3 * want) + 1});
  CHECK(score.outputs().size() == 3);
}

TEST_CASE("so it is in training and validation, where a batch may have no label at all") {
  const fg::Input<"logits", Shape<fg::dyn, 2>> logits;
  const fg::Input<"label", Rows, int> label;
  const fg::Parameter<Shape<2>> bias{0, 0};
  const fg::CompileOptions target = support::each_target();
  const auto loss = fg::cross_entropy(logits + bias, label);
  const fg::History history =
      fg::fit(fg::compile(support::device(), target, fg::minimize(loss, bias, fg::SGD{.lr = 0})), half_ignored(),
              {.batch = 100,
               .shuffle = false,
               .verbosity = silent,
               .validation = fg::Validation{fg::compile(support::device(), target, loss), half_ignored()}});
  for (const char* name : {"loss", "val_loss"})
    expect_close(history.series(name), {std::log1p(std::exp(-2.0)) + (2.0 / 129)});
}

TEST_CASE("accuracy leaves out ignored labels, and reports those that are no class") {
  const fg::Input<"label", Shape<3>, int> label;
  const Given<3, 2> logits{1, 0, 0, 1, 0, 1};
  const support::Step step(support::each_backend(), fg::graph_of(fg::accuracy(logits, label, {.ignore_index = 9})));
  CHECK(step({label.bind({0, 0, 9})})[0] == Reals{0.5});
  expect_error(Code::out_of_range, {"accuracy: label 2"}, [&] { step({label.bind({0, 2, 1})}); });
}

TEST_CASE("sums, extremes and functions of means are those of all the rows") {
  const fg::CompileOptions target = support::each_target();
  const fg::Input<"x", Rows> x;
  const auto score = [&](const auto&... parts) {
    return fg::evaluate(fg::compile(support::device(), target, parts...), numbers(1, 5), {.batch = 2}).means;
  };
  expect_close(score(fg::sum(x), 2 * fg::sum(x) - fg::sum(x * x), fg::sum(x * x) / fg::sum(x), fg::mean(x) - 1),
               {15, -25, 55.0 / 15, 2});
  expect_close(score(fg::max(x), fg::sqrt(fg::mean(x * x)), fg::var(x), fg::median(x)), {5, std::sqrt(11), 2.5, 3});
  expect_close(score(fg::sum(x) + 1), {16});
  expect_close(score(fg::mean(x) + fg::sum(x)), {18});
  expect_close(score(fg::mean(fg::cumsum<0>(x))), {7});
}

TEST_CASE("predict gives rows that depend on each other as one batch would") {
  const fg::Input<"x", Rows> x;
  const auto step = fg::compile(support::device(), support::each_target(), x - fg::mean(x));
  CHECK(fg::predict(step, numbers(1, 5), {.batch = 2}).at(0).to_vector<double>() == Reals{-2, -1, 0, 1, 2});
}

TEST_CASE("scoring refuses a step in training mode, and changes nothing") {
  const fg::CompileOptions target = support::each_target();
  const Regularized run;
  const fg::Dataset data = Regularized::data();
  const auto before = snapshot(run.step);
  const auto scoring = [&](const auto& logits) -> fg::Executable {
    return fg::compile(support::device(), target, fg::cross_entropy(logits, run.label), logits);
  };
  const auto refused = [&](const fg::Executable& step, std::string_view why) {
    expect_error(Code::invalid_option, {"evaluate", why, "evaluating"}, [&] { fg::evaluate(step, data); });
    expect_error(Code::invalid_option, {"predict", why}, [&] { fg::predict(step, data); });
    expect_error(Code::invalid_option, {"validation", why},
                 [&] { fg::fit(run.step, data, {.validation = fg::Validation{step, data}}); });
  };
  const auto hidden = run.net.hidden(run.x);
  refused(fg::compile(support::device(), target, fg::minimize(fg::mean(hidden), run.net, fg::SGD{}), hidden),
          "hidden.weight");
  refused(scoring(run.net.norm(hidden)), "norm.running_mean");
  const fg::Executable noisy = scoring(run.net.dropout(hidden));
  refused(noisy, "sample_dropout");
  const auto quiet = fg::evaluating(run.net);
  const fg::Executable score = scoring(quiet.dropout(quiet.norm(hidden)));
  CHECK(fg::evaluate(score, data).loss() == fg::evaluate(score, data).loss());
  CHECK(snapshot(run.step) == before);

  CHECK(fg::predict(noisy, data, {.sample_dropout = true}) != fg::predict(noisy, data, {.sample_dropout = true}));
}

TEST_CASE("scoring may keep state of the user's own") {
  const fg::Input<"x", Rows> x;
  const Given<> total{0};
  fg::evaluate(fg::compile(support::device(), support::each_target(), fg::mean(x), total.next(total + fg::sum(x))),
               numbers(1, 5), {.batch = 2});
  CHECK(total.item() == 15);
}

TEST_CASE("fit applies the gradients that it has accumulated when an epoch ends") {
  const fg::Input<"x", Rows> x;
  const fg::Parameter<Shape<>> w{0};
  const auto step = fg::compile(support::device(), support::each_target(),
                                fg::minimize(fg::mean(w * x), w, fg::SGD{.lr = 1}, {.accumulate = 4}));
  fg::fit(step, column_of({1, 1, 1, 9}), {.batch = 3, .verbosity = silent});
  CHECK(w.item() == -3);
  fg::fit(step, numbers(1, 5), {.epochs = 2, .batch = 1, .shuffle = false, .verbosity = silent});
  CHECK(w.item() == -3 - (2 * (2.5 + 5)));
}

}  // namespace scores
}  // namespace
