// One phase of a step on one rank's shard. Each bucket of its outputs leaves for the host as soon as it is written, is
// reduced over the ranks there, and comes back.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/runtime/staging_buffer.hpp>
#include <fusegrad/train/detail/ranks.hpp>
#include <fusegrad/train/detail/stopwatch.hpp>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <thread>
#include <tuple>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class ShardPhase {
 public:
  /// All ranks make one together. `rows` is the largest shard that this one will get.
  ShardPhase(const Executable& phase, std::int64_t rows, std::int64_t bucket_bytes)
      : phase_(phase), ranks_(phase.device()), staging_(phase.device()) {
    phase.prepare(rows);
    for (const plan::Port& output : phase.outputs())
      outputs_.push_back(AnyArray::zeros(phase.device(), {shape_at(output.type.shape, rows), output.type.element}));
    fill_buckets(bucket_bytes);
  }

  [[nodiscard]] const Executable& program() const { return phase_; }
  [[nodiscard]] double waiting_seconds() const { return waiting_seconds_; }

  /// Returns the outputs, once those that are collectives hold their values for all ranks. `rows` may be none.
  std::vector<AnyArray> run(std::span<const Binding> bindings, std::int64_t rows) {
    std::vector<AnyArray> outputs = outputs_;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const TensorType type{shape_at(phase_.outputs()[i].type.shape, rows), outputs[i].type().element};
      if (type != outputs[i].type()) outputs[i] = outputs[i].view(0, type);
    }
    fetched_.clear();
    const Device device = phase_.device();
    if (rows > 0) {
      phase_.prepare(rows);
      if (phase_.size_class() != size_class_) schedule_buckets();
      phase_.run(bindings, outputs, [&](std::size_t stage) {
        while (fetched_.size() < buckets_.size() && buckets_[fetched_.size()].last_stage <= stage) {
          const Bucket& bucket = buckets_[fetched_.size()];
          fetched_.push_back(staging_.fetch(bucket.arrays, bucket.place, device.mark()));
        }
      });
    } else {
      std::ranges::for_each(buckets_, &Bucket::fill_with_identity);
      fetched_.resize(buckets_.size(), device.mark());
    }
    reduce_buckets(device.mark(), outputs.front().view(0, {{0}}).download());
    return outputs;
  }

 private:
  struct Bucket {
    ElementType element;
    plan::Collective how;
    std::int64_t bytes = 0;
    std::span<std::byte> place{};
    std::vector<AnyArray> arrays{};
    std::vector<std::size_t> outputs{};  ///< The numbers of those arrays.
    std::size_t last_stage = 0;          ///< Of those that use one of them, in the plan of the latest shard.

    void fill_with_identity() const {
      const auto fill = [&]<class T>(T lowest, T highest) {
        using enum plan::Collective;
        const T identity = how == max ? lowest : how == min ? highest : T(how == prod);
        for (std::size_t at = 0; at < place.size(); at += sizeof(T)) std::memcpy(&place[at], &identity, sizeof(T));
      };
      using Long = std::numeric_limits<std::int64_t>;
      if (element == ElementType::int64) fill(Long::min(), Long::max());
      if (element == ElementType::float32) fill(-HUGE_VALF, HUGE_VALF);
      if (element == ElementType::float64) fill(-HUGE_VAL, HUGE_VAL);
    }
  };

  /// For each output, the last stage of the current plan that uses it.
  [[nodiscard]] std::vector<std::size_t> find_last_stages() const {
    std::vector<std::size_t> last_stages(outputs_.size());
    const std::vector<plan::Stage>& stages = phase_.plan().stages;
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      for (const auto [role, index] : std::get<plan::Launch>(stages[stage]).arguments) {
        if (role == plan::Argument::Role::output) last_stages[index] = stage;
      }
    }
    return last_stages;
  }

  /// A shard of another size class has another plan, which finishes the buckets at other stages.
  void schedule_buckets() {
    const std::vector<std::size_t> last_stages = find_last_stages();
    for (Bucket& bucket : buckets_) {
      bucket.last_stage = 0;
      for (const std::size_t output : bucket.outputs)
        bucket.last_stage = std::max(bucket.last_stage, last_stages[output]);
    }
    size_class_ = phase_.size_class();
  }

  /// In the order in which rank 0 finishes with the outputs, since another rank may have another plan.
  void fill_buckets(std::int64_t bucket_bytes) {
    std::vector<std::size_t> leader = find_last_stages();
    ranks_.share(leader);
    std::multimap<std::tuple<std::size_t, ElementType, plan::Collective>, std::size_t> order;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const plan::Collective how = phase_.traits().collectives[i];
      if (how != plan::Collective::none && outputs_[i].size() != 0)
        order.emplace(std::tuple(leader[i], outputs_[i].type().element, how), i);
    }

    for (const auto& [key, output] : order) {
      const auto [stage, element, how] = key;
      if (buckets_.empty() || buckets_.back().bytes >= bucket_bytes || buckets_.back().element != element ||
          buckets_.back().how != how)
        buckets_.push_back({element, how});
      Bucket& bucket = buckets_.back();
      bucket.arrays.push_back(outputs_[output]);
      bucket.bytes += byte_count(outputs_[output].type()).factor();
      bucket.outputs.push_back(output);
    }
    for (Bucket& bucket : buckets_) bucket.place = staging_.allocate(bucket.bytes);
  }

  /// `verdict` throws if the shard held a bad index. That comes before the last reduction, so no rank updates from it.
  void reduce_buckets(const Event& computed, const Download& verdict) {
    std::optional<Stopwatch> idle;
    for (std::size_t started = 0, reduced = 0; reduced < buckets_.size();) {
      if (!idle && computed.is_complete()) idle.emplace();
      const bool is_last = started + 1 == buckets_.size();
      if (started < buckets_.size() && (idle || !is_last) && fetched_[started].is_complete()) {
        if (is_last) static_cast<void>(verdict.bytes());
        const Bucket& bucket = buckets_[started++];
        ranks_.communicator()->start_reduction(bucket.place, bucket.element, bucket.how);
      } else if (reduced == started) {
        (is_last && !idle ? computed : fetched_[started]).wait();
      } else if (ranks_.communicator()->test_reduction()) {
        staging_.deliver(buckets_[reduced].arrays, buckets_[reduced].place);
        ++reduced;
      } else if (idle) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(50));  // the device may be this very core
      }
    }
    staging_.finish();
    waiting_seconds_ += idle ? idle->seconds() : 0;
  }

  Executable phase_;
  Ranks ranks_;
  StagingBuffer staging_;
  std::vector<AnyArray> outputs_;  // for the largest shard. A collective is overwritten by its reduction
  std::vector<Bucket> buckets_;
  std::optional<std::int64_t> size_class_;  // that the buckets are scheduled for
  std::vector<Event> fetched_;              // for each bucket of this step
  double waiting_seconds_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
