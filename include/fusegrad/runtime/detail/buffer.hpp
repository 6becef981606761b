// Device memory. OpenCL has no buffer of zero bytes, so an empty tensor has a null pointer instead of a Buffer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/size.hpp>
#include <fusegrad/runtime/detail/context.hpp>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Buffer;
using BufferPtr = std::shared_ptr<const Buffer>;

/// Transfers and copies are ordered by the context's queue.
class Buffer : Pinned {
 public:
  /// `counted` if the memory is an allocation of ours, rather than a view or the application's.
  Buffer(std::shared_ptr<Context> context, compute::buffer memory, bool counted)
      : context_(std::move(context)),
        memory_(std::move(memory)),
        whole_(memory_.get_info<cl_mem>(CL_MEM_ASSOCIATED_MEMOBJECT)),
        offset_(static_cast<std::int64_t>(memory_.get_info<std::size_t>(CL_MEM_OFFSET))),
        bytes_(static_cast<std::int64_t>(memory_.size())),
        counted_(counted) {
    if (!counted_ && (context_->device.type() & CL_DEVICE_TYPE_CPU) != 0)
      host_address_ = reinterpret_cast<std::uintptr_t>(memory_.get_host_ptr());
    if (whole_ == nullptr) whole_ = memory_.get();
    if (counted_) {
      ++context_->allocations;
      context_->bytes += bytes_;
    }
  }
  ~Buffer() { context_->bytes -= counted_ ? bytes_ : 0; }

  /// Holds `contents` if they are given. Nothing here waits for the queue.
  static BufferPtr allocate(const std::shared_ptr<Context>& context, std::int64_t bytes,
                            const std::byte* contents = nullptr) {
    if (bytes == 0) return nullptr;
    if (bytes > context->largest_buffer) {
      throw Error(ErrorCode::buffer_operation,
                  fmt::format("a tensor needs {} bytes, and the largest buffer on {} holds {}", bytes, context->name,
                              context->largest_buffer));
    }
    const cl_mem_flags flags = CL_MEM_READ_WRITE | (contents == nullptr ? 0 : CL_MEM_COPY_HOST_PTR);
    auto* const source = const_cast<std::byte*>(contents);  // OpenCL only reads it
    cl_int status = CL_SUCCESS;
    compute::buffer memory(clCreateBuffer(context->context.get(), flags, size(bytes), source, &status), false);
    require_memory(status, "clCreateBuffer", "allocated", bytes);
    return checked("query a buffer", [&] { return make_owner<Buffer>(context, std::move(memory), true); });
  }

  [[nodiscard]] BufferPtr part(std::int64_t offset, std::int64_t bytes) const {
    if (bytes == 0) return nullptr;
    return checked("view an array", [&] {
      compute::buffer whole(whole_);  // a sub-buffer cannot have sub-buffers
      return make_owner<Buffer>(context_, whole.create_subbuffer(0, size(offset_ + offset), size(bytes)), false);
    });
  }

  [[nodiscard]] cl_mem get() const { return memory_.get(); }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  /// Unlike a handle's address, never used again.
  [[nodiscard]] std::uint64_t id() const { return id_; }

  /// Whether the first `bytes` of this and the first `other_bytes` of `other` share any memory.
  [[nodiscard]] bool overlaps(std::int64_t bytes, const Buffer& other, std::int64_t other_bytes) const {
    return whole_ == other.whole_ && offset_ < other.offset_ + other_bytes && other.offset_ < offset_ + bytes;
  }

  /// Kernels for GPUs load aligned vectors of four elements, and a driver for a CPU runs them on the application's own
  /// memory, wherever that lies.
  void require_aligned_for(const TensorType& type, std::string_view caller) const {
    const std::int64_t vector = 4 * bytes_of(type.element);
    if (byte_count(type).factor() < vector || host_address_ % static_cast<std::uintptr_t>(vector) == 0) return;
    throw Error(ErrorCode::bad_binding,
                fmt::format("{}: the buffer uses host memory that is not aligned to the {} bytes that {} needs. Align "
                            "it, or make the buffer with CL_MEM_COPY_HOST_PTR",
                            caller, vector, to_string(type)));
  }

  void read(std::span<std::byte> to) const {
    require_memory(clEnqueueReadBuffer(queue(), get(), CL_TRUE, 0, to.size(), to.data(), 0, nullptr, nullptr),
                   "clEnqueueReadBuffer", "read", to.size());
  }
  void write(std::span<const std::byte> from) const {
    require_memory(clEnqueueWriteBuffer(queue(), get(), CL_TRUE, 0, from.size(), from.data(), 0, nullptr, nullptr),
                   "clEnqueueWriteBuffer", "written", from.size());
  }
  void copy_from(const Buffer& source, std::int64_t offset, std::int64_t bytes) const {
    require_memory(clEnqueueCopyBuffer(queue(), source.get(), get(), size(offset), 0, size(bytes), 0, nullptr, nullptr),
                   "clEnqueueCopyBuffer", "copied", bytes);
  }
  void clear() const {
    const cl_uchar zero = 0;
    require_memory(clEnqueueFillBuffer(queue(), get(), &zero, 1, 0, size(bytes_), 0, nullptr, nullptr),
                   "clEnqueueFillBuffer", "cleared", bytes_);
  }

  /// State reaches the driver through this, and through no public handle.
  [[nodiscard]] cl_command_queue queue() const {
    require_not_forked();
    return context_->queue.get();
  }

 private:
  static std::size_t size(std::int64_t bytes) { return static_cast<std::size_t>(bytes); }

  static inline std::atomic<std::uint64_t> last_id = 0;

  std::shared_ptr<Context> context_;
  compute::buffer memory_;
  cl_mem whole_;  // the buffer that this is a part of, or this one
  std::int64_t offset_;
  std::int64_t bytes_;
  bool counted_;
  std::uintptr_t host_address_ = 0;  // of the application's memory, if kernels work in it directly
  std::uint64_t id_ = ++last_id;
};

/// Lends buffers, each of which comes back when its last holder lets go. The queue is in-order, so one may be lent
/// again while earlier commands still use it.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  explicit BufferPool(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  /// At least `bytes` large, with any contents.
  BufferPtr borrow(std::int64_t bytes) {
    if (bytes == 0) return nullptr;
    BufferPtr buffer = take(bytes);
    const Buffer* const lent = buffer.get();
    return {lent, [buffer = std::move(buffer), pool = weak_from_this()](const Buffer*) mutable {
              if (const auto alive = pool.lock()) alive->give_back(std::move(buffer));
            }};
  }

  /// Of all buffers, lent or not.
  [[nodiscard]] std::int64_t bytes() const {
    const std::scoped_lock lock(mutex_);
    return bytes_;
  }

 private:
  /// After a caller has held many results at once, their buffers are kept only up to this size.
  static constexpr std::int64_t spare_bytes = std::int64_t{64} << 20;

  BufferPtr take(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    while (!spare_.empty()) {
      BufferPtr buffer = std::move(spare_.back());
      spare_.pop_back();
      if (buffer->bytes() >= bytes) return buffer;
      bytes_ -= buffer->bytes();  // the batch has outgrown it
    }
    BufferPtr buffer = Buffer::allocate(context_, bytes);
    bytes_ += bytes;
    return buffer;
  }

  void give_back(BufferPtr buffer) {
    const std::scoped_lock lock(mutex_);
    if (std::ssize(spare_) < std::max<std::int64_t>(2, spare_bytes / buffer->bytes())) {
      spare_.push_back(std::move(buffer));
    } else {
      bytes_ -= buffer->bytes();
    }
  }

  std::shared_ptr<Context> context_;
  mutable std::mutex mutex_;  // any thread may be the last holder
  std::vector<BufferPtr> spare_;
  std::int64_t bytes_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
