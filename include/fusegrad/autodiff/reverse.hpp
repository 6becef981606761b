// Reverse-mode differentiation from graph to graph. Gradients are ordinary nodes, so they differentiate again.
#pragma once

#include <fusegrad/autodiff/modes.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/node.hpp>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

/// `pull_back` for a `loss` without axes, and a seed of 1.
FUSEGRAD_FUNC std::vector<ir::Value> gradients(const ir::Value& loss, std::span<const ir::Value> variables,
                                               Twins twins = Twins::apart);

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/autodiff/forward.hpp>  // for loops
#include <fusegrad/autodiff/reverse-inl.hpp>
#endif
