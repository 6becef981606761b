// A value for one named input. Plain data: the typed front makes bindings, the runtime reads them.
#pragma once

#include <concepts>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/convert.hpp>
#include <fusegrad/core/element.hpp>
#include <fusegrad/core/size.hpp>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <variant>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {
struct DeviceTensor;  // what an array of the runtime points to
}  // namespace detail

/// A range that can be walked twice and whose values convert to `T`.
template <class Range, class T>
concept RangeOf =
    Element<T> && std::ranges::forward_range<Range> && std::convertible_to<std::ranges::range_value_t<Range>, T> &&
    std::convertible_to<std::ranges::range_value_t<Range>, double>;

/// A range whose values are of an element type.
template <class Range>
concept ElementRange = RangeOf<Range, std::ranges::range_value_t<Range>>;

/// `AnyArray` or `Array<T>`.
template <class Array>
concept DeviceArray = requires(const Array& array) {
  { array.tensor() } -> std::convertible_to<std::shared_ptr<detail::DeviceTensor>>;
};

/// Elements on the host, in row-major order.
struct HostData {
  ElementType element = ElementType::float32;
  std::span<const std::byte> bytes{};
  std::shared_ptr<const void> owner{};  ///< Unset if the bytes are the caller's.
  Dims shape{};                         ///< Empty for a flat list.

  /// A view of `values` if they are `T`s in one piece and no temporary; otherwise a converted copy. Throws
  /// `out_of_range` if a value would change by more than rounding.
  template <Element T, RangeOf<T> Range>
  static HostData of(Range&& values) {
    if constexpr (std::ranges::contiguous_range<Range> && std::ranges::borrowed_range<Range> &&
                  std::same_as<std::ranges::range_value_t<Range>, T>) {
      return {element_type_of<T>, std::as_bytes(std::span<const T>(std::ranges::data(values), count(values)))};
    } else {
      const std::size_t size = count(values);
      const auto copy = std::make_shared<T[]>(size);  // NOLINT(*-c-arrays): a vector would pack bools
      for (std::size_t i = 0; const std::ranges::range_value_t<Range> value : values) {
        copy[i] =
            detail::checked_element<T>(value, [i] { return "element " + std::to_string(i) + " of the given range"; });
        ++i;
      }
      return {element_type_of<T>, std::as_bytes(std::span<const T>(copy.get(), size)), copy};
    }
  }

 private:
  static std::size_t count(std::ranges::forward_range auto& values) {
    return static_cast<std::size_t>(std::ranges::distance(values));
  }
};

/// Host data that a binding only views must live until the call that takes it returns, and no longer.
struct Binding {
  Binding(std::string input, HostData host) : name(std::move(input)), value(std::move(host)) {}
  Binding(std::string input, const DeviceArray auto& array) : name(std::move(input)), value(array.tensor()) {}

  template <ElementRange Range>
  Binding(std::string input, Range&& values)
      : Binding(std::move(input), HostData::of<std::ranges::range_value_t<Range>>(std::forward<Range>(values))) {}

  template <Element T>
  Binding(std::string input, std::initializer_list<T> values)
      : Binding(std::move(input), HostData::of<T>(std::move(values))) {}  // moved, so that it is copied

  std::string name;
  std::variant<HostData, std::shared_ptr<detail::DeviceTensor>> value;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
