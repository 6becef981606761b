// The model. This file runs while the project builds, and becomes the class FashionKernels that main.cpp uses.
#include <fusegrad/kernels.hpp>

namespace fg = fusegrad;

struct Classifier {
  fg::nn::Linear<784, 256> first;
  fg::nn::Linear<256, 128> second;
  fg::nn::Linear<128, 10> out;

  auto operator()(const fg::Expression auto& x) const { return out(fg::relu(second(fg::relu(first(x))))); }
};
BOOST_HANA_ADAPT_STRUCT(Classifier, first, second, out);

void define_kernels(fg::Kernels& kernels) {
  const fg::Input<"image", fg::Shape<fg::dyn, 784>> image;  // from 0 to 255
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const Classifier net;

  const auto logits = net(image * (1.0F / 255));
  const auto loss = fg::cross_entropy(logits, label);
  auto step = fg::minimize(loss, net, fg::Adam{.lr = 2e-3});
  step.assign(step.learning_rate(), step.learning_rate() * 0.9995F);  // a tenth after ten epochs

  kernels.options.max_batch = 4096;
  kernels.add_model(net);
  kernels.add("train", step);
  kernels.add("evaluate", loss, fg::accuracy(logits, label));
  kernels.add("predict", fg::argmax<1>(logits));
}
