// What the readers of files return, and the writers take.
#pragma once

#include <cstddef>
#include <cstring>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/convert.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/size.hpp>
#include <fusegrad/core/visit.hpp>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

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

  /// Reals are rounded; any other change of a value throws `out_of_range`.
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    return detail::visit_element(type.element, [&]<Element Stored>(Stored value) {
      std::vector<T> values(bytes.size() / sizeof(Stored));
      for (std::size_t i = 0; i < values.size(); ++i) {
        std::memcpy(&value, &bytes[i * sizeof(Stored)], sizeof(Stored));
        values[i] = detail::checked_element<T>(
            value, [&] { return "element " + std::to_string(i) + " of " + to_string(type); });
      }
      return values;
    });
  }

  /// With another element type, by the same rule.
  template <Element T>
  [[nodiscard]] HostArray as() const {
    return of(to_vector<T>(), type.shape);
  }

  /// Compares bits.
  friend bool operator==(const HostArray&, const HostArray&) = default;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
