#pragma once

#include <algorithm>
#include <chrono>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/train/detail/batches.hpp>
#include <fusegrad/train/detail/progress.hpp>
#include <fusegrad/train/detail/scoreboard.hpp>
#include <fusegrad/train/fit.hpp>
#include <iostream>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// `caller` opens the message.
inline void require_runnable(std::string_view caller, const Executable& step, const Dataset& data,
                             const FitOptions& options) {
  const auto require = [&](bool holds, ErrorCode code, std::string_view why) {
    if (!holds) throw Error(code, fmt::format("{}: {}", caller, why));
  };
  require(options.epochs >= 0, ErrorCode::invalid_option,
          fmt::format("epochs is {}, and must not be negative", options.epochs));
  require(options.batch >= 1, ErrorCode::invalid_option,
          fmt::format("batch is {}, and must be at least 1", options.batch));
  require(data.rows() > 0, ErrorCode::shape_mismatch, "the data have no rows");
  require(data.device() == step.device(), ErrorCode::bad_binding, "the data live in another context than the step");
  require(!step.inputs().empty(), ErrorCode::bad_binding, "the step has no inputs to give the data to");
  require(std::ranges::any_of(step.outputs(), is_score), ErrorCode::reduction_failed,
          "none of the step's results is a real scalar, such as a mean loss");
}

/// Adds the scores of each epoch to `history`.
inline void run_epochs(const Executable& step, const Dataset& data, const FitOptions& options,
                       std::vector<Scores>& history) {
  const std::int64_t batch = std::min(options.batch, data.rows());
  Batches& batches = data.batches(step.inputs(), batch);
  step.prepare(batch);
  Scoreboard scoreboard(step);
  Progress progress(std::cout, stdout_is_terminal(), options.epochs, data.rows());

  for (std::int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    const auto seconds = [start = std::chrono::steady_clock::now()] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    std::int64_t shown = 0;
    const auto show = [&] {
      if (!options.verbose || std::exchange(shown, scoreboard.counted()) == scoreboard.counted()) return;
      progress.show({epoch, shown, scoreboard.means().front(), seconds()});
    };
    const std::uint64_t key = mix(mix(options.seed, 0), static_cast<std::uint64_t>(epoch));
    scoreboard.reset();
    batches.for_each(options.shuffle ? std::optional(key) : std::nullopt,
                     [&](std::span<const Binding> bindings, std::int64_t rows) {
                       step.run(bindings, scoreboard.next(rows));
                       show();
                     });
    scoreboard.settle();
    history.push_back({scoreboard.means(), seconds()});
    show();
  }
}

inline std::vector<Scores> run(std::string_view caller, const Executable& step, const Dataset& data,
                               const FitOptions& options) {
  require_runnable(caller, step, data, options);
  std::vector<Scores> history;
  within([&] { return fmt::format("{}: a step of epoch {} failed", caller, history.size() + 1); },
         [&] { run_epochs(step, data, options, history); });
  return history;
}

}  // namespace detail

FUSEGRAD_FUNC std::vector<Scores> fit(const Executable& step, const Dataset& data, const FitOptions& options) {
  return detail::run("fit", step, data, options);
}

FUSEGRAD_FUNC Scores evaluate(const Executable& step, const Dataset& data, const EvaluateOptions& options) {
  return detail::run("evaluate", step, data, {.batch = options.batch, .shuffle = false, .verbose = false}).front();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
