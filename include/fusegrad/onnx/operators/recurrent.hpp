// RNN, GRU and LSTM. Their inputs are X, W, R, B, the lengths, the first states, and an LSTM's peepholes.
#pragma once

#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/onnx/operators/elementwise.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

/// One direction of a layer.
class Direction {
 public:
  /// `defaults` are the activations that the kind of layer has.
  Direction(const Call& c, std::int64_t number, std::span<const std::string_view> defaults)
      : call_(&c),
        number_(number),
        width_(c.ranked(2, 3, 3)->shape()[2]),
        activations_(defaults.begin(), defaults.end()) {
    const Attribute* given = c.node().find("activations");
    if (given == nullptr) return;
    const std::size_t first = static_cast<std::size_t>(number) * defaults.size();
    if (given->texts.size() < first + defaults.size()) invalid("it has too few activations");
    std::ranges::copy(std::span(given->texts).subspan(first, defaults.size()), activations_.begin());
  }

  /// This direction's part of an input. No value if that is left out.
  [[nodiscard]] Value own(std::size_t slot, std::int64_t axis = 0) const {
    return call_->has(slot) ? widened(untyped::select((*call_)[slot], axis, number_)) : Value();
  }

  [[nodiscard]] Size width() const { return width_; }

  /// x W^T + Wb for the input's side, and h R^T + Rb for the state's.
  [[nodiscard]] Value project(const Value& x, bool is_state) const {
    const Value weights = own(is_state ? 2 : 1);
    return with_bias(ir::matmul(x, ir::transpose(weights)), is_state ? weights->shape()[0] : 0);
  }

  [[nodiscard]] Values rnn_step(const Value& driven, const Values& states) const {
    return {activate(0, driven + project(states[0], true))};
  }

  /// The gates are update, reset and candidate.
  [[nodiscard]] Values gru_step(const Value& driven, const Values& states) const {
    const Value& hidden = states[0];
    const bool resets_last = call_->flag("linear_before_reset");
    const auto rows = [&](const Value& x, Size first, Size count) {
      return with_bias(ir::matmul(x, ir::transpose(ir::slice(own(2), 0, first * width_, count * width_))),
                       (3 + first) * width_);
    };
    const Value recurrent = rows(hidden, 0, resets_last ? 3 : 2);
    const Value keep = activate(0, gate(driven, 0) + gate(recurrent, 0));
    const Value reset = activate(0, gate(driven, 1) + gate(recurrent, 1));
    const Value candidate =
        activate(1, gate(driven, 2) + (resets_last ? reset * gate(recurrent, 2) : rows(reset * hidden, 2, 1)));
    return {candidate + (keep * (hidden - candidate))};
  }

  /// The gates are input, output, forget and candidate.
  [[nodiscard]] Values lstm_step(const Value& driven, const Values& states) const {
    const Value gates = driven + project(states[0], true);
    const auto opening = [&](std::int64_t which, const Value& cell) {
      return activate(0, own(7) ? gate(gates, which) + (gate(own(7), which) * cell) : gate(gates, which));
    };
    const Value input = opening(0, states[1]);
    const Value forget = call_->flag("input_forget") ? 1 - input : opening(2, states[1]);
    const Value cell = (forget * states[1]) + (input * activate(1, gate(gates, 3)));
    return {opening(1, cell) * squash(2, cell), cell};
  }

 private:
  [[nodiscard]] Value with_bias(const Value& product, Size start) const {
    return own(3) ? product + ir::slice(own(3), 0, start, product->shape().back()) : product;
  }

  [[nodiscard]] Value gate(const Value& gates, std::int64_t which) const {
    return ir::slice(gates, gates->rank() - 1, which * width_, width_);
  }

  [[nodiscard]] Value activate(std::size_t which, const Value& x) const {
    if (!call_->has("clip")) return squash(which, x);
    const double limit = call_->real("clip", 0);
    return squash(which, clamped(x, scalar(-limit, x->element()), scalar(limit, x->element())));
  }

  [[nodiscard]] Value squash(std::size_t which, const Value& x) const {
    const std::string_view name = activations_[which];
    if (name == "Sigmoid") return untyped::apply<Sigmoid>(x);
    if (name == "Tanh") return untyped::apply<Tanh>(x);
    if (name == "Relu") return untyped::apply<Relu>(x);
    lacking("the activation " + excerpt(name));
  }

  const Call* call_;
  std::int64_t number_;
  Size width_;
  std::vector<std::string_view> activations_;
};

using Step = Values (Direction::*)(const Value& driven, const Values& states) const;

/// `x` is [steps, batch, inputs]. `running` is [steps, batch, 1], or no value if all sequences have all steps.
inline Scanned run_direction(const Direction& direction, Step step, const Value& x, const Value& running,
                             const Values& first, bool backwards) {
  const auto in_order = [&](const Value& sequence) { return backwards ? ir::flip(sequence, 0) : sequence; };
  Values sequences{in_order(direction.project(x, false))};
  if (running) sequences.push_back(in_order(running));
  const auto body = [&](const Values& states, const Values& slices) {
    Values next = (direction.*step)(slices[0], states);
    if (!running) return Scanned{next, {next[0]}};
    const Value output = where(slices[1], next[0], 0);
    std::ranges::transform(next, states, next.begin(),
                           [&](const Value& a, const Value& b) { return where(slices[1], a, b); });
    return Scanned{next, {output}};
  };
  // As for the library's layers: the gates of all steps are in memory anyway.
  Scanned done = detail::scan(first, sequences, {}, body, {.checkpoint = false, .budget_bytes = std::int64_t{1} << 32});
  return {std::move(done.states), {in_order(done.outputs[0])}};
}

inline Values recur(const Call& c, Step step, std::size_t states, std::initializer_list<std::string_view> activations) {
  const std::string_view way = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool batch_first = c.flag("layout");
  Value x = widened(batch_first ? move_axis(c.ranked(0, 3, 3), 0, 1) : c.ranked(0, 3, 3));
  if (c.ranked(1, 3, 3)->element() != c[0]->element())
    invalid("its input and its weights differ in their element types");
  Value running;
  if (c.has(4)) {
    const Value lengths = at_most(c[4], x->shape()[0], "a sequence's length");
    running = laid_along(ir::iota(x->shape()[0], ElementType::int32), 0, 3) < laid_along(lengths, 1, 3);
    x = where(running, x, 0);
  }
  std::vector<Values> parts(1 + states);
  for (std::int64_t number = 0; number < (way == "bidirectional" ? 2 : 1); ++number) {
    const Direction direction(c, number, activations);
    Values first;
    for (std::size_t i = 0; i < states; ++i) {
      const TensorType type{{x->shape()[1], direction.width()}, x->element()};
      first.push_back(c.has(5 + i) ? direction.own(5 + i, batch_first ? 1 : 0) : ir::constant(0.0, type));
      untyped::require_shape("a first state", first.back(), type.shape);
    }
    const Scanned done = run_direction(direction, step, x, running, first, way == "reverse" || number == 1);
    parts[0].push_back(done.outputs[0]);
    for (std::size_t i = 0; i < states; ++i) parts[1 + i].push_back(done.states[i]);
  }
  Values results;
  for (const Values& directions : parts) {
    const Value all = converted(untyped::stack(directions, -3), c[0]->element());
    results.push_back(batch_first ? move_axis(all, all->rank() - 2, 0) : all);
  }
  return results;
}

inline Operators recurrent_operators() {
  return {
      {"GRU", 7, [](const Call& c) { return recur(c, &Direction::gru_step, 1, {"Sigmoid", "Tanh"}); }},
      {"LSTM", 7, [](const Call& c) { return recur(c, &Direction::lstm_step, 2, {"Sigmoid", "Tanh", "Tanh"}); }},
      {"RNN", 7, [](const Call& c) { return recur(c, &Direction::rnn_step, 1, {"Tanh"}); }},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
