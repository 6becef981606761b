// Rules of the user's own that are not linear in form: solvers, which are linear all the same, and clipping.
#include <support/backends.hpp>

namespace {

using Field = fg::AnyTensor<float>;

enum class Guard : std::uint8_t { none, epsilon, where };

/// Conjugate gradients for each row of `b`, with a diagonal matrix.
Field conjugate_gradients(const Field& diagonal, const Field& b, int steps, Guard guard) {
  const auto dot = [](const Field& u, const Field& v) -> Field { return fg::sum<-1>(u * v, fg::keep_dims); };
  const auto ratio = [guard](const Field& u, const Field& v) -> Field {
    if (guard == Guard::where) return fg::where(v > 0, u / v, 0);
    return u / (v + (guard == Guard::epsilon ? 1e-20 : 0));
  };
  using State = std::tuple<Field, Field, Field>;
  return std::get<0>(fg::scan(State(0 * b, b, b), steps, [&](const State& state) {
    const auto& [x, r, p] = state;
    const Field step = ratio(dot(r, r), dot(p, diagonal * p));
    const Field rest = r - step * diagonal * p;
    return State(x + step * p, rest, rest + ratio(dot(rest, rest), dot(r, r)) * p);
  }));
}

Field solved(const Field& diagonal, const Field& b, int steps, Guard guard) {
  const auto rule = [=](const Field& seed, const Field& x, const Field& d, const Field&) {
    const Field adjoint = conjugate_gradients(d, seed, steps, guard);
    return std::tuple(-adjoint * x, adjoint);
  };
  return fg::with_derivative<"solve">(conjugate_gradients(diagonal, b, steps, guard), rule, diagonal, b);
}

}  // namespace

TEST_CASE("forward mode is right for a solver that divides 0 by 0 at a seed of 0") {
  const Given<2> b{1, 3};
  const Given<2> twos{2, 2};
  std::vector<support::Expected> cases;
  for (const auto& [steps, guard] : {std::pair(1, Guard::none), std::pair(2, Guard::where)}) {
    const Field x = solved(twos, b, steps, guard);
    cases.insert(cases.end(), {{fg::jvp(x, b, 1), {0.5, 0.5}}, {fg::jvp(x, b, 0), {0, 0}}});
  }
  const Field x = solved(twos, b, 1, Guard::none);
  cases.insert(cases.end(), {{fg::jacobian(x, b), {0.5, 0, 0, 0.5}}, {fg::hvp(fg::sum(x * x), b, 1), {0.5, 0.5}}});
  expect(cases);
}

TEST_CASE("a solver's rule serves every order, at eigenvectors and at a minimum") {
  const Given<2> diagonal{2, 4};
  const Given<2> b{1, 3};
  const Given<2> zeros;
  const Field x = solved(diagonal, b, 2, Guard::none);
  const Field at_minimum = fg::sum(fg::square(solved(diagonal, zeros, 2, Guard::epsilon)));
  const support::Step step(
      {}, fg::graph_of(fg::jacobian(x, b), fg::jvp(x, diagonal, 1), fg::hessian(at_minimum, zeros),
                       grad_of_sum(fg::grad(at_minimum, zeros), zeros), grad_of_sum(fg::jvp(x, b, 1), diagonal),
                       fg::jvp(fg::jacobian(fg::sum(x * x), b), b, 1)));
  const std::vector<Reals> want{{0.5, 0, 0, 0.25}, {-0.25, -0.1875}, {0.5, 0, 0, 0.125},
                                {0.5, 0.125},      {-0.25, -0.0625}, {0.5, 0.125}};
  const std::vector<Reals> got = step();
  for (std::size_t i = 0; i < want.size(); ++i) expect_close(got[i], want[i]);
}

TEST_CASE("rows that a rule solves one by one are probed together") {
  const fg::Input<"b", Shape<fg::dyn, 2>> b;
  const Field x = solved(fg::broadcast_to<Shape<fg::dyn, 2>>(Given<2>{2, 4}), b, 2, Guard::none);
  expect({{fg::batch_jacobian(x, Field(b)), {0.5, 0, 0, 0.25, 0.5, 0, 0, 0.25}}}, {b.bind({1, 3, -2, 5})});

  const Given<1 << 15> large;
  expect_error(fg::ErrorCode::unsupported, {"32768 elements", "forward rule"},
               [&] { fg::jvp(solved(large, large, 2, Guard::none), large, 1); });
}

TEST_CASE("a rule that clips acts in forward mode as it does near a seed of 0") {
  const Given<3> x{0.25, 2, -3};
  const auto through = [&](const std::function<Field(const Field&)>& bend) -> Field {
    return fg::with_derivative<"bent">(
        Field(x), [=](const Field& seed, const Field&, const Field&) { return bend(seed); }, Field(x));
  };
  const Field clipped = through([](const Field& seed) { return fg::clamp(seed, -1, 1); });
  const Field shortened = through([](const Field& seed) { return seed / fg::maximum(fg::norm(seed), 1); });
  const Field halves = through([](const Field& seed) { return fg::relu(seed) - fg::relu(-seed); });
  expect({{fg::jvp(clipped, x, x), {0.25, 2, -3}},
          {fg::jvp(shortened, x, x), {0.25, 2, -3}},
          {fg::jvp(halves, x, x), {0.25, 2, -3}},
          {grad_of_sum(clipped * clipped, x), {0.5, 1, -1}},
          {fg::hvp(fg::sum(clipped * clipped), x, 1), {2, 0, 0}}});
}

TEST_CASE("a forward rule is used in forward mode, and checked") {
  const Given<2> a{1, 2};
  const Given<2> b{3, 5};
  const auto product = [&](float slip) -> Field {
    const auto reverse = [](const auto& seed, const auto&, const auto& u, const auto& v) {
      return std::tuple(seed * v, seed * u);
    };
    const auto forward = [slip](const auto& tangents, const auto&, const auto& u, const auto& v) {
      return std::get<0>(tangents) * v + slip * u * std::get<1>(tangents);
    };
    return fg::with_derivative<"product">(a * b, reverse, forward, a, b);
  };
  const auto times = [](float factor) {
    return [=](const Field& seed, const Field&, const Field&) { return factor * seed; };
  };
  const Field wrong = fg::with_derivative<"double">(Field(2 * a), times(2), times(3), Field(a));
  expect({{fg::jvp(product(1), a, 1), {3, 5}},
          {fg::jvp(product(10), b, 1), {10, 20}},
          {grad_of_sum(product(10), b), {1, 2}},
          {fg::jacobian(wrong, a), {3, 0, 0, 3}}});

  CHECK_FALSE(fg::check_gradients(fg::sum(product(1)), b).suspect);
  const fg::Divergence found = fg::check_gradients(fg::sum(wrong), a);
  CHECK(found.reason.find("forward mode") != std::string::npos);
  CHECK(found.device_value == 3);
}
