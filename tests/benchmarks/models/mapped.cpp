// Per-sample gradients, stacks of models, and loops that end. Each comes with the step that it should cost as much as.
#include "models.hpp"

namespace benchmark {
namespace {

namespace nn = fg::nn;
using fg::Shape;
using Net = nn::Sequential<nn::Linear<16, 64>, nn::Tanh, nn::Linear<64, 64>, nn::Tanh, nn::Linear<64, 1>>;

/// The gradients of 32 losses in all weights: by `vmap`, or by `jacobian` if the batch is fixed.
template <auto batch>
Workload per_sample() {
  const fg::Input<"x", Shape<batch, 16>> x;
  const Net net;
  fg::reseed(net, 1);
  const auto losses = [&](const auto& rows) { return fg::sum<-1>(fg::square(net(rows))); };
  const auto& [first, second, third] = std::tie(net.at<0>().weight, net.at<2>().weight, net.at<4>().weight);
  if constexpr (std::integral<decltype(batch)>) {
    const auto all = losses(x);
    return {fg::graph_of(fg::jacobian(all, first), fg::jacobian(all, second), fg::jacobian(all, third))};
  } else {
    const auto each = fg::vmap([&](const auto& row) { return fg::backward(losses(row), net); })(x);
    return {fg::graph_of(each[first], each[second], each[third]), 32};
  }
}

template <int count>
Workload stacked() {
  const fg::Input<"x", Shape<fg::dyn, 16>> x;
  const fg::Input<"y", Shape<fg::dyn, 1>> y;
  const fg::Stack<count, Net> nets;
  return with_adam(fg::sum(fg::vmap([&](const Net& net) { return fg::mse(net(x), y); })(nets)), nets, 128);
}

/// Conjugate gradients for a screened Poisson equation, and the gradient in its right side.
Workload conjugate_gradients(int max_count) {
  using Field = fg::Tensor<Shape<256, 256>>;
  const fg::Input<"b", Shape<256, 256>> b;
  const auto apply = [](const Field& p) {
    return (4.25F * p) - fg::roll<0>(p, 1) - fg::roll<0>(p, -1) - fg::roll<1>(p, 1) - fg::roll<1>(p, -1);
  };
  const auto is_far = [](const auto& state) { return std::get<3>(state) > 1e-8F; };
  const auto last = fg::while_loop(std::tuple(0 * b, b, b, fg::sum(b * b)), max_count, is_far, [&](const auto& state) {
    const auto& [x, r, p, squares] = state;
    const Field q = apply(p);
    const auto alpha = squares / fg::sum(p * q);
    const Field next = r - (alpha * q);
    const auto left = fg::sum(next * next);
    return std::tuple(x + (alpha * p), next, next + (left / squares * p), left);
  });
  return {fg::graph_of(fg::grad(fg::sum(fg::square(std::get<0>(last))), b))};
}

}  // namespace

std::vector<Entry> mapped_models() {
  return {
      {"per_sample", [](bool) { return per_sample<fg::dyn>(); }, true},
      {"per_sample-fixed", [](bool) { return per_sample<32>(); }, true},
      {"stack", [](bool) { return stacked<64>(); }, true},
      {"stack-1", [](bool) { return stacked<1>(); }, true},
      {"cg", [](bool) { return conjugate_gradients(1000); }, true},
      {"cg-10000", [](bool) { return conjugate_gradients(10'000); }, true},
  };
}

}  // namespace benchmark
