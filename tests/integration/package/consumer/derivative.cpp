// Prints 6.
#include <fusegrad/fusegrad.hpp>
#include <iostream>

namespace fg = fusegrad;

int main() try {
  const fg::Input<"x", fg::Shape<>> x;
  const auto [derivative] = fg::compile(fg::Device::best(), fg::grad(x * x, x))(x.bind({3}));
  std::cout << derivative.item() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
