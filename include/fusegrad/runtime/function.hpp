// A model as an OpenCL C function, for the application's own kernels. See docs/functions.md.
#pragma once

#include <cstdint>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/runtime/device.hpp>
#include <fusegrad/runtime/handle.hpp>
#include <fusegrad/runtime/native.hpp>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// It keeps the weights on the device for as long as it, or a copy of it, lives.
class Function {
 public:
  /// `text` is the source in pieces, and `cells` has one for each of its weights.
  FUSEGRAD_FUNC Function(const Device& device, std::span<const std::string_view> text,
                         std::vector<std::shared_ptr<detail::Cell>> cells);

  /// OpenCL C 1.2, to put in front of the kernels that call it. Its first lines show the call.
  [[nodiscard]] FUSEGRAD_FUNC const std::string& source() const;

  /// Sets the kernel's arguments for `NAME_PARAMETERS`, which start at position `first`, and returns the position after
  /// them. They are the buffers that training updates, so one call serves all launches.
  FUSEGRAD_FUNC std::uint32_t bind(Native<_cl_kernel*> kernel, std::uint32_t first = 0) const;  // NOLINT(*-nodiscard)

 private:
  struct Data;
  detail::Handle<const Data, "function"> data_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/function-inl.hpp>
#endif
