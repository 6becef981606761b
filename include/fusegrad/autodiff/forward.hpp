// Forward-mode differentiation from graph to graph. It nests with itself and with reverse mode in any order.
#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/node.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

/// The rate at which `output` changes when each seed's node, which may be any real one, is pushed along its derivative.
/// No value if none reaches the output. Nodes are made only along paths that lead to the output.
FUSEGRAD_FUNC ir::Value push_forward(std::span<const Seed> seeds, const ir::Value& output);
/// The same for several, in one pass.
FUSEGRAD_FUNC std::vector<ir::Value> push_forward(std::span<const Seed> seeds, std::span<const ir::Value> outputs);

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/autodiff/forward-inl.hpp>
#endif
