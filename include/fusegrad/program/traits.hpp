// Reads the traits of a step from its graph.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/traits.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct Described {
  ir::Graph graph;  ///< With its hidden outputs.
  plan::Traits traits;
};

/// `step` is a finished graph.
FUSEGRAD_FUNC Described describe(ir::Graph step);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/traits-inl.hpp>
#endif
