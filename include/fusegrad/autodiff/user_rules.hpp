// The rules that a user gives a composition. Unlike the library's own, they may be linear in their seed only
// mathematically, as an iterative solver is.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/node.hpp>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {

using ReverseRule = decltype(ir::op::Custom::rule);
using ForwardRule = decltype(ir::op::Custom::forward);

/// An operation that serves both modes and every order. `forward` may be unset; if not, it gets zeros for the operands
/// that have no tangent.
FUSEGRAD_FUNC ir::op::Custom from_user_rules(std::string name, ReverseRule reverse, ForwardRule forward);

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/autodiff/user_rules-inl.hpp>
#endif
