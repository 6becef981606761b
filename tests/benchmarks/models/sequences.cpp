// Transformers and recurrent networks.
#include "models.hpp"

namespace benchmark {
namespace {

namespace nn = fg::nn;
using fg::dyn;
using fg::Shape;

struct Gpt2Block {
  BOOST_HANA_DEFINE_STRUCT(Gpt2Block, (nn::LayerNorm<768>, n1), (nn::MultiheadAttention<768, 12>, attention),
                           (nn::LayerNorm<768>, n2), (nn::Linear<768, 3072>, up), (nn::Linear<3072, 768>, down));
  auto operator()(const fg::Expression auto& x) const {
    const auto mixed = x + attention(n1(x), {.causal = true});
    return mixed + down(fg::gelu(up(n2(mixed)), fg::GeluForm::tanh));
  }
};
struct Gpt2 {
  BOOST_HANA_DEFINE_STRUCT(Gpt2, (nn::Embedding<50304, 768>, words), (nn::Embedding<1024, 768>, places),
                           (std::array<Gpt2Block, 12>, blocks), (nn::LayerNorm<768>, norm));
};
struct Tagger {
  using Lstm = nn::LSTM<64, 256, float, nn::RecurrentOptions{.layers = 2}>;
  BOOST_HANA_DEFINE_STRUCT(Tagger, (Lstm, lstm), (nn::Linear<256, 64>, out));
};
using BothWays = nn::LSTM<40, 100, float, nn::RecurrentOptions{.layers = 3, .bidirectional = true}>;
struct Amp {
  BOOST_HANA_DEFINE_STRUCT(Amp, (nn::GRU<1, 32>, gru), (nn::Linear<32, 1>, out));
};

Workload gpt2(std::int64_t batch) {
  const fg::Input<"text", Shape<dyn, 1024>, int> text;
  const fg::Input<"next", Shape<dyn, 1024>, int> next;
  const Gpt2 net;
  fg::Tensor<Shape<dyn, 1024, 768>> x = net.words(text) + net.places.weight;
  for (const auto& block : net.blocks) x = block(x);
  const auto logits = fg::matmul(net.norm(x), fg::transpose(net.words.weight));
  Workload workload = with_adam(fg::cross_entropy<fg::LossReduction::mean, -1>(logits, next), net, batch, 50304);
  fg::initialize(net.words.weight, fg::init::normal(0, 0.02));
  return workload;
}

Workload attention(std::int64_t batch) {
  using Heads = Shape<dyn, 16, 4096, 128>;
  const fg::Input<"q", Heads> q;
  const fg::Input<"k", Heads> k;
  const fg::Input<"v", Heads> v;
  const auto loss = fg::mean(fg::square(fg::attention(q, k, v, {.causal = true})));
  return {fg::graph_of(loss, fg::grad(loss, q), fg::grad(loss, k), fg::grad(loss, v)), batch};
}

Workload lstm(std::int64_t batch) {
  const fg::Input<"x", Shape<dyn, 128, 64>> x;
  const fg::Input<"y", Shape<dyn, 128, 64>> y;
  const Tagger net;
  const auto [output, hidden, cell] = net.lstm(x);
  return with_adam(fg::mse(net.out(output), y), net, batch);
}

Workload gru_audio() {
  const fg::Input<"x", Shape<dyn, 2048, 1>> x;
  const fg::Input<"y", Shape<dyn, 2048, 1>> y;
  const Amp net;
  const auto [output, hidden] = net.gru(x);
  return with_adam(fg::mse(net.out(output), y), net, 40);
}

/// A recurrent layer that is read out at each step. With `ragged`, each sequence has a length of its own.
template <class Layer, int inputs, int outputs, int steps, bool ragged = false>
Workload recurrent(std::int64_t batch) {
  const fg::Input<"x", Shape<dyn, steps, inputs>> x;
  const fg::Input<"y", Shape<dyn, steps, 4>> y;
  const fg::Input<"lengths", Shape<dyn>, int> lengths;
  const std::tuple<Layer, nn::Linear<outputs, 4>> net;
  const auto& [layer, out] = net;
  const auto all = ragged ? layer(x, {.lengths = lengths + (steps / 2)}) : layer(x);
  return with_adam(fg::mse(out(all.output), y), net, batch, steps / 2);
}

/// A gated cell with a layer norm, which no library has a kernel for.
struct OwnCell {
  BOOST_HANA_DEFINE_STRUCT(OwnCell, (nn::Linear<32, 192>, driving), (nn::Linear<96, 192>, recurrent),
                           (nn::LayerNorm<192>, norm), (nn::Linear<96, 4>, out));
};

Workload own_cell(std::int64_t batch) {
  using Hidden = fg::Tensor<Shape<dyn, 96>>;
  const fg::Input<"first", Shape<dyn, 96>> first;
  const fg::Input<"x", Shape<200, dyn, 32>> x;
  const fg::Input<"y", Shape<200, dyn, 4>> y;
  const OwnCell cell;
  const auto [last, outputs] = fg::scan(Hidden(first), x, [&](const Hidden& hidden, const auto& input) {
    const auto [gate, fresh] = fg::split<1, 96>(cell.norm(cell.driving(input) + cell.recurrent(hidden)));
    const Hidden next = hidden + fg::sigmoid(gate) * (fg::tanh(fresh) - hidden);
    return std::pair(next, cell.out(next));
  });
  return with_adam(fg::mse(outputs, y), cell, batch);
}

/// Cross entropy with class weights, over rows that no registers hold.
Workload long_rows(std::int64_t batch) {
  constexpr int classes = 131'072;
  const fg::Input<"logits", Shape<dyn, classes>> logits;
  const fg::Input<"label", Shape<dyn>, int> label;
  const fg::Input<"weight", Shape<classes>> weight;
  const auto loss = fg::cross_entropy(logits, label, {.class_weights = weight});
  return {fg::graph_of(loss, fg::grad(loss, logits)), batch, classes, "weight"};
}

}  // namespace

std::vector<Entry> sequence_models() {
  return {
      {"gpt2", [](bool on_gpu) { return gpt2(rows(on_gpu, 8)); }},
      {"attention", [](bool on_gpu) { return attention(rows(on_gpu, 2)); }},
      {"lstm", [](bool on_gpu) { return lstm(rows(on_gpu, 64)); }},
      {"gru_audio", [](bool) { return gru_audio(); }},
      {"gru-8", [](bool on_gpu) { return recurrent<nn::GRU<4, 8>, 4, 8, 512>(rows(on_gpu, 256)); }, true},
      {"lstm-512", [](bool on_gpu) { return recurrent<nn::LSTM<128, 512>, 128, 512, 100>(rows(on_gpu, 32)); }, true},
      {"lstm-ragged", [](bool on_gpu) { return recurrent<BothWays, 40, 200, 150, true>(rows(on_gpu, 48)); }, true},
      {"own-cell", [](bool on_gpu) { return own_cell(rows(on_gpu, 128)); }, true},
      {"xent-weighted", [](bool on_gpu) { return long_rows(rows(on_gpu, 2048)); }, true},
  };
}

}  // namespace benchmark
