// One training step of several ranks. Each bucket of gradients leaves for the host as soon as the backward pass has
// written it, is summed over the ranks there, and comes back; then every rank runs the same update.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/runtime/relay.hpp>
#include <fusegrad/train/detail/ranks.hpp>
#include <fusegrad/train/detail/stopwatch.hpp>
#include <map>
#include <optional>
#include <span>
#include <thread>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Exchange {
 public:
  /// All ranks make one together. `rows` is the largest shard that this one will get.
  Exchange(const Executable& step, std::int64_t rows, std::int64_t bucket_bytes)
      : ranks_(step.device()),
        halves_(step.halves()),
        salt_(step.device(), {static_cast<std::int64_t>(mix(0, static_cast<std::uint64_t>(ranks_.shard().rank)))},
              Dims()),
        relay_(step.device(), total_bytes(halves_.gradients.outputs())) {
    halves_.gradients.prepare(rows);
    halves_.update.prepare(1);
    for (const plan::Port& output : halves_.gradients.outputs()) {
      terms_.push_back(AnyArray::zeros(step.device(), output.type));
      sums_.emplace_back(sum_input(sums_.size()), terms_.back());
    }
    fill_buckets(bucket_bytes);
  }

  /// Its results are the scores of the whole batch.
  [[nodiscard]] const Executable& update() const { return halves_.update; }
  [[nodiscard]] double waiting_seconds() const { return waiting_seconds_; }

  /// `shard` binds this rank's `rows`, which may be none. It returns when the update has been started.
  void step(std::span<const Binding> shard, std::int64_t rows, std::span<const AnyArray> scores) {
    fetched_.clear();
    const Device device = halves_.gradients.device();
    if (rows > 0) {
      std::vector<Binding> bindings(shard.begin(), shard.end());
      bindings.emplace_back(std::string(salt_input), salt_);
      halves_.gradients.run(bindings, terms_, [&](std::size_t stage) {
        while (fetched_.size() < buckets_.size() && buckets_[fetched_.size()].last_stage <= stage) {
          const Bucket& bucket = buckets_[fetched_.size()];
          fetched_.push_back(relay_.fetch(bucket.arrays, bucket.place, device.mark()));
        }
      });
    } else {
      std::ranges::fill(relay_.memory(), std::byte{0});
      fetched_.resize(buckets_.size(), device.mark());
    }
    sum_buckets(device.mark(), terms_.front().download());
    halves_.update.run(sums_, scores);
  }

 private:
  struct Bucket {
    std::vector<AnyArray> arrays{};  ///< Of one element type.
    std::span<std::byte> place{};
    std::size_t last_stage = 0;  ///< Of those that use one of them.
  };

  static std::int64_t total_bytes(std::span<const plan::Port> ports) {
    std::int64_t bytes = 0;
    for (const plan::Port& port : ports) bytes += byte_count(port.type).factor() + bytes_of(ElementType::float64);
    return bytes;  // with room to align each
  }

  /// In the order in which rank 0 finishes with the terms, since another device may have another plan.
  void fill_buckets(std::int64_t bucket_bytes) {
    std::vector<std::size_t> last_stages(terms_.size());
    const std::vector<plan::Stage>& stages = halves_.gradients.plan().stages;
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      for (const auto [role, index] : std::get<plan::Launch>(stages[stage]).arguments) {
        if (role == plan::Argument::Role::output) last_stages[index] = stage;
      }
    }
    std::vector<std::size_t> leader = last_stages;
    ranks_.share(leader);
    std::multimap<std::size_t, std::size_t> order;
    for (std::size_t term = 0; term < terms_.size(); ++term) {
      if (terms_[term].size() != 0) order.emplace(leader[term], term);
    }

    std::size_t used = 0;
    for (const auto& [stage, term] : order) {
      const TensorType& type = terms_[term].type();
      if (buckets_.empty() || std::ssize(buckets_.back().place) >= bucket_bytes ||
          buckets_.back().arrays[0].type().element != type.element) {
        used += used % sizeof(double);
        buckets_.push_back({.place = relay_.memory().subspan(used, 0)});
      }
      Bucket& bucket = buckets_.back();
      const auto bytes = static_cast<std::size_t>(byte_count(type).factor());
      bucket.arrays.push_back(terms_[term]);
      bucket.place = {bucket.place.data(), bucket.place.size() + bytes};
      bucket.last_stage = std::max(bucket.last_stage, last_stages[term]);
      used += bytes;
    }
  }

  /// `verdict` throws if the shard held a bad index. That comes before the last sum, so no rank updates from it.
  void sum_buckets(const Event& computed, const Download& verdict) {
    std::optional<Stopwatch> idle;
    for (std::size_t started = 0, summed = 0; summed < buckets_.size();) {
      if (!idle && computed.is_complete()) idle.emplace();
      const bool is_last = started + 1 == buckets_.size();
      if (started < buckets_.size() && (idle || !is_last) && fetched_[started].is_complete()) {
        if (is_last) static_cast<void>(verdict.bytes());
        const Bucket& bucket = buckets_[started++];
        ranks_.team()->start_sum(bucket.place, bucket.arrays[0].type().element);
      } else if (summed == started) {
        (is_last && !idle ? computed : fetched_[started]).wait();
      } else if (ranks_.team()->test_sum()) {
        relay_.deliver(buckets_[summed].arrays, buckets_[summed].place);
        ++summed;
      } else if (idle) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(50));  // the device may be this very core
      }
    }
    relay_.finish();
    waiting_seconds_ += idle ? idle->seconds() : 0;
  }

  Ranks ranks_;
  Halves halves_;
  Array<std::int64_t> salt_;
  std::vector<AnyArray> terms_;  // each is overwritten by its sum
  std::vector<Binding> sums_;
  Relay relay_;
  std::vector<Bucket> buckets_;
  std::vector<Event> fetched_;  // for each bucket of this step
  double waiting_seconds_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
