#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/plan/target.hpp>
#include <fusegrad/runtime/handle.hpp>
#include <fusegrad/runtime/native.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {
class Context;
class Communicator;
}  // namespace detail

/// A point in a device's queue.
class Event {
 public:
  explicit Event(std::shared_ptr<_cl_event> event) : event_(std::move(event)) {}

  FUSEGRAD_FUNC void wait() const;
  /// Does not wait.
  [[nodiscard]] FUSEGRAD_FUNC bool is_complete() const;
  /// The `cl_event`, valid while this object lives.
  [[nodiscard]] _cl_event* get() const { return event_.shared().get(); }

 private:
  detail::Handle<_cl_event, "event"> event_;
};

/// What fusegrad has asked of a device so far.
struct DeviceUsage {
  std::int64_t allocations = 0;
  std::int64_t builds = 0;
  std::int64_t bytes = 0;          ///< Held now.
  std::int64_t cached_builds = 0;  ///< Those of the builds that came from fusegrad's cache on the disk.
};

/// In bytes.
struct DeviceMemory {
  std::int64_t total = 0;
  std::int64_t largest_array = 0;
};

/// An OpenCL device with a context and one in-order queue. Copies share them, and arrays and programs keep them alive.
/// Asking for the same device again gives the same context for as long as that is so.
class Device {
 public:
  /// The one that the environment variable FUSEGRAD_DEVICE names as for `find`; without it, the strongest GPU, or else
  /// whatever there is.
  FUSEGRAD_FUNC static Device best();
  /// In the order of their indices. Empty if there is none.
  FUSEGRAD_FUNC static std::vector<Device> all();
  /// By index ("1"), or by a part of the device's or its platform's name in any case ("h100").
  FUSEGRAD_FUNC static Device find(std::string_view index_or_name);
  static Device at(std::size_t index) { return find(std::to_string(index)); }
  /// Works in the application's queue, which must be in-order, and in its context. Both are retained.
  FUSEGRAD_FUNC static Device adopt(Native<_cl_command_queue*> queue);
  /// For `mpi::device`: one of those that are like `best`, in a context of the communicator's own.
  FUSEGRAD_FUNC static Device for_communicator(detail::Communicator& communicator, std::size_t local_rank);

  explicit Device(std::shared_ptr<detail::Context> context) : context_(std::move(context)) {}

  [[nodiscard]] FUSEGRAD_FUNC std::string name() const;
  /// The platform and the versions of its OpenCL and its driver, for a bug report.
  [[nodiscard]] FUSEGRAD_FUNC std::string driver() const;
  [[nodiscard]] FUSEGRAD_FUNC bool supports_double() const;
  /// The bytes to which a view of an array must be aligned.
  [[nodiscard]] FUSEGRAD_FUNC std::int64_t alignment() const;
  [[nodiscard]] FUSEGRAD_FUNC DeviceMemory memory() const;
  [[nodiscard]] FUSEGRAD_FUNC DeviceUsage usage() const;
  /// What to compile for. The kind is that of `options`, else that of the environment variable FUSEGRAD_TARGET, else
  /// the best that the device has.
  [[nodiscard]] FUSEGRAD_FUNC Target target(const CompileOptions& options = {}) const;

  /// Waits for all work that has been started.
  FUSEGRAD_FUNC void finish() const;
  /// Makes all later work wait for an event of the same context. The host does not wait.
  FUSEGRAD_FUNC void run_after(Native<_cl_event*> event) const;
  /// An event that completes with all work started so far.
  [[nodiscard]] FUSEGRAD_FUNC Event mark() const;

  /// Valid while this object lives.
  [[nodiscard]] FUSEGRAD_FUNC _cl_device_id* native_device() const;
  [[nodiscard]] FUSEGRAD_FUNC _cl_context* native_context() const;
  [[nodiscard]] FUSEGRAD_FUNC _cl_command_queue* native_queue() const;

  [[nodiscard]] const std::shared_ptr<detail::Context>& context() const { return context_.shared(); }
  /// The ranks with which `fit` shares its work, or null.
  [[nodiscard]] FUSEGRAD_FUNC detail::Communicator* communicator() const;

  friend bool operator==(const Device&, const Device&) = default;

 private:
  detail::Handle<detail::Context, "device", ErrorCode::no_command_queue> context_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/device-inl.hpp>
#endif
