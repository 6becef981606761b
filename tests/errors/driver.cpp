#include "driver.hpp"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <cstdint>

namespace {

std::size_t refused_from = SIZE_MAX;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the name is OpenCL's
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, std::size_t size, void* host_ptr, cl_int* errcode_ret) {
  static const auto real = reinterpret_cast<decltype(&clCreateBuffer)>(dlsym(RTLD_NEXT, "clCreateBuffer"));
  if (size < refused_from) return real(context, flags, size, host_ptr, errcode_ret);
  *errcode_ret = CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return nullptr;
}

namespace driver {

MemoryLimit::MemoryLimit(std::size_t bytes) { refused_from = bytes; }
MemoryLimit::~MemoryLimit() { refused_from = SIZE_MAX; }

fusegrad::Array<float> closed_to_the_host(const fusegrad::Device& device) {
  cl_mem memory = clCreateBuffer(device.native_context(), CL_MEM_HOST_NO_ACCESS, 4 * sizeof(float), nullptr, nullptr);
  auto array = fusegrad::Array<float>::wrap(device, memory, {4});
  clReleaseMemObject(memory);
  return array;
}

}  // namespace driver
