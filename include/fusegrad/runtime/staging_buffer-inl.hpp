#pragma once

#include <fusegrad/runtime/detail/tensor.hpp>
#include <fusegrad/runtime/staging_buffer.hpp>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct StagingBuffer::Body : Pinned {  // NOLINT(*-special-member-functions)
  explicit Body(std::shared_ptr<Context> owner)
      : context(std::move(owner)),
        out(open_queue(context->context, context->device)),
        back(open_queue(context->context, context->device)) {}
  ~Body() {
    clFinish(back.get());
    for (const auto& [buffer, memory] : pinned)
      clEnqueueUnmapMemObject(out.get(), buffer.get(), memory, 0, nullptr, nullptr);
    clFinish(out.get());
  }

  std::shared_ptr<Context> context;
  compute::command_queue out;
  compute::command_queue back;
  std::vector<std::pair<compute::buffer, void*>> pinned;  ///< Each with where it is mapped.
  std::vector<std::vector<std::byte>> pageable;
};

FUSEGRAD_FUNC StagingBuffer::StagingBuffer(const Device& device)
    : body_(checked("make a queue for copies", [&] { return make_owner<Body>(device.context()); })) {}

FUSEGRAD_FUNC std::span<std::byte> StagingBuffer::allocate(std::int64_t bytes) const {
  const auto size = static_cast<std::size_t>(bytes);
  if (bytes > body_->context->largest_buffer) return body_->pageable.emplace_back(size);
  return checked("pin host memory", [&] {
    const compute::buffer buffer(body_->context->context, size, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR);
    void* const memory = body_->out.enqueue_map_buffer(buffer, CL_MAP_READ | CL_MAP_WRITE, 0, size);
    body_->pinned.emplace_back(buffer, memory);
    return std::span(static_cast<std::byte*>(memory), size);
  });
}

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
