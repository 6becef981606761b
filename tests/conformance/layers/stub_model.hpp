// One model, for the stub and for the test that compares the stub with the host.
#pragma once

#include <fusegrad/language.hpp>

namespace stub_model {

namespace fg = fusegrad;
namespace nn = fg::nn;

struct Steps {
  Steps() {
    fg::initialize(net.at<0>().weight, fg::init::kaiming_normal());
    fg::initialize(net.at<1>().bias, fg::init::function([](const fg::init::Site& at) { return at.uniform; }));
    fg::reseed(net, 5);
  }

  [[nodiscard]] fg::ir::Graph train() const {
    return fg::graph_of(fg::minimize(fg::mse(net(x), x), net, fg::SGD{.lr = 0.1}));
  }
  [[nodiscard]] fg::ir::Graph predict() const { return fg::graph_of(fg::evaluating(net)(x)); }
  /// One loop in a kernel, and one of launches.
  [[nodiscard]] fg::ir::Graph simulate() const {
    const auto swung = fg::scan(x, count, [](const auto& y) { return fg::sin(y) + y * 0.5F; });
    const auto centred = fg::scan(swung, count, [](const auto& y) { return fg::tanh(y - fg::mean(y)); });
    return fg::graph_of(fg::grad(fg::sum(centred * x), x));
  }

  fg::Input<"count", fg::Shape<>, int> count;
  fg::Input<"x", fg::Shape<fg::dyn, 2, 4>> x;
  nn::Sequential<nn::Conv1d<2, 2, 3, fg::ConvOptions{.padding = 1}>, nn::BatchNorm<2>, nn::Dropout> net;
};

}  // namespace stub_model
