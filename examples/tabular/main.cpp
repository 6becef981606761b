// tabular FILE --target COLUMN
// Trains an ensemble on a table, and scores each member and each way to combine them on rows that none has seen.
#include <cmath>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "problem.hpp"

namespace fg = fusegrad;

namespace {

using Tensor = fg::AnyTensor<float>;
using Scalar = fg::Tensor<fg::Shape<>>;
using fg::dim;

constexpr int member_count = 3;
constexpr std::int64_t batch = 64;

struct Member {
  fg::nn::Linear<dim<"features">, dim<"width">> hidden;
  fg::nn::Dropout dropout;
  fg::nn::Linear<dim<"width">, dim<"outputs">> out;

  Tensor operator()(const Tensor& x) const { return out(dropout(fg::relu(hidden(x)))); }
};

struct Combiners {
  fg::nn::Blending<member_count> blending;
  fg::nn::Stacking<member_count, fg::nn::Linear<dim<"joined">, dim<"outputs">>> stacking;
};

/// All that differs between classification and regression.
struct Task {
  const Problem& problem;
  bool classifies = problem.classes > 0;
  fg::Input<"target", fg::Shape<fg::dyn>, int> label{};
  fg::Input<"target", fg::Shape<fg::dyn, 1>> number{};

  /// From what a network puts out to probabilities or a number, and back.
  [[nodiscard]] Tensor prediction(const Tensor& raw) const { return classifies ? Tensor(fg::softmax<1>(raw)) : raw; }
  [[nodiscard]] Tensor raw(const Tensor& guess) const { return classifies ? Tensor(fg::log(guess + 1e-12F)) : guess; }

  [[nodiscard]] Scalar loss(const Tensor& raw) const {
    return classifies ? Scalar(fg::cross_entropy(raw, label)) : Scalar(fg::mse(raw, number));
  }
  [[nodiscard]] Scalar score(const Tensor& guess) const {
    return classifies ? fg::accuracy(guess, label) : loss(guess);
  }

  [[nodiscard]] std::string text(double mean_score) const {
    std::ostringstream out;
    if (classifies) {
      out << std::fixed << std::setprecision(1) << 100 * mean_score << '%';
    } else {
      out << std::setprecision(4) << std::sqrt(mean_score) * problem.unit;
    }
    return out.str();
  }
};

void train(const fg::Executable& step, const fg::Dataset& data, std::int64_t steps) {
  fg::fit(step, data, {.epochs = steps, .batch = batch, .verbosity = fg::Verbosity::silent, .stop = {.steps = steps}});
}

}  // namespace

BOOST_HANA_ADAPT_STRUCT(Member, hidden, dropout, out);
BOOST_HANA_ADAPT_STRUCT(Combiners, blending, stacking);

int main(int argc, char** argv) try {
  const Options options = parse_options(argc, argv);
  const Problem problem = read_problem(options);
  const fg::Device device = fg::Device::best();
  const auto data = fg::Dataset(device).add("x", problem.features).add("target", problem.target);
  const auto [training, validation] = data.split(options.validation, {.seed = options.seed});
  const auto [for_members, for_combiners] = training.split(0.25);

  const Task task{problem};
  const std::int64_t features = problem.features.type.shape[1].factor();
  const std::int64_t outputs = std::max<std::int64_t>(problem.classes, 1);
  const fg::Input<"x", fg::Shape<fg::dyn, dim<"features">>> x{dim<"features"> = features};

  // The members share one step, and nothing else: the gradient of a sum of losses is each one's own.
  std::vector<Member> members;
  std::vector<std::pair<std::string, Tensor>> guesses;
  std::vector<Tensor> predictions;
  Scalar losses = fg::full<fg::Shape<>>(0);
  for (const auto& [width, dropout] :
       std::array<std::pair<int, double>, member_count>{{{32, 0.1}, {128, 0.3}, {512, 0.5}}}) {
    const fg::Sizes sizes{dim<"features"> = features, dim<"width"> = width, dim<"outputs"> = outputs};
    const Member& member = members.emplace_back(Member{sizes, fg::nn::Dropout(dropout), sizes});
    losses = losses + task.loss(member(x));
    predictions.push_back(task.prediction(fg::evaluating(member)(x)));
    guesses.emplace_back("member of width " + std::to_string(width), predictions.back());
  }
  fg::reseed(members, options.seed);
  const auto learn = fg::compile(device, {.batch = batch},
                                 fg::minimize(losses, members, fg::AdamW{.lr = 3e-3, .weight_decay = 0.1},
                                              {.schedule = fg::schedule::cosine(options.steps)}));

  const fg::Ensemble ensemble(predictions);
  const Combiners combiners{{}, {fg::Sizes{dim<"joined"> = member_count * outputs, dim<"outputs"> = outputs}}};
  const Tensor blended = combiners.blending(ensemble);
  const Tensor stacked = combiners.stacking(ensemble.frozen());
  const auto combine =
      fg::compile(device, {.batch = batch},
                  fg::minimize(task.loss(task.raw(blended)) + task.loss(stacked), combiners, fg::Adam{.lr = 0.01}));

  // How far to trust a member shows only on rows that are new to it. Afterwards the members get those too.
  train(learn, for_members, options.steps / 2);
  train(combine, for_combiners, options.steps / 2);
  train(learn, training, options.steps / 2);

  guesses.insert(guesses.end(),
                 {{"median", ensemble.median()}, {"maximum", ensemble.max()}, {"minimum", ensemble.min()}});
  if (task.classifies) {
    guesses.insert(guesses.end(),
                   {{"geometric mean", ensemble.geometric_mean()}, {"majority vote", ensemble.majority_class()}});
  }
  guesses.insert(guesses.end(),
                 {{"blending", blended}, {"stacking", task.prediction(stacked)}, {"average", ensemble.average()}});
  fg::ir::Graph scores;
  for (const auto& [name, guess] : guesses) scores.outputs.push_back(task.score(guess).value());
  const std::vector<double> means = fg::evaluate(fg::AnyProgram(device, scores), validation).means;

  std::cout << "on " << validation.rows() << " validation rows:\n";
  for (std::size_t i = 0; i < means.size(); ++i) {
    std::cout << "  " << std::left << std::setw(22) << guesses[i].first << task.text(means[i]) << '\n';
  }
  // That of the average: picking the best by these very rows would flatter it.
  std::cout << (task.classifies ? "validation accuracy: " : "validation error (RMSE): ") << task.text(means.back())
            << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
