// Whole Jacobians, from one pass that carries all unit vectors at once.
#pragma once

#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/node.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

/// The axes of `y`, then those of `x`. With `by_row`, the two have one first axis, which appears once, and it throws if
/// a row of `y` can depend on another row of `x`. The pass starts from whichever has fewer elements.
FUSEGRAD_FUNC ir::Value jacobian(const ir::Value& y, const ir::Value& x, bool by_row);

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/autodiff/jacobian-inl.hpp>
#endif
