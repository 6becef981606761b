// Every rule against central differences in float64, to second order, and every device against the interpreter.
#include <functional>
#include <support/backends.hpp>

namespace {

template <fg::Real T>
using Matrix = fg::Tensor<Shape<2, 3>, T>;

template <fg::Real T>
std::vector<std::pair<std::string, fg::AnyTensor<T>>> functions_of(const Matrix<T>& x) {
  const auto cube = fg::reshape<Shape<2, 3, 1>>(x) * fg::reshape<Shape<2, 1, 3>>(x);
  const fg::Tensor<Shape<3>, T> row = fg::sum<0>(x);
  return {{"arithmetic", (x * x - x) / (2 + -x)},
          {"exp and log", fg::exp(x) + fg::log(x) + fg::expm1(x) * fg::log1p(x)},
          {"roots and powers", fg::sqrt(x) + fg::pow(x, fg::flip<1>(x))},
          {"waves", fg::sin(x) * fg::cos(x) + fg::tanh(x) + fg::sigmoid(x)},
          {"kinks", fg::abs(x - 1) + fg::relu(x - 1) + fg::maximum(x, fg::flip<0>(x)) + fg::minimum(x, 1)},
          {"where", fg::where(x > 1, x * x, -x)},
          {"transpose", fg::transpose<2, 0, 1>(cube)},
          {"slice and concat", fg::concat<1>(fg::slice<1, 1, 2>(x), x, fg::slice<1, 2>(x))},
          {"scattered axes", fg::mean<0, 2>(cube)},
          {"prod", fg::prod<1>(x)},
          {"max and min", fg::max<0>(x) * fg::min(x)},
          {"matmul", fg::matmul(x, fg::transpose(x))},
          {"stacked matmul", fg::matmul(fg::matmul(x, cube), fg::transpose(x))},
          {"vector matmul", fg::matmul(x, row) * fg::matmul(row, row)},
          {"softmax", fg::softmax<0>(x) + fg::log_softmax(x)}};
}

/// A scalar in which each element of `y` counts differently.
template <fg::Real T>
fg::Tensor<Shape<>, T> weighed(const fg::AnyTensor<T>& y) {
  const fg::ir::Value positions = fg::ir::iota(y.value()->count(), fg::element_type_of<T>);
  return fg::sum(y * fg::cos(fg::AnyTensor<T>(fg::ir::reshape(positions, y.shape()))));
}

const Reals point{0.3, 1.2, 0.7, 1.4, 0.5, 0.9};

Reals evaluate(const fg::Expression auto& y, const Reals& x) {
  return fg::check::to_reals(fg::check::interpret(fg::graph_of(y), {{"x", x}}).outputs[0].elements);
}

Reals differences(const fg::Tensor<Shape<>, double>& y) {
  constexpr double step = 1e-5;
  Reals slopes(point.size());
  for (std::size_t i = 0; i < point.size(); ++i) {
    Reals above = point;
    Reals below = point;
    above[i] += step;
    below[i] -= step;
    slopes[i] = (evaluate(y, above)[0] - evaluate(y, below)[0]) / (2 * step);
  }
  return slopes;
}

}  // namespace

TEST_CASE("first and second derivatives agree with central differences") {
  const fg::Input<"x", Shape<2, 3>, double> x;
  for (const auto& function : functions_of<double>(x)) {
    INFO(function.first);
    const auto value = weighed(function.second);
    const auto slope = weighed<double>(fg::grad(value, x));
    expect_close(evaluate(fg::grad(value, x), point), differences(value), {1e-7, 1e-8});
    expect_close(evaluate(fg::grad(slope, x), point), differences(slope), {1e-7, 1e-8});
  }
}

TEST_CASE("devices agree with the interpreter on values and on first and second derivatives") {
  const fg::Input<"x", Shape<2, 3>> x;
  std::vector<support::Expected> cases;
  for (const auto& function : functions_of<float>(x)) {
    const fg::AnyTensor<float> first = fg::grad(weighed(function.second), x);
    for (const fg::AnyTensor<float>& y : {function.second, first, fg::AnyTensor<float>(fg::grad(weighed(first), x))}) {
      // Derivatives here are sums of terms near 10 that cancel, so the slack is absolute too.
      cases.emplace_back(y, evaluate(y, point), support::Tolerance{1e-5, 1e-5});
    }
  }
  expect(cases, {x.bind(point)});
}
