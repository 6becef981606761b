// Derivatives that would be zero, or a mixture of rows, by mistake.
#include <support/backends.hpp>

namespace {

using Rows = fg::AnyTensor<float>;

void expect_no_derivative(std::string_view words, const std::function<void()>& action) {
  INFO(words);
  expect_error(fg::ErrorCode::not_differentiable, {words}, action);
}

/// Each row of `batch_jacobian(y, x)` must be a block on the diagonal of the whole Jacobian.
void expect_diagonal_blocks(const Rows& y, const Rows& x, const support::Bindings& bindings, std::size_t rows) {
  const std::vector<Reals> got =
      support::Step({}, fg::graph_of(fg::batch_jacobian(y, x), fg::jacobian(y, x), x))(bindings);
  const std::size_t inputs = got[2].size() / rows;
  const std::size_t outputs = got[0].size() / got[2].size();
  Reals blocks;
  for (std::size_t i = 0; i < got[1].size(); ++i) {
    if (i / got[2].size() / outputs == i / inputs % rows) blocks.push_back(got[1][i]);
  }
  expect_close(got[0], blocks);
}

template <auto rows>
void check_rows_of() {
  const fg::Input<"x", Shape<rows, 6>> input;
  const Rows x = input;
  const Rows transposed = fg::transpose(x);
  const Given<6, 6> w(fg::init::normal(0, 1));
  const fg::State<Shape<2>, int> picks{5, 0};
  const auto others = fg::iota<rows>() / 2;
  const auto add_up = [](const Rows& total, const Rows& slice) {
    return std::pair(Rows(total + slice), Rows(fg::sin(total)));
  };
  const auto each = [](const Rows& same, const Rows& slice) { return std::pair(same, Rows(fg::sin(slice))); };
  const auto flat = fg::reshape<Shape<rows * 6>>(x);
  const auto rows_again = [](const Rows& y) -> Rows { return fg::reshape<Shape<rows, 6>>(y); };
  const Rows folded = fg::reshape<Shape<6, rows>>(x);

  const std::vector<Rows> apart{fg::softmax(fg::matmul(x, w)),
                                fg::transpose(fg::matmul(w, fg::sin(transposed))),
                                rows_again(fg::sin(flat)),
                                rows_again(fg::transpose(fg::sin(fg::transpose(folded)))),
                                fg::flip<1>(rows_again(fg::flip<0>(fg::reshape<Shape<rows * 6>>(fg::flip<0>(x * x))))),
                                fg::gather<1>(x * x, picks),
                                fg::scatter_add<1>(x, picks, fg::slice<1, 0, 2>(x * x)),
                                fg::cumsum<1>(x * x),
                                x * fg::stop_gradient(fg::mean<0>(x)),
                                fg::avg_pool1d<2>(fg::reshape<Shape<rows, 1, 6>>(x * x)),
                                fg::scan(x, 2, [&](const Rows& y) -> Rows { return fg::tanh(fg::matmul(y, w)); }),
                                fg::transpose(fg::scan(Rows(fg::sum<1>(x)), transposed, add_up).second),
                                fg::scan(Rows(w), x, each).second,
                                fg::grad(fg::sum(fg::scan(x, 2, [](const Rows& y) -> Rows { return fg::sin(y); })), x)};
  const std::vector<Rows> together{
      x - fg::mean<0>(x),
      fg::flip<0>(x),
      fg::roll<0>(x, 1),
      rows_again(transposed),
      rows_again(fg::cumsum(flat)),
      rows_again(folded * fg::sum<1>(folded, fg::keep_dims)),
      fg::gather<0>(x, others),
      fg::scatter_add<0>(x, others, x),
      fg::matmul(fg::matmul(x, transposed), x),
      fg::scan(Rows(fg::sum<0>(w)), x, add_up).second,
      std::get<0>(fg::scan(
          std::tuple(x, x), 2,
          [](const auto& state) { return std::tuple(std::get<1>(state), Rows(fg::flip<0>(std::get<0>(state)))); })) +
          fg::scan(x, 1, [](const Rows& y) -> Rows { return y / fg::max(y); }),
      fg::with_derivative<"mixing">(
          x, [](const Rows& seed, const Rows&, const Rows&) { return fg::cumsum<0>(seed); }, x)};

  std::vector<float> values(24);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  for (std::size_t i = 0; i < apart.size(); ++i) {
    INFO("apart ", i);
    expect_diagonal_blocks(apart[i], x, {input.bind(values)}, 4);
  }
  for (std::size_t i = 0; i < together.size(); ++i) {
    INFO("together ", i);
    expect_no_derivative("rows interact", [&] { fg::batch_jacobian(together[i], x); });
    expect_no_derivative("rows interact", [&] { fg::batch_jacobian(fg::sum<1>(together[i]), x); });
  }
}

}  // namespace

TEST_CASE("a derivative in an expression that the result was not computed from is refused") {
  const fg::nn::Linear<2, 2> net;
  const Given<1, 2> x;
  const auto hidden = [&]() -> Rows { return net(x); };
  const Rows loss = fg::sum(fg::square(hidden()));
  fg::GradientStore direction;
  direction.insert(fg::gradient_id(hidden()), hidden());
  constexpr std::string_view words = "not computed from";
  expect_no_derivative(words, [&] { fg::grad(loss, hidden()); });
  expect_no_derivative(words, [&] { fg::backward(loss, x, hidden()); });
  expect_no_derivative(words, [&] { fg::vjp(loss, hidden(), 1); });
  expect_no_derivative(words, [&] { fg::jvp(loss, hidden(), 1); });
  expect_no_derivative(words, [&] { fg::jvp(loss, direction); });
  expect_no_derivative(words, [&] { fg::hvp(loss, hidden(), 1); });
  expect_no_derivative(words, [&] { fg::hvp(loss, direction); });
  expect_no_derivative(words, [&] { fg::jacobian(loss, hidden()); });
  expect_no_derivative(words, [&] { std::ignore = fg::check_gradients(loss, hidden()); });

  const Rows named = hidden();
  const Given<> unused;
  expect({{fg::grad(loss, unused), {0}},
          {grad_of_sum(fg::stop_gradient(named), named), {0, 0}},
          {fg::hessian(fg::sum(3 * named), named), {0, 0, 0, 0}}});
}

TEST_CASE("gradients in a model that the loss does not reach are refused") {
  const fg::nn::Linear<2, 2> net;
  const auto copy = fg::clone(net);
  const Rows loss = fg::sum(net(Given<1, 2>()));
  constexpr std::string_view words = "none of the model's 2";
  expect_no_derivative(words, [&] { fg::grad(loss, copy); });
  expect_no_derivative(words, [&] { fg::grad(fg::stop_gradient(loss), net); });
  expect_no_derivative(words, [&] { fg::backward(loss, net, copy); });
  expect_no_derivative(words, [&] { fg::vjp(loss, copy, 1); });
  expect_no_derivative(words, [&] { std::ignore = fg::check_gradients(loss, copy); });
}

TEST_CASE("a Jacobian for each row is refused if, and only if, rows interact") {
  check_rows_of<fg::dyn>();
  check_rows_of<4>();

  const Given<3, 1> x{1, 2, 4};
  const fg::nn::BatchNorm<1> norm;
  expect_no_derivative("rows interact", [&] { fg::batch_jacobian(norm(x), x); });
  expect_no_derivative("rows interact", [&] { fg::batch_hessian(fg::square(fg::sum(x)), x); });
  const Rows squares = x * x;
  expect({{fg::batch_jacobian(fg::concat<0>(fg::slice<0, 0, 1>(squares), fg::slice<0, 1>(3 * x)), x), {2, 3, 3}},
          {fg::batch_jacobian(fg::roll<0>(fg::roll<0>(squares, 1), 2), x), {2, 4, 8}},
          {fg::batch_hessian(fg::mean(squares * x), x), {2, 4, 8}}});
}
