#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Number `index` of the SplitMix64 sequence that starts at `seed`.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + ((index + 1) * 0x9E3779B97F4A7C15U);
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

/// The same on every platform.
constexpr std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0;
  for (const char c : text) hash = mix(hash, static_cast<unsigned char>(c));
  return hash;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
