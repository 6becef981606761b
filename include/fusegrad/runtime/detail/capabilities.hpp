// What a driver says about a device, in the terms that the library needs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusegrad/runtime/detail/compute.hpp>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline bool is_gpu(const compute::device& device) { return (device.type() & CL_DEVICE_TYPE_GPU) != 0; }

/// The units that each run whole work-groups. Intel's GPUs report the execution units inside those instead.
inline std::int64_t compute_units_of(const compute::device& device) {
  constexpr cl_device_info execution_units_per_core = 0x4254;
  const bool counts_parts = is_gpu(device) && device.supports_extension("cl_intel_device_attribute_query");
  const cl_uint parts = counts_parts ? std::max<cl_uint>(device.get_info<cl_uint>(execution_units_per_core), 1) : 1;
  return std::max<cl_uint>(device.compute_units() / parts, 1);
}

/// Why no kernel can run on the device, or nothing.
inline std::string obstacle_to(const compute::device& device) {
  if (device.get_info<cl_bool>(CL_DEVICE_AVAILABLE) == CL_FALSE) return "its driver reports it as unavailable";
  if (device.get_info<cl_bool>(CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) return "its driver has no compiler";
  const std::string version = device.version();
  if (!version.starts_with("OpenCL 1.0") && !version.starts_with("OpenCL 1.1")) return {};
  return fmt::format("it has {}, and fusegrad needs OpenCL 1.2", version);
}

/// Khronos's sub-groups, unlike Intel's, are hidden from OpenCL C 1.2.
inline std::string_view language_options_for(const compute::device& device) {
  if (device.supports_extension("cl_intel_subgroups") ||
      !(device.supports_extension("cl_khr_subgroups") || device.supports_extension("cl_khr_subgroup_shuffle")))
    return {};
  if (device.version().starts_with("OpenCL 3")) return " -cl-std=CL3.0 -cl-uniform-work-group-size";
  return device.get_info<std::string>(CL_DEVICE_OPENCL_C_VERSION).starts_with("OpenCL C 2")
             ? " -cl-std=CL2.0 -cl-uniform-work-group-size"
             : "";
}

inline std::string build_options_for(const compute::device& device) {
  std::string options = "-w";  // or PoCL would count warnings aloud on the application's stderr
  // Otherwise a quotient may be off by 2.5 ulp, and floor(41 / 41) be 0.
  if ((device.get_info<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  return options.append(language_options_for(device));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
