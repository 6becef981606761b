#include "sound.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <sndfile.hh>
#include <span>
#include <stdexcept>

namespace amp {

Sound read_sound(const std::string& path) {
  const auto refuse = [&](const std::string& why) { return std::runtime_error("read \"" + path + "\": " + why); };
  SndfileHandle file(path);
  if (file.error() != 0) throw refuse(file.strError());
  Sound sound{file.samplerate()};
  std::vector<float> frame(static_cast<std::size_t>(file.channels()));
  while (file.readf(frame.data(), 1) == 1) {
    sound.samples.push_back(std::reduce(frame.begin(), frame.end()) / static_cast<float>(frame.size()));
    if (!std::isfinite(sound.samples.back())) throw refuse("a sample is not finite");
  }
  if (file.error() != 0) throw refuse(file.strError());
  return sound;
}

void write_wav(const std::string& path, const Sound& sound) {
  SndfileHandle file(path, SFM_WRITE, static_cast<int>(SF_FORMAT_WAV) | SF_FORMAT_FLOAT, 1, sound.rate);
  if (file.error() != 0 || file.write(sound.samples.data(), std::ssize(sound.samples)) != std::ssize(sound.samples))
    throw std::runtime_error("write \"" + path + "\": " + file.strError());
}

Sound pluck_notes(double seconds) {
  constexpr int rate = 16'000;
  constexpr std::size_t note = rate / 4;
  std::mt19937 random(1);  // NOLINT(*-msc*): the same notes in every run
  const auto uniform = [&] { return static_cast<double>(random()) / 0x1p32; };
  Sound sound{rate, std::vector<float>(static_cast<std::size_t>(seconds * rate))};
  for (std::size_t start = 0; start < sound.samples.size(); start += note) {
    const double pitch = 82.4 * std::exp2(std::floor(30 * uniform()) / 12);
    const double strength = 0.03 + (0.25 * uniform());
    for (std::size_t i = 0; i < 4 * note && start + i < sound.samples.size(); ++i) {
      const double t = static_cast<double>(i) / rate;
      for (int k = 1; k <= 8; ++k)
        sound.samples[start + i] += static_cast<float>(strength / k * std::exp(-(5.0 + k) * t) *
                                                       std::sin(2 * std::numbers::pi * k * pitch * t));
    }
  }
  return sound;
}

Sound distort(Sound sound) {
  float bass = 0;
  float tone = 0;
  for (float& x : sound.samples) {
    bass += 0.1F * (x - bass);
    tone += 0.4F * (std::tanh((20 * (x - bass)) + 0.3F) - std::tanh(0.3F) - tone);
    x = 0.5F * tone;
  }
  return sound;
}

}  // namespace amp
