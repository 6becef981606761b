// Arrays as binary formats store them.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/host_array.hpp>
#include <span>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline constexpr std::size_t max_stored_rank = 64;

/// An `InputFile`, or a member of an archive.
template <class Source>
concept ByteSource = requires(Source& source, std::uint64_t count, std::string_view text) {
  source.fail(text);
  source.read_text(count, text);
  { source.read(count, text) } -> std::same_as<std::vector<std::byte>>;
  { source.remaining() } -> std::same_as<std::uint64_t>;
};

/// Of up to 8 bytes.
inline std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) value |= std::uint64_t{static_cast<std::uint8_t>(bytes[i])} << (8 * i);
  return value;
}

/// Between `order` and the host's, in either direction.
inline void reorder_bytes(std::span<std::byte> bytes, std::size_t width, std::endian order) {
  if (order == std::endian::native || width == 1) return;
  for (std::size_t at = 0; at < bytes.size(); at += width) std::ranges::reverse(bytes.subspan(at, width));
}

/// One of a format's element types. Where several read as the same type, the first in its table is the one written.
struct StoredElement {
  std::string_view code;
  ElementType read_as;
  std::size_t bytes;
  bool is_signed = true;
};

/// Null if the table lacks this code.
inline const StoredElement* find_element(std::span<const StoredElement> table, std::string_view code) {
  const auto found = std::ranges::find(table, code, &StoredElement::code);
  return found == table.end() ? nullptr : &*found;
}

struct StoredArray {
  StoredElement element;
  Dims shape;
  std::endian order = std::endian::little;

  [[nodiscard]] TensorType type() const { return {shape, element.read_as}; }
  [[nodiscard]] std::uint64_t bytes() const {
    return static_cast<std::uint64_t>(element_count(shape).factor()) * element.bytes;
  }
};

/// The shape that a header announces for `what`. No product of its sizes overflows.
Dims checked_shape(const ByteSource auto& file, std::span<const std::uint64_t> sizes, std::string_view what) {
  if (sizes.size() > max_stored_rank) {
    file.fail(fmt::format("{} has {} axes, and the limit is {}", what, sizes.size(), max_stored_rank));
  }
  // Empty axes count as 1, since they do not keep the product of the others from overflowing.
  std::uint64_t room = std::uint64_t{1} << 56U;
  for (const std::uint64_t size : sizes) room /= std::max<std::uint64_t>(size, 1);
  if (room == 0) {
    file.fail(fmt::format("{} has the shape [{}], and the limit is 2^56 elements", what, fmt::join(sizes, ", ")));
  }
  Dims shape;
  for (const std::uint64_t size : sizes) shape.emplace_back(static_cast<std::int64_t>(size));
  return shape;
}

/// With the host's order of bytes, and short integers widened.
FUSEGRAD_FUNC HostArray to_host_array(const StoredArray& stored, std::vector<std::byte> bytes);

/// Reads the elements that come next in the file.
HostArray read_elements(ByteSource auto& file, const StoredArray& stored, std::string_view what) {
  HostArray array =
      to_host_array(stored, file.read(stored.bytes(), fmt::format("{}, {},", what, to_string(stored.type()))));
  if (stored.element.read_as == ElementType::int64 && !stored.element.is_signed &&
      std::ranges::any_of(array.to_vector<std::int64_t>(), [](std::int64_t value) { return value < 0; })) {
    file.fail(fmt::format("{} holds an unsigned value that is too large for int64", what));
  }
  return array;
}

/// Refuses an array that could not be read back.
FUSEGRAD_FUNC void require_storable(const AtomicFile& file, const HostArray& array, std::string_view what);

/// In little-endian order.
FUSEGRAD_FUNC void write_elements(AtomicFile& file, const HostArray& array);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/stored-inl.hpp>
#endif
