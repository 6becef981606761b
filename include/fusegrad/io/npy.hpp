// npy: one array, as NumPy saves it.
#pragma once

#include <filesystem>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/host_array.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Reads versions 1 to 3, in either byte order and in C or Fortran order. Signed bytes and 16-bit integers arrive as
/// int32, and uint64 as int64. Throws `bad_file`.
FUSEGRAD_FUNC HostArray read_npy(const std::filesystem::path& path);

/// Replaces the file atomically: a failure throws `bad_file`, and leaves the old one whole. The format has no
/// bfloat16, so that is written as float32, which holds it exactly.
FUSEGRAD_FUNC void write_npy(const std::filesystem::path& path, const HostArray& array);

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/npy-inl.hpp>
#endif
