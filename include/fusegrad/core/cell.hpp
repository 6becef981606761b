// State: a tensor that outlives a step. Graphs name a cell, the runtime stores it, and neither knows the other.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/core/size.hpp>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A cell's first value as plain data, so that a stub can carry the recipe instead of the numbers.
struct Fill {
  enum class Kind : std::uint8_t { constant, uniform, normal, bytes };

  Kind kind = Kind::constant;
  double first = 0;   ///< The constant, the lower bound or the mean.
  double second = 0;  ///< The upper bound or the standard deviation.
  std::uint64_t seed = 0;
  std::vector<std::byte> bytes{};
};

/// Where a cell's value lives once a program has used it.
class DeviceStorage : Pinned {
 public:
  DeviceStorage() = default;
  virtual ~DeviceStorage() = default;

  /// Both are ordered after every step that has been started.
  virtual void read(std::span<std::byte> to) const = 0;
  virtual void write(std::span<const std::byte> from) = 0;
};

struct Cell {
  /// Marks the optimizer's state that `fit` has to find, and the constants of a program, which no file holds.
  enum class Role : std::uint8_t { other, learning_rate, accumulated_calls, constant };

  std::string name;  ///< Need not be unique. A parameter learns its member path when its model is first walked.
  TensorType type;   ///< Never depends on the batch.
  Fill fill{};       ///< The value until there is device storage.
  std::unique_ptr<DeviceStorage> storage{};
  /// How many random tensors have this cell as their key. If any do, each step that reads it adds 1 to it.
  std::int64_t streams = 0;
  std::uint64_t serial = ++made;  ///< The order in which cells were made.
  std::uint64_t assignments = 0;  ///< How often the host has replaced the value.
  Role role = Role::other;

  [[nodiscard]] bool is_constant() const { return role == Role::constant; }

  static inline std::atomic<std::uint64_t> made = 0;
};

/// The same bytes on every platform for one recipe.
FUSEGRAD_FUNC std::vector<std::byte> generate(const Fill& fill, const TensorType& type);

/// The current value, wherever it lives.
FUSEGRAD_FUNC std::vector<std::byte> read(const Cell& cell);
/// Replaces the value, for every program that uses the cell.
FUSEGRAD_FUNC void write(Cell& cell, Fill value);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/core/cell-inl.hpp>
#endif
