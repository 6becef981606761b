// Two contexts in turn, and arrays that static variables keep past the end of main. The exit status tells.
#include <cmath>
#include <iostream>
#include <optional>

#include "plans.hpp"

using namespace plans;

namespace {

std::optional<fg::Array<float>> made_before_the_driver;

bool trains_in_a_fresh_context() {
  const fg::Device device = fg::Device::best();
  const bool fresh = device.usage().allocations == 0;
  const Cells cells{scalar_cell("a", 2), scalar_cell("b", 3)};
  const fg::Executable step(device, descent(), cells);
  step.run({});
  step.run({});
  return fresh && std::abs(value_of(*cells[0]) - 1.48944F) < 1e-5F && std::abs(value_of(*cells[1]) - 2.67216F) < 1e-5F;
}

}  // namespace

int main(int argc, char**) try {
  for (int context = 0; context < 2; ++context) {
    if (!trains_in_a_fresh_context()) return 1;
  }
  const fg::Executable step(fg::Device::best(), descent(), {scalar_cell("a", 2), scalar_cell("b", 3)});
  static const auto made_after_the_driver = step.run_as<float>({});
  if (argc > 1) made_before_the_driver = std::get<0>(step.run_as<float>({}));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
