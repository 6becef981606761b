#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/train/detail/facts.hpp>
#include <fusegrad/train/detail/pass.hpp>
#include <fusegrad/train/detail/progress.hpp>
#include <fusegrad/train/fit.hpp>
#include <iostream>
#include <limits>
#include <optional>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// Checks the options, and names the scores.
inline Run new_run(const Executable& step, const Dataset& data, const FitOptions& options) {
  const auto require = [](bool holds, std::string_view why) {
    if (!holds) throw Error(ErrorCode::invalid_option, fmt::format("fit: {}", why));
  };
  const auto at_least = [&]<class T>(std::string_view name, T value, std::type_identity_t<T> least) {
    require(value >= least, fmt::format("{} is {}, and must be at least {}", name, value, least));
  };
  at_least("epochs", options.epochs, 0);
  at_least("stop.steps", options.stop.steps.value_or(0), 0);
  at_least("stop.patience", options.stop.patience.value_or(1), 1);
  at_least("stop.margin", options.stop.margin, 0);
  at_least("bucket_bytes", options.bucket_bytes, 1);
  require_scorable("fit", step, data, options.batch);

  Run run{.batching = {data.rows(), std::min(options.batch, data.rows()), options.seed, options.shuffle},
          .tally = empty_tally(step)};
  if (const std::optional<Validation>& validation = options.validation) {
    require_scorable("fit, validation", validation->step, validation->data, options.batch);
    require_evaluation_mode("fit, validation", validation->step, validation->sample_dropout);
    require(validation->step.device().communicator() == step.device().communicator(),
            "either both the step and that of validation run on mpi::device(), or neither");
    run.validation_scores = score_count(validation->step);
  }

  const std::size_t scores = std::max(score_count(step), run.validation_scores);
  require(options.metrics.size() < scores,
          fmt::format("there are {} metrics, and the steps return {} real scalars after their loss",
                      options.metrics.size(), scores - 1));
  std::vector<std::string>& names = run.history.names = {"loss"};
  names.insert(names.end(), options.metrics.begin(), options.metrics.end());
  while (names.size() < scores) names.push_back(fmt::format("metric{}", names.size()));
  require(std::set(names.begin(), names.end()).size() == scores,
          fmt::format("the scores need names that differ: {}", fmt::join(names, ", ")));

  for (const std::size_t state : step.traits().learning_rates) run.learning_rates.push_back(step.cells()[state]);

  if (const std::optional<double> goal = options.stop.accuracy) {
    require(*goal >= 0 && *goal <= 1, fmt::format("stop.accuracy is {}, and must be a share from 0 to 1", *goal));
    const std::span judged(names.data(), options.validation ? run.validation_scores : score_count(step));
    require(std::ranges::count(judged, accuracy_name) != 0,
            "stop.accuracy needs a step that returns the accuracy, and .metrics = {\"accuracy\"}");
  }
  return run;
}

/// Which rule the epochs so far meet, if any. It looks at the history alone, so a resumed run stops where it would
/// have.
inline std::optional<Ending> goal_met(const History& history, const StopOptions& stop) {
  if (history.epochs.empty()) return std::nullopt;
  const Scores& last = history.epochs.back().judged();
  const auto accuracy = std::ranges::find(history.names, accuracy_name) - history.names.begin();
  if (stop.loss && last.loss() <= *stop.loss) return Ending::loss;
  if (stop.accuracy && last.means.at(static_cast<std::size_t>(accuracy)) >= *stop.accuracy) return Ending::accuracy;
  if (stop.patience && std::cmp_greater(history.epochs.size() - history.best(stop.margin), *stop.patience)) {
    return Ending::patience;
  }
  if (stop.when && stop.when(history)) return Ending::when;
  return std::nullopt;
}

/// Training is a series of stretches, each from one whole `Run` to the next. One ends with its epoch, or earlier to
/// save or stop, so going on after a checkpoint is the same path whether or not the process has ended in between.
class Trainer {
 public:
  Trainer(const Executable& step, const Dataset& data, const FitOptions& options)
      : options_(options),
        run_(new_run(step, data, options)),
        blank_(run_.tally),
        step_(step),
        states_(options.validation ? States(step, options.validation->step) : States(step)),
        ranks_(step.device()),
        verbosity_(ranks_.leads() ? options.verbosity : Verbosity::silent),
        resumed_(resume(step, data)),
        assigned_(states_),
        training_(in_epoch([&] { return training_pass(step, data); })),
        // To its ranks, mpirun passes for a terminal even if it writes to a file.
        progress_(std::cout,
                  verbosity_ == Verbosity::progress && ranks_.communicator() == nullptr ? terminal_width() : 0,
                  options.epochs, data.rows()) {
    if (const std::optional<Validation>& validation = options.validation) {
      validation_ = in_validation(
          [&] { return Pass::for_scoring(validation->step, validation->data, options.batch, ranks_.shard()); });
    }
    if (options.interruptible) interrupt_.emplace();
  }

  History run() && {
    const std::optional<Checkpointer>& checkpoint = options_.checkpoint;
    if (checkpoint && resumed_)
      say(fmt::format("resuming after step {} from {}", run_.history.steps, checkpoint->place));
    std::optional<Ending> ending = reason_to_end();
    while (!ending) {
      advance();
      if (run_.tally.rows == run_.batching.rows) finish_epoch();
      if (ranks_.communicator() != nullptr) ranks_.require_same(assigned_.take_facts());
      ending = reason_to_end();
      if (checkpoint &&
          (ending ? !checkpoint->only_on_interrupt || ending == Ending::interrupted : ranks_.any(is_save_due()))) {
        if (ranks_.leads()) checkpoint->save(states_, run_);
        ranks_.wait_for_all();
        since_save_ = {};
        if (ending == Ending::interrupted) say("saved a checkpoint to " + checkpoint->place);
      }
    }
    run_.history.ending = *ending;
    if (exchange_) run_.history.waiting_seconds = exchange_->waiting_seconds();
    if (ending != Ending::epochs) say(fmt::format("stopped after step {}: {}", run_.history.steps, why(*ending)));
    return std::move(run_.history);
  }

 private:
  static std::string_view why(Ending ending) {
    constexpr std::array reasons{"all epochs are done",
                                 "all steps are done",
                                 "the loss is low enough",
                                 "the accuracy is high enough",
                                 "the loss has ceased to fall",
                                 "the condition is met",
                                 "interrupted"};
    return reasons.at(static_cast<std::size_t>(ending));
  }

  /// Only rank 0 reads the checkpoint. All start from what it then has.
  bool resume(const Executable& step, const Dataset& data) {
    const std::optional<Checkpointer>& checkpoint = options_.checkpoint;
    const States all = checkpoint ? States(states_, checkpoint->also) : states_;
    if (checkpoint || ranks_.communicator() != nullptr) run_.identity = identity_of(step, data, options_.validation);
    if (ranks_.communicator() != nullptr) ranks_.require_same(facts_of(step, data, options_, all, run_.identity));
    const bool resumed = checkpoint && ranks_.leads() && checkpoint->resume(states_, run_);
    if (ranks_.communicator() != nullptr) {
      ranks_.share(all);
      ranks_.share(run_);
    }
    return resumed;
  }

  Pass training_pass(const Executable& step, const Dataset& data) {
    const std::int64_t batch = run_.batching.batch;
    if (ranks_.communicator() == nullptr || step.phases().empty()) return {step, data, batch, Shard{}, true};
    return {step, data, batch, exchange_.emplace(step, batch, options_.bucket_bytes)};
  }

  [[nodiscard]] std::int64_t epoch() const { return std::ssize(run_.history.epochs) + 1; }

  template <std::invocable Action>
  [[nodiscard]] std::invoke_result_t<Action> in_epoch(const Action& action) const {
    return within([&] { return fmt::format("fit: a step of epoch {} failed", epoch()); }, action);
  }
  template <std::invocable Action>
  [[nodiscard]] std::invoke_result_t<Action> in_validation(const Action& action) const {
    return within([&] { return fmt::format("fit: the validation of epoch {} failed", epoch()); }, action);
  }

  [[nodiscard]] std::optional<Ending> reason_to_break_off() const {
    if (options_.stop.steps && run_.history.steps >= *options_.stop.steps) return Ending::steps;
    if (interrupt_ && interrupt_->requested()) return Ending::interrupted;
    return std::nullopt;
  }
  [[nodiscard]] std::optional<Ending> reason_to_end() const {
    if (const auto goal = run_.tally.rows == 0 ? ranks_.any(goal_met(run_.history, options_.stop)) : std::nullopt)
      return goal;
    return epoch() > options_.epochs ? Ending::epochs : ranks_.any(reason_to_break_off());
  }
  [[nodiscard]] bool is_save_due() const {
    const std::optional<Checkpointer>& checkpoint = options_.checkpoint;
    return checkpoint && !checkpoint->only_on_interrupt && since_save_.seconds() >= checkpoint->every_seconds;
  }
  [[nodiscard]] std::optional<Scoreboard::Fault> fault() const {
    return options_.stop.non_finite ? training_.scoreboard().first_fault() : std::nullopt;
  }

  void advance() {
    const auto [rows, batch, seed, shuffle] = run_.batching;
    const std::int64_t earlier_steps = run_.history.steps - (run_.tally.rows / batch);
    const auto name = [&](std::int64_t step) {
      return fmt::format("step {} (batch {} of epoch {})", step, step - earlier_steps, epoch());
    };
    const Stopwatch watch;
    std::int64_t rows_left = rows - run_.tally.rows;
    const auto visit = [&](std::int64_t size, const std::function<void()>& start_step) {
      rows_left -= size;
      if (rows_left == 0) end_rounds();
      start_step();
      ++run_.history.steps;
      if (waits_for_each_step()) wait_for_step(size);
      if (options_.on_step) options_.on_step(run_.history.steps);
      if (verbosity_ == Verbosity::progress) show_bar(run_.seconds + watch.seconds());
      return !ranks_.any(fault() || reason_to_break_off() || is_save_due());
    };
    const auto key = shuffle ? std::optional(shuffle_key(seed, epoch())) : std::nullopt;
    const Executable& step = training_.step();
    const std::int64_t earlier_calls = step.calls();
    try {
      run_.tally = in_epoch([&] { return training_.advance(key, run_.tally, visit); });
    } catch (const Error&) {
      const std::optional<Failure> failure = step.last_failure();
      if (!failure || failure->call <= std::max(earlier_calls, passed_over_)) throw;
      report(*failure, name(run_.history.steps - (step.calls() - failure->call)));
    }
    run_.seconds += watch.seconds();
    if (const auto found = fault()) {
      report({0, plan::Check::Kind::finite, std::isnan(found->loss) ? "the loss is NaN" : "the loss is infinite"},
             name(earlier_steps + (found->row / batch) + 1));
    }
  }

  /// Every rank sees the same losses and updates.
  [[noreturn]] static void report(const Failure& failure, const std::string& step) {
    if (failure.error().code() != ErrorCode::not_finite)
      throw Error(failure.error().code(), fmt::format("fit: {} failed", step), failure.error());
    throw SharedError(ErrorCode::not_finite, fmt::format("fit: {} at {}{}", failure.cause, step, nan_hint));
  }

  /// Makes the next step apply the gradients that have been accumulated, however few calls they are from.
  void end_rounds() const {
    const std::int64_t many = std::numeric_limits<std::int64_t>::max() / 2;
    for (const std::size_t state : step_.traits().accumulated_calls)
      write(*step_.cells()[state], {.kind = Fill::Kind::bytes, .bytes = HostArray::of(std::array{many}, {}).bytes});
  }

  /// Ranks must hear of a failure at the same step, and a step that has failed holds up the next until it is heard of.
  [[nodiscard]] bool waits_for_each_step() const {
    return ranks_.communicator() != nullptr ||
           (!options_.stop.non_finite &&
            std::ranges::count(training_.step().plan().checks, plan::Check::Kind::finite, &plan::Check::kind) != 0);
  }

  void wait_for_step(std::int64_t rows) try { training_.scoreboard().settle(); } catch (const Error&) {
    const std::optional<Failure> failure = training_.step().last_failure();
    if (options_.stop.non_finite || !failure || failure->call != training_.step().calls() ||
        failure->kind != plan::Check::Kind::finite)
      throw;
    passed_over_ = failure->call;
    training_.scoreboard().pass_over(rows);
  }

  void show_bar(double seconds) {
    const Tally& tally = training_.scoreboard().tally();
    if (!progress_.is_due(seconds) || tally.divisors.front() == 0) return;
    progress_.show({epoch(), tally.rows, list_scores(run_.history.names, tally.values()), seconds});
  }

  void finish_epoch() {
    Epoch done{{std::exchange(run_.tally, blank_).values(), std::exchange(run_.seconds, 0)}};
    if (validation_) done.validation = in_validation([&] { return validation_->score(); });
    if (verbosity_ != Verbosity::silent) {
      const std::vector<std::string>& names = run_.history.names;
      progress_.show(
          {epoch(), run_.batching.rows,
           list_scores(names, done.training.means) + list_scores(names, done.validation.means, validation_prefix),
           done.training.seconds});
    }
    run_.history.epochs.push_back(std::move(done));
    if (options_.on_epoch) options_.on_epoch(run_.history);
  }

  void say(std::string_view text) {
    if (verbosity_ != Verbosity::silent) progress_.say(text);
  }

  const FitOptions& options_;
  Run run_;
  Tally blank_;
  Executable step_;
  States states_;
  Ranks ranks_;
  Verbosity verbosity_;
  bool resumed_;
  AssignedState assigned_;
  std::int64_t passed_over_ = 0;  // the latest call that has failed without ending the run
  std::optional<Exchange> exchange_;
  Pass training_;
  std::optional<Pass> validation_;
  Progress progress_;
  std::optional<Interrupt> interrupt_;
  Stopwatch since_save_;
};

}  // namespace detail

FUSEGRAD_FUNC History fit(const Executable& step, const Dataset& data, const FitOptions& options) {
  detail::Communicator* const communicator = step.device().communicator();
  if (communicator == nullptr) return detail::Trainer(step, data, options).run();
  communicator->begin_work();
  try {
    History history = detail::Trainer(step, data, options).run();
    communicator->end_work();
    return history;
  } catch (const detail::SharedError&) {
    communicator->end_work();
    throw;
  } catch (const std::exception& error) {
    communicator->abort(error.what());  // the others may be waiting in a sum, where nothing else can reach them
  } catch (...) {
    communicator->abort("a callback has thrown");
  }
  detail::internal_error("the job has outlived its end");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
