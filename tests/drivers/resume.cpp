// Runs the README's example. Then it trains that model with a break, through a checkpoint whose path is not ASCII, and
// compares the result with that of a run without one.
#include <fusegrad/train/checkpoint.hpp>
#include <iostream>
#include <random>
#include <readme.hpp>

namespace {

/// Each image is noise with a bright pixel at its label.
fg::Dataset make_data(const fg::Device& device) {
  constexpr std::size_t rows = 512;
  std::mt19937 random(1);  // NOLINT(cert-*): repeatable on purpose
  std::vector<float> images(rows * 784);
  std::ranges::generate(images, [&] { return std::uniform_real_distribution<float>(0, 0.1F)(random); });
  std::vector<int> labels(rows);
  for (std::size_t row = 0; row < rows; ++row) {
    labels[row] = static_cast<int>(row % 10);
    images[(row * 784) + (row % 10)] = 4;
  }
  fg::Dataset data(device);
  data.add("image", images, {784}).add("label", labels);
  return data;
}

/// A new model. Returns its last weights.
std::vector<float> trained(const fg::Device& device, const fg::Dataset& data, const fg::FitOptions& options) {
  const fg::Input<"image", fg::Shape<fg::dyn, 784>> image;
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const Classifier net;
  fg::reseed(net, options.epochs == 4 && options.checkpoint ? 2 : 1);  // a run that does not resume then differs
  fg::fit(fg::compile(device, fg::minimize(fg::cross_entropy(net(image), label), net, fg::Adam{})), data, options);
  return net.out.weight.to_vector();
}

}  // namespace

int main() try {
  const fg::Device device = fg::Device::best();
  const fg::Dataset data = make_data(device);
  train(device, data);

  const std::filesystem::path folder(u8"Läufe 学習");
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  const std::filesystem::path file = folder / u8"точка.safetensors";
  trained(device, data, {.epochs = 2, .checkpoint = fg::checkpoint_file(file)});
  const bool is_same = trained(device, data, {.epochs = 4, .checkpoint = fg::checkpoint_file(file)}) ==
                       trained(device, data, {.epochs = 4});
  std::cout << device.name() << ": the resumed run " << (is_same ? "equals" : "DIFFERS from") << " the unbroken one\n";
  return is_same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
