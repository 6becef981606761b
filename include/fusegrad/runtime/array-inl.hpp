#pragma once

#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/detail/tensor.hpp>
#include <fusegrad/runtime/detail/transfer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

struct Download::Transfer {
  std::shared_ptr<detail::Context> context;  // without which a driver may refuse to wait
  detail::HostBlock block;
  detail::Verdicts verdicts;
};

FUSEGRAD_FUNC std::span<const std::byte> Download::bytes() const {
  transfer_->verdicts.require_good();
  transfer_->block.wait();
  return transfer_->block.bytes();
}

FUSEGRAD_FUNC AnyArray::AnyArray(const Device& device, const HostData& host, std::optional<Dims> shape) {
  const std::int64_t count = std::ssize(host.bytes) / bytes_of(host.element);
  tensor_ = detail::make_tensor(device.context(), {std::move(shape).value_or(Dims{count}), host.element});
  if (tensor_->bytes != std::ssize(host.bytes)) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("an array of {} takes {} elements, and was given {}", to_string(type()), size(), count));
  }
  tensor_->buffer = detail::Buffer::allocate(tensor_->context, tensor_->bytes, host.bytes.data());
}

FUSEGRAD_FUNC AnyArray AnyArray::zeros(const Device& device, TensorType type) {
  auto tensor = detail::make_tensor(device.context(), std::move(type));
  tensor->buffer = detail::Buffer::allocate(tensor->context, tensor->bytes);
  if (tensor->buffer) tensor->buffer->clear();
  return AnyArray(std::move(tensor));
}

FUSEGRAD_FUNC AnyArray AnyArray::wrap(const Device& device, Native<_cl_mem*> buffer, TensorType type) {
  auto tensor = detail::make_tensor(device.context(), std::move(type));
  if (buffer.handle == nullptr) throw Error(ErrorCode::bad_binding, "wrap: the buffer is null");
  detail::checked("wrap a buffer", [&] {
    detail::compute::buffer memory(buffer.handle);
    if (memory.get_memory_type() != CL_MEM_OBJECT_BUFFER) {
      throw Error(ErrorCode::bad_binding, "wrap: this is an image, and not a buffer. Use clEnqueueCopyImageToBuffer");
    }
    if (memory.get_context() != tensor->context->context) {
      throw Error(ErrorCode::bad_binding, "wrap: the buffer belongs to another context; see Device::adopt");
    }
    if (std::cmp_less(memory.size(), tensor->bytes)) {
      throw Error(ErrorCode::shape_mismatch, fmt::format("wrap: {} takes {} bytes, and the buffer has {}",
                                                         to_string(tensor->type), tensor->bytes, memory.size()));
    }
    tensor->writable = (memory.get_memory_flags() & CL_MEM_READ_ONLY) == 0;
    tensor->buffer = detail::make_owner<detail::Buffer>(tensor->context, std::move(memory), false);
    tensor->buffer->require_aligned_for(tensor->type, "wrap");
  });
  return AnyArray(std::move(tensor));
}

FUSEGRAD_FUNC Device AnyArray::device() const { return Device(tensor_->context); }
FUSEGRAD_FUNC const TensorType& AnyArray::type() const { return tensor_->type; }
FUSEGRAD_FUNC _cl_mem* AnyArray::native_buffer() const { return tensor_->buffer ? tensor_->buffer->get() : nullptr; }

FUSEGRAD_FUNC void AnyArray::read(std::span<std::byte> to) const {
  if (std::ssize(to) != tensor_->bytes) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("read: {} has {} bytes, and there is room for {}",
                                                       to_string(type()), tensor_->bytes, to.size()));
  }
  tensor_->verdicts().require_good();
  if (!to.empty()) tensor_->buffer->read(to);
}

FUSEGRAD_FUNC Download AnyArray::download() const {
  auto transfer = detail::make_owner<Download::Transfer>();
  transfer->context = tensor_->context;
  transfer->verdicts = tensor_->verdicts();
  transfer->verdicts.prefetch();
  if (tensor_->bytes != 0) transfer->block.start_read(*tensor_->buffer, static_cast<std::size_t>(tensor_->bytes));
  return Download(std::move(transfer));
}

FUSEGRAD_FUNC AnyArray AnyArray::view(std::int64_t byte_offset, TensorType type) const {
  auto part = detail::make_tensor(tensor_->context, std::move(type));
  if (byte_offset < 0 || byte_offset > tensor_->bytes - part->bytes) {
    throw Error(ErrorCode::out_of_range,
                fmt::format("view: {} bytes from byte {} on lie outside the {} of {}", part->bytes, byte_offset,
                            tensor_->bytes, to_string(tensor_->type)));
  }
  if (byte_offset % part->context->alignment != 0) {
    throw Error(ErrorCode::invalid_option, fmt::format("view: the offset {} is no multiple of the device's {} bytes",
                                                       byte_offset, part->context->alignment));
  }
  if (part->bytes != 0) {
    tensor_->buffer->require_aligned_for(part->type, "view");
    part->buffer = byte_offset == 0 ? tensor_->buffer : tensor_->buffer->part(byte_offset, part->bytes);
  }
  part->base = tensor_->base ? tensor_->base : tensor();
  part->writable = tensor_->writable;
  return AnyArray(std::move(part));
}

FUSEGRAD_FUNC AnyArray AnyArray::reshape(Dims shape) const {
  if (element_count(shape) != size()) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("reshape: {} and {} differ in their number of elements",
                                                       to_string(type().shape), to_string(shape)));
  }
  return view(0, {std::move(shape), type().element});
}

FUSEGRAD_FUNC AnyArray AnyArray::rows(std::int64_t first, std::int64_t count) const {
  if (shape().empty() || first < 0 || count < 0 || first > shape().front().factor() - count) {
    throw Error(ErrorCode::out_of_range,
                fmt::format("rows: {} rows from row {} on lie outside {}", count, first, to_string(shape())));
  }
  TensorType part = type();
  part.shape.front() = count;
  const std::int64_t offset = count == 0 ? 0 : first * (tensor_->bytes / shape().front().factor());
  std::shared_ptr<detail::DeviceTensor> result;
  if (offset % tensor_->context->alignment == 0) {
    result = view(offset, std::move(part)).tensor();
  } else {
    result = detail::make_tensor(tensor_->context, std::move(part));
    result->buffer = detail::Buffer::allocate(result->context, result->bytes);
    result->buffer->copy_from(*tensor_->buffer, offset, result->bytes);
    result->own_verdicts = tensor_->verdicts();
  }
  result->writable = false;  // or a write would reach this array on some devices only
  return AnyArray(std::move(result));
}

FUSEGRAD_FUNC void AnyArray::require_element(ElementType element) const {
  if (type().element == element) return;
  throw Error(ErrorCode::type_mismatch,
              fmt::format("an array of {} cannot be read as {}", to_string(type()), name_of(element)));
}

FUSEGRAD_FUNC void AnyArray::require_one_element() const {
  if (size() == 1) return;
  throw Error(ErrorCode::shape_mismatch, fmt::format("item: {} has {} elements, not one", to_string(type()), size()));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
