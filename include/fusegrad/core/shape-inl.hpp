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
    if (extents[axis].kind == detail::Extent::Kind::dim) add({extents[axis].name, shape.at(axis).number()});
  }
}

FUSEGRAD_FUNC Dims Sizes::resolve(const detail::Extents& extents) const {
  if (!extents.known) throw Error(ErrorCode::shape_mismatch, "a new tensor needs a Shape, and cannot have AnyShape");
  Dims shape;
  for (const detail::Extent& extent : extents) {
    if (shape.emplace_back(detail::resolve(extent, *this)).factor() < 0)
      throw Error(ErrorCode::shape_mismatch, "a size is negative: " + to_string(shape.back()));
  }
  return shape;
}

FUSEGRAD_FUNC Size detail::resolve(const Extent& extent, const Sizes& sizes) {
  using enum Extent::Kind;
  if (extent.kind == number || extent.kind == batch) return extent.size * (extent.kind == batch ? Size::batch() : 1);
  if (extent.kind == dyn_dim) return Size::named(extent.name);
  if (extent.formula != nullptr) return extent.formula(sizes);
  if (extent.kind == any)
    throw Error(ErrorCode::shape_mismatch,
                "any_dim tells no size: spell the size out, or make the tensor like another");
  const auto named = std::ranges::find(sizes.all(), extent.name, &NamedSize::name);
  if (named != sizes.all().end()) return named->value;
  throw Error(ErrorCode::invalid_option, "a named size has no value: pass " + spell_dim(extent.name) +
                                             " = ... where the tensor or the layer is made");
}

FUSEGRAD_FUNC Size detail::apply_to_sizes(char operation, Size left, Size right) {
  if (operation != '/') return operation == '+' ? left + right : operation == '-' ? left - right : left * right;
  if (right.number() < 1) throw Error(ErrorCode::shape_mismatch, "a size cannot be divided by " + to_string(right));
  return floor_div(left, right.number());
}

FUSEGRAD_FUNC void detail::require_type(const TensorType& type, const Extents& extents, ElementType element) {
  if (type.element != element) {
    throw Error(ErrorCode::type_mismatch, to_string(type) + " is not a tensor of " + std::string(name_of(element)));
  }
  const auto fits = [](Size size, const Extent& axis) {
    return axis.kind == Extent::Kind::any ||
           (axis.kind == Extent::Kind::dim ? size.is_fixed() : size == resolve(axis, {}));
  };
  if (!extents.known || std::ranges::equal(type.shape, extents, fits)) return;
  std::string wanted;
  for (const Extent& axis : extents) {
    wanted += (wanted.empty() ? "" : ", ") + (axis.kind == Extent::Kind::any ? "any"
                                              : axis.name.empty()            ? to_string(resolve(axis, {}))
                                                                             : std::string(axis.name));
  }
  throw Error(ErrorCode::shape_mismatch, to_string(type) + " is not a tensor of the shape [" + wanted + "]");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
