#pragma once

#include <algorithm>
#include <fusegrad/core/format.hpp>
#include <fusegrad/program/explanation.hpp>
#include <fusegrad/runtime/state.hpp>
#include <ostream>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

FUSEGRAD_FUNC std::vector<LaunchTime> time_launches(const Executable& step, std::span<const Binding> bindings) {
  std::vector<AnyArray> saved;
  for (const std::shared_ptr<Cell>& cell : step.cells()) saved.push_back(to_array(*cell, step.device()));
  std::array<std::vector<LaunchTime>, 7> runs;
  for (std::vector<LaunchTime>& run : runs) {
    step.invalidate_prologue();
    run = step.profile(bindings);
    for (std::size_t i = 0; i < saved.size(); ++i) assign(*step.cells()[i], saved[i]);
  }
  std::vector<LaunchTime> medians = runs[0];
  for (std::size_t launch = 0; launch < medians.size(); ++launch) {
    std::ranges::sort(runs, {}, [&](const std::vector<LaunchTime>& run) { return run[launch].microseconds; });
    medians[launch] = runs[runs.size() / 2][launch];
  }
  return medians;
}

inline DeviceRates measure_rates(const Device& device, const Target& target, Precision precision) {
  const plan::RooflineProbe probe = pipeline::roofline_probe(target, precision);
  const std::vector<LaunchTime> times = time_launches(Executable(device, probe.plan), {});
  const auto per_second = [&](std::int64_t count, std::size_t launch) {
    const double busy = std::max(times.at(launch).microseconds - times[0].microseconds, times[launch].microseconds / 2);
    return static_cast<double>(count) / busy * 1e6;
  };
  return {times.at(0).microseconds, per_second(probe.bytes, 2), per_second(probe.multiply_adds, 3)};
}

FUSEGRAD_FUNC Explanation explain(const Executable& step, std::span<const LaunchTime> times,
                                  std::span<const compiler::KernelTrace> traces, Precision precision) {
  Explanation result{step.last_batch().value_or(0), measure_rates(step.device(), step.plan().target, precision), {}};
  const auto total = [&](std::span<const Size> counts) {
    double sum = 0;
    for (const Size count : counts) sum += static_cast<double>(count.at(step.completed({})));
    return sum;
  };
  for (std::size_t launch = 0; launch < traces.size(); ++launch) {
    const compiler::KernelTrace& trace = traces[launch];
    const auto time = std::ranges::find(times, launch, &LaunchTime::stage);
    if (time == times.end()) continue;
    const auto repeats = static_cast<double>(time->repeats);
    const double multiply_adds = repeats * total(trace.multiply_adds);
    const double bytes = repeats * total(trace.bytes);
    const double roofline =
        std::max({repeats * result.rates.launch_microseconds, bytes / result.rates.bytes_per_second * 1e6,
                  multiply_adds / result.rates.multiply_adds_per_second * 1e6});
    result.kernels.push_back({time->kernel, trace.schedules, trace.operations, trace.why_unfused, multiply_adds, bytes,
                              time->microseconds, roofline, time->in_prologue});
  }
  return result;
}

}  // namespace detail

FUSEGRAD_FUNC std::string to_string(const Explanation& explanation) {
  const DeviceRates& rates = explanation.rates;
  std::string text = fmt::format(
      "batch {}; the device takes {:.1f} us for a launch, and does {:.0f} GB/s and {:.0f} GFLOP/s\n"
      "{:>10} {:>10}\n",
      explanation.batch, rates.launch_microseconds, rates.bytes_per_second / 1e9,
      2 * rates.multiply_adds_per_second / 1e9, "us", "roofline");
  double time = 0;
  double roofline = 0;
  for (const KernelExplanation& kernel : explanation.kernels) {
    const auto note = [&](const std::string& line) { text += fmt::format("{:25}{}\n", "", line); };
    text += fmt::format("{:10.1f} {:10.1f}  {} ({})\n", kernel.microseconds, kernel.roofline_microseconds, kernel.name,
                        fmt::join(kernel.schedules, ", "));
    note(fmt::format("{:.3g} MB, {:.3g} MFLOP: {}", kernel.bytes / 1e6, 2 * kernel.multiply_adds / 1e6,
                     kernel.operations.empty() ? "copy" : fmt::format("{}", fmt::join(kernel.operations, ", "))));
    for (const std::string& reason : kernel.why_unfused) note("not fused with its producers: " + reason);
    if (kernel.in_prologue) {
      note("in the prologue: it runs only after its state has been written, and is not part of the total");
      continue;
    }
    time += kernel.microseconds;
    roofline += kernel.roofline_microseconds;
  }
  return text + fmt::format("{:10.1f} {:10.1f}  in total\n", time, roofline);
}

FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const Explanation& explanation) {
  return out << to_string(explanation);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
