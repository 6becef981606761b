// Every rank runs these cases, and jobs.sh picks them by suite. What a rank does on `Device::best()` is its own, and
// serves as the single process to compare with.
#include <doctest/doctest.h>

#include <cmath>
#include <csignal>
#include <cstring>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/mpi.hpp>
#include <fusegrad/train/checkpoint.hpp>
#include <rank_kernels.hpp>
#include <sstream>

#include "model.hpp"

namespace ranks {
namespace {

constexpr std::int64_t rows = 50;
constexpr std::int64_t batch = 7;  // uneven for 2 and 3 ranks, and the last has one row
constexpr std::int64_t steps_an_epoch = 8;

bool is_last_rank() { return fg::mpi::rank() + 1 == fg::mpi::size(); }

template <fg::Real T = float>
std::vector<T> wave(std::int64_t count) {
  std::vector<T> values(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<T>(i * i % 101));
  return values;
}

fg::Dataset labelled(const fg::Device& device, std::int64_t count = rows, int last_label = 0) {
  std::vector<int> labels(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<int>(i * 7 / 3 % classes);
  labels.back() = last_label;
  return fg::Dataset(device)
      .add("x", fg::HostArray::of(wave(count * features), {count, features}))
      .add("label", fg::HostArray::of(labels, {count}));
}

fg::FitOptions usual() { return {.epochs = 3, .batch = batch, .verbosity = fg::Verbosity::silent, .bucket_bytes = 64}; }

struct Training {
  explicit Training(const fg::Device& device, std::uint64_t seed = 0, double slope = 1)
      : problem(slope),
        step(fg::compile(device, problem.step, fg::accuracy(problem.logits, problem.label))),
        data(labelled(device)) {
    fg::reseed(problem.net, seed);
  }

  Problem problem;
  fg::Executable step;
  fg::Dataset data;
};

/// Of all state, optimizers' and generators' too.
std::vector<double> values_of(const fg::States& states) {
  std::vector<double> all;
  for (const auto& [name, cell] : fg::detail::named_apart(states.cells())) {
    const std::vector<double> values = fg::HostArray{cell->type, fg::detail::read(*cell)}.to_vector<double>();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

void check_close(const std::vector<double>& actual, const std::vector<double>& expected, double tolerance = 2e-6) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) CHECK(std::abs(actual[i] - expected[i]) <= tolerance);
}

void check_same_everywhere(const fg::States& states) {
  for (const auto& [name, cell] : fg::detail::named_apart(states.cells())) {
    const std::vector<std::byte> own = fg::detail::read(*cell);
    std::vector<std::byte> first = own;
    MPI_Bcast(first.data(), static_cast<int>(first.size()), MPI_BYTE, 0, MPI_COMM_WORLD);
    const bool same = own == first;
    CHECK_MESSAGE(same, name);
  }
}

}  // namespace

TEST_SUITE("training") {
  TEST_CASE("ranks that start from other weights train and score as one process does") {
    const auto train = [](const Training& training) {
      const fg::Device device = training.step.device();
      fg::FitOptions options = usual();
      options.metrics = {"accuracy"};
      options.validation = {fg::compile(device, fg::cross_entropy(training.problem.logits, training.problem.label)),
                            labelled(device, 15)};
      options.stop = {.patience = 1, .margin = 10};
      return fg::fit(training.step, training.data, options);
    };
    const Training alone(fg::Device::best());
    const Training shared(fg::mpi::device(), static_cast<std::uint64_t>(fg::mpi::rank()));
    const fg::History expected = train(alone);
    const fg::History history = train(shared);

    check_close(values_of(shared.step), values_of(alone.step));
    check_same_everywhere(shared.step);
    for (const char* score : {"loss", "accuracy", "val_loss"})
      check_close(history.series(score), expected.series(score));
    CHECK(history.ending == fg::Ending::patience);
    CHECK(history.steps == 2 * steps_an_epoch);
    CHECK(history.waiting_seconds > 0);
  }

  TEST_CASE("so does a stub, with fewer rows in a batch than ranks too") {
    const RankKernels alone(fg::Device::best());
    const RankKernels shared(fg::mpi::device());
    for (const RankKernels* stub : {&alone, &shared}) {
      fg::fit(stub->train, labelled(stub->train.device()), usual());
      fg::fit(stub->train, labelled(stub->train.device(), 1), usual());
    }
    check_close(values_of(shared), values_of(alone));
    check_same_everywhere(shared);
    CHECK_THROWS_WITH(static_cast<void>(shared.score.phases()), doctest::Contains("DATA_PARALLEL"));
  }
}

TEST_SUITE("features") {
  TEST_CASE("a loop in double, with streamed rows") {
    const auto train = [](const fg::Device& device) {
      const fg::Input<"x", fg::Shape<fg::dyn>, double> x;
      const fg::Parameter<fg::Shape<>, double> gain{0.5};
      const auto last = fg::scan(x, 4, [&](const auto& state) { return fg::sin(gain * state) + x; });
      const auto step = fg::compile(device, fg::minimize(fg::mean(fg::square(last)), gain, fg::SGD{.lr = 0.05}));
      fg::fit(step, fg::Dataset(device, {.device_bytes = 0}).add("x", fg::HostArray::of(wave<double>(501), {501})),
              usual());
      return gain.item();
    };
    const double expected = train(fg::Device::best());
    CHECK(std::abs(expected - 0.5) > 0.1);
    check_close({train(fg::mpi::device())}, {expected}, 1e-13);
  }

  TEST_CASE("the shards of a short last batch get other kernels, which finish their sums at other launches") {
    const auto train = [](const fg::Device& device) {
      const Training training(device);
      fg::FitOptions options = usual();
      options.batch = 600;
      fg::fit(training.step, labelled(device, 630), options);
      return values_of(training.step);
    };
    check_close(train(fg::mpi::device()), train(fg::Device::best()));
  }

  TEST_CASE("a batch norm with per_rank pools the statistics of the shards") {
    const fg::Device device = fg::mpi::device();
    const std::int64_t ranks = fg::mpi::size();
    const fg::Input<"x", fg::Shape<fg::dyn, 1>> x;
    const fg::nn::BatchNorm<1> norm({}, {.per_rank = true});
    const auto step = fg::compile(device, fg::minimize(fg::mean(fg::square(norm(x))), norm, fg::SGD{.lr = 0.25}));

    std::vector<float> column;  // rank r gets 0 and 2 (r + 1): a mean of r + 1, and a variance of twice its square
    column.resize(static_cast<std::size_t>(ranks));
    double mean = 0;
    double variance = 0;
    for (std::int64_t r = 1; r <= ranks; ++r) {
      column.push_back(static_cast<float>(2 * r));
      mean += static_cast<double>(r) / static_cast<double>(ranks);
      variance += static_cast<double>(2 * r * r) / static_cast<double>(ranks);
    }
    const fg::Dataset data = fg::Dataset(device).add("x", fg::HostArray::of(column, {2 * ranks, 1}));
    fg::fit(step, data, {.shuffle = false, .verbosity = fg::Verbosity::silent});

    check_close({norm.running_mean.to_vector()[0], norm.running_var.to_vector()[0], norm.weight.to_vector()[0]},
                {0.1 * mean, 0.9 + (0.1 * variance), 0.5}, 1e-5);
    CHECK(norm.num_batches_tracked.item() == 1);
    CHECK(step.phases().size() == 2);
    check_same_everywhere(step);
  }

  TEST_CASE("one rank prints, and any rank can stop all") {
    const Training training(fg::mpi::device());
    fg::FitOptions options = usual();
    options.verbosity = fg::Verbosity::epochs;
    options.stop.when = [](const fg::History&) { return is_last_rank(); };
    std::stringbuf printed;
    std::streambuf* const terminal = std::cout.rdbuf(&printed);
    CHECK(fg::fit(training.step, training.data, options).steps == steps_an_epoch);
    std::cout.rdbuf(terminal);
    CHECK(printed.str().empty() == (fg::mpi::rank() != 0));

    options = usual();
    options.interruptible = true;
    options.on_step = [](std::int64_t step) {
      if (step == 3 && is_last_rank()) std::raise(SIGTERM);
    };
    const fg::History history = fg::fit(training.step, training.data, options);
    CHECK(history.ending == fg::Ending::interrupted);
    CHECK(history.steps == 3);

    training.problem.net.out.bias.set({NAN, 0, 0, 0});
    CHECK_THROWS_WITH(fg::fit(training.step, training.data, usual()), doctest::Contains("NaN at step 1 "));
  }

  TEST_CASE("ranks that disagree are refused") {
    const fg::Device device = fg::mpi::device();
    const Training same(device);
    CHECK_THROWS_WITH(fg::fit(same.step, labelled(device, is_last_rank() ? 49 : 50), usual()),
                      doctest::Contains("disagree: rank 0 has 50 training rows, and rank"));
    CHECK_THROWS_WITH(fg::fit(same.step, labelled(device, rows, is_last_rank() ? 1 : 0), usual()),
                      doctest::Contains("training data whose values"));
    fg::FitOptions meddling = usual();
    meddling.on_step = [&](std::int64_t) {
      if (is_last_rank()) same.problem.step.set_learning_rate(0);
    };
    CHECK_THROWS_WITH(fg::fit(same.step, same.data, meddling),
                      doctest::Contains("set \"learning_rate\" in a callback"));
    const fg::Executable other =
        fg::compile(device, fg::minimize(fg::mean(same.problem.logits), same.problem.net, fg::Adam{}));
    CHECK_THROWS_WITH(fg::fit(is_last_rank() ? other : same.step, same.data, usual()), doctest::Contains("has state"));
    const Training steeper(device, 0, is_last_rank() ? 2 : 1);
    CHECK_THROWS_WITH(fg::fit(steeper.step, steeper.data, usual()), doctest::Contains("operations and constants"));
  }
}

namespace {

fg::FitOptions saving_each_step() {
  fg::FitOptions options = usual();
  options.checkpoint = fg::checkpoint_file("run.safetensors", {.every_seconds = 0});
  return options;
}

}  // namespace

// Each of these is a job of its own.

TEST_CASE("killed" * doctest::test_suite("jobs")) {
  const Training training(fg::mpi::device());
  fg::FitOptions options = saving_each_step();
  options.on_step = [](std::int64_t step) {
    if (step == 12 && is_last_rank()) std::raise(SIGKILL);
  };
  fg::fit(training.step, training.data, options);
}

TEST_CASE("resumed" * doctest::test_suite("jobs")) {
  const Training alone(fg::Device::best());
  const fg::History expected = fg::fit(alone.step, alone.data, usual());
  const Training shared(fg::mpi::device(), 5);
  fg::FitOptions options = saving_each_step();
  std::vector<std::int64_t> steps;
  options.on_step = [&](std::int64_t step) { steps.push_back(step); };
  check_close(fg::fit(shared.step, shared.data, options).series("loss"), expected.series("loss"));
  CHECK(steps.at(0) == 12);
  check_close(values_of(shared.step), values_of(alone.step));
  check_same_everywhere(shared.step);
}

TEST_CASE("bad label" * doctest::test_suite("jobs")) {
  const Training training(fg::mpi::device());
  fg::FitOptions options = saving_each_step();
  options.shuffle = false;
  fg::fit(training.step, labelled(fg::mpi::device(), 9, classes), options);  // in rank 1's shard of step 2
}

TEST_CASE("saved before the bad label" * doctest::test_suite("jobs")) {
  const Training training(fg::Device::best());
  CHECK(fg::load_checkpoint("run.safetensors", training.step).step == 1);
}

TEST_CASE("deserted" * doctest::test_suite("jobs")) {
  const Training training(fg::mpi::device());
  if (!is_last_rank()) fg::fit(training.step, training.data, usual());
}

}  // namespace ranks
