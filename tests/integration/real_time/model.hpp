// The models of the generated headers. The tests build them again, to compare with.
#pragma once

#include <fusegrad/language.hpp>

namespace real_time {

namespace fg = fusegrad;
namespace ir = fg::ir;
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

/// Every elementary function that the random graphs do not draw, on operands within (-1, 1).
inline ir::Graph every_function(const fg::Tensor<fg::Shape<16>>& x) {
  const auto positive = x + 2;
  const auto [re, im] = fg::rfft(x);
  return fg::graph_of(fg::concat<0>(
      fg::expm1(x), fg::exp2(x), fg::log(positive), fg::log2(positive), fg::log1p(x), fg::sqrt(positive),
      fg::rsqrt(positive), fg::sin(x * 50), fg::cos(x * 50), fg::tan(x), fg::asin(x), fg::acos(x), fg::atan(x),
      fg::atan2(x, x * x - 0.5F), fg::sinh(x), fg::cosh(x), fg::asinh(x), fg::acosh(positive), fg::atanh(x),
      fg::hypot(x, positive), fg::erf(x), fg::floor(x * 4), fg::ceil(x * 4), fg::round(x * 4), fg::sign(x),
      fg::pow(positive, x), fg::fmod(x * 8, 3), fg::relu6(x * 8), fg::gelu(x), fg::gelu(x, fg::GeluForm::tanh),
      fg::softplus(x), fg::softsign(x), fg::unsqueeze<0>(fg::log_cosh(x * 2, -x)), re, im,
      fg::cast<float>(fg::cast<fg::Float16>(x * 1e-4F)), fg::cast<float>(fg::cast<std::uint8_t>(x * 400)),
      fg::random_normal<fg::Shape<16>>(fg::Generator(3))));
}

}  // namespace real_time
