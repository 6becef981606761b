// All that the ranks of one `fit` must have in common, in words for a message.
#pragma once

#include <fusegrad/core/format.hpp>
#include <fusegrad/train/detail/identity.hpp>
#include <fusegrad/train/fit.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Those that tell most about a difference come first.
inline std::vector<std::string> facts_of(const Executable& step, const Dataset& data, const FitOptions& options,
                                         const States& states, const Identity& identity) {
  std::vector<std::string> facts;
  for (const auto& [name, cell] : named_in_order(states.ordered_cells()))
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
  facts.push_back(fmt::format("a step whose operations and constants hash to {:016x}", identity.program));
  facts.push_back(fmt::format("such a hash of {:016x} for validation", identity.validation_program));
  facts.push_back(fmt::format("training data whose values hash to {:016x}", identity.data));
  facts.push_back(fmt::format("validation data whose values hash to {:016x}", identity.validation_data));
  return facts;
}

/// Sees which state the callbacks set, which they must do alike on all ranks.
class AssignedState {
 public:
  explicit AssignedState(const States& states) : cells_(named_in_order(states.ordered_cells())) {
    for (const NamedCell& state : cells_) counts_.push_back(state.cell->assignments);
  }

  /// About the time since the last call.
  std::vector<std::string> take_facts() {
    std::vector<std::string> facts;
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      const auto& [name, cell] = cells_[i];
      facts.push_back(std::exchange(counts_[i], cell->assignments) == cell->assignments
                          ? fmt::format("left \"{}\" alone", name)
                          : fmt::format("set \"{}\" in a callback, and its values hash to {:016x}", name,
                                        hash_of_bytes(read(*cell))));
    }
    return facts;
  }

 private:
  std::vector<NamedCell> cells_;
  std::vector<std::uint64_t> counts_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
