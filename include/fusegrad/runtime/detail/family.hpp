// The family of a GPU, from what its driver says.
#pragma once

#include <algorithm>
#include <array>
#include <fusegrad/core/environment.hpp>
#include <fusegrad/plan/family.hpp>
#include <fusegrad/runtime/detail/capabilities.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

constexpr GpuFamily nvidia_family(cl_uint major, cl_uint minor) {
  if (major < 8) return major < 7 ? GpuFamily::sm_60 : GpuFamily::sm_70;
  if (major == 8 && minor == 0) return GpuFamily::sm_80;
  return major == 9 || major == 10 ? GpuFamily::sm_90 : GpuFamily::sm_86;
}

/// ROCm names a device by its instruction set, as in "gfx1100". Mesa and Windows give that, or the name of the chip.
constexpr GpuFamily family_by_name(std::string_view vendor_and_name) {
  using enum GpuFamily;
  constexpr auto marks = std::to_array<std::pair<std::string_view, GpuFamily>>({{"gfx908", cdna},
                                                                                {"gfx90a", cdna},
                                                                                {"gfx94", cdna},
                                                                                {"gfx95", cdna},
                                                                                {"gfx1", rdna},
                                                                                {"navi", rdna},
                                                                                {"gfx", gcn},
                                                                                {"AMD", gcn},
                                                                                {"Advanced Micro", gcn},
                                                                                {"Intel", xe},
                                                                                {"Apple", apple},
                                                                                {"Mali", mali},
                                                                                {"Immortalis", mali},
                                                                                {"Adreno", adreno},
                                                                                {"QUALCOMM", adreno},
                                                                                {"Qualcomm", adreno}});
  for (const auto& [mark, family] : marks) {
    if (vendor_and_name.find(mark) != std::string_view::npos) return family;
  }
  return unknown;
}

inline GpuFamily family_named(std::string_view request) {
  const auto* const unit = std::ranges::find(plan::compute_units, request, &plan::ComputeUnit::family);
  if (unit != plan::compute_units.end()) return static_cast<GpuFamily>(unit - plan::compute_units.begin());
  std::vector<std::string_view> names(plan::compute_units.size());
  std::ranges::transform(plan::compute_units, names.begin(), &plan::ComputeUnit::family);
  throw Error(ErrorCode::invalid_option,
              fmt::format("FUSEGRAD_FAMILY is \"{}\", and must be one of {}", request, fmt::join(names, ", ")));
}

inline GpuFamily family_of(const compute::device& device) {
  constexpr cl_device_info compute_capability_major = 0x4000;
  constexpr cl_device_info compute_capability_minor = 0x4001;
  if (const std::string_view request = environment("FUSEGRAD_FAMILY"); !request.empty()) return family_named(request);
  if (device.supports_extension("cl_nv_device_attribute_query"))
    return nvidia_family(device.get_info<cl_uint>(compute_capability_major),
                         device.get_info<cl_uint>(compute_capability_minor));
  return is_gpu(device) ? family_by_name(device.vendor() + ' ' + device.name()) : GpuFamily::unknown;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
