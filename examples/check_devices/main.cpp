// check_devices [CHECK...]
// Runs typical steps on every device and on the host, and prints how far they part, fit to paste into a bug report.
// The check `speed` times other steps. It exits with 1 if any results differ by more than rounding.
#include <algorithm>
#include <fusegrad/fusegrad.hpp>
#include <iostream>
#include <set>

#include "speed.hpp"

namespace fg = fusegrad;

namespace {

/// Random data that the compiler cannot fold.
template <fg::Real T, int... sizes>
fg::AnyTensor<T> noise() {
  return fg::AnyTensor<T>(fg::State<fg::Shape<sizes...>, T>(fg::init::normal(0, 1)));
}

template <fg::Real T>
fg::ir::Graph training(const fg::AnyTensor<T>& result, const fg::Model auto& model) {
  return fg::graph_of(result, fg::minimize(fg::mean(fg::square(result)), model, fg::SGD{.lr = 0.1, .momentum = 0.9}));
}

// The sizes are odd on purpose: most faults are at the edges of tiles.

fg::ir::Graph functions() {
  const auto x = noise<float, 37, 131>();
  return fg::graph_of(fg::gelu(x) + fg::tanh(x) * fg::sin(x), fg::log_softmax<1>(x), fg::var<0>(x), fg::cumsum<1>(x),
                      fg::median<1>(x), fg::random_uniform<fg::Shape<1001>>(fg::Generator(1)));
}

template <fg::Real T>
fg::ir::Graph dense() {
  const fg::nn::Sequential<fg::nn::Linear<131, 67, T>, fg::nn::Tanh, fg::nn::Linear<67, 10, T>> net;
  return training<T>(net(noise<T, 97, 131>()), net);
}

fg::ir::Graph convolution() {
  const fg::nn::Sequential<fg::nn::Conv2d<3, 5, 3>, fg::nn::BatchNorm<5>, fg::nn::SiLU, fg::nn::MaxPool2d<2>> net;
  return training<float>(net(noise<float, 7, 3, 13, 11>()), net);
}

fg::ir::Graph attention() {
  const fg::nn::Sequential<fg::nn::Embedding<11, 24>, fg::nn::LayerNorm<24>, fg::nn::MultiheadAttention<24, 3>> net;
  const fg::State<fg::Shape<5, 19>, int> tokens(fg::init::uniform(0, 11));
  return training<float>(net(tokens), net);
}

struct Check {
  std::string name;
  fg::ir::Graph graph;
};

/// Returns whether all is well, with the device's own kernels and with the portable ones.
bool report(const fg::Device& device, const std::vector<Check>& checks) {
  const fg::Target best = device.target();
  std::cout << "\n== " << device.name() << '\n'
            << device.driver() << '\n'
            << "family " << name_of(best.family) << ", " << best.compute_units << " compute units, "
            << device.memory().total / (1 << 20) << " MiB\n\n";
  bool good = true;
  for (const fg::TargetKind target : std::set{best.kind, fg::TargetKind::gpu}) {
    for (const auto& [name, graph] : checks) {
      std::cout << name << " (" << name_of(target) << " kernels): " << std::flush;  // shown if the driver crashes
      if (name == "double" && !device.supports_double()) {
        std::cout << "not on this device\n";
        continue;
      }
      const auto found = fg::compare_backends(graph, {}, {.compile = {.target = target}, .devices = {device}}).front();
      if (found.suspect) {
        std::cout << '\n' << found << '\n';
      } else {
        std::cout << static_cast<const fg::Divergence&>(found) << '\n';
      }
      good = good && !found.suspect;
    }
  }
  return good;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<Check> checks{{"functions", functions()},
                            {"dense", dense<float>()},
                            {"double", dense<double>()},
                            {"convolution", convolution()},
                            {"attention", attention()}};
  std::set<std::string> chosen(argv + 1, argv + argc);
  const bool times = argc == 1 || chosen.erase("speed") == 1;
  if (argc > 1) {
    std::erase_if(checks, [&](const Check& check) { return !chosen.contains(check.name); });
    if (checks.size() != chosen.size()) {
      std::cerr << "usage: check_devices [functions] [dense] [double] [convolution] [attention] [speed]\n";
      return 2;
    }
  }
  const std::vector<fg::Device> devices = fg::Device::all();
  if (devices.empty()) fg::Device::best();  // which throws, and says what to install

  std::cout << "Each device against float64 on the host\n";
  const auto bad = std::ranges::count_if(devices, [&](const fg::Device& device) {
    const bool good = report(device, checks);
    if (times) report_speed(device);
    return !good;
  });
  std::cout << (bad == 0 ? "\nall devices agree with the host\n" : "\nSUSPECT devices: " + std::to_string(bad) + '\n');
  return bad == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
