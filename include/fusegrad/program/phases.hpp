// Cuts a step into phases, for several ranks that each have a shard of the batch. Every reduction over the batch is a
// collective: a phase gives a shard's part of it, and later phases take the whole. The compiler sees ordinary graphs,
// and knows nothing of ranks.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/program/traits.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// All phases but the last work on one shard, take the step's inputs, and change no state. The last makes all updates,
/// and returns the step's real scalars. It takes `batch_input`, a byte for each row of all shards, for checks that
/// count those. Each takes `shard_input`: the rank, the number of ranks and the rows of all. It may also take outputs
/// of earlier phases, which are numbered throughout, by the names `passed_input`.
///
/// There are no phases if the rows meet in other ways than reductions.
FUSEGRAD_FUNC std::vector<Described> phases_of(Described step);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/phases-inl.hpp>
#endif
