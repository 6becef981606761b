// Reverse-mode differentiation from graph to graph. Gradients are ordinary nodes, so they differentiate again.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/node.hpp>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

/// Where a pass starts: a node, and a derivative of its type.
struct Seed {
  ir::Value node;
  ir::Value derivative;
};

/// What becomes of nodes that compute the same thing in the same way, as nested derivatives leave many.
enum class Twins : std::uint8_t {
  apart,
  /// One takes the adjoints of all, so that the way back is walked once. Only the gradients in leaves stay the same,
  /// and only as numbers: they must not be differentiated in other nodes.
  merged,
};

/// The sum of each seed times the Jacobian of its node, in each of the `variables`, which may be any real nodes. A
/// variable that no derivative reaches gets no value. Nodes are made only along paths that lead to a variable.
FUSEGRAD_FUNC std::vector<ir::Value> pull_back(std::span<const Seed> seeds, std::span<const ir::Value> variables,
                                               Twins twins = Twins::apart);

/// The same for a `loss` without axes, and a seed of 1.
FUSEGRAD_FUNC std::vector<ir::Value> gradients(const ir::Value& loss, std::span<const ir::Value> variables,
                                               Twins twins = Twins::apart);

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/autodiff/reverse-inl.hpp>
#endif
