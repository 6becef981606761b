// Draws the training step of a model from a seed: a convolutional network, a transformer, a dense network, a graph
// network, or convolutions followed by attention. Sizes are awkward as often as round.
#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <random>

#include "entry.hpp"

namespace benchmark {

class Architecture {
 public:
  static constexpr std::array kinds{"convolutional", "transformer", "dense", "graph", "mixed"};

  /// Batches are divided by `shrink`.
  Architecture(unsigned seed, std::int64_t shrink) : random_(seed), seed_(seed), shrink_(shrink) {}

  [[nodiscard]] std::string_view kind() const { return kinds.at(seed_ % kinds.size()); }

  Workload step() && {
    constexpr std::array bodies{&Architecture::convolutional, &Architecture::transformer, &Architecture::dense,
                                &Architecture::graph, &Architecture::mixed};
    const Value loss = loss_of((this->*bodies.at(seed_ % bodies.size()))());
    workload_.step.outputs = {loss};
    const std::vector<Value> gradients = fg::autodiff::gradients(loss, weights_);
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const Value velocity = state(weights_[i]->shape(), 0);
      const Value next = (number(0.9) * velocity) + gradients[i];
      workload_.step.updates.push_back({velocity, next, true});
      workload_.step.updates.push_back({weights_[i], weights_[i] - (number(1e-6) * next), true});
    }
    workload_.batch = std::max<std::int64_t>(workload_.batch / shrink_, 1);
    return std::move(workload_);
  }

 private:
  using Value = fg::ir::Value;
  using Int = std::int64_t;
  static inline const fg::Size batch = fg::Size::batch();

  Int pick(std::initializer_list<Int> choices) { return std::data(choices)[random_() % choices.size()]; }
  bool chance(unsigned one_in) { return random_() % one_in == 0; }
  static Int size(const Value& x, std::size_t axis) { return x->shape()[axis].factor(); }
  static Value number(double value) { return fg::ir::constant(value, {{}}); }

  Value state(fg::Dims shape, double deviation) {
    auto cell = std::make_shared<fg::detail::Cell>("w" + std::to_string(states_++), fg::TensorType{std::move(shape)});
    cell->fill = {.kind = fg::detail::Fill::Kind::normal, .second = deviation, .seed = states_};
    return fg::ir::state(cell);
  }

  Value weight(fg::Dims shape) {
    const auto inputs = static_cast<double>(fg::element_count(std::span(shape).subspan(1)).factor());
    return weights_.emplace_back(state(std::move(shape), 1 / std::sqrt(inputs)));
  }

  Value indices(const std::string& name, fg::Dims shape, Int limit) {
    workload_.classes = limit;
    return fg::ir::input(name, {std::move(shape), fg::ElementType::int32});
  }

  Value linear(const Value& x, Int outputs) {
    const Value y = fg::ir::matmul(x, fg::ir::transpose(weight({outputs, x->shape().back()})));
    return y + weight({outputs});
  }

  Value activation(const Value& x) {
    namespace untyped = fg::detail::untyped;
    switch (pick({0, 0, 1, 2, 3})) {
      case 0: return untyped::apply<fg::detail::Relu>(x);
      case 1: return untyped::silu(x);
      case 2: return untyped::gelu(x, chance(2) ? fg::GeluForm::tanh : fg::GeluForm::exact);
      default: return untyped::hard_swish(x);
    }
  }

  Value row_norm(const Value& x) {
    const Value gain = weight({x->shape().back()});
    return chance(3) ? fg::detail::untyped::rms_norm(x, gain, 1e-5)
                     : fg::detail::untyped::layer_norm(x, {gain, weight(gain->shape())}, 1e-5);
  }

  /// A batch norm, or a group norm written out.
  Value image_norm(const Value& x, bool by_groups) {
    namespace untyped = fg::detail::untyped;
    const Int channels = size(x, 1);
    const Int groups = std::gcd<Int>(channels, 8);
    const Value lines = by_groups ? fg::ir::reshape(x, {batch, groups, x->count() / batch / groups}) : x;
    std::vector<Int> axes{0, 2, 3};
    axes.resize(x->rank() - 1);
    if (by_groups) axes = {2};
    const Value centred = lines - untyped::mean(lines, axes, true);
    const Value normed = centred / untyped::sqrt(untyped::mean(centred * centred, axes, true) + number(1e-5));
    const auto per_channel = [&] { return untyped::laid_along(weight({channels}), 1, x->rank()); };
    const Value scaled = fg::ir::reshape(normed, x->shape()) * per_channel();
    return scaled + per_channel();
  }

  Value convolution(const Value& x, Int outputs, Int taps, fg::ConvOptions options = {}) {
    fg::Dims shape{outputs, size(x, 1) / options.groups};
    shape.resize(x->rank(), taps);
    options.padding = taps / 2 * options.dilation[0];
    return fg::detail::untyped::convolve({x->rank() - 2, false, options}, x, weight(shape), {});
  }

  Value image_stages(Int count) {
    const bool is_sequence = chance(5);
    const bool by_groups = chance(3);
    const Int side = pick({64, 75, 96, 128, 161});
    workload_.batch = pick({24, 32, 50, 64});
    const auto unit = [&](const Value& x) { return activation(image_norm(x, by_groups)); };
    Value x =
        fg::ir::input("x", {is_sequence ? fg::Dims{batch, pick({1, 2}), side * 128} : fg::Dims{batch, 3, side, side}});
    const Int stem = pick({24, 32, 48, 64});
    x = unit(convolution(x, stem, pick({3, 5, 7}), {.stride = 2}));
    for (Int stage = 0; stage < count; ++stage) {
      const Int channels = size(x, 1);
      Value y;
      if (chance(2)) {
        y = unit(convolution(x, channels * pick({2, 4}), 1));
        y = convolution(unit(convolution(y, size(y, 1), pick({3, 3, 5, 7}), {.groups = size(y, 1)})), channels, 1);
      } else {
        y = convolution(unit(convolution(x, channels, 3, {.dilation = is_sequence ? 4 : 1})), channels, 3);
      }
      x = activation(x + image_norm(y, by_groups));
      const bool pools = chance(2);
      if (pools) x = fg::detail::untyped::pool({x->rank() - 2, chance(2), 3, {.stride = 2, .padding = 1}}, x);
      x = unit(convolution(x, channels + pick({channels, channels, 40}), 3, {.stride = pools ? 1 : 2}));
    }
    return x;
  }

  Value convolutional() {
    return linear(fg::detail::untyped::global_pool(false, image_stages(pick({2, 3}))), pick({10, 100, 1000}));
  }

  Value attention_blocks(Value x, Int heads) {
    namespace untyped = fg::detail::untyped;
    const Int width = size(x, 2);
    const Int inner = width * pick({6, 8, 11}) / 2;
    const bool is_causal = chance(2);
    const bool is_spelled_out = chance(3);
    for (int block = 0; block < 2; ++block) {
      const Value normed = row_norm(x);
      const auto head = [&] {
        return untyped::move_axis(untyped::split_axis(linear(normed, width), 2, {heads, width / heads}), 2, 1);
      };
      const untyped::AttentionInputs in{head(), head(), head()};
      const Value mixed =
          is_spelled_out
              ? fg::ir::matmul(untyped::softmax(fg::ir::matmul(in.query, fg::ir::transpose(in.key)) / number(8), -1),
                               in.value)
              : untyped::attention(in, {.causal = is_causal});
      x = x + linear(fg::ir::merge_axes(untyped::move_axis(mixed, 1, 2), 2), width);
      x = x + linear(activation(linear(row_norm(x), inner)), width);
    }
    return row_norm(x);
  }

  Value transformer() {
    const Int heads = pick({4, 6, 7, 8});
    const Int width = heads * pick({32, 48, 64, 80, 128});
    const Int length = pick({128, 197, 333, 512, 1024});
    const Int words = pick({257, 1000, 8191});
    workload_.batch = 16384 / length;
    const Value x = fg::detail::untyped::gather(weight({words, width}), 0, indices("text", {batch, length}, words));
    return linear(attention_blocks(x + weight({length, width}), heads), words);
  }

  Value dense() {
    workload_.batch = pick({8192, 30'000, 65'536, 100'003});
    const Int width = pick({64, 100, 192, 256, 500, 1024});
    Value x = activation(linear(fg::ir::input("x", {{batch, pick({3, 17, 64, 300})}}), width));
    for (Int layer = pick({2, 3, 5}); layer > 0; --layer) {
      const Value y = activation(linear(chance(3) ? row_norm(x) : x, width));
      x = chance(2) ? x + y : y;
    }
    return linear(x, pick({1, 3, 10, 100}));
  }

  Value graph() {
    namespace untyped = fg::detail::untyped;
    const Int nodes = pick({5000, 12'345, 30'000}) / shrink_;
    const Int width = pick({48, 64, 128, 200});
    workload_.batch = nodes * shrink_ * pick({4, 7, 12});
    const Value from = indices("from", {batch}, nodes);
    const Value to = indices("to", {batch}, nodes);
    Value x = linear(fg::ir::input("x", {{nodes, 9}}), width);
    for (int round = 0; round < 2; ++round) {
      const Value pairs = fg::ir::concat({untyped::gather(x, 0, from), untyped::gather(x, 0, to)}, 1);
      const Value sums = untyped::scatter("scatter_add", fg::detail::Merge::add, fg::ir::constant_like(x, 0), 0, to,
                                          activation(linear(pairs, width)));
      x = x + row_norm(linear(sums, width));
    }
    return linear(x, 3);
  }

  Value mixed() {
    const Value image = image_stages(1);
    const Value tokens =
        fg::ir::transpose(fg::ir::reshape(image, {batch, size(image, 1), image->count() / batch / size(image, 1)}));
    const Value x = attention_blocks(linear(tokens, pick({128, 192, 256})), 4);
    return linear(fg::detail::untyped::mean(x, std::array<Int, 1>{1}, false), 10);
  }

  /// Many outputs are scores of classes.
  Value loss_of(const Value& y) {
    namespace untyped = fg::detail::untyped;
    const Int classes = size(y, y->rank() - 1);
    if (classes < 10) {
      const Value error = y - fg::ir::input("y", y->type);
      return untyped::mean(error * error, {}, false);
    }
    const Value labels = indices("label", {y->shape().begin(), y->shape().end() - 1}, classes);
    return untyped::mean(untyped::class_loss("loss", fg::detail::ClassScores::logits, y, labels, -1, {}).each, {},
                         false);
  }

  std::mt19937 random_;
  unsigned seed_;
  Int shrink_;
  std::uint64_t states_ = 0;
  std::vector<Value> weights_;
  Workload workload_;
};

}  // namespace benchmark
