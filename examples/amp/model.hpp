// A recurrent model of an audio effect, and its loss. Signals are [clips, samples].
#pragma once

#include <fusegrad/language.hpp>

namespace amp {

namespace fg = fusegrad;
namespace nn = fg::nn;

inline constexpr int clip = 1280;
/// The network starts each clip from silence, so the loss leaves out its first samples.
inline constexpr int warm_up = 256;
inline constexpr int width = 16;

struct Model {
  BOOST_HANA_DEFINE_STRUCT(Model, (nn::GRU<1, width>, memory), (nn::Linear<width, 1>, out));

  [[nodiscard]] auto listen(const fg::Expression auto& dry, const nn::RecurrentStart<>& start = {}) const {
    constexpr float gain = 8;  // signals are quiet beside a gate's range
    return memory(gain * fg::unsqueeze<2>(dry), start);
  }

  auto operator()(const fg::Expression auto& dry) const { return fg::squeeze<2>(out(listen(dry).output)); }
};

using Scored = fg::Tensor<fg::Shape<fg::dyn, clip - warm_up>>;

/// The error's energy over the signal's.
auto error_to_signal(const fg::Expression auto& made, const fg::Expression auto& wanted) {
  return fg::sum(fg::square(made - wanted)) / (fg::sum(fg::square(wanted)) + 1e-6F);
}

/// The spectral convergence and the mean distance of the logarithms, at one resolution.
template <int frame>
fg::Tensor<fg::Shape<>> spectral_distance(const Scored& made, const Scored& wanted) {
  const auto magnitudes = [](const Scored& x) {
    const auto [re, im] = fg::stft<frame>(x, fg::hann_window<frame>());
    return fg::sqrt(fg::square(re) + fg::square(im) + 1e-4F);
  };
  const auto a = magnitudes(made);
  const auto b = magnitudes(wanted);
  return fg::sqrt(error_to_signal(a, b)) + fg::mae(fg::log(a), fg::log(b));
}

/// Magnitudes say nothing of the phase, so the waveform counts too.
fg::Tensor<fg::Shape<>> loss(const fg::Expression auto& made, const fg::Expression auto& wanted) {
  const Scored a = fg::slice<1, warm_up>(made);
  const Scored b = fg::slice<1, warm_up>(wanted);
  const auto spectral = spectral_distance<64>(a, b) + spectral_distance<256>(a, b) + spectral_distance<512>(a, b);
  return error_to_signal(a, b) + (0.02F * spectral);
}

}  // namespace amp
