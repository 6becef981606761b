// A tuning as a text file: the line "fusegrad tuning 1", then a line of five words for each choice.
#pragma once

#include <filesystem>
#include <fusegrad/plan/tuning.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

FUSEGRAD_FUNC void write_tuning(const std::filesystem::path& path, const Tuning& tuning);
[[nodiscard]] FUSEGRAD_FUNC Tuning read_tuning(const std::filesystem::path& path);

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/tuning-inl.hpp>
#endif
