#pragma once

#include <fusegrad/runtime/detail/choose.hpp>
#include <fusegrad/runtime/detail/context.hpp>
#include <fusegrad/runtime/device.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

FUSEGRAD_FUNC void Event::wait() const {
  cl_event event = get();
  detail::require_success(clWaitForEvents(1, &event), "wait for an event");
}

FUSEGRAD_FUNC bool Event::is_complete() const {
  const cl_int status = detail::checked("poll an event", [&] { return detail::compute::event(get()).status(); });
  if (status < 0) detail::throw_status(status, "wait for an event");
  return status == CL_COMPLETE;
}

FUSEGRAD_FUNC Device Device::best() {
  return detail::checked("open a device", [] { return Device(detail::Contexts::instance().open(detail::best(0))); });
}

FUSEGRAD_FUNC Device Device::for_communicator(detail::Communicator& communicator, std::size_t local_rank) {
  return detail::checked("open a device", [&] {
    return Device(detail::Contexts::instance().open(detail::best(local_rank), &communicator));
  });
}

FUSEGRAD_FUNC std::vector<Device> Device::all() {
  return detail::checked("open a device", [] {
    std::vector<Device> devices;
    for (const auto& device : detail::installed_devices())
      devices.emplace_back(detail::Contexts::instance().open(device));
    return devices;
  });
}

FUSEGRAD_FUNC Device Device::find(std::string_view index_or_name) {
  return detail::checked("open a device", [&] {
    return Device(
        detail::Contexts::instance().open(detail::matching(detail::some_devices(), index_or_name, "Device::find")));
  });
}

FUSEGRAD_FUNC Device Device::adopt(Native<_cl_command_queue*> queue) {
  if (queue.handle == nullptr) throw Error(ErrorCode::no_command_queue, "Device::adopt: the queue is null");
  detail::enter_driver();
  return detail::checked("adopt a queue", [&] {
    const detail::compute::command_queue commands(queue.handle);
    if ((commands.get_properties() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
      throw Error(ErrorCode::unsupported,
                  "Device::adopt: the queue is out-of-order. Pass an in-order queue of the same context, and order "
                  "work between the two with Device::run_after and Device::mark");
    }
    return Device(detail::Contexts::instance().adopt(commands));
  });
}

FUSEGRAD_FUNC detail::Communicator* Device::communicator() const { return context_->communicator; }
FUSEGRAD_FUNC std::string Device::name() const { return context_->name; }
FUSEGRAD_FUNC bool Device::supports_double() const { return context_->supports_double; }
FUSEGRAD_FUNC std::int64_t Device::alignment() const { return context_->alignment; }
FUSEGRAD_FUNC DeviceMemory Device::memory() const { return {context_->memory, context_->largest_buffer}; }
FUSEGRAD_FUNC DeviceUsage Device::usage() const {
  return {context_->allocations, context_->builder.builds, context_->bytes, context_->builder.cached_builds};
}

FUSEGRAD_FUNC std::string Device::driver() const {
  return detail::checked("query the device", [&] {
    const detail::compute::device& device = context_->device;
    return fmt::format("{}, {}, driver {}", device.platform().name(), device.version(), device.driver_version());
  });
}

FUSEGRAD_FUNC Target Device::target(const CompileOptions& options) const {
  return detail::checked("query the device", [&] { return detail::choose_target(*context_, options); });
}

FUSEGRAD_FUNC void Device::finish() const { context_->finish(); }

FUSEGRAD_FUNC void Device::run_after(Native<_cl_event*> event) const {
  detail::require_success(clEnqueueBarrierWithWaitList(native_queue(), 1, &event.handle, nullptr), "run_after");
}

FUSEGRAD_FUNC Event Device::mark() const {
  struct Marker {
    std::shared_ptr<detail::Context> context;  // without which a driver may refuse to wait
    detail::compute::event event{};
  };
  const auto marker = detail::make_owner<Marker>(Marker{context()});
  detail::require_success(clEnqueueMarkerWithWaitList(native_queue(), 0, nullptr, &marker->event.get()), "mark");
  detail::require_success(clFlush(native_queue()), "mark");  // or another queue might wait for it for ever
  return Event({marker, marker->event.get()});
}

FUSEGRAD_FUNC _cl_device_id* Device::native_device() const { return context_->device.id(); }
FUSEGRAD_FUNC _cl_context* Device::native_context() const { return context_->context.get(); }
FUSEGRAD_FUNC _cl_command_queue* Device::native_queue() const { return context_->queue.get(); }

}  // namespace fusegrad::inline FUSEGRAD_ABI
