// Convolutions over [batch, channels, positions...], for one to three axes of positions, with PyTorch's layouts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/nn/layer.hpp>
#include <fusegrad/nn/sliding.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

/// As the `padding` of a convolution with stride 1, as much as keeps the sizes. An odd zero goes at the far end.
inline constexpr PerAxis same_padding = PerAxis::unset;

/// A template argument, since it decides the shape of the result.
struct ConvOptions {
  PerAxis stride = 1;
  PerAxis padding = 0;                     ///< Zeros at both ends.
  PerAxis padding_after = PerAxis::unset;  ///< Another number of them for the far end.
  PerAxis output_padding = 0;              ///< For transposed convolutions: further results at the far end.
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;  ///< For layers. A function adds the bias that it is given.
};

namespace detail {

/// A convolution or its transpose.
struct ConvKind {
  std::size_t axes;
  bool transposed;
  ConvOptions options;

  [[nodiscard]] constexpr bool is_uneven() const { return options.padding_after != PerAxis::unset; }

  [[nodiscard]] constexpr Slide slide(std::size_t axis, std::int64_t taps) const {
    Slide slide{taps, options.stride[axis], options.dilation[axis]};
    const bool keeps_size = options.padding == same_padding;
    slide.before = keeps_size ? (slide.span() - 1) / 2 : options.padding[axis];
    slide.after = keeps_size ? slide.span() / 2 : is_uneven() ? options.padding_after[axis] : slide.before;
    slide.after -= options.output_padding[axis];
    return slide;
  }
  [[nodiscard]] constexpr bool is_valid() const {
    for (std::size_t axis = 0; axis < axes; ++axis) {
      if (options.output_padding[axis] >= (transposed ? std::max(options.stride[axis], options.dilation[axis]) : 1))
        return false;
    }
    const bool pads = options.padding == same_padding
                          ? options.stride == 1 && !is_uneven()
                          : options.padding.suits(axes, 0) && (!is_uneven() || options.padding_after.suits(axes, 0));
    return pads && options.stride.suits(axes, 1) && options.dilation.suits(axes, 1) && options.groups >= 1 &&
           options.output_padding.suits(axes, 0);
  }
};

namespace untyped {

FUSEGRAD_FUNC ir::Value convolve(const ConvKind& kind, const ir::Value& x, const ir::Value& weight,
                                 const ir::Value& bias);

}  // namespace untyped

namespace rule {

template <ConvKind kind>
struct Convolve {
  static constexpr Extents of(Extents x, const Extents& weight) {
    if (!kind.is_valid() || x.rank != 2 + kind.axes || weight.rank != x.rank) return unknown_extents;
    Extent grouped = weight[1];
    if (kind.options.groups != 1) {
      if (!grouped.is_number() || !weight[0].is_number() || weight[0].size % kind.options.groups != 0)
        return unknown_extents;
      grouped.size = grouped.size * kind.options.groups;
    }
    if (x[1] != (kind.transposed ? weight[0] : grouped)) return unknown_extents;
    x[1] = kind.transposed ? grouped : weight[0];
    for (std::size_t i = 0; i < kind.axes; ++i) {
      const Extent& taps = weight[2 + i];
      if (!taps.is_number() || !slide(x[2 + i], kind.slide(i, taps.size), kind.transposed)) {
        return unknown_extents;
      }
    }
    return x;
  }
};

}  // namespace rule

template <ConvKind kind, Expression X, Expression Weight, OptionalExpression Bias>
auto convolve(const X& x, const Weight& weight, const Bias& bias) {
  using S = ShapeBy<rule::Convolve<kind>, ShapeOf<X>, ShapeOf<Weight>>;
  static_assert(kind.is_valid(),
                "conv: stride, dilation and groups start at 1, and paddings at 0; same_padding needs a stride of 1; "
                "output_padding is "
                "for transposed ones, and below the stride or the dilation");
  static_assert(!kind.is_valid() || fits<rule::Convolve<kind>, ShapeOf<X>, ShapeOf<Weight>>,
                "conv: the input must be [batch, channels, positions...], with the weight's channels and room for it");
  static_assert(fits<rule::PerChannel, S, typename Bias::ShapeOf>, "conv: the bias needs one value for each output");
  require_reals_alike<X, Weight, Bias>();
  return express<"convolve", S, ElementOf<X>>(untyped::convolve(kind, x.value(), weight.value(), bias.value()), x,
                                              weight);
}

/// The share of each group in a size that is a number, or the size as it is.
template <auto size, std::int64_t groups>
constexpr auto per_group() {
  if constexpr (std::integral<decltype(size)>) {
    return groups > 1 ? size / groups : size;
  } else {
    return size;
  }
}

template <ConvKind kind, auto inputs, auto outputs, PerAxis kernel, Real T>
struct ConvLayer {
 private:
  static constexpr std::int64_t groups = kind.options.groups;
  static constexpr bool divides(Extent size) { return groups <= 1 || (size.is_number() && size.size % groups == 0); }
  static_assert(divides(extent_of(inputs)) && divides(extent_of(outputs)),
                "Conv: the groups must divide both channel counts");
  static_assert(kernel.suits(kind.axes, 1), "Conv: the kernel needs a size of at least 1 for each axis");

  template <auto all, auto shared>
  using Filters = std::conditional_t<
      kind.axes == 1, Shape<all, per_group<shared, groups>(), kernel[0]>,
      std::conditional_t<kind.axes == 2, Shape<all, per_group<shared, groups>(), kernel[0], kernel[1]>,
                         Shape<all, per_group<shared, groups>(), kernel[0], kernel[1], kernel[2]>>>;

 public:
  using Weight =
      Parameter<Canonical<std::conditional_t<kind.transposed, Filters<inputs, outputs>, Filters<outputs, inputs>>>, T>;
  using Bias = ParameterIf<kind.options.bias, Shape<outputs>, T>;

  ConvLayer() : ConvLayer(Sizes()) {}
  ConvLayer(const Sizes& sizes)  // NOLINT(*-explicit-*): as for Linear
      : weight(sizes), bias(default_weights(weight.shape()), sizes) {}
  ConvLayer(Weight weights, Bias biases) : weight(std::move(weights)), bias(std::move(biases)) {}

  template <Expression X>
  auto operator()(const X& x, FUSEGRAD_CALLER) const {
    return detail::convolve<kind>(x, weight, bias);
  }

  BOOST_HANA_DEFINE_STRUCT(ConvLayer, (Weight, weight), (Bias, bias));
};

}  // namespace detail

// `weight` is [outputs, inputs / groups, kernel...].

template <ConvOptions options = ConvOptions{}, Expression X, Expression Weight, OptionalExpression Bias = Absent>
auto conv1d(const X& x, const Weight& weight, const Bias& bias = {}, FUSEGRAD_CALLER) {
  return detail::convolve<detail::ConvKind{1, false, options}>(x, weight, bias);
}
template <ConvOptions options = ConvOptions{}, Expression X, Expression Weight, OptionalExpression Bias = Absent>
auto conv2d(const X& x, const Weight& weight, const Bias& bias = {}, FUSEGRAD_CALLER) {
  return detail::convolve<detail::ConvKind{2, false, options}>(x, weight, bias);
}
template <ConvOptions options = ConvOptions{}, Expression X, Expression Weight, OptionalExpression Bias = Absent>
auto conv3d(const X& x, const Weight& weight, const Bias& bias = {}, FUSEGRAD_CALLER) {
  return detail::convolve<detail::ConvKind{3, false, options}>(x, weight, bias);
}

// `weight` is [inputs, outputs / groups, kernel...].

template <ConvOptions options = ConvOptions{}, Expression X, Expression Weight, OptionalExpression Bias = Absent>
auto conv_transpose1d(const X& x, const Weight& weight, const Bias& bias = {}, FUSEGRAD_CALLER) {
  return detail::convolve<detail::ConvKind{1, true, options}>(x, weight, bias);
}
template <ConvOptions options = ConvOptions{}, Expression X, Expression Weight, OptionalExpression Bias = Absent>
auto conv_transpose2d(const X& x, const Weight& weight, const Bias& bias = {}, FUSEGRAD_CALLER) {
  return detail::convolve<detail::ConvKind{2, true, options}>(x, weight, bias);
}
template <ConvOptions options = ConvOptions{}, Expression X, Expression Weight, OptionalExpression Bias = Absent>
auto conv_transpose3d(const X& x, const Weight& weight, const Bias& bias = {}, FUSEGRAD_CALLER) {
  return detail::convolve<detail::ConvKind{3, true, options}>(x, weight, bias);
}

namespace nn {

// These are structs because g++ 12 cannot make aliases with such parameters.

template <auto inputs, auto outputs, PerAxis kernel, ConvOptions options = ConvOptions{}, Real T = float>
struct Conv1d : detail::ConvLayer<detail::ConvKind{1, false, options}, inputs, outputs, kernel, T> {
  using Conv1d::ConvLayer::ConvLayer;
};
template <auto inputs, auto outputs, PerAxis kernel, ConvOptions options = ConvOptions{}, Real T = float>
struct Conv2d : detail::ConvLayer<detail::ConvKind{2, false, options}, inputs, outputs, kernel, T> {
  using Conv2d::ConvLayer::ConvLayer;
};
template <auto inputs, auto outputs, PerAxis kernel, ConvOptions options = ConvOptions{}, Real T = float>
struct Conv3d : detail::ConvLayer<detail::ConvKind{3, false, options}, inputs, outputs, kernel, T> {
  using Conv3d::ConvLayer::ConvLayer;
};
template <auto inputs, auto outputs, PerAxis kernel, ConvOptions options = ConvOptions{}, Real T = float>
struct ConvTranspose1d : detail::ConvLayer<detail::ConvKind{1, true, options}, inputs, outputs, kernel, T> {
  using ConvTranspose1d::ConvLayer::ConvLayer;
};
template <auto inputs, auto outputs, PerAxis kernel, ConvOptions options = ConvOptions{}, Real T = float>
struct ConvTranspose2d : detail::ConvLayer<detail::ConvKind{2, true, options}, inputs, outputs, kernel, T> {
  using ConvTranspose2d::ConvLayer::ConvLayer;
};
template <auto inputs, auto outputs, PerAxis kernel, ConvOptions options = ConvOptions{}, Real T = float>
struct ConvTranspose3d : detail::ConvLayer<detail::ConvKind{3, true, options}, inputs, outputs, kernel, T> {
  using ConvTranspose3d::ConvLayer::ConvLayer;
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/convolution-inl.hpp>
#endif
