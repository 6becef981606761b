#pragma once

#include <fusegrad/runtime/detail/buffer_storage.hpp>
#include <fusegrad/runtime/detail/tensor.hpp>
#include <fusegrad/runtime/state.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC AnyArray to_array(Cell& cell, const Device& device) {
  const BufferStorage& storage = BufferStorage::of(cell, device.context());
  storage.check();
  auto copy = make_tensor(device.context(), cell.type);
  copy->buffer = Buffer::allocate(copy->context, copy->bytes);
  if (copy->buffer) copy->buffer->copy_from(*storage.buffer(), 0, copy->bytes);
  return AnyArray(std::move(copy));
}

FUSEGRAD_FUNC void assign(Cell& cell, const AnyArray& value) {
  DeviceTensor& source = *value.tensor();
  if (source.type != cell.type) {
    throw Error(source.type.element == cell.type.element ? ErrorCode::shape_mismatch : ErrorCode::type_mismatch,
                fmt::format("state \"{}\" is {}, and was given an array of {}", cell.name, to_string(cell.type),
                            to_string(source.type)));
  }
  source.verdicts().require_good();
  BufferStorage& storage = BufferStorage::of(cell, source.context);
  storage.touch();
  ++cell.assignments;
  if (source.bytes != 0) storage.buffer()->copy_from(*source.buffer, 0, source.bytes);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
