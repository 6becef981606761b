// The one place that includes Boost.Compute and OpenCL. Like all of this folder, only library bodies include it.
#pragma once

// An application that has chosen an OpenCL version keeps it. If none has been chosen yet, the headers are read with
// everything declared and the macros are taken back, so that whatever it chooses later still works.
#pragma push_macro("CL_TARGET_OPENCL_VERSION")
#pragma push_macro("CL_USE_DEPRECATED_OPENCL_1_0_APIS")
#pragma push_macro("CL_USE_DEPRECATED_OPENCL_1_1_APIS")
#pragma push_macro("CL_USE_DEPRECATED_OPENCL_1_2_APIS")
#if !defined(CL_TARGET_OPENCL_VERSION) && !defined(BOOST_COMPUTE_MAX_CL_VERSION)
#undef CL_USE_DEPRECATED_OPENCL_1_0_APIS
#undef CL_USE_DEPRECATED_OPENCL_1_1_APIS
#undef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif
#if defined(_LIBCPP_VERSION) && !defined(BOOST_COMPUTE_USE_CPP11)
#define BOOST_COMPUTE_USE_CPP11
#endif
#include <boost/compute/buffer.hpp>
#include <boost/compute/command_queue.hpp>
#include <boost/compute/context.hpp>
#include <boost/compute/device.hpp>
#include <boost/compute/event.hpp>
#include <boost/compute/exception/opencl_error.hpp>
#include <boost/compute/kernel.hpp>
#include <boost/compute/platform.hpp>
#include <boost/compute/program.hpp>
#pragma pop_macro("CL_USE_DEPRECATED_OPENCL_1_2_APIS")
#pragma pop_macro("CL_USE_DEPRECATED_OPENCL_1_1_APIS")
#pragma pop_macro("CL_USE_DEPRECATED_OPENCL_1_0_APIS")
#pragma pop_macro("CL_TARGET_OPENCL_VERSION")

#ifndef BOOST_COMPUTE_CL_VERSION_1_2
#error "fusegrad needs OpenCL 1.2 or later: raise CL_TARGET_OPENCL_VERSION or BOOST_COMPUTE_MAX_CL_VERSION"
#endif

#ifndef _WIN32
#include <pthread.h>
#endif

#include <atomic>
#include <concepts>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/runtime/fork.hpp>
#include <memory>
#include <string_view>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

namespace compute = boost::compute;

[[noreturn]] inline void throw_status(cl_int status, std::string_view doing) {
  throw Error(doing, OpenClStatus{status});
}

inline void require_success(cl_int status, std::string_view doing) {
  if (status != CL_SUCCESS) throw_status(status, doing);
}

/// The same for a `call` that works on `bytes` of device memory.
inline void require_memory(cl_int status, std::string_view call, std::string_view verb, std::integral auto bytes) {
  if (status == CL_SUCCESS) return;
  throw Error(ErrorCode::buffer_operation, fmt::format("{} bytes of device memory could not be {}", bytes, verb),
              Error(call, OpenClStatus{status}));
}

/// Runs `calls`, and turns Boost.Compute's exceptions into ours.
template <std::invocable Calls>
decltype(auto) checked(std::string_view doing, const Calls& calls) {
  try {
    return calls();
  } catch (const compute::opencl_error& error) {
    throw_status(error.error_code(), doing);
  }
}

/// Comes before any call that may be the first to a driver.
inline void enter_driver() {
  require_not_forked();
#ifndef _WIN32
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { forked = true; });
#endif
}

/// Set once the process has begun to exit, when a driver may already be gone.
inline std::atomic<bool> exiting = false;
/// Set earlier still on the thread that runs `main`, before a driver's variables for that thread are destroyed.
inline thread_local bool past_main = false;

/// Makes an object that owns OpenCL handles. One that a static variable keeps past `main`, or that a child has from
/// `fork`, is left to the system.
template <std::destructible T, class... Arguments>
  requires std::constructible_from<T, Arguments...>
std::shared_ptr<T> make_owner(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](const T* owner) {
            if (!exiting && !past_main && !forked) delete owner;
          }};
}

/// Boost.Compute would call OpenCL 2.0's function for a newer device, which a loader such as Wine's lacks.
inline compute::command_queue open_queue(const compute::context& context, const compute::device& device,
                                         cl_command_queue_properties properties = 0) {
  cl_int status = CL_SUCCESS;
  BOOST_COMPUTE_DISABLE_DEPRECATED_DECLARATIONS();
  cl_command_queue queue = clCreateCommandQueue(context.get(), device.id(), properties, &status);
  BOOST_COMPUTE_ENABLE_DEPRECATED_DECLARATIONS();
  require_success(status, "open a queue");
  return compute::command_queue(queue, false);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
