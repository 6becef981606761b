// IDX, the format of MNIST and its relatives. A program that includes this header links zlib.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/host_array.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

struct IdxOptions {
  /// A file whose header announces more is refused before anything is unpacked.
  std::int64_t max_bytes = std::int64_t{4} << 30;
  /// So is one that would grow past 64 MiB and to more than so many times its size, as a gzip bomb does.
  std::int64_t max_ratio = 100;
};

/// Reads a plain or gzipped file. Signed bytes and 16-bit integers arrive as int32. Throws `bad_file`.
FUSEGRAD_FUNC HostArray read_idx(const std::filesystem::path& path, const IdxOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/idx-inl.hpp>
#endif
