#pragma once

#include <cstring>
#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/ir/build.hpp>
#include <type_traits>

namespace fusegrad::inline FUSEGRAD_ABI::check {
namespace host {

template <Element T>
using Wide = std::conditional_t<std::integral<T>, std::int64_t, double>;

template <Element To, Element From>
std::vector<Wide<To>> convert_each(const std::vector<From>& values) {
  std::vector<Wide<To>> converted(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if constexpr (std::floating_point<From> && std::integral<To>) {
      converted[i] = std::get<std::int64_t>(ir::convert(values[i], element_type_of<To>));
    } else {
      converted[i] = static_cast<To>(values[i]);
    }
  }
  return converted;
}

}  // namespace host

FUSEGRAD_FUNC Reals to_reals(const Elements& elements) {
  return std::get<Reals>(convert(elements, ElementType::float64));
}

FUSEGRAD_FUNC Elements convert(const Elements& elements, ElementType element) {
  return detail::visit_element(element, [&]<Element T>(T) {
    return std::visit([](const auto& values) -> Elements { return host::convert_each<T>(values); }, elements);
  });
}

FUSEGRAD_FUNC Elements decode(std::span<const std::byte> bytes, ElementType element) {
  return detail::visit_element(element, [&]<Element T>(T value) -> Elements {
    std::vector<host::Wide<T>> values(bytes.size() / sizeof(T));
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&value, &bytes[i * sizeof(T)], sizeof(T));
      values[i] = value;
    }
    return values;
  });
}

FUSEGRAD_FUNC std::vector<std::byte> encode(const Elements& elements, ElementType element) {
  return detail::visit_element(element, [&]<Element T>(T) {
    const auto values = std::get<std::vector<host::Wide<T>>>(convert(elements, element));
    std::vector<std::byte> bytes(values.size() * sizeof(T));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<T>(values[i]);
      std::memcpy(&bytes[i * sizeof(T)], &value, sizeof(T));
    }
    return bytes;
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::check
