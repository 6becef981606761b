// Burgers' equation, u_t + u u_x = viscosity u_xx, for x in [-1, 1] and t in [0, 1]. It starts from -sin(pi x), stays 0
// at both ends, and steepens to a shock at x = 0.
#pragma once

#include <cmath>
#include <numbers>

namespace burgers {

using std::numbers::pi;

inline constexpr double viscosity = 0.01 / pi;

/// By the Cole-Hopf transform, the solution is a weighted mean of the first values around x.
inline double exact(double x, double t) {
  double total = 0;
  double weights = 0;
  for (int i = -40; i <= 40; ++i) {
    const double z = i / 4.0;
    const double y = x + (z * std::sqrt(4 * viscosity * t));
    const double weight = std::exp((-z * z) - (std::cos(pi * y) / (2 * pi * viscosity)));
    total -= weight * std::sin(pi * y);
    weights += weight;
  }
  return total / weights;
}

}  // namespace burgers
