// The one rule by which the host's values take an element type: reals are rounded, and no value changes otherwise.
#pragma once

#include <cmath>
#include <concepts>
#include <fusegrad/core/element.hpp>
#include <fusegrad/core/error.hpp>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A `static_cast` that also leads from one 16-bit real to the other.
template <Element To, std::convertible_to<double> From>
To cast_element(From value) {
  using Between = std::conditional_t<ShortReal<From> && !std::same_as<To, From>, float, From>;
  return static_cast<To>(static_cast<Between>(value));
}

/// A real may be rounded, but not to infinity. An integer must stay what it is.
template <Element To, std::convertible_to<double> From>
std::optional<To> convert_element(From value) {
  const auto real = static_cast<double>(value);
  bool fits = false;
  if constexpr (std::integral<To> && std::integral<From>) {
    // The plus makes an int of a bool or a character, which these functions do not take.
    fits = std::cmp_greater_equal(+value, +std::numeric_limits<To>::min()) &&
           std::cmp_less_equal(+value, +std::numeric_limits<To>::max());
  } else if constexpr (std::integral<To>) {
    using Limits = std::numeric_limits<To>;
    fits = real >= static_cast<double>(Limits::min()) && real < std::ldexp(1.0, Limits::digits) &&
           real == std::trunc(real);
  } else {
    fits = !std::isfinite(real) || std::isfinite(static_cast<double>(static_cast<To>(real)));
  }
  return fits ? std::optional(cast_element<To>(value)) : std::nullopt;
}

/// The same, or else it throws that what `describe` returns is no such value.
template <Element To, std::convertible_to<double> From, std::invocable Describe>
To checked_element(From value, const Describe& describe) {
  if (const std::optional<To> converted = convert_element<To>(value)) return *converted;
  throw Error(ErrorCode::out_of_range, describe() + " is no value of " + std::string(name_of(element_type_of<To>)));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
