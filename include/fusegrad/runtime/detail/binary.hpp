// A program's binary for one device. An application's context may have several, and Boost.Compute assumes one.
#pragma once

#include <algorithm>
#include <fusegrad/runtime/detail/compute.hpp>
#include <optional>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Empty if the driver gives none.
inline std::string binary_of(const compute::program& program, const compute::device& device) try {
  const auto devices = program.get_info<std::vector<cl_device_id>>(CL_PROGRAM_DEVICES);
  const auto sizes = program.get_info<std::vector<std::size_t>>(CL_PROGRAM_BINARY_SIZES);
  const auto place = static_cast<std::size_t>(std::ranges::find(devices, device.id()) - devices.begin());
  if (place >= sizes.size()) return {};
  std::vector<std::string> binaries(sizes.size());
  std::vector<char*> targets(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) targets[i] = binaries[i].assign(sizes[i], '\0').data();
  const cl_int status = clGetProgramInfo(program.get(), CL_PROGRAM_BINARIES, targets.size() * sizeof(char*),
                                         static_cast<void*>(targets.data()), nullptr);
  return status == CL_SUCCESS ? std::move(binaries[place]) : "";
} catch (const compute::opencl_error&) {
  return {};
}

/// A program that has still to be built. None if the driver does not take the binary.
inline std::optional<compute::program> load_binary(const std::string& binary, const compute::context& context,
                                                   const compute::device& device) {
  if (binary.empty()) return std::nullopt;
  cl_device_id id = device.id();
  const std::size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  cl_program loaded = clCreateProgramWithBinary(context.get(), 1, &id, &size, &bytes, nullptr, nullptr);
  if (loaded == nullptr) return std::nullopt;
  return compute::program(loaded, false);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
