// safetensors: named arrays, as PyTorch and JAX exchange weights. This header needs nlohmann-json.
#pragma once

#include <filesystem>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/host_array.hpp>
#include <map>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {

/// All text is UTF-8.
struct Safetensors {
  std::map<std::string, HostArray, std::less<>> tensors{};
  std::map<std::string, std::string, std::less<>> metadata{};

  friend bool operator==(const Safetensors&, const Safetensors&) = default;
};

/// Reads one file, or all the shards that an index such as `model.safetensors.index.json` names. Signed bytes and
/// 16-bit integers arrive as int32, and uint64 as int64. Throws `bad_file`.
FUSEGRAD_FUNC Safetensors read_safetensors(const std::filesystem::path& path);

/// Replaces the file atomically: a failure throws `bad_file`, and leaves the old one whole.
FUSEGRAD_FUNC void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/safetensors-inl.hpp>
#endif
