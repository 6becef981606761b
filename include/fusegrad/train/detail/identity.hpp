// Hashes that tell whether two calls of `fit` have the same programs and data.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/train/fit.hpp>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Checkpoints hold these hashes, so they never change.
inline std::uint64_t hash_of_bytes(std::span<const std::byte> bytes) {
  std::uint64_t hash = bytes.size();
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(hash)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof(word), bytes.size() - at));
    hash = mix(hash, word);
  }
  return hash;
}

/// Of the columns that the step reads, in whatever order they were added.
inline std::uint64_t hash_of_columns(const Executable& step, const Dataset& data) {
  std::uint64_t hash = 0;
  for (const Dataset::Column& column : data.columns()) {
    if (std::ranges::count(step.inputs(), column.name, &plan::Port::name) == 0) continue;
    hash += mix(hash_of(column.name), hash_of_bytes(column.on_host()->bytes));
  }
  return hash;
}

inline Identity identity_of(const Executable& step, const Dataset& data, const std::optional<Validation>& validation) {
  Identity identity{step.traits().fingerprint, hash_of_columns(step, data)};
  if (validation) {
    identity.validation_program = validation->step.traits().fingerprint;
    identity.validation_data = hash_of_columns(validation->step, validation->data);
  }
  return identity;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
