// An application's own kernel, built and launched with OpenCL's C interface.
#pragma once

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl.h>

#include <fusegrad/runtime/array.hpp>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

namespace support {

class OwnKernel {
 public:
  /// The source defines the kernel `own`.
  OwnKernel(fusegrad::Device device, const std::string& source) : device_(std::move(device)) {
    const char* text = source.c_str();
    const std::shared_ptr<_cl_program> program(
        clCreateProgramWithSource(device_.native_context(), 1, &text, nullptr, nullptr), clReleaseProgram);
    if (clBuildProgram(program.get(), 0, nullptr, "-cl-std=CL1.2", nullptr, nullptr) != CL_SUCCESS) {
      std::string log(1 << 20, '\0');
      clGetProgramBuildInfo(program.get(), device_.native_device(), CL_PROGRAM_BUILD_LOG, log.size(), log.data(),
                            nullptr);
      throw std::runtime_error(log);
    }
    kernel_.reset(clCreateKernel(program.get(), "own", nullptr), clReleaseKernel);
  }

  [[nodiscard]] cl_kernel get() const { return kernel_.get(); }

  /// The arrays are its first arguments.
  void launch(std::size_t items, std::span<const fusegrad::AnyArray> arrays) const {
    for (cl_uint position = 0; const fusegrad::AnyArray& array : arrays) {
      cl_mem buffer = array.native_buffer();
      require(clSetKernelArg(get(), position++, sizeof(cl_mem), static_cast<const void*>(&buffer)));
    }
    const std::size_t group = 1;
    require(clEnqueueNDRangeKernel(device_.native_queue(), get(), 1, nullptr, &items, &group, 0, nullptr, nullptr));
  }

 private:
  static void require(cl_int status) {
    if (status != CL_SUCCESS) throw std::runtime_error("OpenCL has returned " + std::to_string(status));
  }

  fusegrad::Device device_;
  std::shared_ptr<_cl_kernel> kernel_;
};

}  // namespace support
