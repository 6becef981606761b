// Where a step's time goes, and why it has the kernels that it has.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/program/generate.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Measured on the device by roofline probes.
struct DeviceRates {
  double launch_microseconds = 0;
  double bytes_per_second = 0;
  double multiply_adds_per_second = 0;  ///< At the program's precision.
};

struct KernelExplanation {
  std::string name;
  std::vector<std::string> schedules;
  std::vector<std::string> operations;
  std::vector<std::string>
      why_unfused;           ///< Why its work is not part of earlier kernels. Empty if it needs nothing of them.
  double multiply_adds = 0;  ///< In matmuls.
  double bytes = 0;          ///< If each tensor is read once and written once.
  double microseconds = 0;   ///< The median of several runs.
  /// The longest of three times: a launch, moving the bytes, and the multiply-adds. Cached tensors can beat it.
  double roofline_microseconds = 0;
  bool in_prologue = false;  ///< It runs only after state that it reads has been written.
};

struct Explanation {
  std::int64_t batch = 0;
  DeviceRates rates;
  std::vector<KernelExplanation> kernels;  ///< In the order of their launches.
};

FUSEGRAD_FUNC std::string to_string(const Explanation& explanation);
FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const Explanation& explanation);

namespace detail {

/// The median time of each launch that is not skipped, the prologue's included. Leaves the step's state as it was.
FUSEGRAD_FUNC std::vector<LaunchTime> time_launches(const Executable& step, std::span<const Binding> bindings);
/// `traces` has one for each launch of the step's plan.
FUSEGRAD_FUNC Explanation explain(const Executable& step, std::span<const LaunchTime> times,
                                  std::span<const compiler::KernelTrace> traces, Precision precision);

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/explanation-inl.hpp>
#endif
