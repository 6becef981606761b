// Questions about a single node that several passes ask.
#pragma once

#include <algorithm>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Whether the node is a reduction, a matmul, or a running sum or count.
inline bool is_sum(const ir::Node& node) {
  return node.is<ir::op::Reduce, ir::op::Matmul, ir::op::Cumsum, ir::op::RadixRank>();
}

inline bool sums_operand(const ir::Node& node) {
  return node.is<ir::op::Reduce>() && node.as<ir::op::Reduce>()->in_matmul;
}

inline bool is_view(const ir::Node& node) {
  return node.is<ir::op::Reshape, ir::op::Transpose, ir::op::Broadcast, ir::op::Slice, ir::op::Flip, ir::op::Window>();
}

/// Whether each element depends only on the operands' elements at the same position.
inline bool is_elementwise(const ir::Node& node) {
  return node.is<ir::op::Map, ir::op::Select, ir::op::Cast, ir::op::Reshape>();
}

inline bool is_same_along_row(const ir::Node& node) {
  return node.is<ir::op::Broadcast>() && node.operands[0]->shape().back() == 1;
}

/// Whether the node swaps the last two axes, and no others.
inline bool swaps_last_axes(const ir::Node& node) {
  const auto* transpose = node.as<ir::op::Transpose>();
  if (transpose == nullptr || node.rank() < 2) return false;
  const std::vector<std::size_t>& order = transpose->order;
  return order.back() == order.size() - 2 && std::is_sorted(order.begin(), order.end() - 1);
}

/// Whether the node converts a 16-bit real to float, which a load does anyway.
inline bool widens(const ir::Node& node) {
  return node.is<ir::op::Cast>() && is_short_real(node.operands[0]->element()) &&
         node.element() == ElementType::float32;
}

/// Whether the node is a view of windows that overlap.
inline bool overlaps(const ir::Node& node) {
  const auto* window = node.as<ir::op::Window>();
  return window != nullptr && (node.shape()[window->axis + 1].factor() - 1) * window->dilation >= window->stride;
}

/// Whether the node may read an element of this operand many times. A concatenation reads every piece at every
/// position, which matters little if the piece is most of it and a concatenation too, as in padding along several axes,
/// or if it is a gather, which is only a load.
inline bool repeats(const ir::Node& node, const ir::Node& operand) {
  if (node.is<ir::op::Concat>() && operand.is<ir::op::Gather>()) return false;
  if (node.is<ir::op::Concat>()) return !operand.is<ir::op::Concat>() || !node.count().at_most(operand.count() * 2);
  return node.is<ir::op::Broadcast, ir::op::Matmul, ir::op::SegmentSum>() || overlaps(node) ||
         (node.is<ir::op::Gather>() && &operand == node.operands[0].get());
}

/// The one piece of a concatenation that is no constant, or null.
inline const ir::Node* padded_piece(const ir::Node& node) {
  const auto varies = [](const ir::Value& x) { return !x->is<ir::op::Constant>(); };
  if (!node.is<ir::op::Concat>() || std::ranges::count_if(node.operands, varies) != 1) return nullptr;
  return std::ranges::find_if(node.operands, varies)->get();
}

/// Whether the node is a view in which neighbours along the last axis lie apart in memory.
inline bool is_strided_view(const ir::Node& node) {
  for (const ir::Node* view = &node; is_view(*view); view = view->operands[0].get()) {
    const auto* transpose = view->as<ir::op::Transpose>();
    if (transpose == nullptr) continue;
    std::vector<std::size_t> order = transpose->order;
    std::erase_if(order, [&](std::size_t axis) { return view->operands[0]->shape()[axis] == 1; });
    if (!order.empty() && order.back() != std::ranges::max(order)) return true;
  }
  return false;
}

inline bool is_exponential(const ir::Elementwise& function) { return function.opencl_real == "exp_{T}({0})"; }

/// Whether the node is a scatter that replaces some elements of a state, in place.
inline bool assigns(const ir::Node& node) { return node.is<ir::op::Scatter>() && node.as<ir::op::Scatter>()->assigns; }

/// Whether the node is a scatter that combines its terms with what is in memory, and not one that only stores them.
inline bool accumulates(const ir::Node& node) {
  const auto* scatter = node.as<ir::op::Scatter>();
  return scatter != nullptr && !scatter->assigns && !scatter->permutes;
}

inline constexpr std::int64_t widest_stack = 16;

/// Whether the node puts a few columns side by side. One work-item can then compute and store a whole row.
inline bool is_stack(const ir::Node& node) {
  return node.is<ir::op::Concat>() && node.rank() == 2 && node.as<ir::op::Concat>()->axis == 1 &&
         node.shape()[1] == std::ssize(node.operands) &&
         std::ranges::all_of(node.operands, [](const ir::Value& x) { return x->shape()[1] == 1; });
}

inline bool is_zero(const ir::Node& node) {
  const auto* constant = node.as<ir::op::Constant>();
  return constant != nullptr && constant->value == ir::Scalar(0.0);
}

inline bool has_constant_operand(const ir::Node& node) {
  return std::ranges::any_of(node.operands, [](const ir::Value& x) { return x->is<ir::op::Constant>(); });
}

/// Whether the node is an input or state, and so is in a buffer when the step begins.
inline bool is_given(const ir::Node& node) { return node.is<ir::op::Input, ir::op::State>(); }

inline const ir::Node& without_reshapes(const ir::Node& node) {
  return node.is<ir::op::Reshape>() ? without_reshapes(*node.operands[0]) : node;
}

/// The node that a chain of views shows.
inline const ir::Node& behind_views(const ir::Node& node) {
  const ir::Node* source = &node;
  while (is_view(*source)) source = source->operands[0].get();
  return *source;
}

/// By its formula, since a user's function may have any name.
inline bool is_square_root(const ir::Elementwise& function) { return function.opencl_real == "sqrt({0})"; }

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
