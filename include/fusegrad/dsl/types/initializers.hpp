// Recipes for first values. A random one draws other numbers for each tensor that it fills, and the same ones in every
// run that makes its tensors in the same order.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <numbers>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

class Initializer {
 public:
  using Recipe = std::function<detail::Fill(const TensorType&, std::uint64_t seed)>;

  /// The same for every shape.
  FUSEGRAD_FUNC Initializer(detail::Fill fill);  // NOLINT(*-explicit-*)
  explicit Initializer(Recipe recipe) : recipe_(std::move(recipe)) {}

  /// Throws `out_of_range` if the element type cannot hold a value.
  [[nodiscard]] FUSEGRAD_FUNC detail::Fill fill(const TensorType& type, std::uint64_t seed) const;
  /// With the program's next seed, if it needs one.
  [[nodiscard]] FUSEGRAD_FUNC detail::Fill fill(const TensorType& type) const;

 private:
  Recipe recipe_;
  bool random_ = true;
};

namespace detail {
/// Fills each slice along the first axis as a tensor of its own.
FUSEGRAD_FUNC Initializer for_each_slice(const Initializer& initial);
FUSEGRAD_FUNC Initializer integer_constant(std::int64_t value);
}  // namespace detail

namespace init {

FUSEGRAD_FUNC Initializer constant(double value);
/// Exact even where a `double` would round.
template <std::signed_integral T>
Initializer constant(T value) {
  return detail::integer_constant(value);
}
FUSEGRAD_FUNC Initializer uniform(double low, double high);
FUSEGRAD_FUNC Initializer normal(double mean, double deviation);
/// Uniform within 1 / sqrt(inputs) of zero: PyTorch's default for a layer with so many inputs to each output.
FUSEGRAD_FUNC Initializer fan_in(std::int64_t inputs);

// The next four fill weights of the shape [outputs, inputs, kernel...]. Both fans count the kernel's positions.

/// A deviation of gain * sqrt(2 / (fan in + fan out)).
FUSEGRAD_FUNC Initializer glorot_uniform(double gain = 1);
FUSEGRAD_FUNC Initializer glorot_normal(double gain = 1);

enum class Fan : std::uint8_t { in, out };

struct KaimingOptions {
  double gain = std::numbers::sqrt2;  ///< That of `relu`.
  Fan fan = Fan::in;
};

/// A deviation of gain / sqrt(fan).
FUSEGRAD_FUNC Initializer kaiming_uniform(const KaimingOptions& options = {});
FUSEGRAD_FUNC Initializer kaiming_normal(const KaimingOptions& options = {});

/// An element that is to be filled, with two independent random numbers of its own.
struct Site {
  std::int64_t index;  ///< In row-major order.
  std::span<const Size> shape;
  double uniform;  ///< In [0, 1).
  double normal;   ///< Standard.
};

/// `value_at` is kept for `reseed`, so it should capture nothing by reference.
FUSEGRAD_FUNC Initializer function(std::function<double(const Site&)> value_at);

}  // namespace init
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/types/initializers-inl.hpp>
#endif
