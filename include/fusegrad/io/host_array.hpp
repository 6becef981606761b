// What the readers of files return.
#pragma once

#include <cstddef>
#include <cstring>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/size.hpp>
#include <fusegrad/core/visit.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct HostArray {
  TensorType type;
  std::vector<std::byte> bytes;  ///< Row-major, in the host's byte order.

  /// Each element converted as by `static_cast`.
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    return detail::visit_element(type.element, [&]<Element Stored>(Stored value) {
      std::vector<T> values(bytes.size() / sizeof(Stored));
      for (std::size_t i = 0; i < values.size(); ++i) {
        std::memcpy(&value, &bytes[i * sizeof(Stored)], sizeof(Stored));
        values[i] = static_cast<T>(value);
      }
      return values;
    });
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
