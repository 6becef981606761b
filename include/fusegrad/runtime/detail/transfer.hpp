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
  /// For transfers of just so many bytes, in pinned memory. NVIDIA's driver holds the host up for a read into any
  /// other.
  HostBlock(const Context& context, std::size_t bytes)
      : queue_(context.queue), pinned_(context.context, bytes, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR) {
    void* const memory = queue_.enqueue_map_buffer_async(pinned_, CL_MAP_READ | CL_MAP_WRITE, 0, bytes, done_);
    bytes_ = {static_cast<std::byte*>(memory), bytes};
  }
  ~HostBlock() {
    if (done_.get() != nullptr) clWaitForEvents(1, &done_.get());
    if (pinned_.get() != nullptr)
      clEnqueueUnmapMemObject(queue_.get(), pinned_.get(), bytes_.data(), 0, nullptr, nullptr);
  }

  /// Both need the block to be idle.
  void start_read(const Buffer& from, std::size_t bytes) {
    resize(bytes);
    done_ = {};
    require_memory(
        clEnqueueReadBuffer(from.queue(), from.get(), CL_FALSE, 0, bytes, bytes_.data(), 0, nullptr, &done_.get()),
        "clEnqueueReadBuffer", "read", bytes);
    require_success(clFlush(from.queue()), "read from the device");
  }
  void start_write(const Buffer& to, std::span<const std::byte> from) {
    resize(from.size());
    std::ranges::copy(from, bytes_.begin());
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
  void resize(std::size_t bytes) {
    if (pinned_.get() != nullptr) return;
    pageable_.resize(bytes);
    bytes_ = pageable_;
  }

  compute::command_queue queue_;
  compute::buffer pinned_;
  std::vector<std::byte> pageable_;
  std::span<std::byte> bytes_;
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
