// Layout assignment for images. A convolution's result has the channels last, followed by a transpose that puts them
// first. Here such a transpose only changes strides, and the work that follows is done in the order in which its
// operands lie in memory. Activations then fuse with the matmul, and pools and norms run along the channels.
#pragma once

#include <fusegrad/compiler/passes/relayouts.hpp>
#include <fusegrad/compiler/passes/simplify.hpp>
#include <fusegrad/compiler/patterns/attention/scores.hpp>
#include <fusegrad/compiler/patterns/convolution/strides.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class LayoutAssigner {
 public:
  using Value = ir::Value;

  LayoutAssigner(const AnalyzedGraph& graph, NodeSet turned) : turned_(std::move(turned)) {
    for (const Value& value : std::views::reverse(graph.order())) {
      if (value->is<ir::op::Matmul>() ||
          (is_multiplied(*value) && (is_view(*value) || padded_piece(*value) != nullptr))) {
        const bool is_unfolded = overlaps(*value) || unfolded_.contains(value.get());
        for (const Value& operand : value->operands) (is_unfolded ? unfolded_ : multiplied_).insert(operand.get());
      }
      if (!is_sum(*value) && !read_later_.contains(value.get())) continue;
      for (const Value& operand : value->operands) read_later_.insert(operand.get());
    }
  }

  /// Returns the node in its own shape and order, which is a view if it has another layout.
  Value operator()(const Value& old, std::vector<Value> operands) {
    const auto is_image = [&](const Value& x) { return images_.contains(x.get()); };
    if (old->is<ir::op::Window>() || std::ranges::any_of(old->operands, is_image)) images_.insert(old.get());
    const bool needs_channels_last = convolves(*old);
    if (needs_channels_last && old->is<ir::op::Window>() && is_strided_view(*operands[0]))
      operands[0] = simplifier_.remake(plain_copy(operands[0]));
    Value node = operands.empty() ? old : simplifier_.remake(with_operands(old, std::move(operands)));
    const Stored* const lead = lead_of(*old);
    if (needs_channels_last && lead != nullptr && lead->layout.back().stride != 1) return logical_[old.get()] = node;
    if (lead != nullptr) {
      const auto place = [&](const auto& op) { return this->place(op, *old, *lead); };
      if (const std::optional<Stored> stored = std::visit(place, old->operation)) node = keep(*old, *stored);
    } else if (old->is<ir::op::Transpose>() && is_dense(*old->operands[0]) &&
               ((is_image(old) && old->rank() > 2) || turned_.contains(old.get()))) {
      const Stored source{logical_.at(old->operands[0].get()), {{old->count(), 1}}};
      if (const std::optional<Stored> stored = place(*old->as<ir::op::Transpose>(), *old, source)) keep(*old, *stored);
    }
    return logical_[old.get()] = node;
  }

 private:
  struct Stored {
    Value physical;  ///< The elements in the order of memory, in any shape.
    Layout layout;
    bool is_broadcast = false;  ///< It comes from broadcasts alone, and so any other layout would serve as well.
  };

  [[nodiscard]] bool is_multiplied(const ir::Node& x) const {
    return multiplied_.contains(&x) || unfolded_.contains(&x);
  }

  /// Whether the node pads or unfolds an image for a matmul, which loads its channels as vectors.
  [[nodiscard]] bool convolves(const ir::Node& x) const {
    constexpr std::int64_t least_channels = 8;
    const bool unfolds =
        (overlaps(x) && is_multiplied(x)) || (x.is<ir::op::Window, ir::op::Concat>() && unfolded_.contains(&x));
    if (!unfolds || (!x.is<ir::op::Window>() && padded_piece(x) == nullptr)) return false;
    if (x.shape().back().divisible_by(least_channels)) return true;
    const ir::Node* first = &x;  // if its taps have been merged with a few channels, `align_windows` makes the copy
    for (const ir::Node* view = &x; is_view(*view); view = view->operands[0].get()) {
      if (view->is<ir::op::Window>()) first = view;
    }
    return !first->shape().back().at_most(least_channels - 1);
  }

  static bool is_dense(const ir::Node& node) {
    const ir::Node* source = &node;
    while (source->is<ir::op::Reshape, ir::op::Transpose>()) source = source->operands[0].get();
    return !source->is<ir::op::Window, ir::op::Broadcast>();
  }

  /// The operand whose layout the node takes: one that is in memory, and the simplest of those. Null for row-major
  /// order. A piece with one position along a concatenation's axis does not say where that axis lies.
  [[nodiscard]] const Stored* lead_of(const ir::Node& node) const {
    const auto rank = [](const Stored& x) { return std::pair(x.is_broadcast, x.layout.size()); };
    const auto is_sliver = [&](const Value& x) {
      const auto* concat = node.as<ir::op::Concat>();
      return concat != nullptr && x->shape()[concat->axis] == 1 &&
             node.shape()[concat->axis] != std::ssize(node.operands);
    };
    const Stored* lead = nullptr;
    for (const Value& operand : node.operands) {
      const Stored* const own = stored_.get(operand.get());
      if (own != nullptr && !is_sliver(operand) && (lead == nullptr || rank(*own) < rank(*lead))) lead = own;
    }
    const auto is_computed_row_major = [&](const Value& x) {
      return images_.contains(x.get()) && !stored_.contains(x.get()) && is_dense(*x);
    };
    return lead != nullptr && lead->is_broadcast && std::ranges::any_of(node.operands, is_computed_row_major) ? nullptr
                                                                                                              : lead;
  }

  [[nodiscard]] const ir::Node& operand_with(const ir::Node& node, const Stored& stored) const {
    return **std::ranges::find(node.operands, &stored, [&](const Value& x) { return stored_.get(x.get()); });
  }

  Value keep(const ir::Node& old, const Stored& stored) {
    if (is_row_major(stored.layout)) return reshape(stored.physical, old.shape());
    stored_.emplace(&old, stored);
    const Arrangement cut = Arrangement::of(stored.layout, old.shape()).value_or(Arrangement::of(stored.layout));
    return reshape(transpose(reshape(stored.physical, cut.physical_shape()), inverse(cut.order)), old.shape());
  }

  Value reshape(const Value& x, const Dims& shape) { return simplifier_.remake(ir::reshape(x, shape)); }
  Value transpose(const Value& x, const Permutation& order) { return simplifier_.remake(ir::transpose(x, order)); }

  /// The elements of an old node, in the order of this layout.
  Value in_layout(const ir::Node& old, const Layout& layout) {
    const Stored* const own = stored_.get(&old);
    if (own != nullptr && own->layout == layout) return own->physical;
    if (is_row_major(layout)) return logical_.at(&old);
    if (old.is<ir::op::Reshape>()) return in_layout(*old.operands[0], layout);
    if (const std::optional<Arrangement> cut = Arrangement::of(layout, old.shape())) {
      if (const auto* op = old.as<ir::op::Transpose>())
        return in_layout(*old.operands[0], cut->transposed(inverse(op->order)));
      if (old.is<ir::op::Broadcast>()) return broadcast(*old.operands[0], *cut);
    }
    const Arrangement digits = Arrangement::of(layout);
    return transpose(reshape(logical_.at(&old), digits.extents), digits.order);
  }

  Value arranged(const ir::Node& old, const Arrangement& cut) {
    return reshape(in_layout(old, cut.layout()), cut.physical_shape());
  }

  Value broadcast(const ir::Node& source, const Arrangement& cut) {
    return simplifier_.remake(ir::broadcast(arranged(source, cut.squeezed_like(source.shape())), cut.physical_shape()));
  }

  // Each rule returns nothing if the node stays in row-major order.

  template <std::convertible_to<ir::Operation> Op>
  std::optional<Stored> place(Op op, const ir::Node& node, const Stored& lead) {
    using namespace ir::op;  // NOLINT(*-using-namespace)
    if constexpr (requires { op.axis; }) {
      if (node.is<Slice, Flip, Concat, Window>()) return place_along(op, node, lead);
    }
    // What leads only to results, as an optimizer's update does, is stored in the order of those.
    if (!node.is<Map, Select, Cast, Bitcast>() || !read_later_.contains(&node)) return std::nullopt;
    const Arrangement digits = Arrangement::of(lead.layout);
    std::vector<Value> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), [&](const Value& x) { return arranged(*x, digits); });
    return Stored{simplifier_.make(op, std::move(operands), {digits.physical_shape(), node.element()}), lead.layout,
                  lead.is_broadcast};
  }

  /// For the operations along one axis, which must be a single digit.
  template <std::convertible_to<ir::Operation> Op>
  std::optional<Stored> place_along(Op op, const ir::Node& node, const Stored& lead) {
    const std::size_t axis = op.axis;
    std::optional<Arrangement> cut = Arrangement::of(lead.layout, operand_with(node, lead).shape());
    if (!cut || cut->first[axis + 1] != cut->first[axis] + 1) return std::nullopt;
    const std::size_t digit = cut->first[axis];
    op.axis = cut->physical_axis(digit);
    std::vector<Value> operands;
    for (const Value& operand : node.operands) {
      cut->extents[digit] = operand->shape()[axis];
      operands.push_back(arranged(*operand, *cut));
    }
    cut->extents[digit] = node.shape()[axis];
    if (node.is<ir::op::Window>()) {
      for (std::size_t& other : cut->order) other += other > digit ? 1 : 0;
      cut->order.insert(std::next(cut->order.begin(), static_cast<std::ptrdiff_t>(op.axis + 1)), digit + 1);
      cut->extents.insert(std::next(cut->extents.begin(), static_cast<std::ptrdiff_t>(digit + 1)),
                          node.shape()[axis + 1]);
    }
    return Stored{simplifier_.make(op, std::move(operands), {cut->physical_shape(), node.element()}), cut->layout()};
  }

  static std::optional<Stored> place(ir::op::Reshape /*op*/, const ir::Node& /*node*/, const Stored& lead) {
    return lead;
  }

  static std::optional<Stored> place(const ir::op::Transpose& op, const ir::Node& node, const Stored& lead) {
    const std::optional<Arrangement> cut = Arrangement::of(lead.layout, node.operands[0]->shape());
    return cut ? std::optional(Stored{lead.physical, cut->transposed(op.order), lead.is_broadcast}) : std::nullopt;
  }

  std::optional<Stored> place(ir::op::Broadcast /*op*/, const ir::Node& node, const Stored& lead) {
    const ir::Node& source = *node.operands[0];
    std::optional<Arrangement> cut = Arrangement::of(lead.layout, source.shape());
    if (!cut) return std::nullopt;
    for (std::size_t axis = 0; axis < node.rank(); ++axis) {
      if (source.shape()[axis] == 1) cut->extents[cut->first[axis]] = node.shape()[axis];
    }
    return Stored{broadcast(source, *cut), cut->layout(), true};
  }

  /// A reduction over positions and a few channels, as in a group norm, first takes the positions of all channels.
  std::optional<Stored> place(const ir::op::Reduce& op, const ir::Node& node, const Stored& lead) {
    const std::optional<Arrangement> cut = Arrangement::of(lead.layout, node.operands[0]->shape());
    if (!cut || op.kind == ir::Reduction::median) return std::nullopt;
    const Arrangement result = cut->squeezed_like(node.shape());
    Value x = reshape(lead.physical, cut->physical_shape());
    const Dims kept = result.physical_shape();
    const auto innermost = std::ranges::find_if(std::views::reverse(kept), [](Size size) { return size != 1; });
    for (const std::size_t end : {static_cast<std::size_t>(kept.rend() - innermost), kept.size()}) {
      std::vector<std::size_t> axes;
      for (std::size_t axis = 0; axis < end; ++axis) {
        if (x->shape()[axis] != kept[axis]) axes.push_back(axis);
      }
      if (!axes.empty()) x = ir::reduce(op.kind, x, std::move(axes));
    }
    return Stored{x, result.layout()};
  }

  Simplifier simplifier_;
  NodeSet turned_;      ///< Transposes that only change strides too, although they are of no image.
  NodeSet images_;      ///< The old nodes that depend on a window.
  NodeSet read_later_;  ///< Those that a reduction or a matmul depends on.
  NodeSet multiplied_;  ///< Those that a matmul reads through views and pads alone...
  NodeSet unfolded_;    ///< ...and those of which one of these is a window that overlaps.
  NodeMap<Value> logical_;
  NodeMap<Stored> stored_;  ///< Those that are not in row-major order.
};

/// The large transposes of computed tensors that are reduced along their last axis, as by a softmax over the columns of
/// a matrix. Attention's scores are left out, since they have no layout.
inline NodeSet find_reduced_transposes(const AnalyzedGraph& graph, const TargetInfo& target, const SizeValues& sizes) {
  constexpr std::int64_t least_elements = 1 << 20;
  NodeSet reduced;
  std::vector<const ir::Node*> found;
  for (const ir::Value& value : std::views::reverse(graph.order())) {
    const auto* reduce = value->as<ir::op::Reduce>();
    const bool is_reduced = reduced.contains(value.get());
    if ((reduce != nullptr && reduce->first + 1 == value->rank()) || (is_reduced && is_elementwise(*value))) {
      for (const ir::Value& operand : value->operands) reduced.insert(operand.get());
    }
    if (is_reduced && value->is<ir::op::Transpose>() && is_strided_view(*value) && !is_given(behind_views(*value)) &&
        value->count().at(sizes) >= least_elements)
      found.push_back(value.get());
  }
  const NodeSet scores = found.empty() ? NodeSet() : find_scores(graph, target, {});
  NodeSet stored;
  for (const ir::Node* node : found) {
    if (!scores.contains(node)) stored.insert(node);
  }
  return stored;
}

/// The graph must be simplified, and should be simplified again afterwards.
inline AnalyzedGraph assign_layouts(const AnalyzedGraph& graph, const TargetInfo& target, const SizeValues& sizes) {
  NodeSet turned = find_reduced_transposes(graph, target, sizes);
  if (turned.empty() && std::ranges::none_of(graph.order(), [](const ir::Value& x) { return x->is<ir::op::Window>(); }))
    return graph;
  LayoutAssigner assigner(graph, std::move(turned));
  return rewrite(graph, std::ref(assigner));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
