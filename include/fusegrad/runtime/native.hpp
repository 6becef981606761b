// OpenCL's handles, named without its headers, so that an application's version macros stay its own.
#pragma once

#include <concepts>
#include <fusegrad/core/config.hpp>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are OpenCL's
struct _cl_command_queue;
struct _cl_context;
struct _cl_device_id;
struct _cl_event;
struct _cl_kernel;
struct _cl_mem;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace fusegrad::inline FUSEGRAD_ABI {

/// An object with a `get()` that gives the handle, as those of Boost.Compute and of opencl.hpp have.
template <class Wrapper, class Handle>
concept Wraps = requires(const Wrapper& wrapper) {
  { wrapper.get() } -> std::convertible_to<Handle>;
};

/// A parameter that takes a raw handle or a wrapper of one. It owns nothing.
template <class Handle>
  requires std::is_pointer_v<Handle>
struct Native {
  Native(Handle raw) : handle(raw) {}                                   // NOLINT(*-explicit-*)
  Native(const Wraps<Handle> auto& wrapper) : handle(wrapper.get()) {}  // NOLINT(*-explicit-*)

  Handle handle;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
