// The smallest whole program. It needs no build system:
//   g++ -std=c++20 -Iinclude examples/xor/main.cpp -lOpenCL
#include <fusegrad/fusegrad.hpp>
#include <iostream>

namespace fg = fusegrad;

int main() try {
  const fg::Input<"x", fg::Shape<4, 2>> x;
  const fg::Input<"y", fg::Shape<4, 1>> y;
  const fg::nn::Sequential<fg::nn::Linear<2, 8>, fg::nn::Tanh, fg::nn::Linear<8, 1>> net;
  const auto guess = net(x);
  const auto step = fg::compile(fg::Device::best(), fg::minimize(fg::mse(guess, y), net, fg::Adam{.lr = 0.05}), guess);

  const std::vector<float> pairs{0, 0, 0, 1, 1, 0, 1, 1};
  const std::vector<float> answers{0, 1, 1, 0};
  for (int i = 0; i < 300; ++i) step(x.bind(pairs), y.bind(answers));

  const auto [loss, guesses] = step(x.bind(pairs), y.bind(answers));
  for (int i = 0; const float value : guesses.to_vector()) {
    std::cout << i / 2 << " xor " << i % 2 << " = " << (value > 0.5F) << '\n';
    ++i;
  }
  std::cout << "loss: " << loss.item() << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
