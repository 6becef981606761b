#pragma once

#include <algorithm>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/file_kind.hpp>
#include <fusegrad/io/npy.hpp>
#include <fusegrad/io/npy_format.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::npy {

/// Padded so that the elements start at a multiple of 64 bytes.
inline std::string spell_header(const TensorType& type) {
  const StoredElement& element = *std::ranges::find(elements, type.element, &StoredElement::read_as);
  std::vector<std::int64_t> sizes;
  for (const Size size : type.shape) sizes.push_back(size.factor());
  const std::string dict =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", element.bytes == 1 ? '|' : '<',
                  element.code, fmt::join(sizes, ", "), sizes.size() == 1 ? "," : "");
  const std::size_t before = magic.size() + 4;
  return dict + std::string(63 - ((before + dict.size()) % 64), ' ') + '\n';
}

inline void write_array(AtomicFile& file, const HostArray& array) {
  const std::string header = spell_header(array.type);
  file.write_text(magic);
  file.write_little_endian(1, 2);  // version 1.0, which has room for the header of any shape within the limits
  file.write_little_endian(header.size(), 2);
  file.write_text(header);
  write_elements(file, array);
}

}  // namespace detail::npy

FUSEGRAD_FUNC HostArray read_npy(const std::filesystem::path& path) {
  detail::InputFile file(path);
  detail::require_kind(file, detail::file_kind::npy);
  return detail::npy::read_array(file);
}

FUSEGRAD_FUNC void write_npy(const std::filesystem::path& path, const HostArray& array) {
  detail::AtomicFile file(path);
  detail::require_storable(file, array, "the array");
  if (array.type.element == ElementType::bfloat16) {
    detail::npy::write_array(file, array.as<float>());
  } else {
    detail::npy::write_array(file, array);
  }
  file.commit();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
