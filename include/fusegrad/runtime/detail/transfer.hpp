// Copies between host and device that the host does not wait for.
#pragma once

#include <cstddef>
#include <deque>
#include <fusegrad/runtime/detail/buffer.hpp>
#include <memory>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Host memory that stays alive for as long as the device may touch it.
class HostBlock : Pinned {
 public:
  HostBlock() = default;
  ~HostBlock() {
    if (done_.get() != nullptr) clWaitForEvents(1, &done_.get());
  }

  /// Both need the block to be idle.
  void start_read(const Buffer& from, std::size_t bytes) {
    bytes_.resize(bytes);
    done_ = {};
    require_memory(
        clEnqueueReadBuffer(from.queue(), from.get(), CL_FALSE, 0, bytes, bytes_.data(), 0, nullptr, &done_.get()),
        "clEnqueueReadBuffer", "read", bytes);
    require_success(clFlush(from.queue()), "read from the device");
  }
  void start_write(const Buffer& to, std::span<const std::byte> from) {
    bytes_.assign(from.begin(), from.end());
    done_ = {};
    require_memory(
        clEnqueueWriteBuffer(to.queue(), to.get(), CL_FALSE, 0, from.size(), bytes_.data(), 0, nullptr, &done_.get()),
        "clEnqueueWriteBuffer", "written", from.size());
  }

  [[nodiscard]] bool idle() const {
    return done_.get() == nullptr || checked("poll a transfer", [&] { return done_.status() <= CL_COMPLETE; });
  }
  void wait() const {
    if (done_.get() != nullptr) require_success(clWaitForEvents(1, &done_.get()), "wait for the device");
  }

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
  compute::event done_;
};

/// Sends one input's host data, which the caller may free at once. The host waits only when it is so far ahead of the
/// device that the copies in flight reach a limit.
class Staging {
 public:
  void send(std::span<const std::byte> from, const Buffer& to) {
    const std::size_t limit = std::clamp<std::size_t>(max_bytes / from.size(), 2, max_blocks);
    std::unique_ptr<HostBlock> block;
    while (!in_flight_.empty() && (in_flight_.size() >= limit || (!block && in_flight_.front()->idle()))) {
      in_flight_.front()->wait();
      block = std::move(in_flight_.front());
      in_flight_.pop_front();
    }
    if (!block) block = std::make_unique<HostBlock>();
    block->start_write(to, from);
    in_flight_.push_back(std::move(block));
  }

 private:
  static constexpr std::size_t max_bytes = std::size_t{64} << 20U;
  static constexpr std::size_t max_blocks = 1024;

  std::deque<std::unique_ptr<HostBlock>> in_flight_;  // oldest first
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
