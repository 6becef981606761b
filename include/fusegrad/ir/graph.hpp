// A whole step, and how to walk and print it.
#pragma once

#include <fusegrad/ir/node_map.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

/// Gives a State node's cell its next value. Every read in the step sees the old one.
struct Update {
  Value state;
  Value next;
  /// The state is a weight, an optimizer's or a running statistic. The step fails rather than store a NaN or an
  /// infinity in it.
  bool learned = false;
  /// Other state. In the steps where its optimizer leaves that as it is, `finish_graph` leaves this one too.
  Value follows{};
};

/// A loss, and the gradients of it that an optimizer is given.
struct Descent {
  Value loss;
  std::vector<Value> gradients{};
  /// What each is the gradient in. Empty if the gradients take in earlier calls too.
  std::vector<Value> variables{};
  bool skips_non_finite = false;
};

struct Graph {
  std::vector<Value> outputs{};
  std::vector<Update> updates{};
  /// Nodes that belong to the step even if no result needs them: checks, and inputs that a call must still bind.
  std::vector<Value> kept{};
  /// Scalars that must all be true, or the step updates nothing. `finish_graph` works them into the updates.
  std::vector<Value> guards{};
  /// The compiler's passes neither read these nor keep them up to date.
  std::vector<Descent> descents{};
  bool checks_losses = false;  ///< `finish_graph` has worked the test of each descent's loss into the step.
};

/// The nodes that a traversal starts from: kept nodes, outputs, and both sides of each update.
FUSEGRAD_FUNC std::vector<Value> roots_of(const Graph& graph);

/// Every node that the roots depend on, once, after its operands.
FUSEGRAD_FUNC std::vector<Value> topological_order(std::span<const Value> roots);
FUSEGRAD_FUNC std::vector<Value> topological_order(const Graph& graph);
/// Does not look behind the `boundary`. `visited` must be empty, and receives the nodes in the same order.
FUSEGRAD_FUNC std::vector<Value> topological_order(std::span<const Value> roots, const NodeSet& boundary,
                                                   NodeSet& visited);

/// Throws unless inputs have distinct names, each cell has at most one update, of its own type, and inputs give
/// all the run-time sizes that the step needs.
FUSEGRAD_FUNC void validate(const Graph& graph);
/// All but the last, for a part of a step whose topological `order` is known.
FUSEGRAD_FUNC void validate(const Graph& graph, std::span<const Value> order);

FUSEGRAD_FUNC std::string_view name_of(Reduction kind);
/// "matmul", "exp", "sum".
FUSEGRAD_FUNC std::string name_of(const Operation& operation);
/// The name and all attributes.
FUSEGRAD_FUNC std::string to_string(const Operation& operation);
FUSEGRAD_FUNC std::string to_string(Scalar value);
/// A line for each node, numbered in topological order.
FUSEGRAD_FUNC std::string to_string(const Graph& graph);

using fusegrad::name_of;
using fusegrad::to_string;

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/ir/graph-inl.hpp>
#endif
