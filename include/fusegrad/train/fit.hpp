// Runs a step over a whole data set. The step may come from `compile` or from a stub.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/train/dataset.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// The outcome of one pass over the data.
struct Scores {
  /// For each of the step's results that is a real scalar, its mean, with every batch weighted by its rows.
  std::vector<double> means;
  double seconds = 0;

  /// The first of them.
  [[nodiscard]] double loss() const { return means.at(0); }
};

struct FitOptions {
  std::int64_t epochs = 1;
  std::int64_t batch = 128;  ///< The last batch of an epoch takes the rows that are left.
  std::uint64_t seed = 0;    ///< With the epoch's number it fixes the order of the rows, on every device.
  bool shuffle = true;
  bool verbose = true;  ///< Shows progress on standard output.
};

struct EvaluateOptions {
  std::int64_t batch = 128;
};

/// Returns the scores of each epoch.
FUSEGRAD_FUNC std::vector<Scores> fit(const Executable& step, const Dataset& data, const FitOptions& options = {});

/// One silent pass in the data's own order.
FUSEGRAD_FUNC Scores evaluate(const Executable& step, const Dataset& data, const EvaluateOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/fit-inl.hpp>
#endif
