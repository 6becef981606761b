// One training step of several ranks: its phases in turn, and then on every rank the same update.
#pragma once

#include <cstdint>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/train/detail/shard_phase.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Exchange {
 public:
  /// All ranks make one together, for a step that has phases.
  Exchange(const Executable& step, std::int64_t batch, std::int64_t bucket_bytes)
      : shard_(Ranks(step.device()).shard()), update_(step.phases().back()) {
    for (const Executable& phase : std::span(step.phases()).first(step.phases().size() - 1))
      phases_.emplace_back(phase, shard_.room_for(batch), bucket_bytes);
    update_.prepare(batch);
  }

  /// Its results are the scores of the whole batch.
  [[nodiscard]] const Executable& update() const { return update_; }

  [[nodiscard]] double waiting_seconds() const {
    double seconds = 0;
    for (const ShardPhase& phase : phases_) seconds += phase.waiting_seconds();
    return seconds;
  }

  /// `shard` binds this rank's part of the `rows`, which may be none. It returns when the update has been started.
  void step(std::span<const Binding> shard, std::int64_t rows, std::span<const AnyArray> scores) {
    Passed passed = facts_of_batch(rows);
    std::size_t outputs = 0;
    for (ShardPhase& phase : phases_) {
      std::vector<Binding> bindings = bindings_for(phase.program(), passed);
      bindings.insert(bindings.end(), shard.begin(), shard.end());
      for (AnyArray& output : phase.run(bindings, shard_.rows_of(rows)))
        passed.emplace(passed_input(outputs++), std::move(output));
    }
    update_.run_all(bindings_for(update_, passed), scores);
  }

 private:
  using Passed = std::map<std::string, AnyArray>;

  static std::vector<Binding> bindings_for(const Executable& phase, const Passed& passed) {
    std::vector<Binding> bindings;
    for (const plan::Port& input : phase.inputs()) {
      if (const auto found = passed.find(input.name); found != passed.end())
        bindings.emplace_back(input.name, found->second);
    }
    return bindings;
  }

  const Passed& facts_of_batch(std::int64_t rows) {
    Passed& facts = facts_[rows];
    if (facts.empty()) {
      facts.emplace(shard_input, Array<std::int64_t>(update_.device(), {shard_.rank, shard_.ranks, rows}));
      facts.emplace(batch_input, Array<std::uint8_t>::zeros(update_.device(), {rows}));
    }
    return facts;
  }

  Shard shard_;
  std::vector<ShardPhase> phases_;
  Executable update_;
  std::map<std::int64_t, Passed> facts_;  // for each size of batch
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
