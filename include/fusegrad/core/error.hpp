#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <fusegrad/core/config.hpp>
#include <memory>
#include <optional>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class ErrorCode : std::uint8_t {
  not_initialized,        ///< A handle holds nothing, as after a move.
  no_device,              ///< No OpenCL device is installed, or none matches the request.
  no_command_queue,       ///< A `Device` has no queue to work in.
  opencl,                 ///< An OpenCL call failed; see `Error::opencl_status`.
  buffer_operation,       ///< Device memory could not be allocated, read, written or copied.
  compilation_failed,     ///< The driver refused a kernel.
  program_not_found,      ///< There is no source for a step's kernels, or none for this device.
  kernel_not_found,       ///< A plan launches a kernel that its source lacks.
  unsupported,            ///< The device or the library cannot do this, such as `double` or a size past the limits.
  shape_mismatch,         ///< Shapes or element counts disagree.
  target_mismatch,        ///< A loss was given a prediction and a target whose shapes do not go together.
  sample_count_mismatch,  ///< Inputs of one call, or columns of one data set, differ in their number of samples.
  reduction_failed,       ///< The samples cannot be reduced to one value, as for the maximum of an empty batch.
  type_mismatch,          ///< Element types disagree, or an operation does not take this one.
  bad_binding,            ///< An input is unbound, bound twice, unknown, or lives on another device.
  out_of_range,           ///< A label or an index lies outside its range.
  not_finite,             ///< Training has led to a NaN or an infinity.
  not_differentiable,     ///< A derivative was asked for that does not exist.
  invalid_option,         ///< An argument or option has a value that makes no sense.
  bad_file,               ///< A file is missing, cut short or not what it should be.
  internal,               ///< A fault in fusegrad itself.
};

/// The enumerator's name.
FUSEGRAD_FUNC std::string_view name_of(ErrorCode code);

/// What a failed OpenCL call returned.
struct OpenClStatus {
  std::int32_t value = 0;

  /// "CL_OUT_OF_RESOURCES", or "an unknown status" for a vendor's own.
  [[nodiscard]] FUSEGRAD_FUNC std::string_view name() const;
  friend bool operator==(OpenClStatus, OpenClStatus) = default;
};

/// Every exception that fusegrad throws. The library stays usable afterwards.
///
/// An error is a chain: what was being done, why that failed, and so on down to the root. `what()` has a line for each
/// link. A link that only says where something happened has the code of its cause.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  FUSEGRAD_FUNC Error(ErrorCode code, const std::string& message, const Error& cause);
  /// `call` is what OpenCL was asked to do.
  FUSEGRAD_FUNC Error(std::string_view call, OpenClStatus status);

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  /// This link alone.
  [[nodiscard]] FUSEGRAD_FUNC std::string_view message() const noexcept;
  /// The next link, or null at the root.
  [[nodiscard]] const Error* cause() const noexcept { return cause_.get(); }
  /// Set if the root is a failed OpenCL call.
  [[nodiscard]] std::optional<OpenClStatus> opencl_status() const noexcept { return status_; }

 private:
  ErrorCode code_;
  std::optional<OpenClStatus> status_;
  std::shared_ptr<const Error> cause_;
};

namespace detail {

/// Runs `action`. If that fails, what `describe` returns becomes one more link of the error.
template <std::invocable Describe, std::invocable Action>
decltype(auto) within(const Describe& describe, const Action& action) {
  try {
    return action();
  } catch (const Error& cause) {
    throw Error(cause.code(), describe(), cause);
  }
}

/// Reports a broken promise of the library's own. Users' mistakes get an Error with a message of their own.
[[noreturn]] FUSEGRAD_FUNC void internal_error(std::string_view what,
                                               std::source_location where = std::source_location::current());

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/core/error-inl.hpp>
#endif
