// Where convolutions round their operands to bf16, the images between them are stored in bf16 too, forward and
// backward. Statistics, weight gradients and results stay floats, and so does all that comes from a dense layer, such
// as a transformer's residual stream.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/compiler/tile/domain.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace activations {

enum class Source : std::uint8_t { other, window, dense_layer };

/// Where each node's elements come from, through elementwise work and pools.
inline NodeMap<Source> sources_of(const AnalyzedGraph& graph) {
  constexpr std::int64_t largest_pool = 16;
  NodeMap<Source> sources;
  NodeSet unfolded;  // the views of windows, and elementwise work on them
  for (const ir::Value& value : graph.order()) {
    Source source = Source::other;
    bool reads_windows = false;
    for (const ir::Value& operand : value->operands) {
      source = std::max(source, sources.at(operand.get()));
      reads_windows = reads_windows || unfolded.contains(operand.get());
    }
    if (value->is<ir::op::Window>() || (reads_windows && !is_sum(*value))) unfolded.insert(value.get());
    if (value->is<ir::op::Broadcast>() && source == Source::dense_layer) source = Source::other;
    if (value->is<ir::op::Reduce, ir::op::Cumsum>() && !domain_of(*value).k.at_most(largest_pool))
      source = Source::other;
    if (value->is<ir::op::Matmul>() && value->rank() == 2) source = Source::dense_layer;
    sources[value.get()] = reads_windows || value->is<ir::op::Window>() ? Source::window : source;
  }
  return sources;
}

/// The nodes that must keep their bits: results, extrema, and what is tested for equality with its own operands.
inline NodeSet exact_nodes(const AnalyzedGraph& graph) {
  NodeSet exact;
  for (const ir::Value& result : ir::roots_of(*graph)) exact.insert(&behind_views(*result));
  for (const ir::Value& value : graph.order()) {
    const auto* reduce = value->as<ir::op::Reduce>();
    if (reduce != nullptr && ir::needs_an_element(reduce->kind)) exact.insert(value.get());
    if (!ir::applies(*value, ir::Arithmetic::equal) && !ir::applies(*value, ir::Arithmetic::not_equal)) continue;
    const ir::Node* const a = &behind_views(*value->operands[0]);
    const ir::Node* const b = &behind_views(*value->operands[1]);
    if (a != b && !has_constant_operand(*value)) exact.insert(graph.position(a) < graph.position(b) ? b : a);
  }
  return exact;
}

/// The large images among the fusion `roots` that will be stored, and that a later matmul depends on.
inline NodeSet find(const AnalyzedGraph& graph, const NodeSet& roots, const SizeValues& sizes) {
  constexpr std::int64_t least_elements = 1 << 18;  // a smaller tensor takes less time to move than a launch does
  const NodeMap<Source> sources = sources_of(graph);
  const NodeSet exact = exact_nodes(graph);
  NodeSet before_matmul;
  NodeSet found;
  for (const ir::Value& value : std::views::reverse(graph.order())) {
    const ir::Node* const node = value.get();
    if (node->is<ir::op::Matmul>() || before_matmul.contains(node)) {
      for (const ir::Value& operand : node->operands) before_matmul.insert(operand.get());
    }
    if (!roots.contains(node) || !before_matmul.contains(node) || exact.contains(node) || is_view(*node) ||
        widens(*node))
      continue;
    if (sources.at(node) == Source::window && node->element() == ElementType::float32 && !node->is<ir::op::Scatter>() &&
        node->count().at(sizes) >= least_elements)
      found.insert(node);
  }
  return found;
}

}  // namespace activations

/// `roots` are the fusion roots that the graph would have as it is.
inline AnalyzedGraph narrow_activations(const AnalyzedGraph& graph, const NodeSet& roots, const SizeValues& sizes) {
  const NodeSet narrow = activations::find(graph, roots, sizes);
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    const ir::Value node = with_operands(old, std::move(operands));
    return narrow.contains(old.get()) ? ir::cast(ir::cast(node, ElementType::bfloat16), ElementType::float32) : node;
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
