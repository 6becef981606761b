#pragma once

#include <cmath>
#include <cstring>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/core/visit.hpp>
#include <numbers>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline double draw(const Fill& fill, std::uint64_t index) {
  // Seeds are hashed first: neighbouring ones would otherwise give overlapping sequences.
  const auto unit = [&](std::uint64_t at) { return static_cast<double>(mix(mix(fill.seed, 0), at) >> 11U) * 0x1p-53; };
  if (fill.kind == Fill::Kind::constant) return fill.first;
  if (fill.kind == Fill::Kind::uniform) return fill.first + ((fill.second - fill.first) * unit(index));
  const double radius = std::sqrt(-2 * std::log(1 - unit(2 * index)));
  return fill.first + (fill.second * radius * std::cos(2 * std::numbers::pi * unit((2 * index) + 1)));
}

FUSEGRAD_FUNC std::vector<std::byte> generate(const Fill& fill, const TensorType& type) {
  if (fill.kind == Fill::Kind::bytes) return fill.bytes;
  std::vector<std::byte> bytes(static_cast<std::size_t>(byte_count(type).factor()));
  visit_element(type.element, [&]<Element T>(T) {
    for (std::size_t i = 0; i < bytes.size() / sizeof(T); ++i) {
      const auto value = static_cast<T>(draw(fill, i));
      std::memcpy(&bytes[i * sizeof(T)], &value, sizeof(T));
    }
  });
  return bytes;
}

FUSEGRAD_FUNC std::vector<std::byte> read(const Cell& cell) {
  if (!cell.storage) return generate(cell.fill, cell.type);
  std::vector<std::byte> bytes(static_cast<std::size_t>(byte_count(cell.type).factor()));
  cell.storage->read(bytes);
  return bytes;
}

FUSEGRAD_FUNC void write(Cell& cell, Fill value) {
  if (value.kind == Fill::Kind::bytes && std::ssize(value.bytes) != byte_count(cell.type).factor()) {
    throw Error(ErrorCode::shape_mismatch, "write \"" + cell.name + "\": " +
                                               std::to_string(std::ssize(value.bytes) / bytes_of(cell.type.element)) +
                                               " elements do not fill " + to_string(cell.type));
  }
  ++cell.assignments;
  if (cell.storage) {
    cell.storage->write(generate(value, cell.type));
  } else {
    cell.fill = std::move(value);
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
