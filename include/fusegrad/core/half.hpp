// Floats of 16 bits. They are for storage: all arithmetic on them is done in float.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <type_traits>

namespace fusegrad::inline FUSEGRAD_ABI {

template <class T>
concept Number = std::is_arithmetic_v<T>;

namespace detail {

/// A sign, `exponent_bits` of exponent, and the rest for the fraction. Conversion goes through float, and rounds to
/// the nearest value, or to the even one of two.
template <unsigned exponent_bits>
class ShortFloat {
 public:
  ShortFloat() = default;
  template <Number T>
  ShortFloat(T value) : bits_(encode(static_cast<float>(value))) {}  // NOLINT(*-explicit-*): as between built-in types

  operator float() const {  // NOLINT(*-explicit-*)
    const unsigned exponent = (bits_ & infinity) >> fraction_bits;
    const unsigned fraction = bits_ & (unit - 1);
    const float finite = std::ldexp(static_cast<float>(exponent == 0 ? fraction : fraction + unit),
                                    static_cast<int>(std::max(exponent, 1U)) - bias - int{fraction_bits});
    const float magnitude = (bits_ & infinity) != infinity ? finite : fraction == 0 ? INFINITY : NAN;
    return (bits_ & sign) != 0 ? -magnitude : magnitude;
  }

 private:
  static constexpr unsigned fraction_bits = 15 - exponent_bits;
  static constexpr int bias = (1 << (exponent_bits - 1)) - 1;
  static constexpr unsigned unit = 1U << fraction_bits;
  static constexpr unsigned sign = 0x8000;
  static constexpr unsigned infinity = sign - unit;

  static std::uint16_t encode(float value) {
    unsigned magnitude = std::isnan(value) ? infinity | (unit / 2) : infinity;
    if (std::isfinite(value)) {
      // A fraction that rounds up to the next power of two carries into the exponent, as it should.
      const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
      const auto units =
          static_cast<unsigned>(std::nearbyint(std::ldexp(std::abs(value), int{fraction_bits} - exponent)));
      magnitude = std::min((static_cast<unsigned>(exponent + bias - 1) * unit) + units, infinity);
    }
    return static_cast<std::uint16_t>(std::signbit(value) ? magnitude | sign : magnitude);
  }

  std::uint16_t bits_;
};

}  // namespace detail

using Float16 = detail::ShortFloat<5>;   ///< IEEE 754's half.
using BFloat16 = detail::ShortFloat<8>;  ///< The upper half of a float.

}  // namespace fusegrad::inline FUSEGRAD_ABI
