// Graphics, simulation and control.
#include "models.hpp"

namespace benchmark {
namespace {

namespace nn = fg::nn;
using fg::dyn;
using fg::Shape;

struct Siren {
  BOOST_HANA_DEFINE_STRUCT(Siren, (nn::Linear<2, 256>, first), (std::array<nn::Linear<256, 256>, 4>, hidden),
                           (nn::Linear<256, 3>, out));
};
template <int in>
using Mlp = nn::Sequential<nn::Linear<in, 128>, nn::ReLU, nn::Linear<128, 128>, nn::LayerNorm<128>>;
struct Passing {
  BOOST_HANA_DEFINE_STRUCT(Passing, (Mlp<384>, edge), (Mlp<256>, node));
};
struct Mesh {
  BOOST_HANA_DEFINE_STRUCT(Mesh, (Mlp<8>, nodes), (Mlp<4>, edges), (std::array<Passing, 4>, rounds),
                           (nn::Linear<128, 3>, out));
};
template <int in, int out>
using Small = nn::Sequential<nn::Linear<in, 64>, nn::Tanh, nn::Linear<64, 64>, nn::Tanh, nn::Linear<64, out>>;
struct Agent {
  BOOST_HANA_DEFINE_STRUCT(Agent, (Small<17, 6>, actor), (Small<17, 1>, critic),
                           (fg::Parameter<Shape<6>>, log_deviation));
};

Workload siren(std::int64_t batch) {
  const fg::Input<"x", Shape<dyn, 2>> x;
  const fg::Input<"y", Shape<dyn, 3>> y;
  const Siren net;
  fg::Tensor<Shape<dyn, 256>> h = fg::sin(net.first(x));
  for (const auto& layer : net.hidden) h = fg::sin(layer(h));
  return with_adam(fg::mse(net.out(h), y), net, batch);
}

/// Message passing on a graph with six edges for each node. `count` is their number, or a run-time size.
template <auto count>
Workload gnn(std::int64_t node_count) {
  const fg::Input<"nodes", Shape<count, 8>> nodes;
  const fg::Input<"y", Shape<count, 3>> y;
  const fg::Input<"edges", Shape<dyn, 4>> edges;
  const fg::Input<"from", Shape<dyn>, int> from;
  const fg::Input<"to", Shape<dyn>, int> to;
  const Mesh net;
  fg::Tensor<Shape<count, 128>> v = net.nodes(nodes);
  fg::Tensor<Shape<dyn, 128>> e = net.edges(edges);
  for (const auto& round : net.rounds) {
    e = e + round.edge(fg::concat<1>(e, fg::gather<0>(v, from), fg::gather<0>(v, to)));
    v = v + round.node(fg::concat<1>(v, fg::scatter_add<0>(fg::full<Shape<count, 128>>(0), to, e)));
  }
  Workload workload = with_adam(fg::mse(net.out(v), y), net, 6 * node_count, node_count);
  if constexpr (!std::integral<decltype(count)>) workload.named = (count = node_count);
  return workload;
}

Workload neural_ode(std::int64_t batch) {
  using Row = fg::Tensor<Shape<dyn, 8>>;
  const fg::Input<"x", Shape<dyn, 8>> x;
  const fg::Input<"y", Shape<dyn, 8>> y;
  const Small<8, 8> f;
  constexpr float dt = 0.01F;
  const Row last = fg::scan(Row(x), 100, [&](const Row& s) -> Row {
    const Row k1 = f(s);
    const Row k2 = f(s + dt / 2 * k1);
    const Row k3 = f(s + dt / 2 * k2);
    return s + dt / 6 * (k1 + 2 * (k2 + k3) + f(s + dt * k3));
  });
  return with_adam(fg::mse(last, y), f, batch);
}

Workload ppo() {
  const fg::Input<"seen", Shape<dyn, 17>> seen;
  const fg::Input<"action", Shape<dyn, 6>> action;
  const fg::Input<"old", Shape<dyn>> old;
  const fg::Input<"gain", Shape<dyn>> gain;
  const fg::Input<"worth", Shape<dyn, 1>> worth;
  const Agent net;
  fg::reseed(net, 1);
  const auto log_p =
      fg::sum<1>(-0.5F * fg::square((action - net.actor(seen)) * fg::exp(-net.log_deviation)) - net.log_deviation);
  const auto ratio = fg::exp(log_p - old);
  const auto advantage = (gain - fg::mean(gain)) / (fg::std_dev(gain) + 1e-8F);
  const auto loss = -fg::mean(fg::minimum(ratio * advantage, fg::clamp(ratio, 0.8F, 1.2F) * advantage)) +
                    0.5F * fg::mse(net.critic(seen), worth);
  return {fg::graph_of(fg::minimize(loss, net, fg::Adam{}, {.clip_norm = 0.5})), 256};
}

using Scalars = fg::Tensor<Shape<dyn, 1>>;
using Vectors = fg::Tensor<Shape<dyn, 3>>;
using Quaternions = fg::Tensor<Shape<dyn, 4>>;

Vectors cross_product(const Vectors& a, const Vectors& b) {
  return fg::roll<1>(a, -1) * fg::roll<1>(b, 1) - fg::roll<1>(a, 1) * fg::roll<1>(b, -1);
}

Quaternions compose(const Quaternions& p, const Quaternions& q) {
  const auto [a, u] = fg::split<1, 1>(p);
  const auto [b, v] = fg::split<1, 1>(q);
  return fg::concat<1>(a * b - fg::sum<1>(u * v, fg::keep_dims), a * v + b * u + cross_product(u, v));
}

Vectors rotate(const Quaternions& q, const Vectors& x) {
  const auto [w, u] = fg::split<1, 1>(q);
  const Vectors twice = 2 * cross_product(u, x);
  return x + w * twice + cross_product(u, twice);
}

/// The distance of a seven-joint arm's tip from a goal, and its gradient in the angles.
Workload arm(std::int64_t batch) {
  const fg::Input<"angles", Shape<dyn, 7>> angles;
  const fg::Input<"goal", Shape<dyn, 3>> goal;
  const auto unit = [](int axis) { return fg::cast<float>(fg::iota<3, int>() == axis); };
  const Vectors zero = 0 * goal;
  Vectors tip = zero;
  std::optional<Quaternions> pose;
  int joint = 0;
  const auto add_joint = [&](const Scalars& angle) {
    const Quaternions turn = fg::concat<1>(fg::cos(angle / 2), fg::sin(angle / 2) * unit(joint++ % 3));
    pose = pose ? compose(*pose, turn) : turn;
    tip = tip + rotate(*pose, zero + 0.3F * unit(joint % 3));
  };
  std::apply([&](const auto&... each) { (add_joint(each), ...); }, fg::split<1, 1, 2, 3, 4, 5, 6>(angles));
  const auto distance = fg::sum<1>(fg::square(tip - goal));
  return {fg::graph_of(distance, fg::grad(fg::sum(distance), angles)), batch};
}

}  // namespace

std::vector<Entry> science_models() {
  return {
      {"siren", [](bool on_gpu) { return siren(rows(on_gpu, 1 << 17)); }},
      {"gnn", [](bool on_gpu) { return on_gpu ? gnn<16000>(16000) : gnn<1000>(1000); }},
      {"gnn-sized", [](bool on_gpu) { return gnn<fg::dyn_dim<"nodes">>(rows(on_gpu, 16000)); }, true},
      {"neural_ode", [](bool on_gpu) { return neural_ode(rows(on_gpu, 1024)); }},
      {"ppo", [](bool) { return ppo(); }},
      {"arm", [](bool on_gpu) { return arm(rows(on_gpu, 1 << 16)); }},
  };
}

}  // namespace benchmark
