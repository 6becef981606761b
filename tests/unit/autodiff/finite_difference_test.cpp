// Every rule of both modes against central differences in float64, and every device against the interpreter.
#include <functional>
#include <support/backends.hpp>

namespace {

template <fg::Real T>
using Matrix = fg::Tensor<Shape<2, 3>, T>;

template <fg::Real T>
std::vector<std::pair<std::string, fg::AnyTensor<T>>> functions_of(const Matrix<T>& x) {
  const auto cube = fg::reshape<Shape<2, 3, 1>>(x) * fg::reshape<Shape<2, 1, 3>>(x);
  const fg::Tensor<Shape<3>, T> row = fg::sum<0>(x);
  namespace ir = fg::ir;
  using Any = fg::AnyTensor<T>;
  const ir::Value positions = fg::reshape<Shape<2, 3>>(fg::iota<6>() / 3 + fg::iota<6>() / 5).value();
  // Its rule takes a derivative itself, so later passes meet a custom node that depends on the seed.
  const auto cubed = fg::with_derivative<"cubed">(
      x * x * x,
      [](const Matrix<T>& seed, const Matrix<T>&, const Matrix<T>& at) {
        return 3 * at * fg::vjp(at * at / 2, at, seed);
      },
      x);
  return {{"gather and scatter",
           Any(ir::gather(x.value(), positions, 1)) * Any(ir::scatter(ir::Reduction::sum, positions, x.value(), 1, 3))},
          {"cumsum and median", Any(ir::cumsum(x.value(), 1)) * Any(ir::reduce(ir::Reduction::median, x.value(), {1}))},
          {"windows", Any(ir::window(ir::merge_axes(x.value(), 0), {0, 2, 2}, 2)) *
                          Any(ir::window(ir::merge_axes(x.value(), 0), {0, 3, 1}, 2))},
          {"custom", cubed * x},
          {"arithmetic", (x * x - x) / (2 + -x)},
          {"exp and log", fg::exp(x) + fg::log(x) + fg::expm1(x) * fg::log1p(x)},
          {"roots and powers", fg::sqrt(x) + fg::pow(x, fg::flip<1>(x))},
          {"waves", fg::sin(x) * fg::cos(x) + fg::tanh(x) + fg::sigmoid(x)},
          {"inverse waves", fg::asin(x / 2) * fg::acos(x / 3) + fg::atan(x) * fg::hypot(x, fg::flip<0>(x))},
          {"hyperbolas", fg::sinh(x) / fg::cosh(x / 2)},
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
  Reals derivatives(point.size());
  for (std::size_t i = 0; i < point.size(); ++i) {
    Reals above = point;
    Reals below = point;
    above[i] += step;
    below[i] -= step;
    derivatives[i] = (evaluate(y, above)[0] - evaluate(y, below)[0]) / (2 * step);
  }
  return derivatives;
}

/// Row i is the gradient of element i of `y`.
Reals jacobian_by_differences(const fg::AnyTensor<double>& y) {
  const fg::ir::Value flat = fg::ir::reshape(y.value(), {y.value()->count()});
  Reals rows;
  for (std::int64_t i = 0; i < flat->count().factor(); ++i) {
    std::ranges::copy(differences(fg::sum(fg::AnyTensor<double>(fg::ir::slice(flat, 0, i, 1)))),
                      std::back_inserter(rows));
  }
  return rows;
}

}  // namespace

TEST_CASE("forward mode, Jacobians and every nesting of the two modes agree with central differences") {
  using Any = fg::AnyTensor<double>;
  const fg::Input<"x", Shape<2, 3>, double> x;
  const Matrix<double> v = fg::reshape<Shape<2, 3>>(fg::cos(fg::iota<6, double>()));
  const auto along_v = [&](const Reals& rows) {
    Reals products(rows.size() / 6);
    for (std::size_t i = 0; i < rows.size(); ++i) products[i / 6] += rows[i] * std::cos(static_cast<double>(i % 6));
    return products;
  };
  const auto agree = [](const Any& y, const Reals& want, std::source_location where = std::source_location::current()) {
    expect_close(evaluate(y, point), want, {1e-7, 1e-7}, where);
  };
  for (const auto& function : functions_of<double>(x)) {
    INFO(function.first);
    const Any& y = function.second;
    agree(fg::jvp(y, x, v), along_v(jacobian_by_differences(y)));

    const Any value = weighed(y);
    const Reals hessian = jacobian_by_differences(fg::grad(value, x));
    const Any derivative = fg::jvp(value, x, v);
    agree(fg::hessian(value, x), hessian);
    agree(fg::hvp(value, x, v), along_v(hessian));
    agree(fg::grad(derivative, x), along_v(hessian));
    agree(fg::jvp(derivative, x, v), along_v(along_v(hessian)));

    // With 6 results or more a Jacobian is found by forward mode, and with fewer by reverse mode.
    for (const Any& outputs : {y, value}) {
      const Any jacobian = fg::jacobian(outputs, x);
      const Any mixed = weighed(jacobian);
      agree(jacobian, jacobian_by_differences(outputs));
      agree(fg::grad(mixed, x), differences(mixed));
      agree(fg::jvp(mixed, x, v), along_v(differences(mixed)));
    }
  }
}

TEST_CASE("first and second derivatives agree with central differences") {
  const fg::Input<"x", Shape<2, 3>, double> x;
  for (const auto& function : functions_of<double>(x)) {
    INFO(function.first);
    const auto value = weighed(function.second);
    const auto derivative = weighed<double>(fg::grad(value, x));
    expect_close(evaluate(fg::grad(value, x), point), differences(value), {1e-7, 1e-8});
    expect_close(evaluate(fg::grad(derivative, x), point), differences(derivative), {1e-7, 1e-8});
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
