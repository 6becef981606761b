// Choices of tiles that were measured on a device, and overrule the compiler's model.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct TileChoice {
  std::string product;  ///< The target, the precision and the sizes, in one word.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t slabs = 0;  ///< Of the factors, in local memory at once.
  std::int64_t parts = 1;  ///< Of the sum.

  friend bool operator==(const TileChoice&, const TileChoice&) = default;
};

/// What `tune` finds. A choice only picks among those that the compiler has for the product, and is otherwise ignored,
/// so one from another device or model is harmless.
struct Tuning {
  std::vector<TileChoice> choices{};

  friend bool operator==(const Tuning&, const Tuning&) = default;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
