#include <support/backends.hpp>

using fg::Triangle;

namespace {

template <int... sizes>
using Doubles = fg::State<Shape<sizes...>, double>;

}  // namespace

TEST_CASE("solve pivots, and a singular matrix spoils only its own result") {
  const fg::Input<"a", Shape<fg::dyn, 2, 2>> a;
  const Given<2> b{1, 2};
  const float none = not_a_number;
  // A zero and a tiny number where the first pivot would be; two singular matrices; a NaN.
  expect({{fg::solve(a, b), {2, 1, 1, 1, none, none, none, none, none, none}},
          {fg::solve(a, b, Triangle::lower), {none, none, 1e20, -1e20, 1, 0, none, none, none, none}},
          {fg::solve(a, b, Triangle::upper), {none, none, -1e20, 2, 0, 0.5, none, none, none, none}}},
         {a.bind({0, 1, 1, 0, 1e-20F, 1, 1, 1, 1, 2, 2, 4, 0, 1, 0, 1, 1, 0, 0, none})});
}

TEST_CASE("cholesky gives the lower factor, or NaN for a matrix that is not positive definite") {
  const Given<3, 3> a{4, 2, -2, 2, 10, 5, -2, 5, 21};
  // Indefinite, singular, negative at once, and one whose mean with its transpose will do.
  const Given<4, 2, 2> others{1, 2, 2, 1, 1, 1, 1, 1, -1, 0, 0, 1, 4, 0, 4, 2};
  Reals want(12, not_a_number);
  want.insert(want.end(), {2, 0, 1, 1});
  // The gradient of the log-determinant is the inverse.
  const auto diagonal = fg::sum<1>(fg::cholesky(a) * fg::one_hot<3>(fg::iota<3>()));
  expect({{fg::cholesky(a), {2, 0, 0, 1, 3, 0, -1, 2, 4}},
          {fg::cholesky(others), want},
          {576 * grad_of_sum(2 * fg::log(diagonal), a), {185, -52, 30, -52, 80, -24, 30, -24, 36}}});
}

TEST_CASE("larger systems leave a residual of rounding size, with leading axes that broadcast") {
  const Doubles<3, 1, 7, 7> a(fg::init::normal(0, 1));
  const Doubles<1, 5, 7, 2> b(fg::init::normal(0, 1));
  const auto x = fg::solve(a, b);
  static_assert(std::same_as<fg::ShapeOf<decltype(x)>, Shape<3, 5, 7, 2>>);
  const Doubles<4, 1, 1> one{1, 2, 4, 8};
  const Doubles<4, 0, 0> none;
  expect({{fg::max(fg::abs(fg::matmul(a, x) - b)) / fg::max(fg::abs(x)), {0}, {0, 1e-14}},
          {fg::solve(one, fg::full<Shape<1>, double>(2)), {2, 1, 0.5, 0.25}},
          {fg::sum(fg::solve(none, fg::cholesky(none))), {0}}});
}

TEST_CASE("the derivatives of solve and cholesky agree with finite differences, in both modes and to the third") {
  const Doubles<2, 3, 3> a{0.1, 2, -1, 3, 0.5, 1, -1, 1, 4, 2, -1, 0.3, 1, 1, 2, -3, 0.2, 1};
  const Doubles<1, 3, 2> b{1, -2, 0.5, 3, -1, 2};
  const Doubles<2, 3, 3> direction(fg::init::uniform(-1, 1));
  const auto at = [](const fg::Expression auto& y) { return support::Step({}, fg::graph_of(y))().front(); };
  // The derivative of `y` along the direction, from four points.
  const auto measured = [&](const fg::AnyTensor<double>& y) {
    constexpr double h = 1e-4;
    const Reals centre = values_of(a);
    const Reals way = values_of(direction);
    double derivative = 0;
    for (const auto& [offset, weight] : {std::pair(-2, 1), std::pair(-1, -8), std::pair(1, 8), std::pair(2, -1)}) {
      Reals moved = centre;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += offset * h * way[i];
      a.set(moved);
      derivative += weight * at(y).front() / (12 * h);
    }
    a.set(centre);
    return Reals{derivative};
  };

  const auto sides = b + fg::slice<2, 0, 2>(a);
  const auto lopsided = fg::matmul(a, fg::transpose(a)) + (0.1 * a);
  for (const fg::AnyTensor<double>& result :
       std::vector<fg::AnyTensor<double>>{fg::solve(a, sides), fg::solve(a + 1.5, sides, Triangle::lower),
                                          fg::solve(a + 1.5, sides, Triangle::upper), fg::cholesky(lopsided)}) {
    fg::Tensor<Shape<>, double> y = fg::sum(fg::sin(result + 1));
    for (int order = 1; order <= 3; ++order) {
      const Reals want = measured(y);
      const fg::Tensor<Shape<>, double> reverse = fg::sum(fg::grad(y, a) * direction);
      const fg::Tensor<Shape<>, double> forward = fg::jvp(y, a, direction);
      expect_close({at(reverse).front(), at(forward).front()}, {want[0], want[0]}, {1e-7, 1e-9});
      y = order == 1 ? forward : reverse;
    }
  }
}

TEST_CASE("the gradients of solve are the same on the device") {
  const Given<2, 2> a{1, 2, 3, 4};
  const Given<2> b{5, 11};
  const auto x = fg::solve(a, b);
  expect({{x, {1, 2}}, {grad_of_sum(x, b), {-0.5, 0.5}}, {grad_of_sum(x, a), {0.5, 1, -0.5, -1}}});
}

TEST_CASE("solve and cholesky refuse what is not small and square") {
  const auto any = [](const fg::Expression auto& x) { return fg::AnyTensor<>(x); };
  const Given<2, 3> wide;
  const Given<3, 3> square;
  expect_error(fg::ErrorCode::shape_mismatch, {"cholesky", "[2, 3]"}, [&] { fg::cholesky(any(wide)); });
  expect_error(fg::ErrorCode::shape_mismatch, {"solve", "[2, 3]", "[3, 3]"}, [&] { fg::solve(square, any(wide)); });
  expect_error(fg::ErrorCode::shape_mismatch, {"solve", "[]"}, [&] { fg::solve(square, any(fg::sum(wide))); });
  expect_error(fg::ErrorCode::unsupported, {"more than 128"}, [&] { fg::cholesky(fg::full<Shape<129, 129>>(1)); });
}
