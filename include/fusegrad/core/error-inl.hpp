#pragma once

#include <array>
#include <cstddef>
#include <fusegrad/core/error.hpp>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

inline constexpr std::string_view before_cause = "\n  because ";

}  // namespace detail

FUSEGRAD_FUNC std::string_view name_of(ErrorCode code) {
  constexpr std::array names{"not_initialized",  "no_device",          "no_command_queue",  "opencl",
                             "buffer_operation", "compilation_failed", "program_not_found", "kernel_not_found",
                             "unsupported",      "shape_mismatch",     "target_mismatch",   "sample_count_mismatch",
                             "reduction_failed", "type_mismatch",      "bad_binding",       "out_of_range",
                             "not_finite",       "not_differentiable", "invalid_option",    "bad_file",
                             "internal"};
  static_assert(names.size() == static_cast<std::size_t>(ErrorCode::internal) + 1);
  return names.at(static_cast<std::size_t>(code));
}

FUSEGRAD_FUNC std::string_view OpenClStatus::name() const {
  // The standard counts down from 0 for what befalls a call, and from -30 for what is wrong with it.
  constexpr std::array mishaps{"CL_SUCCESS",
                               "CL_DEVICE_NOT_FOUND",
                               "CL_DEVICE_NOT_AVAILABLE",
                               "CL_COMPILER_NOT_AVAILABLE",
                               "CL_MEM_OBJECT_ALLOCATION_FAILURE",
                               "CL_OUT_OF_RESOURCES",
                               "CL_OUT_OF_HOST_MEMORY",
                               "CL_PROFILING_INFO_NOT_AVAILABLE",
                               "CL_MEM_COPY_OVERLAP",
                               "CL_IMAGE_FORMAT_MISMATCH",
                               "CL_IMAGE_FORMAT_NOT_SUPPORTED",
                               "CL_BUILD_PROGRAM_FAILURE",
                               "CL_MAP_FAILURE",
                               "CL_MISALIGNED_SUB_BUFFER_OFFSET",
                               "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
                               "CL_COMPILE_PROGRAM_FAILURE",
                               "CL_LINKER_NOT_AVAILABLE",
                               "CL_LINK_PROGRAM_FAILURE",
                               "CL_DEVICE_PARTITION_FAILED",
                               "CL_KERNEL_ARG_INFO_NOT_AVAILABLE"};
  constexpr std::array mistakes{"CL_INVALID_VALUE",
                                "CL_INVALID_DEVICE_TYPE",
                                "CL_INVALID_PLATFORM",
                                "CL_INVALID_DEVICE",
                                "CL_INVALID_CONTEXT",
                                "CL_INVALID_QUEUE_PROPERTIES",
                                "CL_INVALID_COMMAND_QUEUE",
                                "CL_INVALID_HOST_PTR",
                                "CL_INVALID_MEM_OBJECT",
                                "CL_INVALID_IMAGE_FORMAT_DESCRIPTOR",
                                "CL_INVALID_IMAGE_SIZE",
                                "CL_INVALID_SAMPLER",
                                "CL_INVALID_BINARY",
                                "CL_INVALID_BUILD_OPTIONS",
                                "CL_INVALID_PROGRAM",
                                "CL_INVALID_PROGRAM_EXECUTABLE",
                                "CL_INVALID_KERNEL_NAME",
                                "CL_INVALID_KERNEL_DEFINITION",
                                "CL_INVALID_KERNEL",
                                "CL_INVALID_ARG_INDEX",
                                "CL_INVALID_ARG_VALUE",
                                "CL_INVALID_ARG_SIZE",
                                "CL_INVALID_KERNEL_ARGS",
                                "CL_INVALID_WORK_DIMENSION",
                                "CL_INVALID_WORK_GROUP_SIZE",
                                "CL_INVALID_WORK_ITEM_SIZE",
                                "CL_INVALID_GLOBAL_OFFSET",
                                "CL_INVALID_EVENT_WAIT_LIST",
                                "CL_INVALID_EVENT",
                                "CL_INVALID_OPERATION",
                                "CL_INVALID_GL_OBJECT",
                                "CL_INVALID_BUFFER_SIZE",
                                "CL_INVALID_MIP_LEVEL",
                                "CL_INVALID_GLOBAL_WORK_SIZE",
                                "CL_INVALID_PROPERTY",
                                "CL_INVALID_IMAGE_DESCRIPTOR",
                                "CL_INVALID_COMPILER_OPTIONS",
                                "CL_INVALID_LINKER_OPTIONS",
                                "CL_INVALID_DEVICE_PARTITION_COUNT",
                                "CL_INVALID_PIPE_SIZE",
                                "CL_INVALID_DEVICE_QUEUE",
                                "CL_INVALID_SPEC_ID",
                                "CL_MAX_SIZE_RESTRICTION_EXCEEDED"};
  const auto number = static_cast<std::size_t>(-std::int64_t{value});
  if (number < mishaps.size()) return mishaps.at(number);
  if (number - 30 < mistakes.size()) return mistakes.at(number - 30);
  return value == -1001 ? "CL_PLATFORM_NOT_FOUND_KHR" : "an unknown status";
}

FUSEGRAD_FUNC Error::Error(ErrorCode code, const std::string& message, const Error& cause)
    : std::runtime_error(message + std::string(detail::before_cause) + cause.what()),
      code_(code),
      status_(cause.status_),
      cause_(std::make_shared<const Error>(cause)) {}

FUSEGRAD_FUNC Error::Error(std::string_view call, OpenClStatus status)
    : std::runtime_error(std::string(call) + ": OpenCL reports " + std::string(status.name()) + " (" +
                         std::to_string(status.value) + ")"),
      code_(ErrorCode::opencl),
      status_(status) {}

FUSEGRAD_FUNC std::string_view Error::message() const noexcept {
  std::string_view chain = what();
  if (cause_) chain.remove_suffix(detail::before_cause.size() + std::string_view(cause_->what()).size());
  return chain;
}

FUSEGRAD_FUNC void detail::internal_error(std::string_view what, std::source_location where) {
  throw Error(ErrorCode::internal, "internal error, please report it: " + std::string(what) + " (" + where.file_name() +
                                       ":" + std::to_string(where.line()) + ")");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
