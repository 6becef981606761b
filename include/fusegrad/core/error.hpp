#pragma once

#include <cstdint>
#include <exception>
#include <fusegrad/core/config.hpp>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class ErrorCode : std::uint8_t {
  no_device,           ///< No OpenCL device is installed, or none matches the request.
  opencl,              ///< An OpenCL call failed; the message names its status.
  compilation_failed,  ///< The driver refused a kernel.
  unsupported,         ///< The device or the library cannot do this, such as `double` or a size past the limits.
  shape_mismatch,      ///< Shapes or element counts disagree.
  type_mismatch,       ///< Element types disagree, or an operation does not take this one.
  bad_binding,         ///< An input is unbound, bound twice, unknown, or lives on another device.
  out_of_range,        ///< A label or an index lies outside its range.
  not_differentiable,  ///< A derivative was asked for that does not exist.
  invalid_option,      ///< An argument or option has a value that makes no sense.
  bad_file,            ///< A file is missing, cut short or not what it should be.
  internal,            ///< A fault in fusegrad itself.
};

/// Every exception that fusegrad throws. The library stays usable afterwards.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

namespace detail {

/// Reports a broken promise of the library's own. Users' mistakes get an Error with a message of their own.
[[noreturn]] FUSEGRAD_FUNC void internal_error(std::string_view what,
                                               std::source_location where = std::source_location::current());

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/core/error-inl.hpp>
#endif
