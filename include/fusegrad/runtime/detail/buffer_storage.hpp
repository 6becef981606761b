// State on the device, outside any plan.
#pragma once

#include <atomic>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/runtime/detail/buffer.hpp>
#include <fusegrad/runtime/detail/verdicts.hpp>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class BufferStorage final : public DeviceStorage {
 public:
  BufferStorage(std::shared_ptr<Context> context, std::span<const std::byte> value)
      : context_(std::move(context)), buffer_(Buffer::allocate(context_, std::ssize(value), value.data())) {}

  /// The cell's storage in this context. It moves in from the host, or from a context where no program uses it.
  static BufferStorage& of(Cell& cell, const std::shared_ptr<Context>& context) {
    if (auto* present = dynamic_cast<BufferStorage*>(cell.storage.get())) {
      if (present->context_ == context) return *present;
      if (present->buffer_.use_count() > 1) {
        throw Error(ErrorCode::bad_binding,
                    fmt::format("state \"{}\" is used by a program on {}, so it cannot move to another context on {}",
                                cell.name, present->context_->name, context->name));
      }
    }
    auto storage = within([&] { return fmt::format("state \"{}\" did not reach {}", cell.name, context->name); },
                          [&] { return std::make_unique<BufferStorage>(context, detail::read(cell)); });
    BufferStorage& moved_in = *storage;
    cell.storage = std::move(storage);
    cell.fill.bytes = std::vector<std::byte>();
    return moved_in;
  }

  /// A program holds this for as long as it uses the state. It never reaches the application, and whatever is about to
  /// write to it calls `touch`.
  [[nodiscard]] const BufferPtr& buffer() const { return buffer_; }

  /// Makes all that was computed from the state stale.
  void touch() { ++version_; }
  [[nodiscard]] std::uint64_t version() const { return version_; }

  /// Makes all that use the state report the failed steps of one more program that updates it.
  void watch(std::shared_ptr<Monitor> writer) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(writers_, [](const auto& old) { return old->is_retired() && !old->latest(); });
    writers_.push_back(std::move(writer));
    ++watches;
  }
  /// Rises whenever some state gains a writer.
  static inline std::atomic<std::uint64_t> watches = 0;

  [[nodiscard]] std::vector<std::shared_ptr<Monitor>> writers() const {
    const std::scoped_lock lock(mutex_);
    return writers_;
  }

  /// Waits for the steps so far, and throws if one has failed that has not been reported yet.
  void check() const {
    Verdicts verdicts;
    for (const auto& writer : writers()) verdicts.add_latest(*writer);
    verdicts.require_good();
  }

  void read(std::span<std::byte> to) const override {
    check();
    if (buffer_) buffer_->read(to);
  }
  void write(std::span<const std::byte> from) override {
    touch();
    if (buffer_) buffer_->write(from);
  }

 private:
  std::shared_ptr<Context> context_;
  BufferPtr buffer_;
  std::uint64_t version_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Monitor>> writers_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
