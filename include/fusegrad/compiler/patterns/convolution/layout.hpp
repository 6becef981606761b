// Lets images keep the layout that a convolution gives them. A convolution's result has the channels last, followed by
// a transpose that puts them first. This pass sinks that transpose through the work that follows, until it cancels with
// the next convolution's. Activations then fuse with the matmul, and pools and norms run along the channels.
#pragma once

#include <fusegrad/compiler/passes/simplify.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class TransposeSinker {
 public:
  using Value = ir::Value;
  using Order = std::vector<std::size_t>;

  explicit TransposeSinker(const AnalyzedGraph& graph) {
    for (const Value& value : std::views::reverse(graph.order())) {
      const bool passes_on = matmul_operands_.contains(value.get()) && (is_view(*value) || value->is<ir::op::Concat>());
      if (!passes_on && !value->is<ir::op::Matmul>()) continue;
      for (const Value& operand : value->operands) matmul_operands_.insert(operand.get());
    }
  }

  Value make(const Value& old, std::vector<Value> operands) {
    const auto is_image = [&](const Value& x) { return images_.contains(x.get()); };
    if (old->is<ir::op::Window>() || std::ranges::any_of(old->operands, is_image)) images_.insert(old.get());
    Value node = operands.empty() ? old : simplifier_.remake(with_operands(old, std::move(operands)));
    const auto lead = std::ranges::find_if(node->operands, is_transposed_image);
    if (!is_image(old) || lead == node->operands.end()) return node;
    // A convolution's padded copy is made anyway, so it is the best place to move the channels last.
    if (old->is<ir::op::Concat>() && matmul_operands_.contains(old.get())) return node;
    const Order& order = (*lead)->as<ir::op::Transpose>()->order;
    const Value sunk = std::visit([&](const auto& op) { return sink(op, *node, order); }, node->operation);
    return sunk ? sunk : node;
  }

 private:
  static bool is_transposed_image(const Value& x) { return x->is<ir::op::Transpose>() && x->rank() > 2; }

  static Order inverse(const Order& order) {
    Order back(order.size());
    for (std::size_t axis = 0; axis < order.size(); ++axis) back[order[axis]] = axis;
    return back;
  }

  static Dims permuted(const Dims& shape, const Order& order) {
    Dims result(shape.size());
    std::ranges::transform(order, result.begin(), [&](std::size_t axis) { return shape[axis]; });
    return result;
  }

  Value transpose(const Value& x, const Order& order) {
    const TensorType type{permuted(x->shape(), order), x->element()};
    if (!x->is<ir::op::Broadcast>()) return simplifier_.make(ir::op::Transpose{order}, {x}, type);
    return simplifier_.make(ir::op::Broadcast{}, {transpose(x->operands[0], order)}, type);
  }

  /// Rebuilds `node`: undoes the transpose `before` on its operands, applies `operation`, and transposes by `after`.
  Value commute(const ir::Operation& operation, const ir::Node& node, const Order& before, const Order& after) {
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) operand = transpose(operand, inverse(before));
    const TensorType type{permuted(node.shape(), inverse(after)), node.element()};
    return transpose(simplifier_.make(operation, std::move(operands), type), after);
  }

  // Each rule returns no value if the transpose stays.

  template <std::convertible_to<ir::Operation> Op>
  Value sink(Op op, const ir::Node& node, const Order& order) {
    using namespace ir::op;  // NOLINT(*-using-namespace)
    // If an operand is computed in the transposed layout, the transpose stays, so that the node can fuse with it.
    const auto yields = [](const Value& x) { return is_view(*x) || x->operands.empty(); };
    if (!node.is<Map, Select, Cast, Slice, Flip, Concat>() || !std::ranges::all_of(node.operands, yields)) return {};
    if constexpr (requires { op.axis; }) op.axis = order[op.axis];
    return commute(op, node, order, order);
  }

  Value sink(ir::op::Window op, const ir::Node& node, const Order& order) {
    Order after = order;
    for (std::size_t& axis : after) axis += axis > order[op.axis] ? 1 : 0;
    after.insert(after.begin() + static_cast<std::ptrdiff_t>(op.axis) + 1, order[op.axis] + 1);
    op.axis = order[op.axis];
    return commute(op, node, order, after);
  }

  /// A transpose sinks only through a reshape that adds or drops axes of size 1.
  Value sink(ir::op::Reshape op, const ir::Node& node, const Order& order) {
    const Dims& from = node.operands[0]->shape();
    std::vector<std::pair<std::size_t, std::size_t>> places;  // where an axis lies in the source, and in the node
    for (std::size_t axis = 0, old = 0; axis < node.rank(); ++axis) {
      if (node.shape()[axis] == 1) {
        places.emplace_back(0, axis);
        continue;
      }
      while (old < from.size() && from[old] == 1) ++old;
      if (old == from.size() || from[old] != node.shape()[axis]) return {};
      places.emplace_back(1 + order[old++], axis);
    }
    std::ranges::sort(places);
    Order after(places.size());
    for (std::size_t axis = 0; axis < after.size(); ++axis) after[places[axis].second] = axis;
    return commute(op, node, order, after);
  }

  Value sink(ir::op::Reduce op, const ir::Node& node, const Order& order) {
    const std::span axes = std::span(order).subspan(op.first, op.last - op.first);
    return transpose(ir::reduce(op.kind, node.operands[0]->operands[0], {axes.begin(), axes.end()}), order);
  }

  Simplifier simplifier_;
  NodeSet images_;           ///< The old nodes that depend on a window.
  NodeSet matmul_operands_;  ///< The nodes that a matmul reads, through views and concatenations.
};

/// The graph must be simplified, and should be simplified again afterwards.
inline AnalyzedGraph sink_transposes(const AnalyzedGraph& graph) {
  if (std::ranges::none_of(graph.order(), [](const ir::Value& x) { return x->is<ir::op::Window>(); })) return graph;
  TransposeSinker sinker(graph);
  return rewrite(graph, std::bind_front(&TransposeSinker::make, &sinker));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
