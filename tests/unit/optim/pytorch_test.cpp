// Ten steps of every optimizer, against the weights that make_expected.py wrote.
#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <support/backends.hpp>

namespace {

template <fg::Real T>
struct Weights {
  BOOST_HANA_DEFINE_STRUCT(Weights, (fg::Parameter<Shape<2, 3>, T>, w), (fg::Parameter<Shape<3>, T>, b));
};

std::map<std::string, Reals> expected_weights() {
  std::ifstream file(std::filesystem::path(__FILE__).replace_filename("expected.txt"));
  std::map<std::string, Reals> cases;
  for (std::string name; file >> name;) {
    for (double& weight : cases[name] = Reals(9)) file >> weight;
  }
  return cases;
}

/// All cases are one step, so that there is one program to build.
template <fg::Real T>
struct Race {
  fg::State<Shape<>, T> call;
  fg::ir::Graph graph = fg::graph_of(call.next(call + 1));
  std::list<std::pair<std::string, Weights<T>>> models;

  Weights<T>& model(const std::string& name) {
    Weights<T>& weights = models.emplace_back(name, Weights<T>()).second;
    weights.w.set(std::array{0.5, -1.0, 2.0, 1.5, 0.25, -0.75});
    weights.b.set(std::array{0.3, -0.6, 0.9});
    return weights;
  }
  void add(const Weights<T>& weights, const auto& optimizer, const fg::MinimizeOptions<T>& options = {}) {
    const auto loss = fg::sum(fg::sin(weights.w * weights.b + call)) + fg::sum(weights.w * weights.w) / 4;
    const fg::TrainingStep<T> step = fg::minimize(loss, weights, optimizer, options);
    graph.updates.insert(graph.updates.end(), step.updates().begin(), step.updates().end());
  }
};

}  // namespace

TEST_CASE_TEMPLATE("ten steps of each optimizer agree with PyTorch", T, float, double) {
  const support::Backend backend = support::each_backend();
  namespace schedule = fg::schedule;
  Race<T> race;
  const fg::SGD sgd{.lr = 0.1};
  race.add(race.model("sgd"), fg::SGD{.lr = 0.1, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.1});
  race.add(race.model("nesterov"), fg::SGD{.lr = 0.05, .momentum = 0.8, .nesterov = true});
  race.add(race.model("adagrad"), fg::Adagrad{.lr = 0.1, .lr_decay = 0.2, .weight_decay = 0.1});
  race.add(race.model("adadelta"), fg::Adadelta{.weight_decay = 0.1});
  race.add(race.model("rmsprop"), fg::RMSprop{});
  race.add(race.model("rmsprop_centered"), fg::RMSprop{.weight_decay = 0.1, .momentum = 0.5, .centered = true});
  race.add(race.model("adam"), fg::Adam{.lr = 0.1, .weight_decay = 0.1});
  race.add(race.model("adamw"), fg::AdamW{.lr = 0.1});
  race.add(race.model("adamax"), fg::Adamax{.lr = 0.1, .weight_decay = 0.1});
  race.add(race.model("lion"), fg::Lion{.lr = 0.05, .weight_decay = 0.2});
  race.add(race.model("adafactor"), fg::Adafactor{.lr = 0.4, .weight_decay = 0.1});
  race.add(race.model("clip_value"), sgd, {.clip_value = 0.5});
  race.add(race.model("clip_norm"), sgd, {.clip_norm = 2});
  race.add(race.model("step"), sgd, {.schedule = schedule::step(3, 0.5)});
  race.add(race.model("warm_cosine"), sgd, {.schedule = schedule::warm_up(3, schedule::cosine(5, 0.1))});
  race.add(race.model("accumulate"), fg::Adam{.lr = 0.1},
           {.accumulate = 3, .clip_norm = 1, .schedule = schedule::step(1, 0.5)});
  const Weights<T>& grouped = race.model("groups");
  race.add(grouped, fg::with_group(fg::Adam{.lr = 0.1}, grouped.b, fg::Adam{.lr = 0.02, .weight_decay = 0.5}),
           {.schedule = schedule::warm_up(4)});

  const support::Step step(backend, race.graph);
  for (int call = 0; call < 10; ++call) step();
  const std::map<std::string, Reals> expected = expected_weights();
  REQUIRE(expected.size() == race.models.size());
  for (const auto& entry : race.models) {
    INFO(entry.first);
    Reals got = values_of(entry.second.w);
    std::ranges::copy(values_of(entry.second.b), std::back_inserter(got));
    expect_close(got, expected.at(entry.first),
                 std::same_as<T, float> ? support::Tolerance{} : support::Tolerance{1e-11, 1e-12});
  }
}

TEST_CASE("groups are chosen by path too, nest, and follow a new learning rate") {
  const Weights<float> weights;
  const auto is_b = [](const std::string& path) { return path == "b"; };
  const auto optimizer =
      fg::with_group(fg::with_group(fg::Lion{.lr = 1}, is_b, fg::SGD{.lr = 2}), weights.w, fg::SGD{.lr = 4});
  weights.w.set({0, 0, 0, 0, 0, 0});
  weights.b.set({0, 0, 0});
  const auto training = fg::minimize(fg::sum(weights.w) + fg::sum(weights.b), weights, optimizer);
  training.set_learning_rate(0.25);
  support::Step({}, fg::graph_of(training))();
  expect_close(values_of(weights.w), Reals(6, -1), exact);
  expect_close(values_of(weights.b), Reals(3, -0.5), exact);
}

TEST_CASE("options that make no sense are refused by name") {
  const Weights<float> weights;
  const auto refused = [&](std::string_view word, const auto& optimizer,
                           const fg::MinimizeOptions<float>& options = {}) {
    expect_error(fg::ErrorCode::invalid_option, {word},
                 [&] { fg::minimize(fg::sum(weights.w), weights, optimizer, options); });
  };
  refused("nesterov", fg::SGD{.nesterov = true});
  refused("accumulate", fg::SGD{}, {.accumulate = 0});
  refused("clip_norm", fg::SGD{}, {.clip_norm = -1});
  refused("group", fg::with_group(fg::SGD{}, weights.b, fg::SGD{}));
  expect_error(fg::ErrorCode::invalid_option, {"cosine"}, [] { fg::schedule::cosine(0); });
}
