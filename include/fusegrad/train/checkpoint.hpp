// Checkpoints: all the state of a run in one safetensors file. docs/checkpoints.md has the format. This header needs
// nlohmann-json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/states.hpp>
#include <fusegrad/train/fit.hpp>
#include <fusegrad/train/weights.hpp>
#include <map>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Where a loop of your own had got to.
struct Bookmark {
  std::int64_t step = 0;
  std::map<std::string, std::string, std::less<>> notes{};  ///< Any UTF-8 text.
};

/// Waits for the steps so far, and replaces the file atomically.
FUSEGRAD_FUNC void save_checkpoint(const std::filesystem::path& path, const States& states,
                                   const Bookmark& bookmark = {}, const SaveOptions& options = {});
/// The file must hold just this state, in the same shapes and types. Otherwise it throws, and changes nothing.
FUSEGRAD_FUNC Bookmark load_checkpoint(const std::filesystem::path& path, const States& states);

struct CheckpointOptions {
  bool resume = true;              ///< If the file is there. Off, it is replaced by the first save.
  double every_seconds = 60;       ///< Between saves, which also come in the middle of an epoch, and at the end.
  bool only_on_interrupt = false;  ///< No other saves.
  States also{};                   ///< Beside the state of the steps that `fit` runs, such as a callback's.
  /// Goes on from the file even if its run had other data, another program, other batches or another learning rate.
  bool allow_changes = false;
  bool allow_nan = false;  ///< As for `SaveOptions`.
};

/// For `FitOptions::checkpoint`.
[[nodiscard]] FUSEGRAD_FUNC Checkpointer checkpoint_file(const std::filesystem::path& path,
                                                         const CheckpointOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/checkpoint-inl.hpp>
#endif
