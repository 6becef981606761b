// The order of an epoch: a keyed permutation of the row numbers, computed where it is needed, so that shuffling takes
// no memory, no sort and no transfer. A checkpoint resumes in the middle of it, so it must never change.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/hash.hpp>
#include <optional>
#include <string_view>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A Feistel network permutes the numbers of twice `half` bits. Applied until it lands on a row, it permutes the rows.
struct Shuffle {
  /// Without a key, rows come as they are stored.
  Shuffle(std::int64_t count, std::optional<std::uint64_t> secret) : rows(static_cast<std::uint64_t>(count)) {
    if (!secret) return;
    key = *secret;
    // Halves of fewer than four bits would make some orders of a tiny data set much likelier than others.
    half = std::max<std::uint64_t>(4, (static_cast<std::uint64_t>(std::bit_width(rows - 1)) + 1) / 2);
  }

  /// The row that comes at this place.
  std::int64_t operator()(std::int64_t place) const {
    if (half == 0) return place;
    auto row = static_cast<std::uint64_t>(place);
    do {
      std::uint64_t left = row >> half;
      std::uint64_t right = row - (left << half);
      for (std::uint64_t round = 1; round <= 6; ++round) {
        std::uint64_t bits = (key + (round * 0x9E3779B97F4A7C15U)) ^ right;
        bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
        bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
        left = std::exchange(right, left ^ (bits >> (64 - half)));
      }
      row = (left << half) | right;
    } while (row >= rows);
    return static_cast<std::int64_t>(row);
  }

  /// The same for the device.
  static constexpr std::string_view opencl = R"(ulong shuffled(ulong row, ulong rows, ulong key, ulong half_bits) {
  if (half_bits == 0) return row;
  do {
    ulong left = row >> half_bits, right = row - (left << half_bits);
    for (ulong round = 1; round <= 6; ++round) {
      ulong bits = (key + round * 0x9E3779B97F4A7C15ul) ^ right;
      bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ul;
      bits = (bits ^ bits >> 27) * 0x94D049BB133111EBul;
      const ulong mixed = left ^ bits >> (64 - half_bits);
      left = right;
      right = mixed;
    }
    row = left << half_bits | right;
  } while (row >= rows);
  return row;
}
)";

  std::uint64_t rows;
  std::uint64_t key = 0;
  std::uint64_t half = 0;
};

/// Epochs count from 1, which leaves 0 for splitting a data set.
constexpr std::uint64_t shuffle_key(std::uint64_t seed, std::int64_t epoch) {
  return mix(mix(seed, 0), static_cast<std::uint64_t>(epoch));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
