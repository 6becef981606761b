// A model's weights as PyTorch exchanges them: a safetensors file of its `state_dict`. They come from `weights_of` or
// from a stub's `weights()`. This header needs nlohmann-json.
#pragma once

#include <filesystem>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/states.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct SaveOptions {
  bool allow_nan = false;  ///< Off, state that holds a NaN is refused, and the file stays as it was.
};

struct LoadOptions {
  /// Off, names that only the file or only the model has are passed over. Shapes must still agree.
  bool strict = true;
  /// The model's name for each of the file's, or an empty one for a tensor that is of no use.
  std::function<std::string(const std::string&)> rename{};
  /// Whether the file holds the matrix that has this name in the model with its axes swapped.
  std::function<bool(const std::string&)> transposed{};
};

/// The names that were passed over.
struct Unmatched {
  std::vector<std::string> missing;     ///< From the file.
  std::vector<std::string> unexpected;  ///< In it.
};

/// Waits for the steps so far, and replaces the file atomically.
FUSEGRAD_FUNC void save_weights(const std::filesystem::path& path, const Weights& weights,
                                const SaveOptions& options = {});

/// Reals of another precision are converted, and one name is enough for weights that are tied. The file may also be a
/// checkpoint, whose other state is then passed over. After an error nothing has changed.
FUSEGRAD_FUNC Unmatched load_weights(const std::filesystem::path& path, const Weights& weights,
                                     const LoadOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/weights-inl.hpp>
#endif
