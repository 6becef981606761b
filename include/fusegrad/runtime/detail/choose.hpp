// Which device, and which target on it.
#pragma once

#include <algorithm>
#include <charconv>
#include <fusegrad/core/environment.hpp>
#include <fusegrad/plan/target.hpp>
#include <fusegrad/runtime/detail/context.hpp>
#include <fusegrad/runtime/detail/family.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A platform whose driver fails to answer hides no other's devices.
inline std::vector<compute::device> installed_devices() {
  enter_driver();
  static std::mutex first_call;  // some loaders and drivers start up unsafely
  const std::scoped_lock lock(first_call);
  cl_uint count = 0;
  if (clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<cl_platform_id> platforms(count);
  require_success(clGetPlatformIDs(count, platforms.data(), nullptr), "list the platforms");
  std::vector<compute::device> devices;
  for (cl_platform_id platform : platforms) {
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    for (compute::device& device : compute::platform(platform).devices()) devices.push_back(std::move(device));
  }
  return devices;
}

inline std::vector<compute::device> some_devices() {
  std::vector<compute::device> devices = installed_devices();
  if (!devices.empty()) return devices;
  throw Error(ErrorCode::no_device,
              "no OpenCL device was found. Install your GPU's OpenCL driver, or PoCL to run on the CPU "
              "(on Debian and Ubuntu: sudo apt-get install pocl-opencl-icd). `clinfo -l` lists what is installed");
}

inline std::string describe(const compute::device& device) {
  return fmt::format("{} ({})", device.name(), device.platform().name());
}

inline compute::device require_usable(compute::device device) {
  if (const std::string obstacle = obstacle_to(device); !obstacle.empty())
    throw Error(ErrorCode::no_device, fmt::format("{} cannot be used: {}", describe(device), obstacle));
  return device;
}

/// Of those that can be used, GPUs first, and among them those with memory of their own. Of equals, the first.
inline compute::device strongest(std::span<const compute::device> devices) {
  return require_usable(*std::ranges::max_element(devices, {}, [](const compute::device& device) {
    constexpr cl_device_info host_unified_memory = 0x1035;  // deprecated by OpenCL 2.0, but still answered
    cl_bool integrated = CL_FALSE;
    clGetDeviceInfo(device.id(), host_unified_memory, sizeof(integrated), &integrated, nullptr);
    return std::tuple(obstacle_to(device).empty(), is_gpu(device), integrated == CL_FALSE,
                      compute_units_of(device) * device.clock_frequency());
  }));
}

/// One or two digits are an index; more are part of a name ("4090").
inline std::optional<std::size_t> as_index(std::string_view request) {
  std::size_t index = 0;
  const char* const end = request.data() + request.size();
  if (request.empty() || request.size() > 2 || std::from_chars(&request.front(), end, index).ptr != end) return {};
  return index;
}

/// `origin` opens the error message.
inline compute::device matching(std::span<const compute::device> devices, std::string_view request,
                                std::string_view origin) {
  const std::optional<std::size_t> index = as_index(request);
  if (index && *index < devices.size()) return require_usable(devices[*index]);

  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  std::vector<compute::device> matches;
  std::string list;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const std::string name = describe(devices[i]);
    if (!index && !std::ranges::search(name, request, {}, lower, lower).empty()) matches.push_back(devices[i]);
    list += fmt::format("\n  {}: {}", i, name);
  }
  if (!matches.empty()) return strongest(matches);
  throw Error(ErrorCode::no_device,
              fmt::format("{}: no device matches \"{}\". The devices are:{}", origin, request, list));
}

/// Those that may be chosen unasked. Mesa 22.3's llvmpipe gives wrong results, and none before 25 is known not to.
inline std::vector<compute::device> trusted(std::vector<compute::device> devices) {
  const std::string first = describe(devices.front());
  std::erase_if(devices, [](const compute::device& device) {
    return device.name().starts_with("llvmpipe") && device.driver_version() < "25";
  });
  if (!devices.empty()) return devices;
  throw Error(ErrorCode::no_device,
              fmt::format("the only OpenCL device is {}, which computes wrong results before Mesa 25. Install PoCL, or "
                          "set FUSEGRAD_DEVICE=llvmpipe to use it all the same",
                          first));
}

/// Processes with different `turn`s get different devices of the best model, as far as those go. An index in
/// FUSEGRAD_DEVICE leaves no choice.
inline compute::device best(std::size_t turn) {
  std::vector<compute::device> devices = some_devices();
  const std::string_view request = environment("FUSEGRAD_DEVICE");
  compute::device first = request.empty() ? strongest(trusted(devices)) : matching(devices, request, "FUSEGRAD_DEVICE");
  if (turn == 0 || as_index(request)) return first;
  std::erase_if(devices, [&](const compute::device& other) { return describe(other) != describe(first); });
  const auto start = static_cast<std::size_t>(std::ranges::find(devices, first) - devices.begin());
  return devices[(start + turn) % devices.size()];
}

inline std::optional<TargetKind> target_from_environment() {
  const std::string_view name = environment("FUSEGRAD_TARGET");
  if (name.empty()) return std::nullopt;
  for (const TargetKind kind : {TargetKind::cpu, TargetKind::gpu, TargetKind::nvidia}) {
    if (name == name_of(kind)) return kind;
  }
  throw Error(ErrorCode::invalid_option,
              fmt::format("FUSEGRAD_TARGET is \"{}\", and must be cpu, gpu or nvidia", name));
}

inline TargetKind choose_kind(Context& context, std::optional<TargetKind> forced, std::int64_t max_group_size) {
  constexpr std::int64_t warp = 32;
  if (forced == TargetKind::nvidia && !context.has_tensor_cores()) {
    throw Error(ErrorCode::unsupported,
                fmt::format("the nvidia target needs NVIDIA's driver and compute capability 8.0, which {} lacks",
                            context.name));
  }
  if (forced == TargetKind::nvidia && max_group_size < warp) {
    throw Error(
        ErrorCode::invalid_option,
        fmt::format("the nvidia target needs work-groups of {}, and max_group_size is {}", warp, max_group_size));
  }
  if (forced) return *forced;
  // A simulator claims every type. It is there to check kernels for GPUs.
  const bool is_cpu = (context.device.type() & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU;
  if (is_cpu && context.supports_double) return TargetKind::cpu;  // whose scatters add doubles
  return max_group_size >= warp && context.has_tensor_cores() ? TargetKind::nvidia : TargetKind::gpu;
}

inline std::int64_t usable_local_bytes(const Context& context) {
  const auto reported = static_cast<std::int64_t>(context.device.local_memory_size());
  return context.is_nvidia && context.generation() != 9 ? std::min(reported, plan::nvidia_local_bytes) : reported;
}

inline Target choose_target(Context& context, const CompileOptions& options) {
  for (const auto& [name, value] : {std::pair("batch", options.batch), {"max_group_size", options.max_group_size}}) {
    if (value.value_or(1) < 1) {
      throw Error(ErrorCode::invalid_option,
                  fmt::format("the option {} is {}, and must be at least 1", name, value.value_or(1)));
    }
  }
  const compute::device device = require_usable(context.device);
  const std::size_t first_axis = device.get_info<std::vector<std::size_t>>(CL_DEVICE_MAX_WORK_ITEM_SIZES).at(0);
  const auto device_limit = static_cast<std::int64_t>(std::min(device.max_work_group_size(), first_axis));
  const std::int64_t group_size = std::min(device_limit, options.max_group_size.value_or(device_limit));
  const auto width = device.get_info<cl_uint>(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
  const TargetKind kind = choose_kind(context, options.target ? options.target : target_from_environment(), group_size);
  const std::int64_t generation = kind != TargetKind::nvidia ? 0 : context.is_hopper() ? 9 : 8;
  return {.kind = kind,
          .max_group_size = group_size,
          .local_bytes = generation == 9 ? plan::hopper_local_bytes : usable_local_bytes(context),
          .argument_bytes = static_cast<std::int64_t>(device.get_info<std::size_t>(CL_DEVICE_MAX_PARAMETER_SIZE)),
          .vector_width = width >= 16  ? 16
                          : width >= 8 ? 8
                                       : 4,
          .compute_units = context.compute_units,
          .barriers_in_branches = is_gpu(device),
          .generation = generation,
          .resident_groups = kind == TargetKind::nvidia ? context.compute_units : 1,
          .family = family_of(device)};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
