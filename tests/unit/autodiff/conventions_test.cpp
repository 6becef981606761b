#include <fusegrad/autodiff/reverse.hpp>
#include <support/backends.hpp>

TEST_CASE("a gradient through broadcasting has its operand's shape") {
  const Given<3, 1> a{1, 2, 3};
  const Given<2> b{10, 20};
  const Given<> c{5};
  const auto y = a * b + c;
  static_assert(std::same_as<fg::ShapeOf<decltype(grad_of_sum(y, a))>, Shape<3, 1>>);
  expect({{y, {15, 25, 25, 45, 35, 65}},
          {grad_of_sum(y, a), {30, 30, 30}},
          {grad_of_sum(y, b), {6, 6}},
          {grad_of_sum(y, c), {6}}});
}

TEST_CASE("ties share the gradient, and kinks have their conventional derivatives" * doctest::test_suite("optimized")) {
  const Given<2, 3> tied{5, 2, 5, 1, 1, 1};
  const Given<3> x{-1, 0, 1};
  const Given<5> wide{-1, 0, 0.5, 1, 2};
  expect({{grad_of_sum(fg::max<1>(tied), tied), {0.5, 0, 0.5, 1.0 / 3, 1.0 / 3, 1.0 / 3}},
          {grad_of_sum(fg::min(tied), tied), {0, 0, 0, 1.0 / 3, 1.0 / 3, 1.0 / 3}},
          {grad_of_sum(fg::maximum(x, x), x), {1, 1, 1}},
          {grad_of_sum(fg::relu(x), x), {0, 0, 1}},
          {grad_of_sum(fg::abs(x), x), {-1, 0, 1}},
          {grad_of_sum(fg::clamp(wide, 0, 1), wide), {0, 1, 1, 1, 0}}});
}

TEST_CASE("where selects in both directions") {
  const fg::State<Shape<2>, bool> condition{true, false};
  const Given<2> a{1, not_a_number};
  const Given<2> b{inf, 2};
  const Given<3> x{4, -1, 0};
  const auto chosen = fg::where(condition, a, b);
  const auto safe = fg::where(x > 0, fg::sqrt(fg::where(x > 0, x, 1)), 0);
  expect({{chosen, {1, 2}},
          {grad_of_sum(chosen, a), {1, 0}},
          {grad_of_sum(chosen, b), {0, 1}},
          {safe, {2, 0, 0}},
          {grad_of_sum(safe, x), {0.25, 0, 0}},
          {grad_of_sum(fg::where(x > 0, fg::sqrt(x), 0), x), {0.25, not_a_number, not_a_number}}});
}

TEST_CASE("products and powers differentiate at zero") {
  const Given<3, 3> rows{2, 3, 4, 2, 0, 4, 0, 0, 4};
  const auto derivatives = grad_of_sum(fg::prod<1>(rows), rows);
  const Given<2> x{-3, 0};
  const Given<2> base{0, 2};
  const Given<2> exponent{2, 3};
  const auto power = fg::pow(base, exponent);
  expect({{derivatives, {12, 8, 6, 0, 8, 0, 0, 0, 0}},
          {grad_of_sum(derivatives, rows), {7, 6, 5, 4, 6, 2, 4, 4, 0}},
          {fg::pow(x, 3), {-27, 0}},
          {grad_of_sum(fg::pow(x, 2), x), {-6, 0}},
          {grad_of_sum(fg::pow(x, 1), x), {1, 1}},
          {grad_of_sum(fg::pow(x, 0), x), {0, 0}},
          {grad_of_sum(power, base), {0, 12}},
          {grad_of_sum(power, exponent), {0, 5.545177}}});
}

TEST_CASE("a product has the right derivatives of every order at zeros, along the batch too") {
  using Any = fg::AnyTensor<float>;
  const auto order = [](int count, const Any& y, const Any& x, bool forward) {
    Any derivative = y;
    while (count-- > 0) derivative = forward ? Any(fg::jvp(derivative, x, 1)) : Any(fg::sum(fg::grad(derivative, x)));
    return derivative;
  };
  const Given<3> zeros;
  const Given<5> some{0, 2, 0, 0, 0};
  const Given<3> extremes{1e-30F, 1e-30F, 1e30F};
  const Given<2> endless{inf, 2};
  const fg::Input<"rows", Shape<fg::dyn>> rows;
  expect(
      {{fg::select<0, 2>(fg::select<0, 1>(fg::select<0, 0>(fg::jacobian(fg::hessian(fg::prod(zeros), zeros), zeros)))),
        {1}},
       {order(3, fg::prod(zeros), zeros, true), {6}},
       {order(4, fg::prod(some), some, false), {48}},
       {fg::slice<0, 0, 2>(fg::grad(fg::prod(extremes), extremes)), {1, 1}},
       {fg::grad(fg::prod(endless), endless), {2, static_cast<double>(inf)}},
       {fg::grad(fg::prod(rows + fg::cast<float>(fg::iota<fg::dyn>())), rows), {2, 0, 0}},
       {order(3, fg::prod(rows), rows, false), {6}},
       {order(3, fg::prod(rows), rows, true), {6}}},
      {rows.bind({0, 0, 0})});
}

TEST_CASE("lengths have the right higher derivatives where an entry is 0") {
  const Given<> x{0};
  fg::Tensor<Shape<>> length = fg::norm(fg::stack(x, fg::full<Shape<>>(1)), {.p = 4});
  for (int order = 0; order < 4; ++order) length = fg::jvp(length, x, 1);
  expect({{length, {6}}, {fg::hessian(fg::hypot(x, 0), x), {0}}});
}

TEST_CASE("a gradient is taken in the very node that was named") {
  const Given<2> a{1, 3};
  const Given<2> other{1, 1};
  const auto h = a * 2;
  const auto g = a * 2;
  expect({{grad_of_sum(h * g, h), {2, 6}},
          {grad_of_sum(h * g, a), {8, 24}},
          {grad_of_sum(h * fg::stop_gradient(g), a), {4, 12}},
          {grad_of_sum(fg::cast<float>(fg::cast<int>(a)) * a, a), {1, 3}},
          {grad_of_sum(h, other), {0, 0}}});
}

TEST_CASE("a store holds every gradient that the loss reaches, and no other") {
  const fg::Input<"a", Shape<2>> a;
  const fg::Input<"b", Shape<2>> b;
  const auto square = a * a;
  const fg::GradientStore store = fg::backward(fg::sum(square * fg::stop_gradient(b)));
  CHECK_FALSE(store.read(fg::gradient_id(b)));
  CHECK(fg::gradient_id(square) == fg::gradient_id(square));
  CHECK(fg::gradient_id(square) != fg::gradient_id(a * a));
  // NOLINTBEGIN(bugprone-unchecked-optional-access): an empty one throws, and fails the test
  expect({{store.read(fg::gradient_id(a)).value(), {6, 16}}, {store.read(fg::gradient_id(square)).value(), {3, 4}}},
         {a.bind({1, 2}), b.bind({3, 4})});
  // NOLINTEND(bugprone-unchecked-optional-access)
}

TEST_CASE("rules run only on paths to a variable, and what they return is checked") {
  const Given<2> a{1, 2};
  const Given<2> b{3, 4};
  const auto wrong = [&](const fg::ir::Chain&) { return std::vector{fg::sum(b).value()}; };
  const auto loss = fg::sum(a * fg::Tensor<Shape<2>>(fg::ir::custom({"mine", wrong}, b.value(), {b.value()})));
  CHECK_NOTHROW(fg::grad(loss, a));
  expect_error(fg::ErrorCode::shape_mismatch, {"mine", "float32[]", "float32[2]"}, [&] { fg::grad(loss, b); });
  expect_error(fg::ErrorCode::not_differentiable, {"int32[2]"},
               [&] { fg::autodiff::gradients(loss.value(), std::vector{fg::iota<2>().value()}); });
}

TEST_CASE("shared nodes are not expanded") {
  const Given<> x{1};
  fg::Tensor<Shape<>> y = x;
  for (int i = 0; i < 40; ++i) y = 0.5 * (y + y);
  expect({{y, {1}, exact}, {fg::grad(y, x), {1}, exact}});
}

TEST_CASE("twenty thousand residual steps overflow no stack") {
  const fg::State<Shape<>, double> x{1};
  fg::Tensor<Shape<>, double> y = x;
  for (int i = 0; i < 20'000; ++i) y = y + fg::relu(y) * 1e-4;
  const std::vector<Reals> got = support::Step({}, fg::graph_of(y, fg::grad(y, x)))();
  expect_close(got[0], {std::pow(1.0001, 20'000)});
  expect_close(got[1], {std::pow(1.0001, 20'000)});
}
