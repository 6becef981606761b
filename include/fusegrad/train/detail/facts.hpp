// All that the ranks of one `fit` must have in common, in words for a message.
#pragma once

#include <fusegrad/core/format.hpp>
#include <fusegrad/train/fit.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Those that tell most about a difference come first.
inline std::vector<std::string> facts_of(const Executable& step, const Dataset& data, const FitOptions& options,
                                         const States& states) {
  std::vector<std::string> facts;
  for (const auto& [name, cell] : named_apart(states.cells()))
    facts.push_back(fmt::format("state \"{}\" of {}", name, to_string(cell->type)));
  facts.emplace_back("no further state");

  const auto add_pass = [&](std::string_view role, const Executable& runs, const Dataset& over) {
    for (const auto& [name, type] : runs.inputs())
      facts.push_back(fmt::format("{} input \"{}\" of {}", role, name, to_string(type)));
    for (const plan::Port& output : runs.outputs())
      facts.push_back(fmt::format("a {} result of {}", role, to_string(output.type)));
    facts.push_back(fmt::format("{} {} rows", over.rows(), role));
  };
  add_pass("training", step, data);
  if (options.validation) add_pass("validation", options.validation->step, options.validation->data);
  facts.emplace_back(options.validation ? "validation" : "no validation");

  facts.push_back(fmt::format("{} epochs in batches of {}, {} with the seed {}", options.epochs, options.batch,
                              options.shuffle ? "shuffled" : "not shuffled", options.seed));
  facts.push_back(fmt::format("bucket_bytes = {}", options.bucket_bytes));
  facts.push_back(fmt::format("stop.non_finite = {}", options.stop.non_finite));
  facts.emplace_back(!options.checkpoint                     ? "no checkpoint"
                     : options.checkpoint->only_on_interrupt ? "a checkpoint on interrupt"
                                                             : "regular checkpoints");
  facts.push_back(fmt::format("a step whose operations and constants hash to {:016x}", step.halves().fingerprint));
  return facts;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
