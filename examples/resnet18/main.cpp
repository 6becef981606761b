// Classifies a picture with the published weights of ResNet-18.
#include <algorithm>
#include <cmath>
#include <common/text.hpp>
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>
#include <numeric>
#include <stdexcept>

#include "model.hpp"
#include "preprocess.hpp"

int main(int argc, char** argv) try {
  std::string folder;
  std::string path;
  std::string names;
  std::int64_t top = 5;
  example::parse_command_line(argc, argv, "Classifies a picture with ResNet-18.",
                              {{"FOLDER", &folder, "Holds model.safetensors and config.json of timm/resnet18.a1_in1k"},
                               {"FILE", &path, "The picture"},
                               {"--names", &names, "A UTF-8 text file with the name of a class on each line"},
                               {"--top", &top, "How many of the likeliest classes to show"}});
  resnet::Config config = resnet::read_config(folder);
  if (!names.empty()) config.names = example::read_lines(names);
  if ((!names.empty() || !config.names.empty()) && std::ssize(config.names) != config.classes) {
    throw std::runtime_error((names.empty() ? "config.json" : names) + " has " + std::to_string(config.names.size()) +
                             " names, and the network " + std::to_string(config.classes) + " classes");
  }
  const std::vector<float> pixels = resnet::preprocess(example::read_picture(path), config);

  const fg::Device device = example::open_device();
  const fg::Input<"picture", resnet::Pictures> picture;
  const auto classify = fg::compile(device, fg::softmax(fg::evaluating(resnet::load(folder, config))(picture)));
  const std::vector<float> chances = std::get<0>(classify(picture.bind(pixels))).to_vector();
  if (std::isnan(chances.front())) throw std::runtime_error("the weights give logits that are not finite");

  std::vector<std::size_t> order(chances.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return chances[i]; });
  order.resize(static_cast<std::size_t>(std::min(top, std::ssize(order))));
  for (const std::size_t i : order) {
    std::cout << std::fixed << std::setprecision(1) << std::setw(5) << 100 * chances[i] << "% class " << i
              << (config.names.empty() ? "" : ": " + example::printable(config.names[i])) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
