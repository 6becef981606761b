// Random tensors. They come from the model's generator, so a node's own seed is not used.
#pragma once

#include <fusegrad/dsl/operations/random.hpp>
#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/dropout.hpp>
#include <fusegrad/onnx/call.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

/// From the attributes, or else from the input. 16-bit reals are drawn as floats.
template <bool is_normal>
Value random_tensor(const Call& c) {
  const TensorType like = c.has(0) ? c[0]->type : TensorType{c.sizes(0, "shape")};
  require_within_limits(like.shape);
  const ElementType element = c.element("dtype", like.element);
  if (!is_real(element)) invalid(fmt::format("it cannot draw {}", name_of(element)));
  const TensorType drawn{like.shape, is_short_real(element) ? ElementType::float32 : element};
  const Value& key = c.trace().key;
  return converted(is_normal ? untyped::random_normal(key, drawn, {c.real("mean", 0), c.real("scale", 1)})
                             : untyped::random_uniform(key, drawn, {c.real("low", 0), c.real("high", 1)}),
                   element);
}

inline Value bernoulli(const Call& c) {
  if (!is_real(c[0]->element())) invalid("its probabilities must be reals");
  return converted(untyped::random_bernoulli(c.trace().key, widened(c[0])), c.element("dtype", c[0]->element()));
}

inline Value multinomial(const Call& c) {
  const Value weights = untyped::softmax(widened(c.ranked(0, 2, 2)), 1);
  const Value classes =
      untyped::random_categorical(c.trace().key, weights, c.has("sample_size") ? c.positive("sample_size") : 1);
  return converted(classes, c.element("dtype", ElementType::int32));
}

/// It drops only if the file was exported for training, and the model is not in evaluation mode.
inline Values dropout(const Call& c) {
  const Value& x = c[0];
  if (!c.has(2) || c.real(2) == 0 || c.trace().mode == Mode::evaluation)
    return {x, ir::constant(1.0, {x->shape(), ElementType::boolean})};
  const auto thinned = [&](const Value& y) {
    return untyped::dropout(y, c.trace().key, c.has(1) ? c.real(1) : 0.5, Mode::training);
  };
  if (!c.wants(1)) return {thinned(x)};
  const Value factors = thinned(ir::constant_like(x, 1));
  return {x * factors, 0 < factors};
}

inline Operators random_operators() {
  return {
      {"Bernoulli", 15, bernoulli},
      {"Dropout", 7, dropout},
      {"Multinomial", 7, multinomial},
      {"RandomNormal", 1, random_tensor<true>},
      {"RandomNormalLike", 1, random_tensor<true>},
      {"RandomUniform", 1, random_tensor<false>},
      {"RandomUniformLike", 1, random_tensor<false>},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
