// Cuts a training step in two, for several ranks that each have a shard of the batch. The compiler sees two ordinary
// graphs, and knows nothing of ranks.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/ir/graph.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct GraphHalves {
  /// The forward and backward pass over one shard, which changes no state. Its outputs are terms, to be summed over the
  /// ranks. Beside the step's inputs it has `salt_input`, which is added to the keys of its random numbers.
  ir::Graph gradients;
  /// All updates, from the sums alone, which are its inputs `sum_input(0)` and so on. Its outputs are those of the step
  /// that are real scalars.
  ir::Graph update;
};

/// `step` is a finished graph. Throws `unsupported` if the ranks could not stay alike, or a mean over them be wrong.
FUSEGRAD_FUNC GraphHalves halves_of(const ir::Graph& step);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/halves-inl.hpp>
#endif
