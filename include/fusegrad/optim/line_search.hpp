// How far to go along a direction that leads down. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <fusegrad/core/config.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::line {

/// The function at one distance along the line.
struct Probe {
  double step = 0;
  double value = 0;
  double slope = 0;
  std::vector<double> gradient{};
};

/// Where the cubic that agrees with both probes is least, within [from, to]; `otherwise` if it has no minimum.
inline double interpolate(const Probe& a, const Probe& b, double from, double to, double otherwise) {
  const double span = b.step - a.step;
  const double bend = a.slope + b.slope - (3 * (b.value - a.value) / span);
  const double scale = std::max({std::abs(bend), std::abs(a.slope), std::abs(b.slope)});  // the squares may overflow
  const double root =
      std::copysign(scale, span) * std::sqrt(std::pow(bend / scale, 2) - ((a.slope / scale) * (b.slope / scale)));
  const double least = b.step - (span * (b.slope + root - bend) / (b.slope - a.slope + (2 * root)));
  return std::isfinite(least) ? std::clamp(least, std::min(from, to), std::max(from, to)) : otherwise;
}

/// A step that gains enough and leaves the slope flat enough: the strong Wolfe conditions. Failing that, the lowest one
/// found that gains enough, which may be `start` itself.
template <std::invocable<double> ProbeAt>
Probe search(const ProbeAt& probe_at, const Probe& start, double step) {
  constexpr double enough_gain = 1e-4;
  constexpr double flat_enough = 0.9;
  constexpr int most_probes = 30;

  Probe best = start;
  std::optional<Probe> bound;  // once there is one, a step that will do lies between it and the best
  for (int probes = 0; probes < most_probes; ++probes) {
    Probe probe = probe_at(step);
    const bool gains = std::isfinite(probe.value) && std::isfinite(probe.slope) && probe.value < best.value &&
                       probe.value <= start.value + (enough_gain * step * start.slope);
    if (!gains) {
      bound = std::move(probe);
    } else if (std::abs(probe.slope) <= -flat_enough * start.slope) {
      return probe;
    } else {
      const double onwards = bound ? bound->step - step : 1;
      if (probe.slope * onwards > 0) bound = best;
      if (!bound) step = interpolate(best, probe, 2 * step, 10 * step, 10 * step);
      best = std::move(probe);
    }
    if (!bound) continue;
    const double gap = bound->step - best.step;
    if (best.value - std::abs(gap * best.slope) == best.value) break;  // rounding would hide any gain
    step = interpolate(best, *bound, best.step + (0.1 * gap), best.step + (0.9 * gap), best.step + (0.25 * gap));
  }
  return best;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::line
