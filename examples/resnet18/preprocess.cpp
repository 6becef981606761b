#include "preprocess.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>

namespace resnet {
namespace {

using example::Picture;

constexpr std::size_t colours = 3;

/// The Catmull-Rom kernel.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x >= 2) return 0;
  return x < 1 ? 1 + (x * x * ((1.5 * x) - 2.5)) : -0.5 * (x - 1) * (x - 2) * (x - 2);
}

/// What the pixels from `first` on add to one of the result, in whole multiples of 2^-22.
struct Taps {
  std::size_t first;
  std::vector<double> weights;
};

/// A kernel that shrinks the picture is widened as much, against aliasing.
Taps taps_at(double centre, double shrinking, int pixels) {
  const double reach = std::max(shrinking, 1.0);
  const auto edge = [&](double offset) { return std::clamp<long>(std::lround(centre + offset), 0, pixels); };
  std::vector<double> weights;
  for (long at = edge(-2 * reach); at < edge(2 * reach); ++at) {
    weights.push_back(cubic((static_cast<double>(at) + 0.5 - centre) / reach));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight = std::round(weight / total * 0x1p22) * 0x1p-22;
  return {static_cast<std::size_t>(edge(-2 * reach)), std::move(weights)};
}

/// Scales each row to `width` and keeps its middle. The rows become columns, so twice does both axes.
Picture scaled_and_turned(const Picture& picture, double width) {
  const double shrinking = picture.width / width;
  const double margin = std::nearbyint((width - side) / 2);
  Picture result{.width = picture.height, .height = side};
  for (int x = 0; x < side; ++x) {
    const auto [first, weights] = taps_at((margin + x + 0.5) * shrinking, shrinking, picture.width);
    for (std::size_t row = 0; row < picture.pixels.size(); row += colours * static_cast<std::size_t>(picture.width)) {
      for (std::size_t colour = 0; colour < colours; ++colour) {
        double level = 0.5;
        for (std::size_t i = 0; i < weights.size(); ++i) {
          level += weights[i] * picture.pixels[row + ((first + i) * colours) + colour];
        }
        result.pixels.push_back(static_cast<std::uint8_t>(std::clamp(level, 0.0, 255.0)));
      }
    }
  }
  return result;
}

}  // namespace

std::vector<float> preprocess(const Picture& picture, const Config& config) {
  const auto scaled = [&](int pixels) {
    return std::floor(std::floor(side / config.crop) * pixels / std::min(picture.width, picture.height));
  };
  const Picture centre = scaled_and_turned(scaled_and_turned(picture, scaled(picture.width)), scaled(picture.height));
  std::vector<float> planes;
  for (std::size_t colour = 0; colour < colours; ++colour) {
    for (std::size_t at = colour; at < centre.pixels.size(); at += colours) {
      const float level = static_cast<float>(centre.pixels[at]) / 255;
      planes.push_back((level - config.mean.at(colour)) / config.deviation.at(colour));
    }
  }
  return planes;
}

}  // namespace resnet
