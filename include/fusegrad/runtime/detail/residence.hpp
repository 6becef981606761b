// State on the device, outside any plan.
#pragma once

#include <fusegrad/core/cell.hpp>
#include <fusegrad/runtime/detail/buffer.hpp>
#include <fusegrad/runtime/detail/checks.hpp>
#include <memory>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class DeviceResidence final : public Residence {
 public:
  DeviceResidence(std::shared_ptr<Context> context, std::span<const std::byte> value)
      : context_(std::move(context)), buffer_(Buffer::allocate(context_, std::ssize(value), value.data())) {}

  /// The cell's residence in this context. It moves in from the host, or from a context where no program uses it.
  static DeviceResidence& of(Cell& cell, const std::shared_ptr<Context>& context) {
    if (auto* present = dynamic_cast<DeviceResidence*>(cell.residence.get())) {
      if (present->context_ == context) return *present;
      if (present->buffer_.use_count() > 1) {
        throw Error(ErrorCode::bad_binding,
                    fmt::format("state \"{}\" is used by a program on {}, so it cannot move to another context on {}",
                                cell.name, present->context_->name, context->name));
      }
    }
    auto residence = within([&] { return fmt::format("state \"{}\" did not reach {}", cell.name, context->name); },
                            [&] { return std::make_unique<DeviceResidence>(context, detail::read(cell)); });
    DeviceResidence& moved_in = *residence;
    cell.residence = std::move(residence);
    cell.fill.bytes = std::vector<std::byte>();
    return moved_in;
  }

  /// A program holds this for as long as it uses the state.
  [[nodiscard]] const BufferPtr& buffer() const { return buffer_; }

  /// Makes reads report the failed steps of one more program.
  void watch(std::shared_ptr<Monitor> monitor) {
    std::erase_if(monitors_, [](const auto& watched) { return watched->finished(); });
    monitors_.push_back(std::move(monitor));
  }
  void check() const {
    for (const auto& monitor : monitors_) monitor->check();
  }

  void read(std::span<std::byte> to) const override {
    check();
    if (buffer_) buffer_->read(to);
  }
  void write(std::span<const std::byte> from) override {
    if (buffer_) buffer_->write(from);
  }

 private:
  std::shared_ptr<Context> context_;
  BufferPtr buffer_;
  std::vector<std::shared_ptr<Monitor>> monitors_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
