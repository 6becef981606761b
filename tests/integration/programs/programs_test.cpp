// Whole programs of kinds that the examples lack, as a user would write them.
#include <cmath>
#include <random>
#include <support/backends.hpp>

namespace {

namespace nn = fg::nn;
using support::device;

struct Autoencoder {
  BOOST_HANA_DEFINE_STRUCT(Autoencoder, (nn::Linear<8, 2>, encoder), (nn::Linear<1, 8>, decoder),
                           (fg::Generator, noise));
};

struct Factors {
  BOOST_HANA_DEFINE_STRUCT(Factors, (nn::Embedding<50, 4>, users), (nn::Embedding<40, 4>, items));
};

}  // namespace

TEST_CASE("a linear variational autoencoder reaches the likelihood of its data") {
  // One hidden cause in eight coordinates, each with noise of variance 1: the covariance has the eigenvalues 9 and 1.
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> points;
  for (int row = 0; row < 8192; ++row) {
    const float cause = normal(random);
    for (int i = 0; i < 8; ++i) points.push_back(cause + normal(random));
  }
  fg::Dataset data(device());
  expect_error(fg::ErrorCode::shape_mismatch, {"\"x\"", "rows of [7]"}, [&] { data.add("x", points, {7}); });
  data.add("x", points, {8});

  const fg::Input<"x", Shape<fg::dyn, 8>> x;
  const Autoencoder net;
  const auto [mean, log_variance] = fg::split<1, 1>(net.encoder(x));
  const auto z = mean + (fg::exp(0.5 * log_variance) * fg::random_normal<Shape<fg::dyn, 1>>(net.noise));
  const auto misfit = fg::sum<1>(fg::square(net.decoder(z) - x));
  const auto divergence = fg::squeeze<1>(fg::square(mean) + fg::exp(log_variance) - 1 - log_variance);
  const auto step = fg::compile(device(), fg::minimize(0.5 * fg::mean(misfit + divergence), net, fg::Adam{.lr = 0.01}));
  const fg::History history = fg::fit(step, data, {.epochs = 20, .verbosity = fg::Verbosity::silent});
  CHECK(std::abs(history.series("loss").back() - (0.5 * (8 + std::log(9)))) < 0.1);
}

TEST_CASE("embeddings fill in a matrix of low rank" * doctest::test_suite("optimized")) {
  std::vector<int> users;
  std::vector<int> items;
  std::vector<float> ratings;
  for (int at = 0; at < 50 * 40; ++at) {
    users.push_back(at / 40);
    items.push_back(at % 40);
    ratings.push_back(std::sin(static_cast<float>(users.back() + (2 * items.back()))));
  }
  const auto [known, hidden] =
      fg::Dataset(device()).add("user", users).add("item", items).add("rating", ratings).split(0.3);

  const fg::Input<"user", Shape<fg::dyn>, int> user;
  const fg::Input<"item", Shape<fg::dyn>, int> item;
  const fg::Input<"rating", Shape<fg::dyn>> rating;
  const Factors model;
  fg::initialize(model, fg::init::normal(0, 0.1));
  const auto loss = fg::mse(fg::sum<1>(model.users(user) * model.items(item)), rating);
  fg::fit(fg::compile(device(), fg::minimize(loss, model, fg::Adam{.lr = 0.02})), known,
          {.epochs = 40, .verbosity = fg::Verbosity::silent});
  CHECK(fg::evaluate(fg::compile(device(), loss), hidden).loss() < 1e-3);
}

TEST_CASE("Newton's method fits a curve to the last digits of a double") {
  std::vector<double> times;
  std::vector<double> heights;
  for (int i = 0; i < 1000; ++i) {
    times.push_back(i / 200.0);
    heights.push_back((2 * std::exp(-0.7 * times.back())) + 0.5);
  }
  const fg::Input<"t", Shape<fg::dyn>, double> t;
  const fg::Input<"y", Shape<fg::dyn>, double> y;
  const fg::Parameter<Shape<3>, double> p{1.8, 0.6, 0.4};
  const auto loss = fg::mse((fg::select<0, 0>(p) * fg::exp(-fg::select<0, 1>(p) * t)) + fg::select<0, 2>(p), y);
  const auto damped = fg::hessian(loss, p) + (loss * fg::eye<3, double>());
  const auto newton = fg::compile(device(), p.next(p - fg::solve(damped, fg::grad(loss, p))));
  for (int i = 0; i < 12; ++i) newton(t.bind(times), y.bind(heights));
  const Reals truth{2, 0.7, 0.5};
  for (std::size_t i = 0; i < truth.size(); ++i) CHECK(std::abs(p.to_vector()[i] - truth[i]) < 1e-13);
}
