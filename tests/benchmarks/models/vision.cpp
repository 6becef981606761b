// Convolutional networks.
#include "models.hpp"

namespace benchmark {
namespace {

namespace nn = fg::nn;
using fg::dyn;
using fg::Shape;

template <int in, int out, int kernel, int stride = 1, int groups = 1>
using Normed = nn::Sequential<
    nn::Conv2d<in, out, kernel,
               fg::ConvOptions{.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}>,
    nn::BatchNorm<out>>;

template <int in, int out, int stride = 1>
struct Basic {
  using Skip = std::conditional_t<stride == 1, nn::Identity, Normed<in, out, 1, stride>>;
  using Main = nn::Sequential<Normed<in, out, 3, stride>, nn::ReLU, Normed<out, out, 3>>;
  BOOST_HANA_DEFINE_STRUCT(Basic, (Main, main), (Skip, skip));
  auto operator()(const fg::Expression auto& x) const { return fg::relu(main(x) + skip(x)); }
};
using ResNet18 =
    nn::Sequential<Normed<3, 64, 7, 2>, nn::ReLU, nn::MaxPool2d<3, fg::PoolOptions{.stride = 2, .padding = 1}>,
                   Basic<64, 64>, Basic<64, 64>, Basic<64, 128, 2>, Basic<128, 128>, Basic<128, 256, 2>,
                   Basic<256, 256>, Basic<256, 512, 2>, Basic<512, 512>, nn::GlobalAvgPool, nn::Linear<512, 1000>>;

template <int in, int out, int stride = 1>
struct Inverted {
  BOOST_HANA_DEFINE_STRUCT(Inverted, (Normed<in, 6 * in, 1>, expand),
                           (Normed<6 * in, 6 * in, 3, stride, 6 * in>, depthwise), (Normed<6 * in, out, 1>, project));
  auto operator()(const fg::Expression auto& x) const {
    auto y = project(fg::relu6(depthwise(fg::relu6(expand(x)))));
    if constexpr (stride == 1 && in == out) {
      return x + y;
    } else {
      return y;
    }
  }
};
using Mobile = nn::Sequential<Normed<3, 16, 3, 2>, nn::ReLU, Inverted<16, 24, 2>, Inverted<24, 24>, Inverted<24, 32, 2>,
                              Inverted<32, 32>, Inverted<32, 64, 2>, Inverted<64, 64>, Inverted<64, 96>,
                              Inverted<96, 160, 2>, nn::GlobalAvgPool, nn::Linear<160, 100>>;

template <int in, int out, int side>
struct Stage {  // convolution, group norm of 8 groups, SiLU
  using Conv = nn::Conv2d<in, out, 3, fg::ConvOptions{.padding = 1}>;
  using Channels = fg::Parameter<Shape<out, 1, 1>>;
  BOOST_HANA_DEFINE_STRUCT(Stage, (Conv, conv), (Channels, gain), (Channels, bias));
  auto operator()(const fg::Expression auto& x) const {
    const auto g = fg::reshape<Shape<dyn, 8, out / 8 * side * side>>(conv(x));
    const auto normed =
        (g - fg::mean<2>(g, fg::keep_dims)) * fg::rsqrt(fg::var<2>(g, {.correction = 0}, fg::keep_dims) + 1e-5F);
    return fg::silu(fg::reshape<Shape<dyn, out, side, side>>(normed) * gain + bias);
  }
};
template <int in, int out, int side>
using Double = nn::Sequential<Stage<in, out, side>, Stage<out, out, side>>;
struct UNet {
  using Last = nn::Conv2d<64, 3, 3, fg::ConvOptions{.padding = 1}>;
  BOOST_HANA_DEFINE_STRUCT(UNet, (Double<3, 64, 64>, d1), (Double<64, 128, 32>, d2), (Double<128, 256, 16>, mid),
                           (Double<384, 128, 32>, u2), (Double<192, 64, 64>, u1), (Last, last));
  auto operator()(const fg::Expression auto& x) const {
    const auto a = d1(x);
    const auto c = d2(fg::avg_pool2d<2>(a));
    const auto m = mid(fg::avg_pool2d<2>(c));
    const auto e = u2(fg::concat<1>(fg::upsample<2>(m, fg::Interpolation::nearest), c));
    return last(u1(fg::concat<1>(fg::upsample<2>(e, fg::Interpolation::nearest), a)));
  }
};

template <fg::Model Net, int side, int classes>
Workload classify(std::int64_t batch) {
  const fg::Input<"x", Shape<dyn, 3, side, side>> x;
  const fg::Input<"label", Shape<dyn>, int> label;
  const Net net;
  return with_adam(fg::cross_entropy(net(x), label), net, batch, classes);
}

Workload resnet18_infer() {
  const fg::Input<"x", Shape<dyn, 3, 224, 224>> x;
  const ResNet18 net;
  fg::reseed(net, 1);
  return {fg::graph_of(fg::evaluating(net)(x))};
}

Workload unet(std::int64_t batch) {
  const fg::Input<"x", Shape<dyn, 3, 64, 64>> x;
  const fg::Input<"y", Shape<dyn, 3, 64, 64>> y;
  const UNet net;
  return with_adam(fg::mse(net(x), y), net, batch);
}

}  // namespace

std::vector<Entry> vision_models() {
  return {
      {"resnet18", [](bool on_gpu) { return classify<ResNet18, 224, 1000>(rows(on_gpu, 64)); }},
      {"resnet18_infer", [](bool) { return resnet18_infer(); }},
      {"mobilenet", [](bool on_gpu) { return classify<Mobile, 128, 100>(rows(on_gpu, 64)); }},
      {"unet", [](bool on_gpu) { return unet(rows(on_gpu, 32)); }},
  };
}

}  // namespace benchmark
