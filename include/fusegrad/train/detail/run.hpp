// How far a call of `fit` has come: with the step's state, all that it needs to go on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/train/history.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The scores of a pass so far.
struct Tally {
  std::vector<double> sums;      ///< Each step weighs as much as it has rows.
  std::int64_t rows = 0;         ///< That the pass has been through.
  std::int64_t summed_rows = 0;  ///< Those of them that are in the sums.

  [[nodiscard]] std::vector<double> means() const {
    std::vector<double> means = sums;
    for (double& mean : means) mean /= static_cast<double>(summed_rows);
    return means;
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

struct Run {
  Batching batching{};
  std::size_t validation_scores = 0;
  History history{};
  Tally tally{};       ///< Of the epoch that is under way.
  double seconds = 0;  ///< Likewise.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
