#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <deque>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/optim/lbfgs.hpp>
#include <fusegrad/optim/line_search.hpp>
#include <fusegrad/optim/training_step.hpp>
#include <numeric>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::bfgs {

using Vector = std::vector<double>;

inline double inner(const Vector& a, const Vector& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

inline void add_to(std::span<double> total, double factor, const Vector& term) {
  for (std::size_t i = 0; i < total.size(); ++i) total[i] += factor * term[i];
}

inline double largest(const Vector& values) {
  double peak = 0;
  for (const double value : values) peak = std::max(peak, std::abs(value));
  return peak;
}

/// An estimate of the inverse Hessian, held as the latest steps and what they did to the gradient.
class Curvature {
 public:
  explicit Curvature(std::int64_t history) : history_(history) {}

  [[nodiscard]] bool empty() const { return pairs_.empty(); }
  void forget() { pairs_.clear(); }

  /// A step along which the function does not curve upwards is left out, which keeps the estimate positive definite.
  void learn(Vector step, Vector change) {
    const double product = inner(step, change);
    if (!(product > 0) || !std::isnormal(product)) return;
    pairs_.push_back({std::move(step), std::move(change), product});
    if (std::ssize(pairs_) > history_) pairs_.pop_front();
  }

  /// The estimate's Newton step. Knowing nothing, a step straight down that moves no element by more than 1.
  [[nodiscard]] Vector direction(const Vector& gradient) const {
    Vector way = gradient;
    Vector shares(pairs_.size());
    for (std::size_t i = pairs_.size(); i-- > 0;) {
      shares[i] = inner(pairs_[i].step, way) / pairs_[i].product;
      add_to(way, -shares[i], pairs_[i].change);
    }
    const double stiffness =
        empty() ? largest(gradient) : inner(pairs_.back().change, pairs_.back().change) / pairs_.back().product;
    for (double& element : way) element /= -stiffness;
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      add_to(way, -shares[i] - (inner(pairs_[i].change, way) / pairs_[i].product), pairs_[i].step);
    }
    return way;
  }

 private:
  struct Pair {
    Vector step;
    Vector change;
    double product;
  };

  std::int64_t history_;
  std::deque<Pair> pairs_;  // oldest first
};

class Descent {
 public:
  Descent(const ValueAndGradient& function, std::span<double> x, std::int64_t history)
      : function_(&function), x_(x), curvature_(history), here_(probe(Vector(x.size()), 0)) {
    if (std::isfinite(here_.value) && std::isfinite(here_.slope)) return;  // 0 times the gradient
    throw Error(ErrorCode::not_finite, std::isfinite(here_.value)
                                           ? "lbfgs: the gradient is not finite at the start"
                                           : fmt::format("lbfgs: the value is {} at the start", here_.value));
  }

  [[nodiscard]] LbfgsResult so_far() const { return {here_.value, largest(here_.gradient), iterations_, evaluations_}; }

  /// Whether it has found a lower point, by the estimate or else straight down.
  bool advance() {
    const Vector way = curvature_.direction(here_.gradient);
    here_.step = 0;
    here_.slope = inner(here_.gradient, way);
    line::Probe there = here_.slope < 0 ? line::search([&](double step) { return probe(way, step); }, here_, 1) : here_;
    if (there.step == 0) {
      if (curvature_.empty()) return false;
      curvature_.forget();
      return advance();
    }
    Vector step(way.size());
    add_to(step, there.step, way);
    add_to(x_, there.step, way);
    Vector change = there.gradient;
    add_to(change, -1, here_.gradient);
    curvature_.learn(std::move(step), std::move(change));
    here_ = std::move(there);
    ++iterations_;
    return true;
  }

 private:
  line::Probe probe(const Vector& way, double step) {
    Vector point(x_.begin(), x_.end());
    add_to(point, step, way);
    Vector gradient(x_.size());
    const double value = (*function_)(point, gradient);
    ++evaluations_;
    const double slope = inner(gradient, way);
    return {step, value, slope, std::move(gradient)};
  }

  const ValueAndGradient* function_;
  std::span<double> x_;
  Curvature curvature_;
  std::int64_t iterations_ = 0;
  std::int64_t evaluations_ = 0;
  line::Probe here_;
};

}  // namespace detail::bfgs

FUSEGRAD_FUNC LbfgsResult lbfgs(const ValueAndGradient& function, std::span<double> x, const LbfgsOptions& options) {
  detail::checked_option("iterations", static_cast<double>(options.iterations));
  detail::positive_option("history", static_cast<double>(options.history));
  detail::checked_option("gradient_tolerance", options.gradient_tolerance);
  detail::checked_option("value_tolerance", options.value_tolerance);

  detail::bfgs::Descent descent(function, x, options.history);
  const auto end = [&](LbfgsEnding ending) {
    LbfgsResult result = descent.so_far();
    result.ending = ending;
    return result;
  };
  for (LbfgsResult now = descent.so_far(); now.largest_gradient > options.gradient_tolerance;) {
    if (now.iterations == options.iterations) return now;
    if (!descent.advance()) return end(LbfgsEnding::stalled);
    const double before = std::exchange(now, descent.so_far()).value;
    if (options.on_iteration && !options.on_iteration(now)) return end(LbfgsEnding::stopped);
    if (before - now.value < options.value_tolerance * std::abs(before)) break;
  }
  return end(LbfgsEnding::converged);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
