#pragma once

#include <string>
#include <vector>

namespace amp {

struct Sound {
  int rate = 0;  ///< Samples in a second.
  std::vector<float> samples{};
};

/// A WAV file, or any other that libsndfile reads. Several channels are mixed to one.
Sound read_sound(const std::string& path);
void write_wav(const std::string& path, const Sound& sound);

/// Plucked strings, at random pitches and strengths.
Sound pluck_notes(double seconds);
/// A distortion pedal: a high-pass filter, an uneven clipper, and a low-pass filter.
Sound distort(Sound sound);

}  // namespace amp
