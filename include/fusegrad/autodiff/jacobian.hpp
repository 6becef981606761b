// Whole Jacobians, from one pass that carries all unit vectors at once.
#pragma once

#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/node.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

/// The axes of `y`, then those of `x`. With `by_row`, the two have one first axis, which appears once, and each row of
/// `y` must depend on its own row of `x` alone. The pass starts from whichever has fewer elements.
FUSEGRAD_FUNC ir::Value jacobian(const ir::Value& y, const ir::Value& x, bool by_row);

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/autodiff/jacobian-inl.hpp>
#endif
