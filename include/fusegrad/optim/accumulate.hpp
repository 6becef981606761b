// Gradients over several calls, as one batch with all their rows would give them.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/ir/graph.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct Accumulation {
  ir::Value due;                     ///< Whether this call ends a round.
  std::vector<ir::Value> gradients;  ///< Of all calls of the round so far, one for each parameter.
  std::vector<ir::Update> updates;   ///< Of the state that carries a round from call to call.
};

/// The loss reaches each of the `parameters`. Throws unless it can be taken apart into sums over the rows, or is to be
/// the mean of its values for the calls.
FUSEGRAD_FUNC Accumulation accumulate(const ir::Value& loss, const std::vector<NamedValue>& parameters,
                                      std::int64_t calls, bool mean_of_calls);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
