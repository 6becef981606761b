// The one rule by which the host's values take an element type: reals are rounded, and no value changes otherwise.
#pragma once

#include <cmath>
#include <concepts>
#include <fusegrad/core/element.hpp>
#include <fusegrad/core/error.hpp>
#include <limits>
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
bool is_value_of(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::same_as<To, From>) {
    return true;
  } else if constexpr (std::integral<To> && std::integral<From>) {
    // The plus makes an int of a bool or a character, which these functions do not take.
    return std::cmp_greater_equal(+value, +Limits::min()) && std::cmp_less_equal(+value, +Limits::max());
  } else if constexpr (std::integral<To>) {
    const auto real = static_cast<double>(value);
    return real >= static_cast<double>(Limits::min()) && real < std::ldexp(1.0, Limits::digits) &&
           real == std::trunc(real);
  } else {
    constexpr double largest_half = 65504;  // up to which no type overflows, so that few values are converted twice
    const auto real = static_cast<double>(value);
    return std::abs(real) <= largest_half || !std::isfinite(real) ||
           std::isfinite(static_cast<double>(static_cast<To>(real)));
  }
}

/// The value as a `To`, or else it throws that what `describe` returns is no such value.
template <Element To, std::convertible_to<double> From, std::invocable Describe>
To checked_element(From value, const Describe& describe) {
  const auto refuse = [&] {
    throw Error(ErrorCode::out_of_range, describe() + " is no value of " + std::string(name_of(element_type_of<To>)) +
                                             ": use a type that holds it, or round and clamp it first");
  };
  if (!is_value_of<To>(value)) refuse();
  return cast_element<To>(value);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
