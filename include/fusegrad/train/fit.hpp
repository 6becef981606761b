// Trains on a whole data set. The step may come from `compile` or from a stub.
#pragma once

#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/states.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/train/dataset.hpp>
#include <fusegrad/train/detail/run.hpp>
#include <fusegrad/train/evaluate.hpp>
#include <fusegrad/train/history.hpp>
#include <fusegrad/train/interrupt.hpp>
#include <optional>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class Verbosity : std::uint8_t {
  silent,
  epochs,    ///< A line for each.
  progress,  ///< Also a moving bar on a terminal, and elsewhere a line every 30 seconds.
};

/// A step that scores the model, as for `evaluate`, and the rows to score after each epoch.
struct Validation {
  Executable step;
  Dataset data;
  bool sample_dropout = false;  ///< Accepts a step that has dropout on.
};

/// Reasons to end before the last epoch. Loss and accuracy are those of validation, if there is any.
struct StopOptions {
  std::optional<double> loss{};            ///< At this or below.
  std::optional<double> accuracy{};        ///< At this or above. It needs a metric named "accuracy".
  std::optional<std::int64_t> patience{};  ///< After so many epochs in which the loss has not fallen.
  double margin = 0;                       ///< For `patience`, a fall must be larger than this.
  std::optional<std::int64_t> steps{};     ///< After so many in all, even in the middle of an epoch.
  std::function<bool(const History&)> when{};
  /// A training loss that is NaN or infinite throws `not_finite`. Off, such batches are passed over.
  bool non_finite = true;
};

/// How `fit` keeps its progress. `checkpoint_file` in checkpoint.hpp makes one, so that only its users need JSON.
struct Checkpointer {
  std::string place;  ///< For messages.
  double every_seconds = 0;
  bool only_on_interrupt = false;
  /// Given a run that has not begun, puts it and the state to where they were saved, and says whether it did.
  std::function<bool(const States&, detail::Run&)> resume;
  std::function<void(const States&, const detail::Run&)> save;
  States also{};  ///< What else those two restore and save.
};

struct FitOptions {
  std::int64_t epochs = 1;   ///< In all: a resumed run does only those that are left.
  std::int64_t batch = 128;  ///< The last batch of an epoch takes the rows that are left.
  std::uint64_t seed = 0;    ///< With the epoch's number it fixes the order of the rows, on every device.
  bool shuffle = true;
  Verbosity verbosity = Verbosity::progress;
  /// Names for the real scalars that the step and that of validation return after their loss.
  std::vector<std::string> metrics{};
  std::optional<Validation> validation{};
  StopOptions stop{};
  /// Gets the number of steps so far, once each has been started. Reading a result or state here waits for the device.
  std::function<void(std::int64_t)> on_step{};
  std::function<void(const History&)> on_epoch{};
  std::optional<Checkpointer> checkpoint{};
  /// Holds an `Interrupt`: Ctrl-C or SIGTERM ends the run after the present step, and saves the checkpoint.
  bool interruptible = false;
  /// On several ranks, gradients are summed as soon as so many bytes of them are ready.
  std::int64_t bucket_bytes = std::int64_t{4} << 20;
};

/// On `mpi::device()` every rank must call it, and `batch` counts the rows of all.
FUSEGRAD_FUNC History fit(const Executable& step, const Dataset& data, const FitOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/fit-inl.hpp>
#endif
