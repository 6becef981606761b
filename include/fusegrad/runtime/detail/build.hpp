// From source text to kernels that are known to fit the device.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <fusegrad/core/file.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/detail/context.hpp>
#include <fusegrad/runtime/detail/user_kernels.hpp>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Kernels that ask more of a work-group than the device gives them.
class ResourceLimit : public Error {
 public:
  ResourceLimit(const Error& error, Target retry) : Error(error), smaller(retry) {}
  ResourceLimit(const std::string& message, Target retry)
      : ResourceLimit(Error(ErrorCode::unsupported, message), retry) {}

  Target smaller;  ///< What to plan for instead.
};

/// Returns a sentence that says where the source went.
inline std::string save_source(const std::string& source) try {
  std::error_code error;
  std::random_device random;  // the folder is shared, so the name must not be one that others can foresee
  const std::filesystem::path path =
      std::filesystem::temp_directory_path(error) / fmt::format("fusegrad-{:08x}{:08x}.cl", random(), random());
  AtomicFile file(path, Readers::owner);
  file.write_text(source);
  file.commit();
  return "The source is saved in " + path.string();
} catch (const Error& error) {
  return fmt::format("The source could not be saved: {}", error.what());
}

/// Most drivers have no status for this, and only say so in the log.
inline bool lacks_resources(cl_int status, std::string_view log) {
  constexpr std::array signs{"shared data", "shared memory",       "local memory", "SLM",
                             "registers",   "Register allocation", "resources"};
  return status == CL_OUT_OF_RESOURCES ||
         std::ranges::any_of(signs, [&](std::string_view sign) { return log.find(sign) != std::string_view::npos; });
}

/// What to plan for after the driver has refused kernels with this status and log. None if less would not help.
inline std::optional<Target> target_after_refusal(Target target, cl_int status, std::string_view log = {}) {
  constexpr std::int64_t least_local_bytes = 1024;  // OpenCL's embedded profile
  if (target.generation == 9 && (status == CL_INVALID_BINARY || lacks_resources(status, log))) {
    target.generation = 8;  // which needs no second build
    target.local_bytes = std::min(target.local_bytes, plan::nvidia_local_bytes);
    return target;
  }
  if (!lacks_resources(status, log) || target.local_bytes / 2 < least_local_bytes) return std::nullopt;
  target.local_bytes /= 2;
  target.max_group_size = std::max<std::int64_t>(target.max_group_size / 2, 1);
  return target;
}

inline compute::program build_program(Context& context, const plan::Plan& plan) {
  auto [program, status] = context.builder.build(plan.source);
  if (status == CL_SUCCESS) return program;
  const auto log = program.get_build_info<std::string>(CL_PROGRAM_BUILD_LOG, context.device);
  const std::optional<Target> smaller = target_after_refusal(plan.target, status, log);
  const Error error(ErrorCode::compilation_failed,
                    fmt::format("the kernels did not build on {}. {}\n{}", context.name,
                                smaller ? "They ask too much of it" : save_source(plan.source), log),
                    Error("clBuildProgram", OpenClStatus{status}));
  if (smaller) throw ResourceLimit(error, *smaller);
  throw Error(error);
}

inline compute::kernel load_kernel(const compute::program& program, const std::string& name, const Target& target) {
  cl_int status = CL_SUCCESS;
  compute::kernel kernel(clCreateKernel(program.get(), name.c_str(), &status), false);
  if (status == CL_SUCCESS) return kernel;
  const bool missing = status == CL_INVALID_KERNEL_NAME;
  const Error error(missing ? ErrorCode::kernel_not_found : ErrorCode::opencl,
                    fmt::format("kernel {} {}", name, missing ? "is not in the plan's source" : "could not be loaded"),
                    Error("clCreateKernel", OpenClStatus{status}));
  if (const std::optional<Target> smaller = target_after_refusal(target, status)) throw ResourceLimit(error, *smaller);
  throw Error(error);
}

inline void require_fit(const Context& context, const compute::kernel& kernel, const plan::Launch& launch,
                        Target target) {
  const auto ask = [&]<std::integral T>(T, cl_kernel_work_group_info what) {
    return static_cast<std::int64_t>(kernel.get_work_group_info<T>(context.device, what));
  };
  std::array<std::size_t, 3> required{};
  clGetKernelWorkGroupInfo(kernel.get(), context.device.id(), CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof(required),
                           required.data(), nullptr);
  // NVIDIA's driver answers below what a kernel can do. What it has built for a required size, it also runs.
  const bool vouched = context.is_nvidia && std::cmp_equal(required[0], launch.group_size);
  const std::int64_t group_limit = ask(std::size_t{}, CL_KERNEL_WORK_GROUP_SIZE);
  if (launch.group_size > group_limit && !vouched) {
    target.max_group_size = std::min(group_limit, target.max_group_size / 2);
    throw ResourceLimit(fmt::format("kernel {} needs work-groups of {}, and {} gives it {}", launch.kernel,
                                    launch.group_size, context.name, group_limit),
                        target);
  }
  const std::int64_t local_bytes = ask(cl_ulong{}, CL_KERNEL_LOCAL_MEM_SIZE);
  const auto local_limit = static_cast<std::int64_t>(context.device.local_memory_size());
  if (local_bytes > local_limit && !context.is_nvidia) {
    target.local_bytes = std::min(local_limit, target.local_bytes / 2);
    throw ResourceLimit(fmt::format("kernel {} needs {} bytes of local memory, and {} has {}", launch.kernel,
                                    local_bytes, context.name, local_limit),
                        target);
  }
}

/// By their source, which the plans of several size classes may have in common.
using BuiltPrograms = std::map<std::string, compute::program>;

/// A kernel object for each stage, so that each keeps its own arguments. Throws ResourceLimit.
inline std::vector<compute::kernel> build_kernels(Context& context, BuiltPrograms& programs, const plan::Plan& plan) {
  if (plan.needs_double && !context.supports_double) {
    throw Error(ErrorCode::unsupported, fmt::format("the step computes in double, which {} lacks", context.name));
  }
  std::vector<compute::kernel> kernels;
  compute::program* own = nullptr;
  for (const plan::Stage& stage : plan.stages) {
    const auto& launch = std::get<plan::Launch>(stage);
    if (launch.user) {
      kernels.push_back(checked("build a user's kernel", [&] {
        return build_user_kernel(context, programs[launch.user->source], launch, *launch.user);
      }));
      continue;
    }
    if (plan.source.empty()) {
      throw Error(ErrorCode::program_not_found,
                  fmt::format("the plan has {} launches, and no source for their kernels", plan.stages.size()));
    }
    if (own == nullptr) own = &programs[plan.source];
    if (own->get() == nullptr) *own = checked("build kernels", [&] { return build_program(context, plan); });
    kernels.push_back(load_kernel(*own, launch.kernel, plan.target));
    checked("query kernel " + launch.kernel, [&] { require_fit(context, kernels.back(), launch, plan.target); });
  }
  return kernels;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
