// ResNet-18, with the names that timm and torchvision give its members.
#pragma once

#include <filesystem>
#include <fusegrad/language.hpp>
#include <fusegrad/train/weights.hpp>
#include <type_traits>

#include "config.hpp"

namespace resnet {

namespace fg = fusegrad;
namespace nn = fg::nn;

inline constexpr auto classes = fg::dim<"classes">;

using Pictures = fg::Shape<fg::dyn, 3, side, side>;

template <int inputs, int outputs, int kernel, int stride = 1>
struct Conv : nn::Conv2d<inputs, outputs, fg::PerAxis{kernel},
                         fg::ConvOptions{.stride = stride, .padding = kernel / 2, .bias = false}> {
  using Conv::Conv2d::Conv2d;
};

/// One that widens also halves the picture.
template <int inputs, int outputs>
struct Block {
  static constexpr int stride = inputs == outputs ? 1 : 2;
  using First = Conv<inputs, outputs, 3, stride>;
  using Second = Conv<outputs, outputs, 3>;
  using Norm = nn::BatchNorm<outputs>;
  using Shortcut = std::conditional_t<stride == 1, nn::Identity, nn::Sequential<Conv<inputs, outputs, 1, 2>, Norm>>;

  auto operator()(const fg::Expression auto& x) const {
    return fg::relu(bn2(conv2(fg::relu(bn1(conv1(x))))) + downsample(x));
  }

  BOOST_HANA_DEFINE_STRUCT(Block, (First, conv1), (Norm, bn1), (Second, conv2), (Norm, bn2), (Shortcut, downsample));
};

template <int inputs, int outputs>
using Stage = nn::Sequential<Block<inputs, outputs>, Block<outputs, outputs>>;

struct ResNet18 {
  Conv<3, 64, 7, 2> conv1{};
  nn::BatchNorm<64> bn1{};
  Stage<64, 64> layer1{};
  Stage<64, 128> layer2{};
  Stage<128, 256> layer3{};
  Stage<256, 512> layer4{};
  nn::Linear<512, classes> fc;

  fg::Tensor<fg::Shape<fg::dyn, classes>> operator()(const fg::Tensor<Pictures>& x) const {
    const auto stem =
        fg::max_pool2d<fg::PerAxis{3}, fg::PoolOptions{.stride = 2, .padding = 1}>(fg::relu(bn1(conv1(x))));
    return fc(fg::global_avg_pool(layer4(layer3(layer2(layer1(stem))))));
  }
};

}  // namespace resnet

BOOST_HANA_ADAPT_STRUCT(resnet::ResNet18, conv1, bn1, layer1, layer2, layer3, layer4, fc);

namespace resnet {

inline ResNet18 load(const std::filesystem::path& folder, const Config& config) {
  ResNet18 net{.fc = fg::Sizes(classes = config.classes)};
  fg::load_weights(folder / "model.safetensors", fg::weights_of(net));
  return net;
}

}  // namespace resnet
