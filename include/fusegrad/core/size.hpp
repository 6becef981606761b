// Shapes as values. Every size is a constant times a power of the batch, the one number left open until a call.
#pragma once

#include <compare>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/element.hpp>
#include <span>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// `factor * batch^power`. The ordering only serves containers: `at_most` compares magnitudes.
class Size {
 public:
  constexpr Size() = default;
  constexpr Size(std::int64_t factor, int power = 0)  // NOLINT(*-explicit-*): a number is a size
      : factor_(factor), power_(factor == 0 ? 0 : power) {}

  static constexpr Size batch() { return {1, 1}; }

  [[nodiscard]] constexpr std::int64_t factor() const { return factor_; }
  [[nodiscard]] constexpr int power() const { return power_; }
  [[nodiscard]] constexpr bool is_fixed() const { return power_ == 0; }

  /// The number that this is for one batch size. Throws if 64 bits cannot hold it.
  [[nodiscard]] FUSEGRAD_FUNC std::int64_t at(std::int64_t batch) const;

  /// Whether these hold for every batch size from 1 on.
  [[nodiscard]] constexpr bool at_most(Size other) const { return power_ <= other.power_ && factor_ <= other.factor_; }
  [[nodiscard]] constexpr bool divisible_by(Size other) const {
    return other.factor_ != 0 && factor_ % other.factor_ == 0 && (factor_ == 0 || power_ >= other.power_);
  }

  friend constexpr auto operator<=>(Size, Size) = default;

 private:
  std::int64_t factor_ = 0;
  int power_ = 0;
};

/// Throws if 64 bits cannot hold the product.
FUSEGRAD_FUNC Size operator*(Size a, Size b);
/// `a` must be divisible by `b`.
constexpr Size operator/(Size a, Size b) { return {a.factor() / b.factor(), a.power() - b.power()}; }

/// A size for each axis, outermost first. Elements lie in row-major order.
using Dims = std::vector<Size>;

FUSEGRAD_FUNC Size element_count(std::span<const Size> dims);
/// The fixed shape that `dims` has for one batch size.
FUSEGRAD_FUNC Dims at_batch(const Dims& dims, std::int64_t batch);

struct TensorType {
  Dims shape;
  ElementType element = ElementType::float32;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

FUSEGRAD_FUNC Size byte_count(const TensorType& type);

FUSEGRAD_FUNC std::string to_string(Size size);               ///< "784", "batch", "4*batch"
FUSEGRAD_FUNC std::string to_string(const Dims& dims);        ///< "[batch, 784]"
FUSEGRAD_FUNC std::string to_string(const TensorType& type);  ///< "float32[batch, 784]"

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/core/size-inl.hpp>
#endif
