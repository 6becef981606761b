// The reference that devices are compared with: a graph evaluated on the host in float64, one node at a time. It shares
// the primitives' definitions with the compiler, and nothing else.
#pragma once

#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/graph.hpp>
#include <map>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::check {

/// The elements of each input, by its name. Their counts decide the batch size.
using HostInputs = std::map<std::string, Elements>;

struct Evaluation {
  std::vector<HostTensor> outputs;
  std::vector<HostTensor> next_states;  ///< One for each of the graph's updates.
};

/// One step. Inputs are first converted to their element types, as a device would hold them. Cells are read wherever
/// they live, and none is changed. Throws for a wrong binding and for a failed range check.
FUSEGRAD_FUNC Evaluation interpret(const ir::Graph& graph, const HostInputs& inputs = {});

/// Gives the graph's cells the values that `interpret` found for them.
FUSEGRAD_FUNC void advance(const ir::Graph& graph, const Evaluation& step);

}  // namespace fusegrad::inline FUSEGRAD_ABI::check

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/check/interpret-inl.hpp>
#endif
