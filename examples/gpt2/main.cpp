// Continues a text with the published weights of GPT-2.
#include <algorithm>
#include <cmath>
#include <common/text.hpp>
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <numeric>
#include <random>
#include <stdexcept>

#include "model.hpp"
#include "tokenizer.hpp"

namespace {

struct Sampling {
  std::int64_t top = 40;
  double temperature = 0.8;
  std::int64_t seed = 1;
};

/// One of the likeliest tokens.
int draw(const std::vector<float>& logits, const Sampling& sampling, std::mt19937_64& random) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw std::runtime_error("the weights give logits that are not finite");
  }
  std::vector<int> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto logit_of = [&](int token) { return logits[static_cast<std::size_t>(token)]; };
  const auto last = tokens.begin() + std::min(sampling.top, std::ssize(tokens));
  std::ranges::partial_sort(tokens, last, std::greater(), logit_of);
  std::vector<double> chances;
  std::transform(tokens.begin(), last, std::back_inserter(chances),
                 [&](int token) { return std::exp((logit_of(token) - logit_of(tokens[0])) / sampling.temperature); });
  return tokens[std::discrete_distribution<std::size_t>(chances.begin(), chances.end())(random)];
}

}  // namespace

int main(int argc, char** argv) try {
  std::string folder;
  std::string prompt = "The best way to learn a language is";
  std::int64_t length = 40;
  Sampling sampling;
  example::parse_command_line(
      argc, argv, "Continues a text with GPT-2.",
      {{"FOLDER", &folder, "Holds model.safetensors, config.json, vocab.json and merges.txt of openai-community/gpt2"},
       {"--prompt", &prompt, "The text to continue"},
       {"--length", &length, "The most tokens to add"},
       {"--top", &sampling.top, "Draws among so many of the likeliest tokens; 1 always takes the best"},
       {"--temperature", &sampling.temperature, "Lower is more cautious"},
       {"--seed", &sampling.seed, "For the draws"}});
  const gpt2::Tokenizer tokenizer(folder);
  std::vector<int> unread = prompt.empty() ? std::vector{tokenizer.end_of_text()} : tokenizer.encode(prompt);
  if (length > gpt2::context - std::ssize(unread)) {
    throw std::runtime_error("the prompt has " + std::to_string(unread.size()) + " tokens and --length is " +
                             std::to_string(length) + ", but GPT-2 reads at most " + std::to_string(gpt2::context));
  }
  // Rounded up, so that most runs find their kernels in the driver's cache.
  const auto room = static_cast<int>((std::ssize(unread) + length + 127) / 128 * 128);

  const fg::Device device = example::open_device();
  const fg::Input<"tokens", fg::Shape<fg::dyn>, int> tokens;
  const auto [logits, updates] = gpt2::Transformer::load(folder).read_on(tokens, room);
  const auto read = fg::compile(device, {.batch = 1}, logits, updates);

  std::mt19937_64 random(static_cast<std::uint64_t>(sampling.seed));
  std::cout << example::printable(prompt) << std::flush;
  for (std::int64_t i = 0; i < length; ++i) {
    unread = {draw(std::get<0>(read(tokens.bind(unread))).to_vector(), sampling, random)};
    if (unread[0] == tokenizer.end_of_text()) break;
    std::cout << example::printable(tokenizer.decode(unread[0])) << std::flush;
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
