// Trains the network of model.cpp on Fashion-MNIST. Neither the DSL nor the compiler is part of this program.
#include <fashion_kernels.hpp>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/fit.hpp>
#include <fusegrad/train/weights.hpp>
#include <iomanip>
#include <iostream>

#include "data.hpp"
#include "options.hpp"

int main(int argc, char** argv) try {
  const Options options = parse_options(argc, argv);
  const fg::Device device = fg::Device::best();
  std::cout << "device: " << device.name() << " (target " << name_of(device.target().kind) << ")\n" << std::flush;
  const fg::Dataset train = fashion::load(device, options.data + "/train");
  const fg::Dataset test = fashion::load(device, options.data + "/t10k");

  const FashionKernels model(device);
  const auto checkpoint =
      fg::checkpoint_file(options.checkpoint, {.resume = options.resume, .only_on_interrupt = true});
  const fg::History history = fg::fit(
      model.train, train, {.epochs = options.epochs, .batch = 128, .checkpoint = checkpoint, .interruptible = true});
  if (history.ending == fg::Ending::interrupted) {
    std::cout << "run it again with --resume to go on\n";
    return 130;
  }
  if (!options.weights.empty()) fg::save_weights(options.weights, model.weights());
  if (!options.plot.empty()) fg::write_svg(options.plot, history, {.title = "Fashion-MNIST"});

  const double accuracy = fg::evaluate(model.evaluate, test).means[1];
  std::cout << "test accuracy: " << std::fixed << std::setprecision(1) << 100 * accuracy << "%\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
