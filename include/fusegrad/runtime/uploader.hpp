#pragma once

#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/device.hpp>
#include <memory>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A second queue of a device, whose copies overlap the steps in the first. Another thread may use it.
class Uploader {
 public:
  FUSEGRAD_FUNC explicit Uploader(const Device& device);

  /// Fills the start of `to`, and waits for that. No step that uses the array may be under way.
  FUSEGRAD_FUNC void write(const AnyArray& to, std::span<const std::byte> from) const;

 private:
  std::shared_ptr<_cl_command_queue> queue_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/uploader-inl.hpp>
#endif
