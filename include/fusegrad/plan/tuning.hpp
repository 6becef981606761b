// Matmul tiles that were measured on a device. They override the compiler's cost model.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct TileChoice {
  std::string matmul;  ///< The matmul's key: its target, precision and sizes, without spaces.
  std::int64_t m = 0;  ///< These two are the size of the tile.
  std::int64_t n = 0;
  std::int64_t stages = 0;  ///< The number of pipeline stages in local memory.
  std::int64_t splits = 1;  ///< The split-K factor.

  friend bool operator==(const TileChoice&, const TileChoice&) = default;
};

/// What `tune` finds. A choice is ignored unless it is one of the compiler's candidates for that matmul, so a tuning
/// from another device or model is harmless.
struct Tuning {
  std::vector<TileChoice> choices{};

  friend bool operator==(const Tuning&, const Tuning&) = default;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
