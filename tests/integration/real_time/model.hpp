// The models of the generated headers. The tests build them again, to compare with.
#pragma once

#include <fusegrad/language.hpp>

namespace real_time {

namespace fg = fusegrad;
namespace nn = fg::nn;

struct Models {
  BOOST_HANA_DEFINE_STRUCT(Models, (nn::LSTM<1, 8>, memory), (nn::Linear<8, 1>, out), (nn::Linear<16, 24>, hidden),
                           (nn::Linear<24, 3>, classes));

  [[nodiscard]] fg::Tensor<fg::Shape<fg::dyn, 3>> logits(const fg::Tensor<fg::Shape<fg::dyn, 16>>& x) const {
    return classes(fg::tanh(hidden(x)));
  }

  [[nodiscard]] auto learn(const fg::Tensor<fg::Shape<fg::dyn, 16>>& x,
                           const fg::Tensor<fg::Shape<fg::dyn>, int>& label) const {
    return fg::minimize(fg::cross_entropy(logits(x), label), *this, fg::SGD{.lr = 0.1, .momentum = 0.5});
  }
};

}  // namespace real_time
