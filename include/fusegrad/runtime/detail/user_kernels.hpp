// Builds and launches the kernels that users have written.
#pragma once

#include <array>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/detail/context.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// No other plan or target would mend it.
class UserKernelError : public Error {
 public:
  explicit UserKernelError(const Error& error) : Error(error) {}
};

/// The source is built as it is, so the driver's log has the user's line numbers.
inline compute::kernel build_user_kernel(Context& context, compute::program& program, const plan::Launch& launch,
                                         const plan::UserLaunch& own) {
  const auto refuse = [&](ErrorCode code, std::string_view why) {
    throw UserKernelError(Error(code, fmt::format("kernel \"{}\" {}", launch.kernel, why)));
  };
  if (program.get() == nullptr) {
    const auto [built, status] = context.builder.build(own.source);
    if (status != CL_SUCCESS) {
      refuse(ErrorCode::compilation_failed,
             fmt::format("did not build on {}:\n{}", context.name,
                         built.get_build_info<std::string>(CL_PROGRAM_BUILD_LOG, context.device)));
    }
    program = built;
  }
  cl_int status = CL_SUCCESS;
  compute::kernel kernel(clCreateKernel(program.get(), launch.kernel.c_str(), &status), false);
  if (status == CL_INVALID_KERNEL_NAME) refuse(ErrorCode::kernel_not_found, "is not in its source");
  require_success(status, "load a user's kernel");
  if (const std::size_t count = launch.arguments.size() + own.sizes.size(); kernel.arity() != count) {
    refuse(ErrorCode::invalid_option, fmt::format("has {} parameters, and must have {}: {} pointers for its operands, "
                                                  "results and scratch, then {} longs for its sizes",
                                                  kernel.arity(), count, launch.arguments.size(), own.sizes.size()));
  }
  if (const std::int64_t items = element_count(own.local).number();
      std::cmp_greater(items, context.device.max_work_group_size()))
    refuse(ErrorCode::unsupported, fmt::format("asks for work-groups of {}, and {} has {}", items, context.name,
                                               context.device.max_work_group_size()));
  return kernel;
}

inline void set_user_sizes(const compute::kernel& kernel, const plan::Launch& launch, const plan::UserLaunch& own,
                           const SizeValues& sizes) {
  for (auto position = static_cast<cl_uint>(launch.arguments.size()); const Size size : own.sizes) {
    const cl_long value = size.at(sizes);
    const cl_int status = clSetKernelArg(kernel.get(), position++, sizeof(value), &value);
    if (status != CL_SUCCESS)
      throw_status(status, fmt::format("give kernel \"{}\" its sizes, each as a long", launch.kernel));
  }
}

/// The work-items of one launch.
struct Range {
  cl_uint axes = 1;
  std::array<std::size_t, 3> global{0, 1, 1};
  std::array<std::size_t, 3> local{};  ///< Zeros if the driver chooses.

  static Range of(const plan::UserLaunch& own, const SizeValues& sizes) {
    Range range{.axes = static_cast<cl_uint>(own.global.size())};
    for (std::size_t axis = 0; axis < range.axes; ++axis) {
      const std::int64_t group = own.local.empty() ? 1 : own.local[axis].number();
      range.global.at(axis) = static_cast<std::size_t>((own.global[axis].at(sizes) + group - 1) / group * group);
      range.local.at(axis) = own.local.empty() ? 0 : static_cast<std::size_t>(group);
    }
    return range;
  }

  [[nodiscard]] std::size_t items() const { return global[0] * global[1] * global[2]; }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
