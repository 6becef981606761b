// One row through 17-64-64-6 with tanh, and that network's Jacobian.
#include <fusegrad/kernels.hpp>

namespace fg = fusegrad;
namespace nn = fg::nn;

void define_kernels(fg::Kernels& kernels) {
  const nn::Sequential<nn::Linear<17, 64>, nn::Tanh, nn::Linear<64, 64>, nn::Tanh, nn::Linear<64, 6>> model;
  const fg::Input<"x", fg::Shape<1, 17>> x;
  kernels.add_model(model);
  kernels.add("act", model(x));
  kernels.add("jacobian", fg::batch_jacobian(model(x), x));
}
