// LSTM and GRU, with the names, layout, first values and results of PyTorch's for `batch_first=True`.
#pragma once

#include <array>
#include <boost/hana/pair.hpp>
#include <boost/hana/tuple.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace nn {

struct RecurrentOptions {
  int layers = 1;
  bool bidirectional = false;
  bool bias = true;

  [[nodiscard]] constexpr int directions() const { return bidirectional ? 2 : 1; }
  [[nodiscard]] constexpr int weights_each() const { return bias ? 4 : 2; }
};

/// What a call may give beside its sequences.
template <Real T = float>
struct RecurrentStart {
  /// [batch], each from 0 to the steps. What lies beyond a length is ignored, and the outputs there are zeros.
  std::optional<AnyTensor<int>> lengths{};
  /// [layers * directions, batch, hidden]. Left out, they are zeros. Only an LSTM has a `cell`.
  std::optional<AnyTensor<T>> hidden{};
  std::optional<AnyTensor<T>> cell{};
};

}  // namespace nn

namespace detail {

enum class Recurrence : std::uint8_t { lstm, gru };

namespace untyped {

/// Sequences or states. No value stands for one that is left out.
struct RecurrentTensors {
  ir::Value sequences;
  ir::Value hidden;
  ir::Value cell;
};

/// "weight_ih_l0", "bias_hh_l1_reverse"
FUSEGRAD_FUNC std::string recurrent_name(const nn::RecurrentOptions& options, int place);
/// `sizes` are those of an input and of the hidden state.
FUSEGRAD_FUNC Variable recurrent_weight(Recurrence kind, const nn::RecurrentOptions& options, const Dims& sizes,
                                        ElementType element, int place);
FUSEGRAD_FUNC RecurrentTensors recur(Recurrence kind, const nn::RecurrentOptions& options,
                                     std::span<const ir::Value> weights, const RecurrentTensors& given,
                                     const ir::Value& lengths);

}  // namespace untyped

namespace rule {

/// `sizes` are those of an input and of the hidden state. A size with a name cannot be doubled in a type.
struct RecurrentOutput {
  static constexpr Extents of(const Extents& x, const Extents& sizes, Numbers directions) {
    if (x.rank != 3 || x[2] != sizes[0]) return unknown_extents;
    return {x[0], x[1], times(sizes[1], {directions[0]})};
  }
};
struct RecurrentState {
  static constexpr Extents of(const Extents& x, const Extents& sizes, Numbers count) {
    return x.rank == 3 && x[2] == sizes[0] ? Extents{{count[0]}, x[0], sizes[1]} : unknown_extents;
  }
};

}  // namespace rule

template <ShapeType Output, ShapeType Last, Real T>
struct GruResult {
  Tensor<Output, T> output;  ///< [batch, steps, directions * hidden], of the last layer.
  Tensor<Last, T> hidden;    ///< [layers * directions, batch, hidden], after the last step of each sequence.
};
template <ShapeType Output, ShapeType Last, Real T>
struct LstmResult {
  Tensor<Output, T> output;
  Tensor<Last, T> hidden;
  Tensor<Last, T> cell;
};

template <Recurrence kind, ShapeType Widths, Real T, nn::RecurrentOptions options>
class Recurrent {
  static_assert(options.layers > 0, "a recurrent network needs a layer");
  static constexpr int count = options.layers * options.directions() * options.weights_each();
  using Places = std::make_integer_sequence<int, count>;

 public:
  using Weight = Parameter<AnyShape, T>;

  Recurrent() : Recurrent(Sizes()) {}
  Recurrent(const Sizes& sizes)  // NOLINT(*-explicit-*): as for Linear
      : weights(first_weights(sizes.resolve(Widths::value), Places())) {}
  template <std::same_as<Weight>... More>
  explicit Recurrent(Weight first, More... more) : weights{std::move(first), std::move(more)...} {}

  /// `x` is [batch, steps, inputs].
  template <Expression X>
  auto operator()(const X& x, const nn::RecurrentStart<T>& start = {}, FUSEGRAD_CALLER) const {
    using Count = At<std::int64_t{options.layers} * options.directions()>;
    static_assert(fits<rule::RecurrentState, ShapeOf<X>, Widths, Count>,
                  "the input of a recurrent layer must be [batch, steps, inputs]");
    static_assert(std::same_as<ElementOf<X>, T>,
                  "the input and the parameters differ in their element types: cast the input");
    using Output = ShapeBy<rule::RecurrentOutput, ShapeOf<X>, Widths, At<options.directions()>>;
    using Last = ShapeBy<rule::RecurrentState, ShapeOf<X>, Widths, Count>;

    const auto node = [](const auto& maybe) { return maybe ? maybe->value() : ir::Value(); };
    std::vector<ir::Value> nodes;
    nodes.reserve(weights.size());
    for (const Weight& weight : weights) nodes.push_back(weight.value());
    const auto [output, hidden, cell] =
        untyped::recur(kind, options, nodes, {x.value(), node(start.hidden), node(start.cell)}, node(start.lengths));
    if constexpr (kind == Recurrence::lstm) {
      return LstmResult<Output, Last, T>{Tensor<Output, T>(output), Tensor<Last, T>(hidden), Tensor<Last, T>(cell)};
    } else {
      return GruResult<Output, Last, T>{Tensor<Output, T>(output), Tensor<Last, T>(hidden)};
    }
  }

  struct hana_accessors_impl {  // NOLINT(readability-identifier-naming): Hana looks for this name
    static auto apply() { return accessors(Places()); }
  };

  std::array<Weight, count> weights;  ///< In PyTorch's order.

 private:
  template <int... place>
  static std::array<Weight, count> first_weights(const Dims& sizes, std::integer_sequence<int, place...>) {
    return {Weight(untyped::recurrent_weight(kind, options, sizes, element_type_of<T>, place))...};
  }

  template <int... place>
  static auto accessors(std::integer_sequence<int, place...>) {
    return boost::hana::make_tuple(boost::hana::make_pair(
        untyped::recurrent_name(options, place),
        [](const Recurrent& self) -> const Weight& { return std::get<place>(self.weights); })...);
  }
};

}  // namespace detail

namespace nn {

/// A call gives `output`, `hidden` and `cell`. A size is a number or a `dim`.
template <auto inputs, auto hidden, Real T = float, RecurrentOptions options = RecurrentOptions{}>
struct LSTM : detail::Recurrent<detail::Recurrence::lstm, Shape<inputs, hidden>, T, options> {
  using detail::Recurrent<detail::Recurrence::lstm, Shape<inputs, hidden>, T, options>::Recurrent;
};

/// A call gives `output` and `hidden`.
template <auto inputs, auto hidden, Real T = float, RecurrentOptions options = RecurrentOptions{}>
struct GRU : detail::Recurrent<detail::Recurrence::gru, Shape<inputs, hidden>, T, options> {
  using detail::Recurrent<detail::Recurrence::gru, Shape<inputs, hidden>, T, options>::Recurrent;
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/recurrent-inl.hpp>
#endif
