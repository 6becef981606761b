// Prints 6, by way of the device. Header-only, it builds in a quarter of the time that derivative.cpp takes.
#include <fusegrad/runtime/array.hpp>
#include <iostream>

int main() try {
  std::cout << fusegrad::Array<int>(fusegrad::Device::best(), {6}).item() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
