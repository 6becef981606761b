#include "speed.hpp"

#include <algorithm>
#include <cmath>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>
#include <iostream>

namespace fg = fusegrad;
namespace nn = fg::nn;

namespace {

/// On the devices that fusegrad is tuned for, these steps stay within half of this multiple of their rooflines.
constexpr double slow = 8;

/// `rows` is the batch for a CPU.
template <fg::Model Net, int... sizes>
fg::Explanation explain_training(const fg::Device& device, std::int64_t rows) {
  const fg::Input<"x", fg::Shape<fg::dyn, sizes...>> x;
  const Net net;
  const bool is_gpu = device.target().barriers_in_branches;
  std::vector<float> data(static_cast<std::size_t>((rows * ... * sizes) * (is_gpu ? 16 : 1)));
  std::ranges::generate(data, [i = 0.0F]() mutable { return std::sin(++i); });
  const fg::Array<float> input(device, data);
  return fg::compile(device, fg::minimize(fg::mean(fg::square(net(x))), net, fg::Adam{})).explain({x.bind(input)});
}

void print(std::string_view name, const fg::Explanation& step) {
  double time = 0;
  double roofline = 0;
  for (const fg::KernelExplanation& kernel : step.kernels) {
    time += kernel.microseconds;
    roofline += kernel.roofline_microseconds;
  }
  const fg::KernelExplanation worst = std::ranges::max(
      step.kernels, {}, [](const fg::KernelExplanation& x) { return x.microseconds - x.roofline_microseconds; });
  std::cout << name << ", batch " << step.batch << ": " << time << " us, " << time / roofline << " times its roofline"
            << (time > slow * roofline ? ", SLOW" : "") << "\n  most is lost in " << worst.name << ": "
            << worst.microseconds << " us, roofline " << worst.roofline_microseconds << '\n'
            << std::flush;
}

}  // namespace

void report_speed(const fg::Device& device) {
  using Wide = nn::Sequential<nn::Linear<1024, 1024>, nn::GELU, nn::Linear<1024, 1024>>;
  using Narrow = nn::Sequential<nn::Linear<32, 64>, nn::ReLU, nn::Linear<64, 64>, nn::ReLU, nn::Linear<64, 4>>;
  using Images = nn::Sequential<nn::Conv2d<32, 64, 3>, nn::BatchNorm<64>, nn::ReLU>;
  using Tokens = nn::Sequential<nn::LayerNorm<256>, nn::MultiheadAttention<256, 4>>;
  const fg::Explanation wide = explain_training<Wide, 1024>(device, 256);
  std::cout << std::fixed << std::setprecision(1) << "\na launch takes " << wide.rates.launch_microseconds << " us; "
            << wide.rates.bytes_per_second / 1e9 << " GB/s; " << 2 * wide.rates.multiply_adds_per_second / 1e9
            << " GFLOP/s\n";
  print("wide layers", wide);
  print("narrow layers", explain_training<Narrow, 32>(device, 8192));
  print("convolution", explain_training<Images, 32, 34, 34>(device, 8));
  print("attention", explain_training<Tokens, 256, 256>(device, 2));
  std::cout << std::defaultfloat << std::setprecision(6);
}
