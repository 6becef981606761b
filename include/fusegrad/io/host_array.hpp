// What the readers of files return, and the writers take.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/size.hpp>
#include <fusegrad/core/visit.hpp>
#include <limits>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// A `static_cast` that also leads from one 16-bit real to the other.
template <Element To, Element From>
To cast_element(From value) {
  using Between = std::conditional_t<ShortReal<From> && !std::same_as<To, From>, float, From>;
  return static_cast<To>(static_cast<Between>(value));
}

/// A real may be rounded, but not to infinity. An integer must stay what it is.
template <Element To, Element From>
std::optional<To> convert_element(From value) {
  const auto real = static_cast<double>(value);
  if constexpr (std::integral<To>) {
    using Limits = std::numeric_limits<To>;
    const bool fits = std::same_as<To, From> || (real >= static_cast<double>(Limits::min()) &&
                                                 real < std::ldexp(1.0, Limits::digits) && real == std::trunc(real));
    if (!fits) return std::nullopt;
  } else if (std::isfinite(real) && !std::isfinite(static_cast<double>(static_cast<To>(real)))) {
    return std::nullopt;
  }
  return cast_element<To>(value);
}

}  // namespace detail

struct HostArray {
  TensorType type;
  std::vector<std::byte> bytes;  ///< Row-major, in the host's byte order.

  /// A copy of `values`, which must fill `shape`.
  template <std::ranges::sized_range Values, Element T = std::ranges::range_value_t<Values>>
  static HostArray of(const Values& values, Dims shape) {
    HostArray array{{std::move(shape), element_type_of<T>}, std::vector<std::byte>(std::size(values) * sizeof(T))};
    if (element_count(array.type.shape) != std::ssize(values)) {
      throw Error(ErrorCode::shape_mismatch,
                  std::to_string(std::size(values)) + " values do not make a " + to_string(array.type));
    }
    for (std::size_t i = 0; const T value : values) std::memcpy(&array.bytes[i++ * sizeof(T)], &value, sizeof(T));
    return array;
  }

  /// Each element converted as by `static_cast`.
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    return map<T>([](auto value) { return detail::cast_element<T>(value); });
  }

  /// With another element type. Reals are rounded; any other change of a value throws `out_of_range`.
  template <Element T>
  [[nodiscard]] HostArray as() const {
    std::size_t index = 0;
    const auto convert = [&](auto value) {
      const std::optional<T> converted = detail::convert_element<T>(value);
      if (!converted) {
        throw Error(ErrorCode::out_of_range, "element " + std::to_string(index) + " of " + to_string(type) +
                                                 " is no value of " + std::string(name_of(element_type_of<T>)));
      }
      ++index;
      return *converted;
    };
    return of(map<T>(convert), type.shape);
  }

  /// Compares bits.
  friend bool operator==(const HostArray&, const HostArray&) = default;

 private:
  template <Element T>
  [[nodiscard]] std::vector<T> map(const std::invocable<float> auto& convert) const {
    return detail::visit_element(type.element, [&]<Element Stored>(Stored value) {
      std::vector<T> values(bytes.size() / sizeof(Stored));
      for (std::size_t i = 0; i < values.size(); ++i) {
        std::memcpy(&value, &bytes[i * sizeof(Stored)], sizeof(Stored));
        values[i] = convert(value);
      }
      return values;
    });
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
