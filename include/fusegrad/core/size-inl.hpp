#pragma once

#include <cstdlib>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/size.hpp>
#include <limits>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {

FUSEGRAD_FUNC Size operator*(Size a, Size b) {
  const bool is_small = ((std::abs(a.factor()) | std::abs(b.factor())) >> 31) == 0;  // which saves a division
  if (!is_small && b.factor() != 0 &&
      std::abs(a.factor()) > std::numeric_limits<std::int64_t>::max() / std::abs(b.factor())) {
    throw Error(ErrorCode::unsupported, "a size of " + to_string(a) + " times " + to_string(b) + " exceeds 64 bits");
  }
  return {a.factor() * b.factor(), a.power() + b.power()};
}

FUSEGRAD_FUNC std::int64_t Size::at(std::int64_t batch) const {
  Size value = factor_;
  for (int i = 0; i < power_; ++i) value = value * batch;
  return value.factor();
}

FUSEGRAD_FUNC Size element_count(std::span<const Size> dims) {
  Size count = 1;
  for (const Size size : dims) count = count * size;
  return count;
}

FUSEGRAD_FUNC Dims at_batch(const Dims& dims, std::int64_t batch) {
  Dims fixed = dims;
  for (Size& size : fixed) size = size.at(batch);
  return fixed;
}

FUSEGRAD_FUNC Size byte_count(const TensorType& type) { return element_count(type.shape) * bytes_of(type.element); }

FUSEGRAD_FUNC std::string to_string(Size size) {
  std::string text = size.is_fixed() || size.factor() != 1 ? std::to_string(size.factor()) : "";
  for (int i = 0; i < size.power(); ++i) text += text.empty() ? "batch" : "*batch";
  return text;
}

FUSEGRAD_FUNC std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (const Size size : dims) text += (text.size() > 1 ? ", " : "") + to_string(size);
  return text + "]";
}

FUSEGRAD_FUNC std::string to_string(const TensorType& type) {
  return std::string(name_of(type.element)) + to_string(type.shape);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
