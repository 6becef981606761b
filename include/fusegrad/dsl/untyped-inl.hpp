#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/untyped.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/graph.hpp>
#include <limits>
#include <numeric>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

inline std::size_t index_of(std::string_view operation, const ir::Value& x, std::int64_t axis) {
  const std::size_t index = axis_index(axis, x->rank());
  if (index < x->rank()) return index;
  throw Error(ErrorCode::shape_mismatch, fmt::format("{}: {} has no axis {}", operation, to_string(x->shape()), axis));
}

/// No axes stand for all of them.
inline std::vector<std::size_t> indices_of(std::string_view operation, const ir::Value& x, Numbers axes) {
  std::vector<std::size_t> indices(axes.empty() ? x->rank() : axes.size());
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = axes.empty() ? i : index_of(operation, x, axes[i]);
  return indices;
}

inline ir::Value drop_axes(const ir::Value& x, const std::vector<std::size_t>& axes) {
  Dims shape;
  for (std::size_t axis = 0; axis < x->rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x->shape()[axis]);
  }
  return ir::reshape(x, std::move(shape));
}

/// The shape of what one element of a reduction is made from.
inline Dims reduced_shape(const ir::Value& x, const std::vector<std::size_t>& axes) {
  Dims shape(x->rank(), 1);
  for (const std::size_t axis : axes) shape[axis] = x->shape()[axis];
  return shape;
}

FUSEGRAD_FUNC ir::Value reduce(ir::Reduction kind, const ir::Value& x, Numbers axes, bool keep) {
  const std::vector<std::size_t> indices = indices_of(ir::name_of(kind), x, axes);
  const ir::Value result = ir::reduce(kind, x, indices);
  return keep ? result : drop_axes(result, indices);
}

FUSEGRAD_FUNC ir::Value mean(const ir::Value& x, Numbers axes, bool keep) {
  const Size count = element_count(reduced_shape(x, indices_of("mean", x, axes)));
  return reduce(ir::Reduction::sum, x, axes, keep) / ir::size_of(count, x->element());
}

FUSEGRAD_FUNC ir::Value position_of(ir::Reduction extreme, const ir::Value& x, Numbers axes, bool keep) {
  constexpr std::int64_t never = std::numeric_limits<std::int32_t>::max();
  const std::string name = fmt::format("arg{}", ir::name_of(extreme));
  const Dims shape = reduced_shape(x, indices_of(name, x, axes));
  if (element_count(shape).factor() > never) {
    throw Error(ErrorCode::unsupported, fmt::format("{}: the positions in {} exceed 32 bits", name, to_string(shape)));
  }
  const ir::Value position = ir::reshape(ir::iota(element_count(shape), ElementType::int32), shape);
  const ir::Value best = reduce(extreme, x, axes, true);
  const ir::Value found = ir::select(ir::equal(x, best), position, ir::constant(never, {{}, ElementType::int32}));
  return reduce(ir::Reduction::min, is_real(x->element()) ? ir::select(ir::equal(x, x), found, position) : found, axes,
                keep);
}

FUSEGRAD_FUNC ir::Value matmul(const ir::Value& a, const ir::Value& b) {
  const bool row = a->rank() == 1;
  const bool column = b->rank() == 1;
  const ir::Value product =
      ir::matmul(row ? ir::reshape(a, {1, a->count()}) : a, column ? ir::reshape(b, {b->count(), 1}) : b);
  std::vector<std::size_t> added;
  if (row) added.push_back(product->rank() - 2);
  if (column) added.push_back(product->rank() - 1);
  return added.empty() ? product : drop_axes(product, added);
}

FUSEGRAD_FUNC ir::Value transpose(const ir::Value& x, Numbers order) {
  return order.empty() ? ir::transpose(x) : ir::transpose(x, indices_of("transpose", x, order));
}

FUSEGRAD_FUNC ir::Value slice(const ir::Value& x, std::int64_t axis, std::int64_t start, std::int64_t stop) {
  const std::size_t index = index_of("slice", x, axis);
  return ir::slice(x, index, start, (stop == rule::to_end ? x->shape()[index].factor() : stop) - start);
}

FUSEGRAD_FUNC ir::Value flip(const ir::Value& x, std::int64_t axis) { return ir::flip(x, index_of("flip", x, axis)); }

FUSEGRAD_FUNC ir::Value concat(std::vector<ir::Value> pieces, std::int64_t axis) {
  const std::size_t index = index_of("concat", pieces.at(0), axis);
  return ir::concat(std::move(pieces), index);
}

FUSEGRAD_FUNC void require_same_shape(std::string_view operation, const ir::Value& a, const ir::Value& b) {
  if (a->shape() == b->shape()) return;
  throw Error(ErrorCode::shape_mismatch,
              fmt::format("{}: the shapes differ: {} and {}", operation, to_string(a->shape()), to_string(b->shape())));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
