#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/nn/layer.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::nn {

struct LinearOptions {
  bool bias = true;
};

/// `x * transpose(weight) + bias` on the last axis, with PyTorch's names, layout and first values. A size is a number
/// or a `dim`.
template <auto inputs, auto outputs, Real T = float, LinearOptions options = LinearOptions{}>
struct Linear {
  using Weight = Parameter<Shape<outputs, inputs>, T>;
  using Bias = detail::ParameterIf<options.bias, Shape<outputs>, T>;

  Linear() : Linear(Sizes()) {}
  Linear(const Sizes& sizes)  // NOLINT(*-explicit-*): so that a model can be written `Net net{{dim<"n"> = 3}, ...}`
      : weight(sizes), bias(init::fan_in(weight.shape().back().number()), sizes) {}
  Linear(Weight weights, Bias biases) : weight(std::move(weights)), bias(std::move(biases)) {}

  template <Expression X>
  auto operator()(const X& x, FUSEGRAD_CALLER) const {
    if constexpr (options.bias) {
      return matmul(x, transpose(weight)) + bias;
    } else {
      return matmul(x, transpose(weight));
    }
  }

  BOOST_HANA_DEFINE_STRUCT(Linear, (Weight, weight), (Bias, bias));
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::nn
