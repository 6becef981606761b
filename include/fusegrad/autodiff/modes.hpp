// The two passes, which some rules call in turn. reverse.hpp and forward.hpp are the headers to include: they bring the
// definitions.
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

/// The rate at which each output changes when each seed's node, which may be any real one, is pushed along its
/// derivative. One that none reaches gets no value. Nodes are made only along paths that lead to an output.
FUSEGRAD_FUNC std::vector<ir::Value> push_forward(std::span<const Seed> seeds, std::span<const ir::Value> outputs);

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff
