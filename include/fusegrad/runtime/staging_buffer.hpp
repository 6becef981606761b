#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/device.hpp>
#include <memory>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Pinned host memory with a queue for each direction, so that arrays go there and back while the device computes. The
/// arrays lie one after the other in `place`, which `allocate` has given.
class StagingBuffer {
 public:
  FUSEGRAD_FUNC explicit StagingBuffer(const Device& device);

  /// It lives as long as this object. Memory beyond the device's largest allocation is not pinned.
  [[nodiscard]] FUSEGRAD_FUNC std::span<std::byte> allocate(std::int64_t bytes) const;

  /// Starts to copy to the host, once the device has come to `ready`.
  [[nodiscard]] FUSEGRAD_FUNC Event fetch(std::span<const AnyArray> arrays, std::span<std::byte> place,
                                          const Event& ready) const;
  /// Starts to copy back. No work that uses the arrays may be under way.
  FUSEGRAD_FUNC void deliver(std::span<const AnyArray> arrays, std::span<const std::byte> place) const;
  /// Waits for all deliveries.
  FUSEGRAD_FUNC void finish() const;

 private:
  struct Body;
  std::shared_ptr<Body> body_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/staging_buffer-inl.hpp>
#endif
