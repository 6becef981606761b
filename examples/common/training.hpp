// The options and the run of a training that Ctrl-C can break off.
#pragma once

#include <cstdint>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/fit.hpp>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "command_line.hpp"

namespace fg = fusegrad;

namespace example {

/// The exit status of a program that Ctrl-C has ended.
inline constexpr int interrupted = 130;

/// The best device, which it names on standard output.
inline fg::Device open_device() {
  fg::Device device = fg::Device::best();
  std::cout << "device: " << device.name() << " (target " << name_of(device.target().kind) << ")\n" << std::flush;
  return device;
}

struct Training {
  std::int64_t epochs;
  std::int64_t batch;
  double lr;
  std::string checkpoint;
  bool resume = false;
  bool bf16 = false;

  /// These options, after the example's own.
  std::vector<Option> options_after(std::vector<Option> own) {
    own.insert(own.end(), {{"--epochs", &epochs, "Passes over the training data"},
                           {"--batch", &batch, "Rows in a step"},
                           {"--lr", &lr, "The highest learning rate"},
                           {"--checkpoint", &checkpoint, "Where Ctrl-C saves the run"},
                           {"--resume", &resume, "Go on from the checkpoint"},
                           {"--bf16", &bf16, "Multiply in bf16, where the device can"}});
    return own;
  }

  [[nodiscard]] fg::CompileOptions compile_options() const {
    return {.precision = bf16 ? fg::Precision::bf16 : fg::Precision::fp32};
  }

  [[nodiscard]] std::int64_t steps(const fg::Dataset& data) const {
    return epochs * ((data.rows() + batch - 1) / batch);
  }

  /// Whether it ran to its end. If not, it has saved a checkpoint.
  [[nodiscard]] bool fit(const fg::Executable& step, const fg::Dataset& data, fg::FitOptions options = {}) const {
    options.epochs = epochs;
    options.batch = batch;
    options.checkpoint = fg::checkpoint_file(checkpoint, {.resume = resume, .only_on_interrupt = true});
    options.interruptible = true;
    if (fg::fit(step, data, options).ending != fg::Ending::interrupted) return true;
    std::cout << "run it again with --resume to go on\n";
    return false;
  }
};

}  // namespace example
