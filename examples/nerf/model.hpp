// A neural radiance field (Mildenhall and others, 2020), for a scene in the cube [-1, 1]^3 before a white background.
#pragma once

#include <fusegrad/language.hpp>

namespace nerf {

namespace fg = fusegrad;
namespace nn = fg::nn;
using fg::Shape;

template <int count>
using PerRay = fg::Tensor<Shape<fg::dyn, count>>;

// The distances along a ray between which it is sampled.
inline constexpr float nearest = 1.7F;
inline constexpr float furthest = 4.3F;

inline constexpr int coarse_samples = 32;
inline constexpr int fine_samples = 32;
inline constexpr float stratum = (furthest - nearest) / coarse_samples;

struct Rays {
  PerRay<3> origin;
  PerRay<3> direction;
};

/// From a point to its colour and its density.
using Field = nn::Sequential<nn::Linear<36, 64>, nn::ReLU, nn::Linear<64, 64>, nn::ReLU, nn::Linear<64, 64>, nn::ReLU,
                             nn::Linear<64, 4>>;

template <int samples>
struct Rendered {
  PerRay<3> colour;
  PerRay<samples> weights;  ///< The share of each sample in the colour.
};

/// `depths` ascend along each ray.
template <int samples>
Rendered<samples> render(const Field& field, const Rays& rays, const PerRay<samples>& depths) {
  const auto points = fg::unsqueeze<1>(rays.origin) + (fg::unsqueeze<2>(depths) * fg::unsqueeze<1>(rays.direction));
  const auto [colour, density] = fg::split<2, 3>(field(fg::frequency_encoding<6>(points / 4)));
  const auto lengths = fg::pad<1, 0, 1>(fg::slice<1, 1>(depths), {.value = furthest}) - depths;
  const auto passes = fg::exp(-10 * fg::softplus(fg::squeeze<2>(density) - 3) * lengths);
  const PerRay<samples> weights = (1 - passes) * fg::cumprod<1>(passes, {.exclusive = true});
  return {1 + fg::sum<1>(fg::unsqueeze<2>(weights) * (fg::sigmoid(colour) - 1)), weights};
}

/// Depths with the density that the `weights` give the strata, by inverting its distribution function at `quantiles`.
inline PerRay<fine_samples> resample(const PerRay<coarse_samples>& weights, const PerRay<fine_samples>& quantiles) {
  const auto shares = fg::normalize(fg::stop_gradient(weights) + 1e-3F, {.p = 1});
  const auto before = fg::cumsum(shares, {.exclusive = true});
  const auto index = fg::searchsorted(before, quantiles, {.right = true}) - 1;
  const auto within = (quantiles - fg::gather_along<1>(before, index)) / fg::gather_along<1>(shares, index);
  return nearest + ((fg::cast<float>(index) + fg::minimum(within, 1)) * stratum);
}

struct Model {
  BOOST_HANA_DEFINE_STRUCT(Model, (Field, coarse), (Field, fine));

  /// The colours by both fields. A `jitter` in [0, 1) places each sample in its stratum.
  [[nodiscard]] std::pair<PerRay<3>, PerRay<3>> operator()(const Rays& rays,
                                                           const PerRay<coarse_samples + fine_samples>& jitter) const {
    const auto [first, second] = fg::split<1, coarse_samples>(jitter);
    const PerRay<coarse_samples> depths = nearest + ((fg::iota<coarse_samples, float>() + first) * stratum);
    const auto rough = render<coarse_samples>(coarse, rays, depths);
    const auto more = resample(rough.weights, (fg::iota<fine_samples, float>() + second) / fine_samples);
    return {rough.colour,
            render<coarse_samples + fine_samples>(fine, rays, fg::sort(fg::concat<1>(depths, more))).colour};
  }

  [[nodiscard]] fg::Tensor<Shape<>> loss(const Rays& rays, const PerRay<3>& wanted,
                                         const fg::Generator& generator) const {
    const auto [rough, sharp] =
        (*this)(rays, fg::random_uniform<Shape<fg::dyn, coarse_samples + fine_samples>>(generator));
    return fg::mse(rough, wanted) + fg::mse(sharp, wanted);
  }
};

}  // namespace nerf
