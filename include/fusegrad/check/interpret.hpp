// The reference that devices are compared with: a graph evaluated on the host in float64, one node at a time. It shares
// the primitives' definitions with the compiler, and nothing else.
#pragma once

#include <cstdint>
#include <functional>
#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/graph.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::check {

/// The elements of each input, by its name. Their counts decide the run-time sizes.
struct HostInputs : std::map<std::string, Elements> {
  using map::map;

  std::map<std::string, Dims> shapes;  ///< For those whose counts alone do not.
};

struct Evaluation {
  std::vector<HostTensor> outputs;
  std::vector<HostTensor> next_states;  ///< One for each of the graph's updates.
};

/// A node that has just been evaluated.
struct Visit {
  const ir::Node* node;
  std::span<const Elements* const> operands;
  const SizeValues* sizes;
};
/// May change a node's elements before anything reads them.
using Amend = std::function<void(const Visit&, Elements&)>;

/// One step. Inputs are first converted to their element types, as a device would hold them. Cells are read wherever
/// they live, and none is changed. Throws for a wrong binding and for a failed check.
FUSEGRAD_FUNC Evaluation interpret(const ir::Graph& graph, const HostInputs& inputs = {}, const Amend& amend = {});

/// The run-time sizes at which every input holds as many elements as were bound to it. Throws for a wrong binding.
FUSEGRAD_FUNC SizeValues sizes_of(const ir::Graph& graph, const HostInputs& inputs);

/// Gives the graph's cells the values that `interpret` found for them. If a weight or a statistic would not be
/// finite, it throws and changes none.
FUSEGRAD_FUNC void advance(const ir::Graph& graph, const Evaluation& step);

}  // namespace fusegrad::inline FUSEGRAD_ABI::check

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/check/interpret-inl.hpp>
#endif
