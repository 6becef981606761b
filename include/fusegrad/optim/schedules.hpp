// Factors for the learning rate, as functions of the number of updates so far. They are part of the step, so the host
// does nothing to follow them.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/math.hpp>
#include <fusegrad/optim/training_step.hpp>
#include <numbers>

namespace fusegrad::inline FUSEGRAD_ABI::schedule {

template <Real T>
using Scalar = Tensor<Shape<>, T>;

template <class S>
concept Schedule =
    std::is_invocable_r_v<Scalar<float>, S, Scalar<float>> || std::is_invocable_r_v<Scalar<double>, S, Scalar<double>>;

/// Multiplies by `factor` after every so many updates.
inline auto step(std::int64_t every, double factor) {
  detail::positive_option("the length of a schedule's step", static_cast<double>(every));
  detail::checked_option("a schedule's factor", factor);
  return [=]<Real T>(const Scalar<T>& done) -> Scalar<T> {
    return fusegrad::pow(factor, cast<T>(cast<std::int64_t>(done) / every));
  };
}

/// Half a cosine wave from 1 down to `last`, where it stays.
inline auto cosine(std::int64_t updates, double last = 0) {
  const double length = detail::positive_option("the length of a cosine schedule", static_cast<double>(updates));
  detail::checked_option("a schedule's last factor", last);
  return [=]<Real T>(const Scalar<T>& done) -> Scalar<T> {
    return last + ((1 - last) * square(fusegrad::cos(minimum(done / length, 1) * (std::numbers::pi / 2))));
  };
}

/// Rises in equal steps to 1 at the last of these updates. Then `next` begins, from its own start.
template <Schedule Next>
auto warm_up(std::int64_t updates, Next next) {
  const double length = detail::positive_option("the length of a warm-up", static_cast<double>(updates));
  return [=]<Real T>(const Scalar<T>& done) -> Scalar<T> {
    return where(done < length, (done + 1) / length, Scalar<T>(next(Scalar<T>(done - length))));
  };
}
inline auto warm_up(std::int64_t updates) { return warm_up(updates, step(1, 1)); }

}  // namespace fusegrad::inline FUSEGRAD_ABI::schedule
