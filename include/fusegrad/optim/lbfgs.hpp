// Limited-memory BFGS, for smooth functions that can be evaluated on all their data at once.
#pragma once

#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class LbfgsEnding : std::uint8_t {
  converged,          ///< One of the tolerances is met.
  stalled,            ///< No step lowers the value any more: as a rule, rounding hides what is left to gain.
  out_of_iterations,  ///< Also what `on_iteration` sees while there is more to do.
  stopped,            ///< By `on_iteration`.
};

struct LbfgsResult {
  double value = 0;
  double largest_gradient = 0;  ///< In magnitude, among its elements.
  std::int64_t iterations = 0;
  std::int64_t evaluations = 0;
  LbfgsEnding ending = LbfgsEnding::out_of_iterations;
};

struct LbfgsOptions {
  std::int64_t iterations = 100;
  /// How many steps the estimate of the curvature remembers. Each takes two doubles for each parameter.
  std::int64_t history = 10;
  /// It ends once no element of the gradient is larger than this,
  double gradient_tolerance = 1e-9;
  /// or an iteration lowers the value by less than this share of it.
  double value_tolerance = 0;
  /// Called after each iteration. Returns whether to go on.
  std::function<bool(const LbfgsResult&)> on_iteration{};
};

/// Returns the value at `x`, and fills `gradient`.
using ValueAndGradient = std::function<double(std::span<const double> x, std::span<double> gradient)>;

/// Moves `x` towards a local minimum, by steps that meet the strong Wolfe conditions wherever such are found. Each
/// lowers the value. A step to a NaN or an infinity is shortened; at the start, one throws `not_finite`.
FUSEGRAD_FUNC LbfgsResult lbfgs(const ValueAndGradient& function, std::span<double> x,
                                const LbfgsOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/optim/lbfgs-inl.hpp>
#endif
