// Activations and losses at extreme operands, and what each mean divides by.
#include <numbers>
#include <support/backends.hpp>

using fg::ErrorCode;
using enum fg::LossReduction;

TEST_CASE("activations and their gradients saturate without a NaN") {
  const Given<4> x{-1e30F, -200, 200, 1e30F};
  const Given<3> kinks{0, 6, not_a_number};
  std::vector<support::Expected> cases{{fg::elu(x), {-1, -1, 200, 1e30}},
                                       {grad_of_sum(fg::elu(x), x), {0, 0, 1, 1}},
                                       {fg::log_sigmoid(x), {-1e30, -200, 0, 0}},
                                       {fg::log_cosh<none>(x, x * 0), {1e30, 199.30685, 199.30685, 1e30}},
                                       {fg::log_cosh(Given<>{1e-4F}, Given<>{0}), {5e-9}, {1e-5, 0}},
                                       {grad_of_sum(fg::leaky_relu(kinks), kinks), {0.01, 1, 0.01}},
                                       {fg::relu6(kinks), {0, 6, not_a_number}},
                                       {fg::step(kinks), {0, 1, not_a_number}}};
  for (const fg::Tensor<Shape<4>>& y :
       std::vector<fg::Tensor<Shape<4>>>{fg::softplus(x), fg::silu(x), fg::mish(x), fg::hard_swish(x), fg::gelu(x),
                                         fg::gelu(x, fg::GeluForm::tanh), fg::gelu(x, fg::GeluForm::sigmoid)}) {
    cases.insert(cases.end(), {{y, {0, 0, 200, 1e30}}, {grad_of_sum(y, x), {0, 0, 1, 1}}});
  }
  expect(cases);
}

TEST_CASE("losses of probabilities are finite at 0 and 1") {
  const Given<6> logits{100, -100, 0, 0, 100, -100};
  const auto each = fg::binary_cross_entropy_with_logits<none>(logits, Given<6>{0, 1, 0, 1, 1, 0});
  const Given<3> p{0, 0, 1};
  const auto floored = fg::binary_cross_entropy<none>(p, Given<3>{1, 0, 1});
  const auto logarithms = fg::log(Given<2, 2>{0.25, 0.75, 0.5, 0.5});
  const Given<2, 2> target{0, 1, 0.2F, 0.8F};
  expect({{each, {100, 100, std::numbers::ln2, std::numbers::ln2, 0, 0}},
          {grad_of_sum(each, logits), {1, -1, 0.5, -0.5, 0, 0}},
          {floored, {100, 0, 0}},
          {grad_of_sum(floored, p), {-1e12, 0, 0}},
          {fg::categorical_cross_entropy(p, Given<3>{0.5, 0, 0.5}), {50}},
          {fg::cross_entropy(Given<2>{0, -inf}, Given<2>{1, 0}), {0}},
          {fg::kl_divergence<none>(logarithms, target), {0, 0.2876821, -0.1832581, 0.3760029}},
          {fg::kl_divergence<sum>(logarithms, target), {0.4804268}},
          {fg::kl_divergence(logarithms, target), {0.1201067}}});
}

TEST_CASE("the mean of cross entropy divides by the weights of the labels that are kept") {
  const Given<3, 3> x{1, 2, 3, 1, 0, -1, 0.5, 0.5, 2};
  const fg::State<Shape<3>, int> labels{2, -100, 0};
  const fg::State<Shape<3>, int> ignored{-100, -100, -100};
  const Given<3> weights{1, 2, 3};
  const fg::ClassLossOptions both{.class_weights = weights, .label_smoothing = 0.1};
  expect({{fg::cross_entropy(x, labels), {1.138294}},
          {fg::cross_entropy(x, labels, {.class_weights = weights}), {0.7729498}},
          {fg::cross_entropy(x, labels, {.label_smoothing = 0.1}), {1.163294}},
          {fg::cross_entropy(x, labels, both), {0.8053175}},
          {fg::cross_entropy<none>(x, labels, both), {1.315391, 0, 1.905879}},
          {fg::cross_entropy<sum>(x, labels, both), {3.221270}},
          {fg::grad(fg::cross_entropy(x, labels, both), x),
           {0.05693883, 0.1607615, -0.2177003, 0, 0, 0, -0.1909061, 0.02576055, 0.1651456}},
          {fg::cross_entropy(x, ignored, both), {not_a_number}},
          {fg::cross_entropy<sum>(x, ignored, both), {0}},
          {fg::grad(fg::cross_entropy(x, ignored, both), x), Reals(9, 0), exact},
          {fg::grad(fg::cross_entropy(x - inf, ignored), x), Reals(9, 0), exact}});
}

TEST_CASE("accuracy counts the first best class, also beyond those that its labels can name") {
  const fg::State<Shape<2>, int> best{44, 300};
  expect({{fg::accuracy(Given<3, 2>{1, 2, 5, 5, 4, 3}, fg::State<Shape<3>, int>{1, 0, 1}), {2.0 / 3}},
          {fg::accuracy(fg::one_hot<400>(best), fg::State<Shape<2>, std::uint8_t>{44, 44}), {0.5}}});
}

TEST_CASE("a loss names the operand or the option that is wrong") {
  const Given<2, 3> x;
  const auto labels = fg::iota<2>();
  const fg::AnyTensor<float> column = Given<3, 1>();
  expect_error(ErrorCode::target_mismatch, {"mse", "[3, 1]", "[3]"}, [&] { fg::mse(column, Given<3>()); });
  expect_error(ErrorCode::shape_mismatch, {"nll: class_weights", "[3]", "[2]"},
               [&] { fg::nll(x, labels, {.class_weights = labels}); });
  expect_error(ErrorCode::shape_mismatch, {"sample_weights", "[3, 1]"},
               [&] { fg::nll(x, labels, {.sample_weights = column}); });
  expect_error(ErrorCode::invalid_option, {"label_smoothing", "1.5"},
               [&] { fg::cross_entropy(x, labels, {.label_smoothing = 1.5}); });
  expect_error(ErrorCode::invalid_option, {"huber: delta", "0"}, [&] { fg::huber(x, x, {.delta = 0}); });
}
