#pragma once

#include <cstring>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/runtime/printing.hpp>
#include <ostream>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

class ArrayPrinter {
 public:
  ArrayPrinter(std::ostream& out, const AnyArray& array)
      : out_(&out),
        type_(array.type()),
        download_(array.download()),
        bytes_(download_.bytes()),
        abridges_(array.size() > 1000) {}

  /// Block number `block` among those that start at `axis`.
  void print(std::size_t axis = 0, std::int64_t block = 0) const {
    if (axis == type_.shape.size()) {
      print_element(static_cast<std::size_t>(block));
      return;
    }
    constexpr std::int64_t edge = 3;
    const std::int64_t length = type_.shape[axis].factor();
    const std::string gap = axis + 1 == type_.shape.size() ? ", " : ",\n" + std::string(axis + 1, ' ');
    *out_ << '[';
    for (std::int64_t i = 0; i < length; ++i) {
      if (i != 0) *out_ << gap;
      if (abridges_ && i == edge && length > 2 * edge) {
        *out_ << "..." << gap;
        i = length - edge;
      }
      print(axis + 1, (block * length) + i);
    }
    *out_ << ']';
  }

 private:
  void print_element(std::size_t index) const {
    visit_element(type_.element, [&]<Element T>(T value) {
      std::memcpy(static_cast<void*>(&value), &bytes_[index * sizeof(T)], sizeof(T));
      *out_ << static_cast<std::conditional_t<std::integral<T>, std::int64_t, double>>(value);
    });
  }

  std::ostream* out_;
  TensorType type_;
  Download download_;
  std::span<const std::byte> bytes_;
  bool abridges_;
};

}  // namespace detail

FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const AnyArray& array) {
  detail::ArrayPrinter(out, array).print();
  return out;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
