#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstring>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/stored.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// `bytes` are in the host's order.
template <std::integral Short>
std::vector<std::byte> widen_to_int32(std::span<const std::byte> bytes) {
  std::vector<std::byte> wide(bytes.size() / sizeof(Short) * sizeof(std::int32_t));
  for (std::size_t i = 0; i < bytes.size() / sizeof(Short); ++i) {
    Short narrow = 0;
    std::memcpy(&narrow, &bytes[i * sizeof(Short)], sizeof(Short));
    const std::int32_t value = narrow;  // NOLINT(bugprone-signed-char-misuse): a number, not a character
    std::memcpy(&wide[i * sizeof(value)], &value, sizeof(value));
  }
  return wide;
}

FUSEGRAD_FUNC HostArray to_host_array(const StoredArray& stored, std::vector<std::byte> bytes) {
  const StoredElement& element = stored.element;
  reorder_bytes(bytes, element.bytes, stored.order);
  if (element.read_as == ElementType::boolean) {
    for (std::byte& byte : bytes) byte = std::min(byte, std::byte{1});  // no other byte is a valid bool
  } else if (element.read_as == ElementType::int32 && element.bytes < 4) {
    bytes = element.bytes == 1  ? widen_to_int32<std::int8_t>(bytes)
            : element.is_signed ? widen_to_int32<std::int16_t>(bytes)
                                : widen_to_int32<std::uint16_t>(bytes);
  }
  return {stored.type(), std::move(bytes)};
}

FUSEGRAD_FUNC void require_storable(const AtomicFile& file, const HostArray& array, std::string_view what) {
  const Dims& shape = array.type.shape;
  if (shape.size() > max_stored_rank) {
    file.fail(fmt::format("{} has {} axes, and the limit is {}", what, shape.size(), max_stored_rank));
  }
  const auto is_count = [](Size size) { return size.is_fixed() && size.factor() >= 0; };
  if (!std::ranges::all_of(shape, is_count) || byte_count(array.type) != std::ssize(array.bytes)) {
    file.fail(fmt::format("{} has {} bytes, which do not make a {}", what, array.bytes.size(), to_string(array.type)));
  }
}

FUSEGRAD_FUNC void write_elements(AtomicFile& file, const HostArray& array) {
  if constexpr (std::endian::native == std::endian::little) {
    file.write(array.bytes);
  } else {
    std::vector<std::byte> bytes = array.bytes;
    reorder_bytes(bytes, static_cast<std::size_t>(bytes_of(array.type.element)), std::endian::little);
    file.write(bytes);
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
