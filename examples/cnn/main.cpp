// A convolutional network with batch norm and dropout, on Fashion-MNIST.
#include <common/training.hpp>
#include <filesystem>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/idx.hpp>
#include <iomanip>
#include <numeric>

namespace {

namespace nn = fg::nn;

/// Halves the height and the width. The norm's shift stands in for a bias.
template <int inputs, int outputs>
using Stage = nn::Sequential<nn::Conv2d<inputs, outputs, 3, fg::ConvOptions{.padding = 1, .bias = false}>,
                             nn::BatchNorm<outputs>, nn::ReLU, nn::MaxPool2d<2>>;

struct Classifier {
  Stage<1, 16> first;
  Stage<16, 32> second;
  nn::Linear<32 * 7 * 7, 128> hidden;
  nn::Dropout dropout{0.25};
  nn::Linear<128, 10> out;

  using Images = fg::Tensor<fg::Shape<fg::dyn, 1, 28, 28>>;
  auto operator()(const Images& x) const { return out(dropout(fg::relu(hidden(fg::flatten(second(first(x / 255))))))); }
};

fg::Dataset load(const fg::Device& device, const std::string& prefix, std::int64_t most_rows) {
  const auto read = [](const std::string& path) {
    return fg::read_idx(std::filesystem::exists(path) ? path : path + ".gz");
  };
  fg::Dataset all(device);
  all.add("image", read(prefix + "-images-idx3-ubyte")).add("label", read(prefix + "-labels-idx1-ubyte"));
  std::vector<std::int64_t> rows(static_cast<std::size_t>(std::min(most_rows, all.rows())));
  std::iota(rows.begin(), rows.end(), 0);
  return all.subset(rows);
}

}  // namespace

BOOST_HANA_ADAPT_STRUCT(Classifier, first, second, hidden, dropout, out);

int main(int argc, char** argv) try {
  std::string folder = "/usr/share/datasets/fashion-mnist";
  std::int64_t rows = 60000;
  example::Training training{.epochs = 6, .batch = 128, .lr = 3e-3, .checkpoint = "cnn.checkpoint.safetensors"};
  example::parse_command_line(
      argc, argv, "Trains a convolutional network on Fashion-MNIST.",
      training.options_after({{"--data", &folder, "The folder with the four IDX files, plain or gzipped"},
                              {"--rows", &rows, "At most so many images to train on, and to test on"}}));
  const fg::Device device = example::open_device();
  const fg::Dataset train = load(device, folder + "/train", rows);
  const fg::Dataset test = load(device, folder + "/t10k", rows);

  const fg::Input<"image", fg::Shape<fg::dyn, 1, 28, 28>> image;  // from 0 to 255
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const Classifier net;
  const auto step = fg::compile(device, training.compile_options(),
                                fg::minimize(fg::cross_entropy(net(image), label), net, fg::AdamW{.lr = training.lr},
                                             {.schedule = fg::schedule::cosine(training.steps(train))}));
  std::cout << fg::summary(net);
  if (!training.fit(step, train)) return example::interrupted;

  const auto score = fg::compile(device, fg::accuracy(fg::evaluating(net)(image), label));
  const double accuracy = fg::evaluate(score, test).means[0];
  std::cout << "test accuracy: " << std::fixed << std::setprecision(1) << 100 * accuracy << "%\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
