// What the ranks of a run settle among themselves. A process that is alone is a communicator of one rank.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/core/states.hpp>
#include <fusegrad/runtime/communicator.hpp>
#include <fusegrad/train/dataset.hpp>
#include <fusegrad/train/detail/run.hpp>
#include <optional>
#include <ranges>
#include <string>
#include <thread>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// One that all ranks throw at the same point, so that none is left waiting.
class SharedError : public Error {
 public:
  using Error::Error;
};

class Ranks {
 public:
  explicit Ranks(const Device& device) : communicator_(device.communicator()) {}

  /// Null for a process that is alone.
  [[nodiscard]] Communicator* communicator() const { return communicator_; }
  [[nodiscard]] Shard shard() const {
    return communicator_ == nullptr ? Shard{} : Shard{communicator_->rank(), communicator_->size()};
  }
  [[nodiscard]] bool leads() const { return shard().rank == 0; }

  [[nodiscard]] std::int64_t max(std::int64_t value) const {
    return communicator_ == nullptr ? value : communicator_->max(value);
  }
  [[nodiscard]] bool any(bool holds) const { return max(holds ? 1 : 0) != 0; }
  /// One rank's reason is enough for all.
  [[nodiscard]] std::optional<Ending> any(std::optional<Ending> ending) const {
    const std::int64_t code = max(ending ? static_cast<std::int64_t>(*ending) : -1);
    return code < 0 ? std::nullopt : std::optional(static_cast<Ending>(code));
  }
  void wait_for_all() const { static_cast<void>(max(0)); }

  /// That of all shards.
  [[nodiscard]] Tally total(Tally tally) const {
    if (communicator_ == nullptr) return tally;
    for (std::vector<double>* numbers : {&tally.sums, &tally.divisors}) {
      communicator_->start_reduction(std::as_writable_bytes(std::span(*numbers)), ElementType::float64,
                                     plan::Collective::sum);
      while (!communicator_->test_reduction()) std::this_thread::yield();
    }
    return tally;
  }

  // The rest needs a communicator. `share` gives every rank what the root has.

  template <std::ranges::contiguous_range Values>
  void share(Values& values, int root = 0) const {
    std::size_t size = values.size();
    communicator_->broadcast(std::as_writable_bytes(std::span(&size, 1)), root);
    values.resize(size);
    communicator_->broadcast(std::as_writable_bytes(std::span(values)), root);
  }

  void share(const States& states) const {
    for (const auto& [name, cell] : named_in_order(states.ordered_cells())) {
      std::vector<std::byte> value = leads() ? read(*cell) : std::vector<std::byte>();
      share(value);
      if (!leads()) write(*cell, {.kind = Fill::Kind::bytes, .bytes = std::move(value)});
    }
  }

  void share(Run& run) const {
    const auto share_numbers = [&](auto&... numbers) {
      (communicator_->broadcast(std::as_writable_bytes(std::span(&numbers, 1)), 0), ...);
    };
    std::size_t epochs = run.history.epochs.size();
    share_numbers(epochs, run.history.steps, run.tally.rows, run.seconds);
    share(run.tally.sums);
    share(run.tally.divisors);
    run.history.epochs.resize(epochs);
    for (auto& [training, validation] : run.history.epochs) {
      share(training.means);
      share(validation.means);
      share_numbers(training.seconds, validation.seconds);
    }
  }

  /// Throws on all ranks unless all have the same facts. The last fact must be like no other, to mark their end.
  void require_same(const std::vector<std::string>& facts) const {
    std::vector<std::uint64_t> hashes(facts.size());
    std::ranges::transform(facts, hashes.begin(), &hash_of);
    std::vector<std::uint64_t> first = hashes;
    share(first);
    const auto dissenter = static_cast<int>(max(hashes == first ? 0 : communicator_->rank()));
    if (dissenter == 0) return;
    const auto place = static_cast<std::size_t>(
        max(communicator_->rank() == dissenter ? std::ranges::mismatch(hashes, first).in1 - hashes.begin() : 0));
    const auto fact_of = [&](int rank) {
      std::string fact = communicator_->rank() == rank ? facts.at(place) : "";
      share(fact, rank);
      return fmt::format("rank {} has {}", rank, fact);
    };
    const std::string leader = fact_of(0);
    throw SharedError(ErrorCode::invalid_option,
                      fmt::format("fit: the ranks disagree: {}, and {}", leader, fact_of(dissenter)));
  }

 private:
  Communicator* communicator_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
