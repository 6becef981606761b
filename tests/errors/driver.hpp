// What takes OpenCL's own interface. It has a file to itself, so that the tests parse none of it.
#pragma once

#include <cstddef>
#include <fusegrad/runtime/array.hpp>

namespace driver {

/// While this lives, the driver seems to have no room for a buffer of `bytes` or more. Truly filling a device would
/// take all of the host's memory with PoCL, so the test program has its own clCreateBuffer in front of the loader's.
class MemoryLimit {
 public:
  explicit MemoryLimit(std::size_t bytes);
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit();
};

/// Four floats that the driver lets kernels use, and refuses to the host.
fusegrad::Array<float> closed_to_the_host(const fusegrad::Device& device);

}  // namespace driver
