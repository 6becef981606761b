// The steps that are timed, written as a user would write them. peers/ has the same steps for other libraries.
#pragma once

#include <fusegrad/language.hpp>
#include <numbers>
#include <string>
#include <vector>

#include "entry.hpp"

namespace benchmark {

template <int inputs, int first, int second, int classes>
struct Classifier {
  BOOST_HANA_DEFINE_STRUCT(Classifier, (fg::nn::Linear<inputs, first>, hidden), (fg::nn::Linear<first, second>, narrow),
                           (fg::nn::Linear<second, classes>, out));

  auto operator()(const fg::Expression auto& x) const { return out(fg::relu(narrow(fg::relu(hidden(x))))); }
};

template <int inputs, int first, int second, int classes>
Workload mlp(std::int64_t batch) {
  const fg::Input<"x", fg::Shape<fg::dyn, inputs>> x;
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const Classifier<inputs, first, second, classes> net;
  return with_adam(fg::cross_entropy(net(x), label), net, batch, classes);
}

/// `depth` hidden layers of one width. With `skips`, each after the first adds to its input.
template <int inputs, int width, int depth, int outputs, bool skips = false>
struct Stack {
  BOOST_HANA_DEFINE_STRUCT(Stack, (fg::nn::Linear<inputs, width>, first),
                           (std::array<fg::nn::Linear<width, width>, depth - 1>, hidden),
                           (fg::nn::Linear<width, outputs>, out));

  auto operator()(const fg::Expression auto& x, auto activation) const {
    fg::Tensor<fg::Shape<fg::dyn, width>> h = activation(first(x));
    for (const auto& layer : hidden) {
      if constexpr (skips) {
        h = h + activation(layer(h));
      } else {
        h = activation(layer(h));
      }
    }
    return out(h);
  }
};

inline constexpr auto relu = [](const fg::Expression auto& x) { return fg::relu(x); };
inline constexpr auto silu = [](const fg::Expression auto& x) { return fg::silu(x); };
inline constexpr auto tanh = [](const fg::Expression auto& x) { return fg::tanh(x); };
inline constexpr auto sine = [](const fg::Expression auto& x) { return fg::sin(x); };
inline constexpr auto mse = [](const fg::Expression auto& x, const fg::Expression auto& y) { return fg::mse(x, y); };
inline constexpr auto huber = [](const fg::Expression auto& x, const fg::Expression auto& y) {
  return fg::huber(x, y);
};

template <int inputs, int width, int depth, int outputs, bool skips = false>
Workload field(std::int64_t batch, auto activation, auto loss) {
  const fg::Input<"x", fg::Shape<fg::dyn, inputs>> x;
  const fg::Input<"y", fg::Shape<fg::dyn, outputs>> y;
  const Stack<inputs, width, depth, outputs, skips> net;
  return with_adam(loss(net(x, activation), y), net, batch);
}

template <int levels, int entries, int features, int width>
struct GridField {
  BOOST_HANA_DEFINE_STRUCT(GridField, (fg::Parameter<fg::Shape<levels, entries, features>>, table),
                           (Stack<levels * features, width, 2, 3>, head));
};

template <int axes, int levels, int entries, int features, int width>
Workload hashgrid(std::int64_t batch) {
  const fg::Input<"x", fg::Shape<fg::dyn, axes>> x;
  const fg::Input<"y", fg::Shape<fg::dyn, 3>> y;
  using Net = GridField<levels, entries, features, width>;
  const Net net{.table = decltype(Net::table)(fg::init::normal(0, 0.1)), .head = {}};
  const auto encoded = fg::hash_grid(x, net.table, {.resolution = 16, .growth = 1.38});
  Workload workload = with_adam(fg::mse(net.head(encoded, relu), y), net, batch);
  workload.in_unit_cube = "x";
  return workload;
}

/// The residual of Burgers' equation.
template <int width, int depth>
Workload pinn(std::int64_t batch, auto activation) {
  const fg::Input<"points", fg::Shape<fg::dyn, 2>> points;
  const Stack<2, width, depth, 1> net;
  const auto along_t = fg::iota<2, float>();
  const auto along_x = 1 - along_t;
  const auto u = net(points, activation);
  const auto u_x = fg::jvp(u, points, along_x);
  const auto residual =
      fg::jvp(u, points, along_t) + u * u_x - 0.01F / std::numbers::pi_v<float> * fg::jvp(u_x, points, along_x);
  return with_adam(fg::mean(fg::square(residual)), net, batch);
}

template <int classes>
Workload xent(std::int64_t batch, double smoothing) {
  const fg::Input<"logits", fg::Shape<fg::dyn, classes>> logits;
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const auto loss = fg::cross_entropy(logits, label, {.label_smoothing = smoothing});
  return {fg::graph_of(loss, fg::grad(loss, logits)), batch, classes};
}

template <int inputs, int outputs, int kernel = 3, int groups = 1>
using Conv = fg::nn::Conv2d<inputs, outputs, kernel, fg::ConvOptions{.padding = kernel / 2, .groups = groups}>;

/// Each of the two convolutions is followed by a ReLU and a pool.
template <int channels, int side, int last, class First, class Second>
Workload cnn(std::int64_t batch) {
  namespace nn = fg::nn;
  const fg::Input<"x", fg::Shape<fg::dyn, channels, side, side>> x;
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const nn::Sequential<First, nn::ReLU, nn::MaxPool2d<2>, Second, nn::ReLU, nn::MaxPool2d<2>, nn::Flatten,
                       nn::Linear<last*(side / 4) * (side / 4), 128>, nn::ReLU, nn::Linear<128, 10>>
      net;
  return with_adam(fg::cross_entropy(net(x), label), net, batch, 10);
}

template <int width, int heads>
struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (fg::nn::LayerNorm<width>, norm1),
                           (fg::nn::MultiheadAttention<width, heads>, attention), (fg::nn::LayerNorm<width>, norm2),
                           (fg::nn::Linear<width, 4 * width>, up), (fg::nn::Linear<4 * width, width>, down));

  auto operator()(const fg::Expression auto& x) const {
    const auto mixed = x + attention(norm1(x), {.causal = true});
    return mixed + down(fg::gelu(up(norm2(mixed)), fg::GeluForm::tanh));
  }
};

template <int length, int width, int heads, int tokens>
struct Transformer {
  BOOST_HANA_DEFINE_STRUCT(Transformer, (fg::nn::Embedding<tokens, width>, words),
                           (fg::nn::Embedding<length, width>, places), (std::array<Block<width, heads>, 6>, blocks),
                           (fg::nn::LayerNorm<width>, norm),
                           (fg::nn::Linear<width, tokens, float, fg::nn::LinearOptions{.bias = false}>, head));
};

/// `used` is the `length`, or a run-time size that will have that value.
template <int length, int width, int heads, int tokens, auto used = length>
Workload gpt(std::int64_t batch) {
  const fg::Input<"text", fg::Shape<fg::dyn, used>, int> text;
  const fg::Input<"next", fg::Shape<fg::dyn, used>, int> next;
  const Transformer<length, width, heads, tokens> net;
  fg::Tensor<fg::Shape<fg::dyn, used, width>> x = net.words(text) + fg::slice<0, 0, used>(net.places.weight);
  for (const auto& block : net.blocks) x = block(x);
  Workload workload =
      with_adam(fg::cross_entropy<fg::LossReduction::mean, -1>(net.head(net.norm(x)), next), net, batch, tokens);
  if constexpr (!std::integral<decltype(used)>) workload.named = (used = length);
  return workload;
}

/// Causal attention in six heads of 64, and its three gradients.
template <int length>
Workload attention() {
  using Heads = fg::Shape<fg::dyn, 6, length, 64>;
  const fg::Input<"query", Heads> query;
  const fg::Input<"key", Heads> key;
  const fg::Input<"value", Heads> value;
  const auto loss = fg::sum(fg::square(fg::attention(query, key, value, {.causal = true})));
  return {fg::graph_of(fg::grad(loss, query), fg::grad(loss, key), fg::grad(loss, value)), 2};
}

/// One row through a small network, without training.
inline Workload predict() {
  const fg::Input<"x", fg::Shape<fg::dyn, 64>> x;
  const Classifier<64, 256, 256, 8> net;
  fg::reseed(net, 1);
  return {.step = fg::graph_of(net(x)), .is_interactive = true};
}

template <class T, int rows, int columns, int depth>
Workload gemm() {
  const fg::Input<"a", fg::Shape<rows, depth>, T> a;
  const fg::Input<"b", fg::Shape<columns, depth>, T> b;
  return {fg::graph_of(fg::matmul(a, fg::transpose(b)))};
}

inline constexpr int long_length = 10'000'000;

inline fg::Tensor<fg::Shape<long_length>> long_vector() { return fg::Input<"x", fg::Shape<long_length>>(); }

template <int places>
Workload scatter_add() {
  const fg::Input<"at", fg::Shape<long_length>, int> at;
  return {.step = fg::graph_of(fg::scatter_add<0>(fg::full<fg::Shape<places>>(0), at, long_vector())),
          .classes = places};
}

inline std::vector<Entry> workloads() {
  return {
      {"mlp", [](bool) { return mlp<784, 256, 128, 10>(128); }},
      {"mlp-odd", [](bool) { return mlp<787, 251, 131, 11>(127); }, true},
      {"mlp-1000", [](bool) { return mlp<784, 256, 128, 10>(1000); }, true},
      {"field", [](bool on_gpu) { return field<32, 64, 4, 3>(rows(on_gpu, 1 << 18), relu, mse); }},
      {"field-48", [](bool on_gpu) { return field<29, 48, 5, 4>(rows(on_gpu, 250'007), relu, huber); }, true},
      {"field-silu", [](bool on_gpu) { return field<32, 64, 4, 3>(rows(on_gpu, 1 << 18), silu, mse); }, true},
      {"field-skip", [](bool on_gpu) { return field<32, 64, 4, 3, true>(rows(on_gpu, 1 << 18), relu, mse); }, true},
      {"field-128", [](bool on_gpu) { return field<32, 128, 3, 3>(rows(on_gpu, 1 << 18), relu, mse); }, true},
      {"field-deep", [](bool on_gpu) { return field<32, 64, 16, 3>(rows(on_gpu, 1 << 18), relu, mse); }, true},
      {"hashgrid",
       [](bool on_gpu) {
         return on_gpu ? hashgrid<3, 16, 1 << 19, 2, 64>(1 << 18) : hashgrid<3, 16, 1 << 15, 2, 64>(1 << 14);
       }},
      {"hashgrid-2d", [](bool on_gpu) { return hashgrid<2, 12, 1 << 16, 2, 48>(rows(on_gpu, 250'007)); }, true},
      {"hashgrid-4", [](bool on_gpu) { return hashgrid<3, 8, 1 << 15, 4, 64>(rows(on_gpu, 1 << 18)); }, true},
      {"pinn", [](bool on_gpu) { return pinn<32, 4>(rows(on_gpu, 1 << 16), tanh); }},
      {"pinn-sine", [](bool on_gpu) { return pinn<32, 4>(rows(on_gpu, 1 << 16), sine); }, true},
      {"pinn-48", [](bool on_gpu) { return pinn<48, 3>(rows(on_gpu, 60'001), tanh); }, true},
      {"xent", [](bool on_gpu) { return xent<32768>(rows(on_gpu, 8192), 0.1); }},
      {"xent-50257", [](bool on_gpu) { return xent<50257>(rows(on_gpu, 5001), 0.1); }, true},
      {"xent-1000", [](bool on_gpu) { return xent<1000>(rows(on_gpu, 1 << 18), 0); }, true},
      {"predict", [](bool) { return predict(); }, true},
      {"cnn", [](bool) { return cnn<1, 28, 64, Conv<1, 32>, Conv<32, 64>>(128); }},
      {"cnn-odd", [](bool) { return cnn<3, 30, 56, Conv<3, 24, 5>, Conv<24, 56>>(125); }, true},
      {"cnn-depthwise",
       [](bool) { return cnn<1, 28, 64, Conv<1, 32>, fg::nn::Sequential<Conv<32, 32, 3, 32>, Conv<32, 64, 1>>>(128); },
       true},
      {"gpt", [](bool on_gpu) { return gpt<256, 384, 6, 256>(rows(on_gpu, 32)); }},
      {"gpt-sized", [](bool on_gpu) { return gpt<256, 384, 6, 256, fg::dyn_dim<"length">>(rows(on_gpu, 32)); }, true},
      {"gpt-odd", [](bool on_gpu) { return gpt<250, 336, 7, 251>(on_gpu ? 33 : 2); }, true},
      {"gpt-1024", [](bool on_gpu) { return gpt<1024, 384, 3, 256>(on_gpu ? 8 : 1); }, true},
      {"attention-256", [](bool) { return attention<256>(); }, true},
      {"attention-4096", [](bool) { return attention<4096>(); }, true},
      {"gemm", [](bool on_gpu) { return on_gpu ? gemm<float, 4096, 4096, 4096>() : gemm<float, 1024, 1024, 1024>(); },
       false, gemm<fg::BFloat16, 4096, 4096, 4096>},
      {"gemm-odd",
       [](bool on_gpu) { return on_gpu ? gemm<float, 4093, 4099, 4091>() : gemm<float, 1021, 1031, 1019>(); }, true,
       gemm<fg::BFloat16, 4093, 4099, 4091>},
      {"gemm-flat",
       [](bool on_gpu) { return on_gpu ? gemm<float, 32768, 1000, 1000>() : gemm<float, 8192, 250, 250>(); }, true,
       gemm<fg::BFloat16, 32768, 1000, 1000>},
      {"scatter_add", [](bool) { return scatter_add<1'000'000>(); }, true},
      {"scatter_add-16", [](bool) { return scatter_add<16>(); }, true},
      {"cumsum", [](bool) { return Workload{fg::graph_of(fg::cumsum(long_vector()))}; }, true},
      {"median", [](bool) { return Workload{fg::graph_of(fg::median(long_vector()))}; }, true},
  };
}

}  // namespace benchmark
