// Gradients through simulations. peers/jax_peer.py has the same with jax.lax.scan.
#pragma once

#include "workloads.hpp"

namespace benchmark {

/// The count is state, so no kernel can know it.
inline fg::Tensor<fg::Shape<>, int> step_count(int steps) { return fg::State<fg::Shape<>, int>{steps}; }

template <fg::Expression... Variable>
Workload loss_and_gradients(std::int64_t batch, const fg::Expression auto& loss, const Variable&... variables) {
  return {fg::graph_of(loss, fg::backward(loss, variables...)), batch};
}

/// Classical Runge-Kutta steps of damped pendulums, with gradients in the first states and in the damping.
inline Workload pendulums(std::int64_t batch, int steps) {
  using Row = fg::Tensor<fg::Shape<fg::dyn>>;
  using Phase = std::tuple<Row, Row>;
  constexpr float dt = 0.01F;
  const fg::Input<"angle", fg::Shape<fg::dyn>> angle;
  const fg::Input<"speed", fg::Shape<fg::dyn>> speed;
  const fg::Parameter<fg::Shape<>> damping{0.1F};
  const auto derivative = [&](const Row& a, const Row& v) { return Phase(v, -fg::sin(a) - damping * v); };
  const auto [last_angle, last_speed] = fg::scan(Phase(angle, speed), step_count(steps), [&](const Phase& now) {
    const auto& [a, v] = now;
    const auto [a1, v1] = derivative(a, v);
    const auto [a2, v2] = derivative(a + dt / 2 * a1, v + dt / 2 * v1);
    const auto [a3, v3] = derivative(a + dt / 2 * a2, v + dt / 2 * v2);
    const auto [a4, v4] = derivative(a + dt * a3, v + dt * v3);
    return Phase(a + dt / 6 * (a1 + 2 * (a2 + a3) + a4), v + dt / 6 * (v1 + 2 * (v2 + v3) + v4));
  });
  return loss_and_gradients(batch, fg::mean(fg::square(last_angle) + fg::square(last_speed)), angle, speed, damping);
}

/// What each cell gains along an axis: through faces with the mean rate of their two cells, or on a ring.
template <int axis, int side, bool periodic>
auto inflow(const fg::Expression auto& heat, const fg::Expression auto& rate) {
  if constexpr (periodic) {
    return rate * (fg::roll<axis>(heat, 1) + fg::roll<axis>(heat, -1) - 2 * heat);
  } else {
    const auto between = (fg::slice<axis, 0, side - 1>(rate) + fg::slice<axis, 1>(rate)) / 2;
    const auto flux = between * (fg::slice<axis, 1>(heat) - fg::slice<axis, 0, side - 1>(heat));
    return fg::pad<axis, 0, 1>(flux) - fg::pad<axis, 1, 0>(flux);
  }
}

/// Explicit steps of diffusion, with gradients in the field of rates and in the first state.
template <fg::Real T, int side, bool periodic = false>
Workload stencil(int steps) {
  using Field = fg::Tensor<fg::Shape<side, side>, T>;
  const Field levels = fg::cast<T>(fg::Input<"levels", fg::Shape<side, side>>());
  const Field start = fg::cast<T>(fg::Input<"start", fg::Shape<side, side>>());
  const Field rate = static_cast<T>(0.2) * fg::sigmoid(levels);
  const Field last = fg::scan(start, step_count(steps), [&](const Field& heat) {
    return heat + inflow<0, side, periodic>(heat, rate) + inflow<1, side, periodic>(heat, rate);
  });
  return loss_and_gradients(1, fg::mean(fg::square(last)), levels, start);
}

inline std::vector<Entry> loop_workloads() {
  return {
      {"pendulums", [](bool on_gpu) { return pendulums(rows(on_gpu, 1 << 16), 1000); }},
      {"pendulums-odd", [](bool on_gpu) { return pendulums(rows(on_gpu, 60'001), 777); }, true},
      {"pendulums-10000", [](bool on_gpu) { return pendulums(rows(on_gpu, 1 << 16), 10'000); }, true},
      {"stencil", [](bool) { return stencil<double, 256>(1000); }},
      {"stencil-float", [](bool) { return stencil<float, 256>(1000); }, true},
      {"stencil-periodic", [](bool) { return stencil<double, 251, true>(1000); }, true},
      {"stencil-10000", [](bool) { return stencil<double, 256>(10'000); }, true},
  };
}

}  // namespace benchmark
