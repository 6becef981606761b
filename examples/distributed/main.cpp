// Trains the network of the fashion_mnist example on several ranks. launch.sh starts them on this machine.
#include <common/command_line.hpp>
#include <distributed_kernels.hpp>
#include <fashion_mnist/data.hpp>
#include <fusegrad/mpi.hpp>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/fit.hpp>
#include <iomanip>
#include <iostream>

int main(int argc, char** argv) try {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string checkpoint;
  fg::FitOptions options{.epochs = 10, .batch = 128};
  example::parse_command_line(argc, argv, "Trains a 784-256-128-10 network on Fashion-MNIST, on several ranks.",
                              {{"--data", &data, "The folder with the four IDX files, plain or gzipped"},
                               {"--epochs", &options.epochs, "Passes over the training data"},
                               {"--batch", &options.batch, "Rows in a step, of all ranks together"},
                               {"--checkpoint", &checkpoint, "A file to save the run in, and to go on from"}});
  if (!checkpoint.empty()) options.checkpoint = fg::checkpoint_file(checkpoint, {.every_seconds = 5});

  const fg::Device device = fg::mpi::device();
  if (fg::mpi::rank() == 0) std::cout << "device: " << device.name() << ", ranks: " << fg::mpi::size() << '\n';
  const fg::Dataset train = fashion::load(device, data + "/train");
  const fg::Dataset test = fashion::load(device, data + "/t10k");

  const DistributedKernels model(device);
  fg::fit(model.train, train, options);
  if (fg::mpi::rank() != 0) return 0;

  const double accuracy = fg::evaluate(model.evaluate, test).means[1];
  std::cout << "test accuracy: " << std::fixed << std::setprecision(1) << 100 * accuracy << "%\n";
} catch (const std::exception& error) {
  std::cerr << std::string("error: ") + error.what() + '\n';  // in one piece, since other ranks may write too
  return 1;
}
