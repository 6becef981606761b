// Goes on training from the weights in its folder, if there are any. It prints 40 at first, and then 21.
#include <fusegrad/train/weights.hpp>
#include <iostream>
#include <line.hpp>

int main() try {
  const Line model(fusegrad::Device::best());
  model.state("weight").set({4});
  model.state("bias").set({0});
  if (std::filesystem::exists("line.safetensors")) fusegrad::load_weights("line.safetensors", model.weights());
  std::cout.precision(3);
  std::cout << std::get<0>(model.predict({.x = {10}})).item() << '\n' << std::flush;
  for (int i = 0; i < 200; ++i) model.train({.x = {0, 1, 2}, .y = {1, 3, 5}});
  fusegrad::save_weights("line.safetensors", model.weights());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
