// Random data on the device for each of a step's inputs.
#pragma once

#include <cstring>
#include <fusegrad/runtime/executable.hpp>
#include <random>

#include "entry.hpp"

namespace benchmark {

/// A large input repeats after a prime number of elements, which saves most of the time to draw it.
template <class Distribution>
auto draw(std::size_t count, Distribution distribution, std::mt19937& random) {
  constexpr std::size_t period = 16'777'259;
  std::vector<std::invoke_result_t<Distribution, std::mt19937&>> values(count);
  std::generate_n(values.begin(), std::min(count, period), [&] { return distribution(random); });
  for (std::size_t at = period; at < count; at += period) {
    std::memcpy(&values[at], values.data(), std::min(count - at, period) * sizeof(values[0]));
  }
  return values;
}

inline std::vector<fg::Binding> random_inputs(const fg::Executable& step, const Workload& workload) {
  std::mt19937 random(1);  // NOLINT(cert-*): repeatable on purpose
  std::vector<fg::Binding> bindings;
  for (const fg::plan::Port& port : step.inputs()) {
    const fg::Dims shape = fg::shape_at(port.type.shape, workload.sizes());
    const auto bind = [&](auto distribution) {
      const auto count = static_cast<std::size_t>(fg::element_count(shape).factor());
      bindings.emplace_back(port.name, fg::Array(step.device(), draw(count, distribution, random), shape));
    };
    if (!fg::is_real(port.type.element)) {
      bind(std::uniform_int_distribution<int>(0, static_cast<int>(workload.classes) - 1));
    } else if (port.type.element == fg::ElementType::bfloat16) {
      bind([normal = std::normal_distribution<float>()](std::mt19937& bits) mutable {
        return fg::BFloat16(normal(bits));
      });
    } else if (port.name == workload.in_unit_cube) {
      bind(std::uniform_real_distribution<float>());
    } else {
      bind(std::normal_distribution<float>());
    }
  }
  return bindings;
}

}  // namespace benchmark
