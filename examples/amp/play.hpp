#pragma once

#include <fusegrad/core/states.hpp>
#include <span>
#include <vector>

namespace amp {

struct Played {
  std::vector<float> samples;
  double seconds;  ///< That it took.
};

/// Runs the model as an audio thread would: a sample at a time, in plain C++ and without a device.
Played play(const fusegrad::Weights& weights, std::span<const float> dry);

}  // namespace amp
