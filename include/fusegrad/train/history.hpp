// What `fit` has seen, and its forms as files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/plot.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {
inline constexpr std::string_view validation_prefix = "val_";
}  // namespace detail

/// The outcome of one pass over the data.
struct Scores {
  /// For each of the step's results that is a real scalar, its value for all the rows of the pass.
  std::vector<double> means;
  double seconds = 0;

  /// The first of them.
  [[nodiscard]] double loss() const { return means.at(0); }
};

struct Epoch {
  Scores training;
  Scores validation{};  ///< Has no means in a run without validation.

  /// What the rules for stopping look at: the validation scores, if there are any.
  [[nodiscard]] const Scores& judged() const { return validation.means.empty() ? training : validation; }
};

/// Why `fit` returned: the option that was met, or a signal.
enum class Ending : std::uint8_t { epochs, steps, loss, accuracy, patience, when, interrupted };

struct History {
  std::vector<std::string> names;  ///< Of the means: "loss", and then the metrics.
  std::vector<Epoch> epochs;       ///< Those that are complete.
  std::int64_t steps = 0;
  Ending ending = Ending::epochs;
  /// On several ranks: how long, in this call, the device had finished its gradients and waited for their sums.
  double waiting_seconds = 0;

  /// A score of each epoch: "loss", "accuracy", or "val_loss" and so on for validation. Throws if there is no such.
  [[nodiscard]] FUSEGRAD_FUNC std::vector<double> series(std::string_view name) const;
  /// The place in `epochs` of the last one whose judged loss fell by more than `margin` below the best before it.
  [[nodiscard]] FUSEGRAD_FUNC std::size_t best(double margin = 0) const;
};

/// A row for each epoch, with its number, every series and the seconds. Both files are replaced atomically.
FUSEGRAD_FUNC void write_csv(const std::filesystem::path& path, const History& history);
/// A chart for each score, with its training and validation curves.
FUSEGRAD_FUNC void write_svg(const std::filesystem::path& path, const History& history,
                             const PlotOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/history-inl.hpp>
#endif
