// What an array points to.
#pragma once

#include <cstdint>
#include <fusegrad/core/size.hpp>
#include <fusegrad/runtime/detail/buffer.hpp>
#include <fusegrad/runtime/detail/verdicts.hpp>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct DeviceTensor {
  std::shared_ptr<Context> context;
  TensorType type;
  std::int64_t bytes = 0;
  BufferPtr buffer{};
  std::shared_ptr<DeviceTensor> base{};  ///< For a view, the tensor that owns the memory.
  bool writable = true;
  Verdicts own_verdicts{};  ///< Unused in a view: all views of one tensor stand or fall together.

  Verdicts& verdicts() { return base ? base->own_verdicts : own_verdicts; }

  [[nodiscard]] bool overlaps(const DeviceTensor& other) const {
    return bytes != 0 && other.bytes != 0 && buffer->overlaps(bytes, *other.buffer, other.bytes);
  }
};

/// A tensor that has no memory yet.
inline std::shared_ptr<DeviceTensor> make_tensor(std::shared_ptr<Context> context, TensorType type) {
  if (!std::ranges::all_of(type.shape, [](Size size) { return size.is_fixed() && size.factor() >= 0; })) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("an array cannot have the shape {}", to_string(type.shape)));
  }
  const std::int64_t bytes = byte_count(type).factor();
  return std::make_shared<DeviceTensor>(DeviceTensor{std::move(context), std::move(type), bytes});
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
