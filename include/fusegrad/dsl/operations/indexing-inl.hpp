#pragma once

#include <fusegrad/dsl/operations/indexing.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// Indices of whole slices, restated for the primitives, which take one for each element.
struct Selection {
  Selection(std::string_view operation, const Value& x, std::int64_t user_axis, const Value& indices)
      : axis(index_of(operation, x, user_axis)), shape(x->shape()) {
    const Value checked = ir::check(indices, shape[axis], fmt::format("{}: index", operation));
    shape[axis] = indices->count();
    positions = ir::broadcast(laid_along(checked, axis, shape.size()), shape);
    const auto place = shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
    shape.insert(place, indices->shape().begin(), indices->shape().end());
  }

  std::size_t axis;
  Dims shape;  ///< Of what is selected.
  Value positions;
};

inline Value added_at(const Value& x, std::size_t axis, const Value& positions, const Value& values) {
  const Value sums = ir::scatter(ir::Reduction::sum, positions, widened(values), axis, x->shape()[axis]);
  return converted(widened(x) + sums, x->element());
}

FUSEGRAD_FUNC Value gather(const Value& x, std::int64_t axis, const Value& indices) {
  const Selection selection("gather", x, axis, indices);
  return ir::reshape(ir::gather(x, selection.positions, selection.axis), selection.shape);
}

FUSEGRAD_FUNC Value gather_along(const Value& x, std::int64_t axis, const Value& indices) {
  const std::size_t index = index_of("gather_along", x, axis);
  return ir::gather(x, ir::check(indices, x->shape()[index], "gather_along: index"), index);
}

FUSEGRAD_FUNC Value scatter_add(const Value& x, std::int64_t axis, const Value& indices, const Value& values) {
  const Selection selection("scatter_add", x, axis, indices);
  require_shape("scatter_add: the values", values, selection.shape);
  return added_at(x, selection.axis, selection.positions, ir::reshape(values, selection.positions->shape()));
}

FUSEGRAD_FUNC Value scatter_add_along(const Value& x, std::int64_t axis, const Value& indices, const Value& values) {
  const std::size_t index = index_of("scatter_add_along", x, axis);
  Dims shape = x->shape();
  if (indices->rank() == x->rank()) shape[index] = indices->shape()[index];
  require_shape("scatter_add_along: the indices", indices, shape);
  require_shape("scatter_add_along: the values", values, shape);
  return added_at(x, index, ir::check(indices, x->shape()[index], "scatter_add_along: index"), values);
}

FUSEGRAD_FUNC Value one_hot(const Value& labels, Size classes, ElementType element) {
  const Value checked = ir::cast(ir::check(labels, classes, "one_hot: label"), ElementType::int32);
  return ir::cast(equal(with_axis(checked, labels->rank()), ir::iota(classes, ElementType::int32)), element);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
