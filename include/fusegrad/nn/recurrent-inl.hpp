#pragma once

#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/recurrent.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

FUSEGRAD_FUNC std::string recurrent_name(const nn::RecurrentOptions& options, int place) {
  const int own = place % options.weights_each();
  const int cell = place / options.weights_each();
  return fmt::format("{}_{}_l{}{}", own < 2 ? "weight" : "bias", own % 2 == 0 ? "ih" : "hh",
                     cell / options.directions(), cell % options.directions() == 0 ? "" : "_reverse");
}

FUSEGRAD_FUNC Variable recurrent_weight(Recurrence kind, const nn::RecurrentOptions& options, const Dims& sizes,
                                        ElementType element, int place) {
  const Size hidden = sizes[1];
  const int own = place % options.weights_each();
  const bool is_first_layer = place / options.weights_each() < options.directions();
  Dims shape{hidden * (kind == Recurrence::lstm ? 4 : 3)};
  if (own == 0) shape.push_back(is_first_layer ? sizes[0] : hidden * options.directions());
  if (own == 1) shape.push_back(hidden);
  return make_variable({std::move(shape), element}, init::fan_in(hidden.number()));
}

/// One layer in one direction.
class RecurrentCell {
 public:
  RecurrentCell(Recurrence kind, std::span<const Value> weights)
      : kind_(kind), weights_(weights), width_(length_of(weights[1], 1)) {}

  /// `x` is [steps, batch, inputs], and `mask` [steps, batch, 1] if there is one. The first state is the hidden one.
  [[nodiscard]] Scanned run(const Value& x, const Value& mask, const Values& first, bool reverse) const {
    const auto oriented = [&](const Value& sequence) { return reverse ? ir::flip(sequence, 0) : sequence; };
    Values sequences{oriented(project(x, 0))};  // for all steps in one matmul
    if (mask) sequences.push_back(oriented(mask));
    const auto step = [&](const Values& states, const Values& slices) {
      Scanned after{kind_ == Recurrence::lstm ? lstm_step(slices[0], states) : gru_step(slices[0], states[0]), {}};
      after.outputs = {mask ? where(slices[1], after.states[0], 0) : after.states[0]};
      for (std::size_t i = 0; mask && i < states.size(); ++i)
        after.states[i] = where(slices[1], after.states[i], states[i]);
      return after;
    };
    // The gates of all steps are in memory anyway, and are larger than the states.
    Scanned last = scan(first, sequences, {}, step, {.checkpoint = false, .budget_bytes = std::int64_t{1} << 32});
    last.outputs[0] = oriented(last.outputs[0]);
    return last;
  }

 private:
  [[nodiscard]] Value project(const Value& x, std::size_t side) const {
    const Value product = ir::matmul(x, ir::transpose(weights_[side]));
    return weights_.size() > 2 ? product + weights_[2 + side] : product;
  }

  [[nodiscard]] Value gate(const Value& gates, std::int64_t which) const {
    return ir::slice(gates, 1, which * width_, width_);
  }
  static Value squash(const Value& x) { return untyped::apply<Sigmoid>(x); }

  [[nodiscard]] Values lstm_step(const Value& driven, const Values& states) const {
    const Value gates = driven + project(states[0], 1);
    const Value cell =
        (squash(gate(gates, 1)) * states[1]) + (squash(gate(gates, 0)) * untyped::apply<Tanh>(gate(gates, 2)));
    return {squash(gate(gates, 3)) * untyped::apply<Tanh>(cell), cell};
  }

  [[nodiscard]] Values gru_step(const Value& driven, const Value& hidden) const {
    const Value own = project(hidden, 1);
    const Value reset = squash(gate(driven, 0) + gate(own, 0));
    const Value keep = squash(gate(driven, 1) + gate(own, 1));
    const Value fresh = untyped::apply<Tanh>(gate(driven, 2) + (reset * gate(own, 2)));
    return {fresh + (keep * (hidden - fresh))};
  }

  Recurrence kind_;
  std::span<const Value> weights_;
  std::int64_t width_;
};

/// Which steps belong to their sequence, as [steps, batch, 1].
inline Value steps_within(const std::string& name, const Value& lengths, const Dims& shape) {
  require_shape(name + ": the lengths", lengths, {shape[0]});
  const Value checked = at_most(lengths, shape[1], name + ": a length");
  return laid_along(ir::iota(shape[1], ElementType::int32), 0, 3) < laid_along(checked, 1, 3);
}

FUSEGRAD_FUNC RecurrentTensors recur(Recurrence kind, const nn::RecurrentOptions& options,
                                     std::span<const Value> weights, const RecurrentTensors& given,
                                     const Value& lengths) {
  const std::string name = kind == Recurrence::lstm ? "LSTM" : "GRU";
  const Dims& shape = given.sequences->shape();
  require_layout(shape.size() == 3 && shape[2] == weights[0]->shape()[1], name, given.sequences,
                 fmt::format("[batch, steps, {}]", length_of(weights[0], 1)));
  if (given.cell && kind != Recurrence::lstm)
    throw Error(ErrorCode::invalid_option, "GRU: only an LSTM has a cell state");
  const int cells = options.layers * options.directions();
  const TensorType state_type{{cells, shape[0], weights[1]->shape()[1]}, given.sequences->element()};
  Values first = kind == Recurrence::lstm ? Values{given.hidden, given.cell} : Values{given.hidden};
  for (Value& state : first) {
    if (!state) state = ir::constant(0.0, state_type);
    require_shape(name + ": a first state", state, state_type.shape);
  }

  const Value mask = lengths ? steps_within(name, lengths, shape) : Value();
  Value x = ir::transpose(given.sequences, {1, 0, 2});
  if (mask) x = where(mask, x, 0);  // or a NaN in the padding would reach the gradients
  std::vector<Values> last(first.size());
  Values outputs;
  for (int cell = 0; cell < cells; ++cell) {
    Values states;
    for (const Value& all : first) states.push_back(without_axes(ir::slice(all, 0, cell, 1), {0}));
    const auto each = static_cast<std::size_t>(options.weights_each());
    const Scanned done = RecurrentCell(kind, weights.subspan(static_cast<std::size_t>(cell) * each, each))
                             .run(x, mask, states, !outputs.empty());
    for (std::size_t i = 0; i < last.size(); ++i) last[i].push_back(with_axis(done.states[i], 0));
    outputs.push_back(done.outputs[0]);
    if (std::ssize(outputs) == options.directions()) x = ir::concat(std::exchange(outputs, {}), 2);
  }
  return {ir::transpose(x, {1, 0, 2}), ir::concat(last[0], 0), last.size() > 1 ? ir::concat(last[1], 0) : Value()};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
