#include <support/backends.hpp>

TEST_CASE("a vote takes the least of the most frequent, and refuses a gradient") {
  const Given<2, 2> a{9, 0, 0, 1};
  const std::vector<fg::Tensor<Shape<2, 2>>> outputs{a, Given<2, 2>{0, 1, 0, 2}, Given<2, 2>{0, 1, 9, 3}};
  const fg::Ensemble members(outputs);
  expect({{members.majority_vote(), {0, 1, 0, 1}},
          {members.majority_class(), {0, 1, 0, 1}},
          {fg::Ensemble(fg::argmax<1>(a), fg::argmin<1>(a), fg::argmax<1>(a)).majority_vote(), {0, 1}},
          {grad_of_sum(members.geometric_mean(), a), {0, 0, 0, std::cbrt(6.0) / 3}}});
  expect_error(fg::ErrorCode::not_differentiable, {"majority vote"}, [&] { grad_of_sum(members.majority_vote(), a); });
  expect_error(fg::ErrorCode::not_differentiable, {"majority vote"}, [&] { grad_of_sum(members.majority_class(), a); });
  expect_error(fg::ErrorCode::shape_mismatch, {"3 members, not 2"}, [&] { static_cast<void>(members.joined<2>()); });
}

TEST_CASE("stacking passes gradients through its model to the members") {
  const Given<2, 1> a{1, 2};
  const Given<2, 1> b{3, 4};
  const fg::nn::Stacking<2, fg::nn::Linear<2, 1>> stacking;
  stacking.meta.weight.set({10, 100});
  stacking.meta.bias.set({0});
  const auto y = stacking(fg::Ensemble(a, b));
  CHECK(fg::parameters(stacking).size() == 2);
  expect({{y, {310, 420}}, {grad_of_sum(y, b), {100, 100}}, {grad_of_sum(y, stacking.meta.weight), {3, 7}}});
}

TEST_CASE("blending learns convex weights from held-out rows, and leaves the members alone") {
  const fg::Input<"x", Shape<fg::dyn>> x;
  const fg::Input<"y", Shape<fg::dyn>> y;
  const fg::Parameter<Shape<>> low{1};
  const fg::Parameter<Shape<>> high{5};
  const fg::nn::Blending<2> blending;
  const auto loss = fg::mse(blending(fg::Ensemble(x * low, x * high)), y);
  const support::Step step(support::each_backend(), fg::graph_of(fg::minimize(loss, blending, fg::SGD{.lr = 0.1}),
                                                                 blending.weights(), fg::grad(loss, low)));
  std::vector<Reals> last;
  for (int i = 0; i < 60; ++i) last = step({x.bind({1, 2}), y.bind({2, 4})});
  expect_close(last[1], {0.75, 0.25});
  expect_close(step({x.bind({1}), y.bind({9})})[2], {0}, exact);
}
