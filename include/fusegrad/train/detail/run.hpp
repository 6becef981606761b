// How far a call of `fit` has come: with the step's state, all that it needs to go on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/plan/traits.hpp>
#include <fusegrad/train/history.hpp>
#include <memory>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The scores of a pass so far.
struct Tally {
  std::vector<plan::Pooling> poolings;
  std::vector<double> sums = std::vector<double>(poolings.size());
  std::vector<double> divisors = sums;  ///< Those of ratios, and otherwise the rows that are in the sums.
  std::int64_t rows = 0;                ///< That the pass has been through.

  [[nodiscard]] std::vector<double> values() const {
    std::vector<double> values = sums;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] /= poolings[i] == plan::Pooling::sum ? 1 : divisors[i];
    return values;
  }
};

/// What decides the batches of an epoch, beside its number.
struct Batching {
  std::int64_t rows = 0;
  std::int64_t batch = 0;
  std::uint64_t seed = 0;
  bool shuffle = false;

  friend bool operator==(const Batching&, const Batching&) = default;
};

/// What tells one run from another whose state has the same names and shapes.
struct Identity {
  std::uint64_t program = 0;
  std::uint64_t data = 0;
  std::uint64_t validation_program = 0;
  std::uint64_t validation_data = 0;
};

struct Run {
  Batching batching{};
  std::size_t validation_scores = 0;
  Identity identity{};  ///< Known only to a run that has a checkpoint or several ranks.
  std::vector<std::shared_ptr<Cell>> learning_rates{};
  std::vector<double> first_rates{};  ///< What those held when the run began.
  History history{};
  Tally tally{};       ///< Of the epoch that is under way.
  double seconds = 0;  ///< Likewise.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
