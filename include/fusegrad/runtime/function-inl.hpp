#pragma once

#include <fusegrad/runtime/detail/buffer_storage.hpp>
#include <fusegrad/runtime/function.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

struct Function::Data {
  std::shared_ptr<detail::Context> context;
  std::vector<std::shared_ptr<detail::Cell>> cells;
  std::vector<detail::BufferPtr> buffers{};  ///< One for each parameter. Null for an empty one.
  std::string source{};
};

FUSEGRAD_FUNC Function::Function(const Device& device, std::span<const std::string_view> text,
                                 std::vector<std::shared_ptr<detail::Cell>> cells) {
  Data data{device.context(), std::move(cells)};
  for (const std::string_view piece : text) data.source += piece;
  for (const auto& cell : data.cells) data.buffers.push_back(detail::BufferStorage::of(*cell, data.context).buffer());
  if (data.buffers.empty()) data.buffers.emplace_back();
  data_ = std::make_shared<const Data>(std::move(data));
}

FUSEGRAD_FUNC const std::string& Function::source() const { return data_->source; }

FUSEGRAD_FUNC std::uint32_t Function::bind(Native<_cl_kernel*> kernel, std::uint32_t first) const {
  const Data& data = *data_;
  cl_context context = nullptr;
  cl_uint parameters = 0;
  detail::require_success(
      clGetKernelInfo(kernel.handle, CL_KERNEL_CONTEXT, sizeof(cl_context), static_cast<void*>(&context), nullptr),
      "bind a function to a kernel");
  detail::require_success(clGetKernelInfo(kernel.handle, CL_KERNEL_NUM_ARGS, sizeof(parameters), &parameters, nullptr),
                          "bind a function to a kernel");
  if (context != data.context->context.get()) {
    throw Error(ErrorCode::bad_binding,
                fmt::format("bind: the kernel was built in another context than that of the function (on {}). Build it "
                            "in device.native_context()",
                            data.context->name));
  }
  if (first + data.buffers.size() > parameters) {
    throw Error(ErrorCode::bad_binding,
                fmt::format("bind: the function needs {} parameters from position {} on, and the kernel has {} in all",
                            data.buffers.size(), first, parameters));
  }
  for (const detail::BufferPtr& buffer : data.buffers) {
    cl_mem memory = buffer ? buffer->get() : nullptr;
    const cl_int status = clSetKernelArg(kernel.handle, first, sizeof(cl_mem), static_cast<const void*>(&memory));
    if (status != CL_SUCCESS)
      detail::throw_status(status, fmt::format("bind a weight to the kernel's parameter {}", first));
    ++first;
  }
  return first;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
