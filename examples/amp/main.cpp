// Learns an audio effect from a recording of its input and one of its output.
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>

#include "model.hpp"
#include "play.hpp"
#include "sound.hpp"

namespace {

using fg::Shape;

constexpr std::size_t hop = (amp::clip - amp::warm_up) / 2;

/// Overlapping clips, one after the other.
std::vector<float> clips_of(std::span<const float> samples) {
  std::vector<float> clips;
  for (std::size_t start = 0; start + amp::clip <= samples.size(); start += hop)
    std::ranges::copy(samples.subspan(start, amp::clip), std::back_inserter(clips));
  return clips;
}

void require_pair(const amp::Sound& dry, const amp::Sound& wet) {
  const auto describe = [](const amp::Sound& x) {
    return std::to_string(x.samples.size()) + " samples at " + std::to_string(x.rate) + " Hz";
  };
  if (dry.rate != wet.rate || dry.samples.size() != wet.samples.size())
    throw std::runtime_error("the two recordings must line up, and have " + describe(dry) + " and " + describe(wet));
  if (dry.samples.size() < std::size_t{2} * amp::clip)
    throw std::runtime_error("the recordings are too short to learn from: " + describe(dry));
}

}  // namespace

int main(int argc, char** argv) try {
  std::string dry_file;
  std::string wet_file;
  std::string output = "amp.wav";
  double seconds = 30;
  example::Training training{.epochs = 30, .batch = 16, .lr = 1e-2, .checkpoint = "amp.safetensors"};
  example::parse_command_line(argc, argv, "Learns a distortion effect.",
                              training.options_after({{"--dry", &dry_file, "A WAV file of the effect's input"},
                                                      {"--wet", &wet_file, "A WAV file of its output"},
                                                      {"--seconds", &seconds, "Without files, so much is made up"},
                                                      {"--output", &output, "The WAV file to write"}}));
  if (dry_file.empty() != wet_file.empty()) throw std::runtime_error("give both --dry and --wet, or neither");
  const amp::Sound dry = dry_file.empty() ? amp::pluck_notes(seconds) : amp::read_sound(dry_file);
  const amp::Sound wet = wet_file.empty() ? amp::distort(dry) : amp::read_sound(wet_file);
  require_pair(dry, wet);
  for (std::error_code absent; const std::string& file : {dry_file, wet_file}) {
    if (std::filesystem::equivalent(file, output, absent)) throw std::runtime_error("--output would replace " + file);
  }
  const fg::Device device = example::open_device();

  const std::size_t held_out = dry.samples.size() / 10;
  const auto early = [&](const amp::Sound& x) {
    return clips_of(std::span(x.samples).first(x.samples.size() - held_out));
  };
  const fg::Input<"dry", Shape<fg::dyn, amp::clip>> x;
  const fg::Input<"wet", Shape<fg::dyn, amp::clip>> y;
  fg::Dataset data(device);
  data.add("dry", early(dry), {amp::clip}).add("wet", early(wet), {amp::clip});
  const amp::Model model;
  const auto step = fg::compile(device, training.compile_options(),
                                fg::minimize(amp::loss(model(x), y), model, fg::Adam{.lr = training.lr},
                                             {.clip_norm = 1, .schedule = fg::schedule::cosine(training.steps(data))}));
  if (!training.fit(step, data)) return example::interrupted;

  using Whole = Shape<1, fg::dyn_dim<"samples">>;
  const fg::Input<"made", Whole> made;
  const fg::Input<"wet", Whole> heard;
  const amp::Played played = amp::play(fg::weights_of(model), std::span(dry.samples).last(held_out));
  const auto [error] = fg::compile(device, amp::error_to_signal(made, heard))(
      made.bind(played.samples), heard.bind(std::span(wet.samples).last(held_out)));
  amp::write_wav(output, {dry.rate, played.samples});
  const double speed = static_cast<double>(held_out) / dry.rate / played.seconds;
  std::cout << output << " is the model's sound for the last tenth, which is held out\n"
            << "plain C++ played it on one core, a sample at a time, " << std::fixed << std::setprecision(0) << speed
            << " times as fast as real time at " << dry.rate << " Hz\n"
            << "error-to-signal ratio: " << std::setprecision(2) << 100 * error.item() << "%\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
