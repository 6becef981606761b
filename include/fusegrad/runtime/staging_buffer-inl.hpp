#pragma once

#include <fusegrad/runtime/detail/tensor.hpp>
#include <fusegrad/runtime/staging_buffer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct StagingBuffer::Body : Pinned {  // NOLINT(*-special-member-functions)
  Body(const Context& context, std::size_t bytes)
      : out(context.context, context.device),
        back(context.context, context.device),
        pinned(context.context, bytes, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR),
        memory(static_cast<std::byte*>(out.enqueue_map_buffer(pinned, CL_MAP_READ | CL_MAP_WRITE, 0, bytes)), bytes) {}
  ~Body() {
    clFinish(back.get());
    clEnqueueUnmapMemObject(out.get(), pinned.get(), memory.data(), 0, nullptr, nullptr);
    clFinish(out.get());
  }

  compute::command_queue out;
  compute::command_queue back;
  compute::buffer pinned;
  std::span<std::byte> memory;
};

FUSEGRAD_FUNC StagingBuffer::StagingBuffer(const Device& device, std::int64_t bytes)
    : body_(checked("pin host memory",
                    [&] { return make_owner<Body>(*device.context(), static_cast<std::size_t>(bytes)); })) {}

FUSEGRAD_FUNC std::span<std::byte> StagingBuffer::memory() const { return body_->memory; }

FUSEGRAD_FUNC Event StagingBuffer::fetch(std::span<const AnyArray> arrays, std::span<std::byte> place,
                                         const Event& ready) const {
  cl_event after = ready.get();
  const auto copied = make_owner<compute::event>();
  for (const AnyArray& array : arrays) {
    const auto bytes = static_cast<std::size_t>(array.tensor()->bytes);
    *copied = {};
    require_memory(clEnqueueReadBuffer(body_->out.get(), array.native_buffer(), CL_FALSE, 0, bytes, place.data(), 1,
                                       &after, &copied->get()),
                   "clEnqueueReadBuffer", "read", bytes);
    place = place.subspan(bytes);
  }
  require_success(clFlush(body_->out.get()), "read from the device");
  return Event({copied, copied->get()});
}

FUSEGRAD_FUNC void StagingBuffer::deliver(std::span<const AnyArray> arrays, std::span<const std::byte> place) const {
  for (const AnyArray& array : arrays) {
    const auto bytes = static_cast<std::size_t>(array.tensor()->bytes);
    require_memory(clEnqueueWriteBuffer(body_->back.get(), array.native_buffer(), CL_FALSE, 0, bytes, place.data(), 0,
                                        nullptr, nullptr),
                   "clEnqueueWriteBuffer", "written", bytes);
    place = place.subspan(bytes);
  }
  require_success(clFlush(body_->back.get()), "write to the device");
}

FUSEGRAD_FUNC void StagingBuffer::finish() const {
  require_success(clFinish(body_->back.get()), "wait for a copy to the device");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
