// The type rules of the primitives, as a test of nodes that passes have made with the unchecked `make`.
#pragma once

#include <algorithm>
#include <fusegrad/ir/node.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

namespace verification {

/// Whether two shapes have one rank, and agree off the axes [first, last).
inline bool agree_off(std::span<const Size> a, std::span<const Size> b, std::size_t first, std::size_t last) {
  if (a.size() != b.size() || first > last || last > a.size()) return false;
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    if ((axis < first || axis >= last) && a[axis] != b[axis]) return false;
  }
  return true;
}

inline bool has_right_arity(const Node& node) {
  using namespace op;  // NOLINT(*-using-namespace)
  const std::size_t count = node.operands.size();
  if (node.is<Input, State, Constant, Iota, SizeOf>()) return count == 0;
  if (node.is<Map, Concat, Custom, Loop, ReverseLoop>()) return count > 0;
  if (node.is<Kernel>()) return true;
  if (node.is<SegmentSum>()) return count > 0 && count % 4 == 0;
  if (node.is<Scatter>()) return count == 2 || count == 3;
  if (const auto* cumsum = node.as<Cumsum>()) return count == (cumsum->splits > 1 ? 2 : 1);
  return count == (node.is<Select>() ? 3 : node.is<Matmul, Gather, Track, RadixRank>() ? 2 : 1);
}

inline bool has_right_elements(const Node& node) {
  using namespace op;  // NOLINT(*-using-namespace)
  if (node.is<Cast, Bitcast, Custom, Track, Loop, ReverseLoop, Kernel, Result>()) return true;
  if (node.is<RadixRank>())
    return node.operands[0]->element() == ElementType::uint8 && node.operands[1]->element() == node.element();
  const bool is_predicate = node.is<Map>() && node.as<Map>()->function->predicate;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    const ElementType element = node.operands[i]->element();
    const bool is_index =
        (node.is<Gather>() && i == 1) || (node.is<Scatter>() && i == 0) || (node.is<SegmentSum>() && i % 4 != 0);
    const ElementType wanted = node.is<Select>() && i == 0 ? ElementType::boolean
                               : is_predicate              ? node.operands[0]->element()
                                                           : node.element();
    if (is_index ? is_real(element) : element != wanted) return false;
  }
  return !is_predicate || node.element() == ElementType::boolean;
}

/// A split reduction has a leading axis of partial results.
inline std::span<const Size> shape_of_split(const Node& node, std::int64_t splits) {
  const std::span shape(node.shape());
  return splits > 1 && !shape.empty() && shape[0] == splits ? shape.subspan(1) : shape;
}

inline bool has_right_view_shape(const Node& node, const Dims& from) {
  const Dims& shape = node.shape();
  if (const auto* slice = node.as<op::Slice>()) {
    return agree_off(shape, from, slice->axis, slice->axis + 1) && !slice->start.at_most(-1) &&
           !(from[slice->axis] - shape[slice->axis] - slice->start).at_most(-1);
  }
  if (const auto* window = node.as<op::Window>()) {
    const std::size_t axis = window->axis;
    if (shape.size() != from.size() + 1 || axis >= from.size()) return false;
    const Size last = ((shape[axis] - 1) * window->stride) + ((shape[axis + 1] - 1) * window->dilation);
    Dims merged = shape;
    merged.erase(merged.begin() + static_cast<std::ptrdiff_t>(axis));
    return agree_off(merged, from, axis, axis + 1) && (node.count() == 0 || !(from[axis] - last).at_most(0));
  }
  if (node.is<op::Reshape>()) return node.count() == element_count(from);
  const auto* transpose = node.as<op::Transpose>();
  if (shape.size() != from.size() || (transpose != nullptr && transpose->order.size() != from.size())) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::size_t source = transpose != nullptr ? transpose->order[axis] : axis;
    if (source >= from.size()) return false;
    if (from[source] != shape[axis] && (transpose != nullptr || from[source] != 1)) return false;
  }
  return true;
}

inline bool has_right_shape(const Node& node) {
  using namespace op;  // NOLINT(*-using-namespace)
  if (node.operands.empty() || node.is<Loop, ReverseLoop, Kernel, Result>()) return true;
  const Dims& shape = node.shape();
  const Dims& first = node.operands[0]->shape();
  if (node.is<Reshape, Transpose, Broadcast, Slice, Window>()) return has_right_view_shape(node, first);
  if (const auto* reduce = node.as<Reduce>()) {
    const std::span<const Size> result = shape_of_split(node, reduce->splits);
    return agree_off(result, first, reduce->first, reduce->last) &&
           element_count(result.subspan(reduce->first, reduce->last - reduce->first)) == 1;
  }
  if (const auto* matmul = node.as<Matmul>()) {
    const std::span<const Size> result = shape_of_split(node, matmul->splits);
    const Dims& second = node.operands[1]->shape();
    const std::size_t rank = result.size();
    return rank >= 2 && agree_off(result, first, rank - 1, rank) && agree_off(result, second, rank - 2, rank - 1) &&
           first[rank - 1] == second[rank - 2];
  }
  if (const auto* gather = node.as<Gather>())
    return shape == node.operands[1]->shape() && agree_off(shape, first, gather->axis, gather->axis + 1);
  if (const auto* scatter = node.as<Scatter>())
    return first == node.operands[1]->shape() && agree_off(shape, first, scatter->axis, scatter->axis + 1);
  if (node.is<SegmentSum>()) return agree_off(shape, first, 0, 1) && node.operands[2]->count() == shape[0];
  if (const auto* concat = node.as<Concat>()) {
    Size total = 0;
    for (const Value& piece : node.operands) {
      if (!agree_off(shape, piece->shape(), concat->axis, concat->axis + 1)) return false;
      total = total + piece->shape()[concat->axis];
    }
    return shape[concat->axis] == total;
  }
  if (!node.is<Map, Select, RadixRank>()) return shape == first;
  return std::ranges::all_of(node.operands, [&](const Value& x) { return x->shape() == shape; });
}

}  // namespace verification

/// The rule that the node breaks, or nothing.
inline std::string_view broken_rule(const Node& node) {
  if (!verification::has_right_arity(node)) return "has the wrong number of operands";
  if (!verification::has_right_elements(node)) return "has operands of the wrong element type";
  return verification::has_right_shape(node) ? "" : "has a shape that does not follow from its operands";
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
