// Header-only, beside an application's own OpenCL version and its own fmt, which is linked as a library.
#ifdef FUSEGRAD_COMES_FIRST
#include <fusegrad/runtime/array.hpp>
#if defined(CL_TARGET_OPENCL_VERSION) || defined(BOOST_COMPUTE_MAX_CL_VERSION) || defined(FMT_HEADER_ONLY)
#error "fusegrad has left a macro behind"
#endif
#endif

#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <fmt/format.h>

#include <fusegrad/runtime/array.hpp>
#include <iostream>

static_assert(CL_TARGET_OPENCL_VERSION == 200);

int main() try {
  const fusegrad::Device best = fusegrad::Device::best();
  cl_command_queue queue =  // a function that OpenCL 1.2 does not have
      clCreateCommandQueueWithProperties(best.native_context(), best.native_device(), nullptr, nullptr);
  const fusegrad::Array<int> answer(fusegrad::Device::adopt(queue), {42});
  clReleaseCommandQueue(queue);
  return fmt::format("{}", answer.item()) == "42" ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
