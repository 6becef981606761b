#include "options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Trains a 784-256-128-10 network on Fashion-MNIST. FUSEGRAD_DEVICE picks the device.", "fashion_mnist");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", options.data, "The folder with the four IDX files, plain or gzipped");
  app.add_option("--epochs", options.epochs, "Passes over the training data")->check(CLI::Range(0, 1000000));
  app.add_option("--checkpoint", options.checkpoint, "Where Ctrl-C saves the run");
  app.add_flag("--resume", options.resume, "Go on from the checkpoint");
  app.add_option("--weights", options.weights, "A safetensors file for the trained weights, which PyTorch can load");
  app.add_option("--plot", options.plot, "An SVG file for the curve of the loss");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));  // NOLINT(concurrency-mt-unsafe): no other thread has started
  }
  return options;
}
