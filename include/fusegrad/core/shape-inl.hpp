#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/shape.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

inline std::string spell_dim(std::string_view name) { return "dim<\"" + std::string(name) + "\">"; }

}  // namespace detail

FUSEGRAD_FUNC void Sizes::add(NamedSize size) {
  if (size.value < 0) {
    throw Error(ErrorCode::invalid_option,
                detail::spell_dim(size.name) + " is negative: " + std::to_string(size.value));
  }
  const auto earlier = std::ranges::find(sizes_, size.name, &NamedSize::name);
  if (earlier == sizes_.end()) {
    sizes_.push_back(size);
  } else if (earlier->value != size.value) {
    throw Error(ErrorCode::shape_mismatch, detail::spell_dim(size.name) + " is both " + std::to_string(earlier->value) +
                                               " and " + std::to_string(size.value));
  }
}

FUSEGRAD_FUNC void Sizes::learn(const detail::Extents& extents, const Dims& shape) {
  for (std::size_t axis = 0; axis < extents.rank; ++axis) {
    if (!extents[axis].name.empty()) add({extents[axis].name, shape.at(axis).factor()});
  }
}

FUSEGRAD_FUNC Dims Sizes::resolve(const detail::Extents& extents) const {
  if (!extents.known) throw Error(ErrorCode::shape_mismatch, "a new tensor needs a Shape, and cannot have AnyShape");
  Dims shape;
  for (const detail::Extent& extent : extents) {
    const auto named = std::ranges::find(sizes_, extent.name, &NamedSize::name);
    if (!extent.name.empty() && named == sizes_.end()) {
      throw Error(ErrorCode::invalid_option, "a named size has no value: pass " + detail::spell_dim(extent.name) +
                                                 " = ... where the tensor or the layer is made");
    }
    shape.push_back(extent.name.empty() ? extent.size : named->value);
  }
  return shape;
}

FUSEGRAD_FUNC void detail::require_type(const TensorType& type, const Extents& extents, ElementType element) {
  if (type.element != element) {
    throw Error(ErrorCode::type_mismatch, to_string(type) + " is not a tensor of " + std::string(name_of(element)));
  }
  const auto fits = [](Size size, const Extent& axis) {
    return axis.name.empty() ? size == axis.size : size.is_fixed();
  };
  if (!extents.known || std::ranges::equal(type.shape, extents, fits)) return;
  std::string wanted;
  for (const Extent& axis : extents) {
    wanted += (wanted.empty() ? "" : ", ") + (axis.name.empty() ? to_string(axis.size) : std::string(axis.name));
  }
  throw Error(ErrorCode::shape_mismatch, to_string(type) + " is not a tensor of the shape [" + wanted + "]");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
