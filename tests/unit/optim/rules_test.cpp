#include <support/backends.hpp>

using fg::ErrorCode;
using support::each_backend;
using support::Step;
using Weight = fg::Parameter<Shape<>>;

namespace {

struct Pair {
  Weight a;
  Weight b;
};

/// A user's own: steps against the gradient's sign, by less each time.
struct SignDescent {
  double lr = 1;

  template <fg::Real T>
  void update(fg::TrainingStep<T>& step) const {
    for (const fg::Trained<T>& p : step.parameters()) {
      step.assign(p.value, p.value - step.learning_rate() / step.count() * fg::sign(p.gradient));
    }
  }
};

/// And one with state for each parameter.
struct Adagrad {
  double lr = 1e-2;

  template <fg::Real T>
  void update(fg::TrainingStep<T>& step) const {
    for (const fg::Trained<T>& p : step.parameters()) {
      const auto squares = step.slot(p, "sum");
      const auto total = squares + fg::square(p.gradient);
      step.assign(squares, total);
      step.assign(p.value, p.value - step.learning_rate() * p.gradient / (fg::sqrt(total) + 1e-10));
    }
  }
};

}  // namespace

BOOST_HANA_ADAPT_STRUCT(Pair, a, b);

TEST_CASE("Adam follows its formula, with eps outside the root and both kinds of decay" *
          doctest::test_suite("optimized")) {
  const std::array<Weight, 6> w{Weight{1}, Weight{1}, Weight{1}, Weight{1}, Weight{1}, Weight{1}};
  const fg::Adam adam{.lr = 0.1};
  const Step step(
      each_backend(),
      fg::graph_of(
          fg::minimize(w[0] * w[0], w[0], adam), fg::minimize(w[1] * 1e-8, w[1], adam),
          fg::minimize(w[2] * 0, w[2], adam), fg::minimize(w[3] * 0, w[3], fg::Adam{.lr = 0.1, .weight_decay = 0.1}),
          fg::minimize(w[4] * 0, w[4], fg::Adam{.lr = 0.1, .weight_decay = 0.1, .decoupled_weight_decay = true}),
          fg::minimize(w[5] * w[5], w[5], fg::Adam{.lr = 0.1, .beta1 = 0, .beta2 = 0})));
  const auto after_step = [&] {
    step();
    return Reals{w[0].item(), w[1].item(), w[2].item(), w[3].item(), w[4].item(), w[5].item()};
  };
  expect_close(after_step(), {0.9, 0.95, 1, 0.9, 0.99, 0.9});
  expect_close(after_step(), {0.8004122, 0.9, 1, 0.8004123, 0.9801, 0.8});
  expect_close({after_step()[0], after_step()[0]}, {0.7015863, 0.6039391});
}

TEST_CASE("every read in a step sees the old state") {
  const Pair pair{{2}, {3}};
  const Step step(each_backend(),
                  fg::graph_of(fg::minimize(fg::square(pair.a * pair.b - 1), pair, fg::SGD{.lr = 0.01})));
  expect_close({step()[0][0], pair.a.item(), pair.b.item()}, {25, 1.7, 2.8});
  expect_close({step()[0][0], pair.a.item(), pair.b.item()}, {14.1376, 1.48944, 2.67216});
}

TEST_CASE("an update may read its own target at other positions") {
  constexpr std::size_t n = 1024;
  const fg::Parameter<Shape<2, 2>> small{1, 2, 3, 4};
  const fg::Parameter<Shape<n, n>> large(fg::init::uniform(-1, 1));
  const auto descend = [](const auto& w) {
    return fg::minimize(0.5 * fg::sum(w * fg::transpose(w)), w, fg::SGD{.lr = 0.5});
  };
  const Step step(each_backend(), fg::graph_of(descend(small).updates(), descend(large).updates()));
  for (int round = 0; round < 3; ++round) {
    const Reals old = values_of(large);
    Reals want = old;
    for (std::size_t i = 0; i < n * n; ++i) want[i] -= 0.5 * old[(i % n * n) + (i / n)];
    step();
    expect_close(values_of(large), want);
    if (round == 0) CHECK(values_of(small) == Reals{0.5, 0.5, 2, 2});
  }
}

TEST_CASE("a tied parameter gets one update with the whole gradient") {
  const Weight w{2};
  const Weight v{2};
  const Pair plain{fg::tie(w), fg::tie(w)};
  const Pair adaptive{fg::tie(v), fg::tie(v)};
  Step(each_backend(), fg::graph_of(fg::minimize(plain.a * (3 * plain.b), plain, fg::SGD{.lr = 0.1}),
                                    fg::minimize(adaptive.a * (3 * adaptive.b), adaptive, fg::Adam{.lr = 0.1})))();
  expect_close({w.item(), v.item()}, {0.8, 1.9});
}

TEST_CASE("the learning rate changes between steps with nothing rebuilt") {
  const Weight w{1};
  const auto training = fg::minimize(w * w, w, fg::SGD{.momentum = 0.9});
  const Step step(each_backend(), fg::graph_of(training));
  const std::int64_t builds = support::device().usage().builds;
  Reals path;
  for (const double rate : {0.1, 0.01, 0.0}) {
    training.set_learning_rate(rate);
    step();
    path.push_back(w.item());
  }
  expect_close(path, {0.8, 0.766, 0.766});
  CHECK(support::device().usage().builds == builds);
}

TEST_CASE("users' optimizers get one counter for all parameters, and state for each") {
  const Pair pair{{5}, {-5}};
  const auto training = fg::minimize(fg::square(pair.a - pair.b), pair, SignDescent{});
  CHECK(training.updates().size() == 3);
  const Weight w{2};
  const Step step(each_backend(), fg::graph_of(training, fg::minimize(w * w, w, Adagrad{.lr = 0.5})));
  step();
  step();
  expect_close({pair.a.item(), pair.b.item(), w.item()}, {3.5, -3.5, 1.2});
}

TEST_CASE("minimize leaves out what the loss does not reach, and refuses what makes no sense") {
  const Pair pair;
  const Pair other;
  CHECK(fg::minimize(pair.b * 2, pair, fg::SGD{}).parameters().size() == 1);
  expect_error(ErrorCode::not_differentiable, {"none of the model's 2"},
               [&] { fg::minimize(pair.a, other, fg::SGD{}); });
  expect_error(ErrorCode::invalid_option, {"lr is -1"}, [&] { fg::minimize(pair.a, pair, fg::SGD{.lr = -1}); });
  expect_error(ErrorCode::invalid_option, {"beta2 is 1"}, [&] { fg::minimize(pair.a, pair, fg::Adam{.beta2 = 1}); });
  expect_error(ErrorCode::type_mismatch, {"a is float32", "float64"},
               [&] { fg::minimize(fg::cast<double>(pair.a), pair, fg::SGD{}); });
}
