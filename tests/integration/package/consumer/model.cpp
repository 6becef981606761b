#include <fusegrad/kernels.hpp>

namespace fg = fusegrad;

void define_kernels(fg::Kernels& kernels) {
  const fg::Input<"x", fg::Shape<fg::dyn, 1>> x;
  const fg::Input<"y", fg::Shape<fg::dyn, 1>> y;
  const fg::nn::Linear<1, 1> line;
  kernels.add_model(line);
  kernels.add("train", fg::minimize(fg::mse(line(x), y), line, fg::SGD{.lr = RATE}));
  kernels.add("predict", line(x));
}
