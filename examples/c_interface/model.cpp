// A small network from one number to another, for main.c and predict.py.
#include <fusegrad/kernels.hpp>

namespace fg = fusegrad;
namespace nn = fg::nn;

void define_kernels(fg::Kernels& kernels) {
  const fg::Input<"x", fg::Shape<fg::dyn, 1>> x;
  const fg::Input<"y", fg::Shape<fg::dyn, 1>> y;
  const nn::Sequential<nn::Linear<1, 32>, nn::Tanh, nn::Linear<32, 32>, nn::Tanh, nn::Linear<32, 1>> net;
  kernels.add_model(net);
  kernels.add("train", fg::minimize(fg::mse(net(x), y), net, fg::Adam{.lr = 0.01}));
  kernels.add("predict", net(x));
}
