// Forward-mode differentiation from graph to graph. It nests with itself and with reverse mode in any order.
#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/node.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

/// For a single `output`, which must be real.
FUSEGRAD_FUNC ir::Value push_forward(std::span<const Seed> seeds, const ir::Value& output);

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/autodiff/forward-inl.hpp>
#endif
