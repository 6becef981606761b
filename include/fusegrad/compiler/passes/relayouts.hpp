// Reads a tensor's views from a copy of it in another layout, so that one copy can serve several matmuls.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/ir/build.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A plain copy, which no later pass removes.
inline ir::Value plain_copy(const ir::Value& x) {
  static const auto copy = std::make_shared<const ir::Elementwise>(
      ir::Elementwise{"copy", "{0}", "{0}", [](auto same) { return same[0]; }, [](auto same) { return same[0]; }});
  return ir::map(copy, {x});
}

/// Whether the node shows each element behind its views once, in another order.
inline bool is_relayout(const ir::Node& node) {
  bool reorders = false;
  for (const ir::Node* x = &node; is_view(*x); x = x->operands[0].get()) {
    if (!x->is<ir::op::Reshape, ir::op::Transpose>()) return false;
    reorders = reorders || x->is<ir::op::Transpose>();
  }
  return reorders;
}

/// The operand of a transpose or a reshape, as a view of a `copy` of its result.
inline ir::Value undo_view(const ir::Node& view, const ir::Value& copy) {
  const auto* transpose = view.as<ir::op::Transpose>();
  if (transpose == nullptr) return ir::reshape(copy, view.operands[0]->shape());
  std::vector<std::size_t> inverse(view.rank());
  for (std::size_t axis = 0; axis < inverse.size(); ++axis) inverse[transpose->order[axis]] = axis;
  return ir::transpose(copy, std::move(inverse));
}

/// Likewise the tensor behind all the views of a `relayout`.
inline ir::Value undo_relayout(const ir::Node& relayout, ir::Value copy) {
  for (const ir::Node* x = &relayout; is_view(*x); x = x->operands[0].get()) copy = undo_view(*x, copy);
  return copy;
}

/// The views of `x` over another source of the same shape.
inline ir::Value with_source(const ir::Node& x, ir::Value source) {
  std::vector<const ir::Node*> views;
  for (const ir::Node* view = &x; is_view(*view); view = view->operands[0].get()) views.push_back(view);
  for (const ir::Node* view : std::views::reverse(views))
    source = ir::make(view->operation, {source}, {view->shape(), source->element()});
  return source;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
