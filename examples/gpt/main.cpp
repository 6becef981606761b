// Trains the transformer of model.hpp on a text file, and lets it write.
#include <common/text.hpp>
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iterator>
#include <stdexcept>

#include "model.hpp"

namespace {

using gpt::context;

std::vector<std::uint8_t> read_bytes(const std::string& path) {
  const std::string bytes = example::read_file(path);
  constexpr int least = 16 * context;
  if (bytes.size() < least) throw std::runtime_error(path + " has fewer than " + std::to_string(least) + " bytes");
  return {bytes.begin(), bytes.end()};
}

/// Passages that overlap by half, and for each the same one byte further on.
fg::Dataset passages_of(const fg::Device& device, std::span<const std::uint8_t> text) {
  const auto from = [&](std::size_t shift) {
    std::vector<std::uint8_t> rows;
    for (std::size_t start = 0; start + context < text.size(); start += context / 2) {
      std::ranges::copy(text.subspan(start + shift, context), std::back_inserter(rows));
    }
    return fg::HostArray::of(rows, {std::ssize(rows) / context, context});
  };
  return fg::Dataset(device).add("text", from(0)).add("next", from(1));
}

/// A draw from the softmax of the last position: the largest logit after Gumbel noise.
auto draw(const gpt::Logits& logits, double temperature) {
  const auto noise = fg::random_uniform<fg::Shape<fg::dyn, 1, 256>>(fg::Generator());
  return fg::argmax<2>((fg::slice<1, context - 1>(logits) / temperature) - fg::log(-fg::log(noise)));
}

}  // namespace

int main(int argc, char** argv) try {
  std::string path;
  std::string prompt;
  std::int64_t blocks = 3;
  std::int64_t length = 500;
  double temperature = 0.7;
  example::Training training{.epochs = 4, .batch = 32, .lr = 3e-3, .checkpoint = "gpt.checkpoint.safetensors"};
  example::parse_command_line(argc, argv, "Trains a byte-level transformer on a text file, and samples from it.",
                              training.options_after({{"FILE", &path, "The text to learn"},
                                                      {"--blocks", &blocks, "The depth of the transformer"},
                                                      {"--prompt", &prompt, "How the sample begins"},
                                                      {"--length", &length, "Bytes to sample"},
                                                      {"--temperature", &temperature, "Lower is more cautious"}}));
  const std::vector<std::uint8_t> file = read_bytes(path);
  const fg::Device device = example::open_device();
  const auto [train, held_out] = passages_of(device, file).split(0.05, {.shuffle = false});

  const gpt::Transformer net{.blocks = std::vector<gpt::Block>(static_cast<std::size_t>(blocks))};
  fg::initialize(net, fg::init::normal(0, 0.02), fg::init::weights);
  const fg::Input<"text", fg::Shape<fg::dyn, context>, int> text;
  const fg::Input<"next", fg::Shape<fg::dyn, context>, int> next;
  const gpt::Logits logits = net(text);
  const auto loss = fg::cross_entropy<fg::LossReduction::mean, -1>(logits, next);
  const std::int64_t steps = training.steps(train);
  const auto schedule = fg::schedule::warm_up(1 + (steps / 20), fg::schedule::cosine(steps));
  const auto step = fg::minimize(loss, net, fg::AdamW{.lr = training.lr}, {.clip_norm = 1, .schedule = schedule});
  if (!training.fit(fg::compile(device, training.compile_options(), step), train,
                    {.validation = fg::Validation{fg::compile(device, loss), held_out}})) {
    return example::interrupted;
  }

  const auto sample = fg::compile(device, draw(logits, temperature));
  std::vector<int> written(file.end() - context, file.end());  // so that there is always a whole context
  for (const unsigned char byte : prompt) written.push_back(byte);
  std::cout << '\n' << prompt;
  for (std::int64_t i = 0; i < length; ++i) {
    written.push_back(std::get<0>(sample(text.bind(std::span(written).last(context)))).item());
    std::cout << example::printable(std::string(1, static_cast<char>(written.back()))) << std::flush;
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
