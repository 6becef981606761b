#include <support/backends.hpp>

using fg::LossReduction;

TEST_CASE("activations stay finite at extreme scores") {
  const Given<2> far{-200, 200};
  const Given<3> small{0.1F, 0.7F, 0.3F};
  expect({{fg::softmax(Given<3>{1000, 1001, 1002}), {0.09003057, 0.2447285, 0.6652410}},
          {fg::log_softmax(Given<2>{0, -200}), {0, -200}},
          {fg::softmax(small * Given<>{1e12F}), {0, 1, 0}},
          {fg::softmax(small * 1e12), {0, 1, 0}},
          {fg::softmax(Given<1>{7}), {1}},
          {fg::softmax(Given<2>{-inf, -inf}), {not_a_number, not_a_number}},
          {fg::sigmoid(far), {0, 1}},
          {grad_of_sum(fg::sigmoid(far), far), {0, 0}},
          {fg::tanh(far), {-1, 1}},
          {grad_of_sum(fg::tanh(far), far), {0, 0}}});
}

TEST_CASE("losses reduce as they are told") {
  const fg::Input<"logits", Shape<fg::dyn, 3>> logits;
  const fg::Input<"labels", Shape<fg::dyn>, std::uint8_t> labels;
  const Given<2, 2> x{1, 2, 3, 4};
  const Given<2, 2> zeros;
  expect({{fg::cross_entropy<LossReduction::none>(logits, labels), {0.4076060, 1.3132617}},
          {fg::cross_entropy<LossReduction::sum>(logits, labels), {1.7208677}},
          {fg::cross_entropy(logits, labels), {0.8604338}},
          {fg::grad(fg::cross_entropy(logits, labels), logits),
           {0.04501529, 0.1223642, -0.1673795, -0.3655293, 0.3655293, 0}},
          {fg::mse<LossReduction::none>(x, zeros), {1, 4, 9, 16}},
          {fg::mse(x, zeros), {7.5}},
          {fg::grad(fg::mse(x, zeros), x), {0.5, 1, 1.5, 2}}},
         {logits.bind({1, 2, 3, 1000, 1001, -inf}), labels.bind({2, 0})});
}

TEST_CASE("the Hessian of cross entropy") {
  const Given<3> logits{1, 2, 3};
  const auto [first, second, third] =
      fg::split<0, 1, 2>(fg::grad(fg::cross_entropy(logits, fg::full<Shape<>, int>(0)), logits));
  expect({{grad_of_sum(first, logits), {0.08192507, -0.02203304, -0.05989202}},
          {grad_of_sum(second, logits), {-0.02203304, 0.1848364, -0.1628034}},
          {grad_of_sum(third, logits), {-0.05989202, -0.1628034, 0.2226954}}});
}

TEST_CASE("a label out of range fails the step, and leaves the weights as they were") {
  const fg::Parameter<Shape<2, 3>> logits(fg::init::constant(0));
  const fg::Input<"labels", Shape<2>, int> labels;
  const support::Step step(support::each_backend(),
                           fg::graph_of(fg::minimize(fg::cross_entropy(logits, labels), logits, fg::Adam{.lr = 0.1})));
  expect_close(step({labels.bind({0, 2})})[0], {std::log(3.0)});
  const Reals before = values_of(logits);
  expect_error(fg::ErrorCode::out_of_range, {"cross_entropy: label 3", "[0, 3)"}, [&] { step({labels.bind({0, 3})}); });
  expect_error(fg::ErrorCode::out_of_range, {"label -1", "[0, 3)"}, [&] { step({labels.bind({-1, 0})}); });
  CHECK(values_of(logits) == before);
  expect_close(step({labels.bind({0, 2})})[0], {std::log(1 + (2 * std::exp(-0.2)))});
}
