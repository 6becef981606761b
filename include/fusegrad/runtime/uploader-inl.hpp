#pragma once

#include <fusegrad/runtime/detail/context.hpp>
#include <fusegrad/runtime/uploader.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC Uploader::Uploader(const Device& device) {
  const Context& context = *device.context();
  const auto queue = make_owner<compute::command_queue>(open_queue(context.context, context.device));
  queue_ = {queue, queue->get()};
}

FUSEGRAD_FUNC void Uploader::write(const AnyArray& to, std::span<const std::byte> from) const {
  if (from.empty()) return;
  require_memory(clEnqueueWriteBuffer(queue_.get(), to.native_buffer(), CL_FALSE, 0, from.size(), from.data(), 0,
                                      nullptr, nullptr),
                 "clEnqueueWriteBuffer", "written", from.size());
  // A blocking write would promise only that the host's bytes are free again, not that another queue sees them.
  require_success(clFinish(queue_.get()), "wait for a copy to the device");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
