#include <iostream>
#include <sample_kernels.hpp>

int main() try {
  std::cout << std::get<0>(SampleKernels(fusegrad::Device::best()).scale({.x = {7.0F}})).item() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
