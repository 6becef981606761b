// Heat spreads through a plate whose conductivity varies from place to place. A few sensors watch it.
#pragma once

#include <fusegrad/language.hpp>
#include <numbers>

namespace plate {

namespace fg = fusegrad;

inline constexpr int side = 48;
inline constexpr int spacing = 3;  ///< Between the sensors.
inline constexpr int sensors = side / spacing;
inline constexpr int readings = 20;
inline constexpr int steps_between = 50;

using Field = fg::Tensor<fg::Shape<side, side>, double>;
using Readings = fg::Tensor<fg::Shape<readings, sensors, sensors>, double>;

/// The middle of each cell along an axis, between 0 and 1.
template <int axis>
Field position() {
  const auto line = (fg::iota<side, double>() + 0.5) / side;
  return fg::broadcast_to<fg::Shape<side, side>>(
      fg::reshape<fg::Shape<axis == 0 ? side : 1, axis == 0 ? 1 : side>>(line));
}

/// The coefficients stay below 1/4, where the steps would become unstable.
inline Field coefficients(const Field& levels) { return 0.04 * fg::sigmoid(levels); }

/// A spot that conducts well and a band that conducts badly.
inline Field true_levels() {
  const Field y = position<0>();
  const Field x = position<1>();
  const auto spot = fg::exp(-(fg::square(x - 0.3) + fg::square(y - 0.35)) / 0.03);
  const auto band = fg::exp(-fg::square(x + (0.5 * y) - 1) / 0.015);
  return (2 * spot) - (2 * band);
}

template <int axis>
auto difference(const Field& x) {
  return fg::slice<axis, 1>(x) - fg::slice<axis, 0, side - 1>(x);
}

/// What each cell gains from its two neighbours along an axis. Nothing crosses the edge.
template <int axis>
Field inflow(const Field& heat, const Field& coefficient) {
  const auto between = (fg::slice<axis, 1>(coefficient) + fg::slice<axis, 0, side - 1>(coefficient)) / 2;
  const auto flux = between * difference<axis>(heat);
  return fg::pad<axis, 0, 1>(flux) - fg::pad<axis, 1, 0>(flux);
}

/// A thousand steps in all, from a pattern of hot and cold patches.
inline Readings simulate(const Field& coefficient) {
  constexpr double pi = std::numbers::pi;
  const Field y = position<0>();
  const Field x = position<1>();
  const Field start = fg::cos(5 * pi * x) + fg::cos(4 * pi * y) + fg::cos(7 * pi * (x - y));
  const auto step = [&](const Field& heat) {
    return heat + inflow<0>(heat, coefficient) + inflow<1>(heat, coefficient);
  };
  const auto wait_and_read = [&](const Field& heat, const auto& /*reading*/) {
    const Field later = fg::scan(heat, steps_between, step);
    const auto patches = fg::reshape<fg::Shape<sensors, spacing, sensors, spacing>>(later);
    return std::pair(later, fg::reshape<fg::Shape<sensors, sensors>>(fg::slice<3, 1, 2>(fg::slice<1, 1, 2>(patches))));
  };
  return fg::scan(start, fg::iota<readings>(), wait_and_read).second;
}

/// The sensors are fewer than the cells, so of the fields that fit them the smoother one wins.
inline auto misfit(const Field& levels, const Readings& observed) {
  const auto roughness = fg::sum(fg::square(difference<0>(levels))) + fg::sum(fg::square(difference<1>(levels)));
  return fg::sum(fg::square(simulate(coefficients(levels)) - observed)) + (1e-3 * roughness);
}

}  // namespace plate
