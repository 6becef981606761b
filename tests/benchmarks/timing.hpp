#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <fusegrad/runtime/device.hpp>
#include <vector>

namespace benchmark {

/// The wall time of `count` calls and of waiting for the device after them, for one call.
double seconds_each(const fusegrad::Device& device, std::int64_t count, const std::invocable auto& call) {
  device.finish();
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < count; ++i) call();
  device.finish();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / static_cast<double>(count);
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

/// The median over seven runs of about a tenth of a second each.
double median_seconds(const fusegrad::Device& device, const std::invocable auto& call) {
  const auto count = std::max<std::int64_t>(2, static_cast<std::int64_t>(0.1 / seconds_each(device, 3, call)));
  std::vector<double> runs(7);
  std::ranges::generate(runs, [&] { return seconds_each(device, count, call); });
  return median(runs);
}

}  // namespace benchmark
