// One silent pass over a data set, in its own order. The results are those of one batch that holds all the rows. A step
// that would change a weight or a running statistic is refused; other state is updated as in any call.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/host_array.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/train/dataset.hpp>
#include <fusegrad/train/history.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct EvaluateOptions {
  std::int64_t batch = 128;
  bool sample_dropout = false;  ///< Accepts a step that has dropout on.
};

FUSEGRAD_FUNC Scores evaluate(const Executable& step, const Dataset& data, const EvaluateOptions& options = {});

/// For each of the step's results whose first axis is the batch, its rows for the whole data set.
FUSEGRAD_FUNC std::vector<HostArray> predict(const Executable& step, const Dataset& data,
                                             const EvaluateOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/evaluate-inl.hpp>
#endif
