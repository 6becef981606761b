// npz: named arrays, as `numpy.savez` and `numpy.savez_compressed` save them. This header needs zlib.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/host_array.hpp>
#include <map>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct NpzOptions {
  /// The arrays to read, if not all. The others may then hold anything, such as text or objects.
  std::vector<std::string> only{};
  /// Arrays that take more together are refused before any is unpacked.
  std::int64_t max_bytes = std::int64_t{4} << 30;
  /// So are those that take over 64 MiB, and more than so many times the file's size.
  std::int64_t max_ratio = 100;
};

/// Each array is read as by `read_npy`. Throws `bad_file`.
FUSEGRAD_FUNC std::map<std::string, HostArray, std::less<>> read_npz(const std::filesystem::path& path,
                                                                     const NpzOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/npz-inl.hpp>
#endif
