// Gathers and scatters. An index may be negative, and then counts from the end.
#pragma once

#include <fusegrad/dsl/operations/indexing.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/onnx/call.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

inline Value from_start(const Call& c, const Value& indices, Size length) {
  return c.trace().folder.simplest(where(indices < 0, indices + ir::size_of(length, indices->element()), indices));
}

inline Value gather(const Call& c) {
  const std::size_t axis = c.axis(0);
  const Value& indices = c[1];
  if (const Folder::Known* known = indices->count() == 1 ? c.trace().folder.find(indices) : nullptr;
      known != nullptr && as_real(known->elements[0])) {
    const Value selected = untyped::select(c[0], static_cast<std::int64_t>(axis), c.size(1).number());
    return split_axis(with_axis(selected, axis), axis, indices->shape());
  }
  return untyped::gather(c[0], static_cast<std::int64_t>(axis), from_start(c, indices, c[0]->shape()[axis]));
}

/// Off the axis, the indices may be shorter than the data.
inline Value gather_elements(const Call& c) {
  const std::size_t axis = c.axis(0);
  Value x = c[0];
  const Value& indices = c.ranked(1, x->rank(), x->rank());
  for (std::size_t other = 0; other < x->rank(); ++other) {
    if (other != axis) x = ir::slice(x, other, 0, indices->shape()[other]);
  }
  return untyped::gather_along(x, static_cast<std::int64_t>(axis), from_start(c, indices, x->shape()[axis]));
}

/// The data with the axes that the tuples of indices address made one, and the row of that for each tuple.
struct Rows {
  Value table;
  Value indices;
};

inline Rows rows_of(const Call& c, std::int64_t batch_axes) {
  const auto shared = static_cast<std::size_t>(batch_axes);
  if (batch_axes < 0 || shared >= c.ranked(1, 1)->rank()) invalid(fmt::format("batch_dims is {}", batch_axes));
  const Value tuples = as_int64(c[1]);
  const std::size_t addressed = shared + static_cast<std::size_t>(tuples->shape().back().number());
  const Value& x = c.ranked(0, addressed);
  if (sizes_between(x, 0, shared) != sizes_between(tuples, 0, shared)) invalid("the batch axes of its inputs differ");
  Value row = ir::constant(0.0, {sizes_between(tuples, 0, tuples->rank() - 1), ElementType::int64});
  for (std::size_t axis = 0; axis < addressed; ++axis) {
    const Size length = x->shape()[axis];
    const Value index =
        axis < shared
            ? laid_along(ir::iota(length, ElementType::int64), axis, row->rank())
            : ir::check(from_start(c, untyped::select(tuples, -1, static_cast<std::int64_t>(axis - shared)), length),
                        length, "an index");
    row = axis == 0 ? ir::broadcast(index, row->shape()) : (row * int64_of(length)) + index;
  }
  Dims shape = sizes_between(x, addressed, x->rank());
  shape.insert(shape.begin(), element_count(sizes_between(x, 0, addressed)));
  return {ir::reshape(x, std::move(shape)), row};
}

inline Value gather_nd(const Call& c) {
  const auto [table, indices] = rows_of(c, c.integer("batch_dims", 0));
  return untyped::gather(table, 0, indices);
}

/// Nothing for "mul", which no scatter of the library has.
inline std::optional<Merge> merge_of(const Call& c) {
  const std::string_view reduction = c.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (reduction == "mul") return std::nullopt;
  return reduction == "none"  ? Merge::assign
         : reduction == "add" ? Merge::add
         : reduction == "max" ? Merge::max
                              : Merge::min;
}

/// Each position along the axis goes through all the updates.
inline Value multiplied_at(const Value& x, std::size_t axis, const Value& indices, const Value& updates) {
  const Size length = x->shape()[axis];
  const Value positions = laid_along(ir::iota(length, indices->element()), axis, x->rank() + 1);
  const Value hits = equal(positions, with_axis(ir::check(indices, length, "an index"), axis));
  return x * without_axes(ir::reduce(ir::Reduction::prod, where(hits, with_axis(updates, axis), 1), {axis + 1}),
                          {axis + 1});
}

inline Value scattered_into(const Call& c, const Value& x) {
  const std::size_t axis = c.axis(0);
  for (std::size_t other = 0; other < x->rank(); ++other) {
    const Size reach = c[1]->shape()[other];
    if (other == axis || reach == x->shape()[other]) continue;
    const Value rest = ir::slice(x, other, reach, x->shape()[other] - reach);
    return ir::concat({scattered_into(c, ir::slice(x, other, 0, reach)), rest}, other);
  }
  const Value indices = from_start(c, c[1], x->shape()[axis]);
  const std::optional<Merge> merge = merge_of(c);
  if (!merge) return multiplied_at(x, axis, indices, c[2]);
  return untyped::scatter_along("scatter", *merge, x, static_cast<std::int64_t>(axis), indices, c[2]);
}

inline Value scatter_elements(const Call& c) {
  untyped::require_same_shape("the indices and the updates", c[1], c[2]);
  return scattered_into(c, c.ranked(0, c[1]->rank(), c[1]->rank()));
}

inline Value scatter_nd(const Call& c) {
  const auto [table, indices] = rows_of(c, 0);
  const std::optional<Merge> merge = merge_of(c);
  const Value result = merge ? untyped::scatter("scatter", *merge, table, 0, indices, c[2])
                             : multiplied_at(table, 0, laid_along(indices, 0, table->rank()),
                                             ir::reshape(c[2], resized(table->shape(), 0, indices->count())));
  return ir::reshape(result, c[0]->shape());
}

/// An index that is out of range gives a line without a hit.
inline Value one_hot(const Call& c) {
  const Size depth = c.size(1);
  if (depth.factor() < 1) invalid(fmt::format("its depth is {}", to_string(depth)));
  const Value indices = from_start(c, as_int64(c[0]), depth);
  const std::size_t axis = untyped::index_among(indices->rank() + 1, "axis", indices, c.integer("axis", -1));
  const Value hits =
      equal(with_axis(indices, axis), laid_along(ir::iota(depth, ElementType::int64), axis, indices->rank() + 1));
  const Value& values = c.ranked(2, 1, 1);
  return where(hits, untyped::select(values, 0, 1), untyped::select(values, 0, 0));
}

inline Value reverse_sequence(const Call& c) {
  const Value& x = c[0];
  const std::size_t time = index_of("time_axis", x, c.integer("time_axis", 0));
  const Value steps = laid_along(ir::iota(x->shape()[time], ElementType::int64), time, x->rank());
  const Value lengths = laid_along(c[1], index_of("batch_axis", x, c.integer("batch_axis", 1)), x->rank());
  const Value sources = where(steps < lengths, lengths - 1 - steps, steps);
  return untyped::gather_along(x, static_cast<std::int64_t>(time), ir::broadcast(sources, x->shape()));
}

inline Operators indexing_operators() {
  return {
      {"Gather", 1, gather},
      {"GatherElements", 11, gather_elements},
      {"GatherND", 11, gather_nd},
      {"OneHot", 9, one_hot},
      {"ReverseSequence", 10, reverse_sequence},
      {"Scatter", 9, scatter_elements},
      {"ScatterElements", 11, scatter_elements},
      {"ScatterND", 11, scatter_nd},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
