// Recognizes the operations that exporters spell out, so that they get the library's own forms, with their kernels and
// their derivatives. Each function looks back from the last node of its idiom, and returns no value if that is not
// there.
#pragma once

#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/attention.hpp>
#include <fusegrad/nn/normalization.hpp>
#include <fusegrad/onnx/call.hpp>
#include <numbers>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

/// Equal but for the rounding to a float.
inline bool is_about(double value, double wanted) { return std::abs(value - wanted) <= 2e-7 * std::abs(wanted); }

class Idioms {
 public:
  explicit Idioms(Trace& trace) : trace_(&trace) {}

  /// GELU and SiLU, from the operands of a Mul.
  [[nodiscard]] Value gated(const Value& a, const Value& b) const {
    for (const auto& [first, second] : {std::pair(a, b), std::pair(b, a)}) {
      if (const Values* sigmoid = made(second, "Sigmoid", 1); sigmoid != nullptr && sigmoid->front() == first)
        return untyped::silu(widened(first));
      if (Value y = gelu(first, second, 1)) return y;
      const Values* product = made(first, "Mul", 2);
      const std::optional<double> factor = number(second);
      if (product == nullptr || !factor) continue;
      if (Value y = gelu(product->front(), product->back(), *factor)) return y;
      if (Value y = gelu(product->back(), product->front(), *factor)) return y;
    }
    return {};
  }

  /// (x - mean) / sqrt(mean((x - mean)^2) + eps) along the last axis, from the operands of a Div.
  [[nodiscard]] Value normalized(const Value& centred, const Value& deviation) const {
    const Values* difference = made(centred, "Sub", 2);
    const Values* root = made(deviation, "Sqrt", 1);
    const Values* sum = root != nullptr ? made(root->front(), "Add", 2) : nullptr;
    if (difference == nullptr || sum == nullptr) return {};
    const Value& x = difference->front();
    const std::optional<double> eps = number(sum->back());
    const Value squares = averaged(sum->front());
    if (!eps || !std::isfinite(*eps) || *eps < 0 || averaged(difference->back()) != x || !squares ||
        !is_power(squares, centred, 2))
      return {};
    return untyped::layer_norm(x, {}, *eps);
  }

  /// softmax(scale * queries keys + mask) values, from the operands of a MatMul.
  [[nodiscard]] Value attention(const Value& weights, const Value& values) const {
    const Value scores = softmax_scores(without_guard(weights));
    if (!scores || values->rank() < 2) return {};
    if (Value y = attend(scores, {}, values)) return y;
    const Values* sum = made(scores, "Add", 2);
    if (sum == nullptr) return {};
    const Value y = attend(sum->front(), sum->back(), values);
    return y ? y : attend(sum->back(), sum->front(), values);
  }

 private:
  struct Scaled {
    Value x;
    double factor = 1;
  };

  [[nodiscard]] const Values* made(const Value& value, std::string_view type, std::size_t count) const {
    const Values* inputs = trace_->inputs_of(value, type);
    return inputs != nullptr && inputs->size() == count ? inputs : nullptr;
  }

  [[nodiscard]] std::optional<double> number(const Value& value) const { return trace_->folder.number(value); }

  /// Takes off one multiplication or division by a number.
  [[nodiscard]] Scaled unscaled(const Value& value) const {
    Scaled found{value};
    if (const Values* quotient = made(value, "Div", 2)) {
      if (const std::optional<double> divisor = number(quotient->back())) found = {quotient->front(), 1 / *divisor};
    } else if (const Values* product = made(value, "Mul", 2)) {
      if (const std::optional<double> factor = number(product->front())) found = {product->back(), *factor};
      if (const std::optional<double> factor = number(product->back())) found = {product->front(), *factor};
    }
    return found.x->type == value->type && std::isnormal(found.factor) ? found : Scaled{value};
  }

  [[nodiscard]] bool is_power(const Value& value, const Value& x, int exponent) const {
    if (exponent == 1) return value == x;
    if (const Values* power = made(value, "Pow", 2)) return power->front() == x && number(power->back()) == exponent;
    const Values* product = made(value, "Mul", 2);
    return product != nullptr && ((product->front() == x && is_power(product->back(), x, exponent - 1)) ||
                                  (product->back() == x && is_power(product->front(), x, exponent - 1)));
  }

  /// The operand of a mean along its last axis.
  [[nodiscard]] Value averaged(const Value& mean) const {
    const Values* inputs = trace_->inputs_of(mean, "ReduceMean");
    if (inputs == nullptr || mean->rank() == 0 || !is_real(mean->element())) return {};
    const Value& x = inputs->front();
    return x->rank() == mean->rank() && mean->shape() == resized(x->shape(), x->rank() - 1, 1) ? x : Value();
  }

  /// The x of 1 + erf(x / sqrt(2)) or of 1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)).
  [[nodiscard]] std::pair<Value, GeluForm> gelu_gate(const Value& gate) const {
    const Values* sum = made(gate, "Add", 2);
    if (sum == nullptr || (number(sum->front()) != 1 && number(sum->back()) != 1)) return {};
    const Value& curve = number(sum->front()) == 1 ? sum->back() : sum->front();
    if (const Values* erf = made(curve, "Erf", 1)) {
      const auto [x, factor] = unscaled(erf->front());
      return {is_about(factor, std::numbers::sqrt2 / 2) ? x : Value(), GeluForm::exact};
    }
    const Values* tanh = made(curve, "Tanh", 1);
    if (tanh == nullptr) return {};
    const auto [inner, factor] = unscaled(tanh->front());
    const Values* terms = made(inner, "Add", 2);
    if (terms == nullptr || !is_about(factor, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)) return {};
    const auto [cube, share] = unscaled(terms->back());
    return {is_about(share, 0.044715) && is_power(cube, terms->front(), 3) ? terms->front() : Value(), GeluForm::tanh};
  }

  /// `factor * a * b`, where the half may also stand in `a` or in the gate `b`.
  [[nodiscard]] Value gelu(const Value& a, const Value& b, double factor) const {
    const auto [gate, gate_factor] = unscaled(b);
    const auto [x, form] = gelu_gate(gate);
    const Scaled own = a == x ? Scaled{a} : unscaled(a);
    return x && own.x == x && factor * gate_factor * own.factor == 0.5 ? untyped::gelu(widened(x), form) : Value();
  }

  /// PyTorch puts zeros in the place of the NaNs of a row that sees no key. The library's attention gives those too.
  [[nodiscard]] Value without_guard(const Value& weights) const {
    const Values* choice = made(weights, "Where", 3);
    const Values* test = choice != nullptr ? made(choice->front(), "IsNaN", 1) : nullptr;
    return test != nullptr && test->front() == choice->back() && number((*choice)[1]) == 0 ? choice->back() : weights;
  }

  /// The operand of a softmax along its last axis.
  [[nodiscard]] Value softmax_scores(const Value& weights) const {
    const Values* inputs = made(weights, "Softmax", 1);
    if (inputs == nullptr) return {};
    const Call softmax(*trace_, *trace_->producers.at(weights.get()).node, *inputs);
    return softmax.axis(softmax.opset() < 13 ? 1 : -1) + 1 == weights->rank() ? inputs->front() : Value();
  }

  /// The keys, from their transpose. One exporter transposes them with their leading axes merged.
  [[nodiscard]] Value keys_of(const Value& transposed) const {
    Value keys = ir::transpose(transposed);
    const Values* outer = made(transposed, "Reshape", 2);
    const auto* swap = outer != nullptr ? outer->front()->as<ir::op::Transpose>() : nullptr;
    if (swap == nullptr || swap->order != std::vector<std::size_t>{0, 2, 1}) return keys;
    const Value& merged = outer->front()->operands[0];
    const bool keeps_matrices = sizes_between(merged, 1, 3) == sizes_between(keys, keys->rank() - 2, keys->rank());
    return keeps_matrices ? ir::reshape(merged, keys->shape()) : keys;
  }

  [[nodiscard]] Value attend(const Value& scores, const Value& mask, const Value& values) const {
    const Scaled products = unscaled(scores);
    const Values* operands = made(products.x, "MatMul", 2);
    if (operands == nullptr || operands->front()->rank() < 2 || operands->back()->rank() < 2) return {};
    const auto stretches = [](Size from, Size to) { return from == 1 || from == to; };
    if (mask && (mask->rank() > scores->rank() ||
                 !std::equal(mask->shape().rbegin(), mask->shape().rend(), scores->shape().rbegin(), stretches)))
      return {};
    const Scaled queries = unscaled(operands->front());
    const Scaled keys = unscaled(operands->back());
    AttentionOptions options{.scale = products.factor * queries.factor * keys.factor};
    if (mask && is_causal(mask, scores)) {
      options.causal = true;
    } else {
      options.mask.value = mask;
    }
    return untyped::attention({queries.x, keys_of(keys.x), values}, options);
  }

  /// Whether the mask adds 0 on and below the diagonal of the scores, and minus infinity above it.
  [[nodiscard]] bool is_causal(const Value& mask, const Value& scores) const {
    const Dims matrix = sizes_between(scores, scores->rank() - 2, scores->rank());
    if (mask->rank() < 2 || sizes_between(mask, mask->rank() - 2, mask->rank()) != matrix) return false;
    return halves_of(mask) == std::pair(0.0, -infinity);
  }

  using Halves = std::optional<std::pair<double, double>>;

  /// The one value that matrices hold on and below their diagonal, and the one that they hold above it.
  [[nodiscard]] Halves halves_of(const Value& x, int depth = 8) const {
    if (const auto* constant = x->as<ir::op::Constant>()) {
      const double value = std::get<double>(ir::convert(constant->value, ElementType::float64));
      return std::pair(value, value);
    }
    if (depth == 0) return {};
    if (const auto* state = x->as<ir::op::State>()) return stored_halves(*state->cell);
    if (const Values* triangle = trace_->inputs_of(x, "Trilu")) return triangle_halves(x, *triangle, depth);
    if (x->is<ir::op::Broadcast, ir::op::Reshape>()) {
      const Value& source = x->operands[0];
      const Halves halves = halves_of(source, depth - 1);
      const bool keeps_matrices = std::min(x->rank(), source->rank()) >= 2 &&
                                  std::equal(x->shape().end() - 2, x->shape().end(), source->shape().end() - 2);
      return halves && (keeps_matrices || halves->first == halves->second) ? halves : Halves();
    }
    return computed_halves(x, depth);
  }

  [[nodiscard]] Halves computed_halves(const Value& x, int depth) const {
    if (!x->is<ir::op::Select>() && !ir::applies(*x, ir::Arithmetic::equal)) return {};
    std::vector<std::pair<double, double>> operands;
    for (const Value& operand : x->operands) {
      const Halves halves = halves_of(operand, depth - 1);
      if (!halves) return {};
      operands.push_back(*halves);
    }
    const auto compute = [&](double std::pair<double, double>::* half) {
      if (x->is<ir::op::Select>()) return operands[operands[0].*half != 0 ? 1 : 2].*half;
      return operands[0].*half == operands[1].*half ? 1.0 : 0.0;
    };
    return std::pair(compute(&std::pair<double, double>::first), compute(&std::pair<double, double>::second));
  }

  [[nodiscard]] Halves triangle_halves(const Value& x, const Values& inputs, int depth) const {
    const Call trilu(*trace_, *trace_->producers.at(x.get()).node, inputs);
    const bool is_upper = trilu.flag("upper", true);
    const Halves whole = halves_of(trilu[0], depth - 1);
    if (!whole || (trilu.has(1) ? number(trilu[1]) : 0) != (is_upper ? 1 : 0)) return {};
    return is_upper ? std::pair(0.0, whole->second) : std::pair(whole->first, 0.0);
  }

  static Halves stored_halves(const Cell& cell) {
    const Dims& shape = cell.type.shape;
    if (!cell.is_constant() || shape.size() < 2 || shape.back().factor() < 2) return {};
    const check::Reals values = check::to_reals(check::decode(read(cell), cell.type.element));
    const auto columns = static_cast<std::size_t>(shape.back().factor());
    const auto rows = static_cast<std::size_t>(shape[shape.size() - 2].factor());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != values[i % columns <= i / columns % rows ? 0 : 1]) return {};
    }
    return values.empty() ? Halves() : std::pair(values[0], values[1]);
  }

  Trace* trace_;
};

/// The `idiom` if there is one, and otherwise the `plain` result of the node, whose type both have.
inline Value preferring(const Value& idiom, const Value& plain) {
  return idiom && idiom->shape() == plain->shape() ? converted(idiom, plain->element()) : plain;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
