// A loop has only the terms that its steps would have if written out, so no zero meets an infinite derivative.
#include <support/backends.hpp>

namespace {

using Number = fg::AnyTensor<float>;
using Two = std::tuple<Number, Number>;
using Repeats = fg::Input<"repeats", Shape<>, int>;

/// From (1, 0), the second step takes the root of 0, which only a third step would read.
Two lagging_root(const Two& state) {
  const auto& [p, q] = state;
  return {p - 1 + q / 2, fg::sqrt(p)};
}

}  // namespace

TEST_CASE("a state that the loss does not read adds nothing to a gradient, at any order") {
  const Given<> x{1};
  const Repeats repeats;
  const Number p = std::get<0>(fg::scan(Two(x, fg::full<Shape<>>(0)), repeats, lagging_root));
  const Number derivative = fg::grad(p, x);
  const support::Step step(support::each_backend(),
                           fg::graph_of(derivative, fg::jvp(p, x, 1), fg::grad(derivative, x), fg::hvp(p, x, 1),
                                        fg::grad(fg::jvp(p, x, 1), x), fg::hessian(p, x)));
  CHECK(step({repeats.bind({2})}) == std::vector<Reals>{{1.25}, {1.25}, {-0.125}, {-0.125}, {-0.125}, {-0.125}});
  CHECK(step({repeats.bind({0})}) == std::vector<Reals>{{1}, {1}, {0}, {0}, {0}, {0}});
  CHECK(step({repeats.bind({3})})[0] == Reals{inf});
}

TEST_CASE("a loop that takes no step adds nothing to the gradient in what its body reads") {
  const Given<> x{3};
  const Given<> w{0};
  const Repeats repeats;
  const auto body = [&](const Number& p) -> Number { return p * fg::sqrt(w); };
  const Number last = fg::scan(Number(x), repeats, body);
  const Number grown = fg::scan(Number(w), repeats, [&](const Number& p) -> Number { return p + x; });
  const support::Step step(
      support::each_backend(),
      fg::graph_of(fg::grad(last, w), fg::grad(fg::scan(Number(x), 0, body), w), fg::jvp(fg::sqrt(grown), x, 1)));
  CHECK(step({repeats.bind({0})}) == std::vector<Reals>{{0}, {0}, {0}});
  CHECK(step({repeats.bind({1})})[0] == Reals{inf});
}

TEST_CASE("missing terms stay out of every derivative of a loop, as they do when it is written out") {
  const Given<2> x{1, 1};
  const Given<2> zeros;
  const Given<2, 2> w{1, 0, 0, 1};
  using Body = std::function<Two(const Two&)>;
  using Repeat = std::function<Two(Two, int, const Body&)>;
  const std::vector<std::function<Number(const Repeat&)>> losses{
      // A tangent that has not arrived yet.
      [&](const Repeat& repeat) {
        return std::get<1>(repeat({x, zeros}, 1, [](const Two& s) {
          return Two(std::get<0>(s), std::get<0>(s) + fg::sqrt(std::get<1>(s)));
        }));
      },
      // A first state that no step reads.
      [&](const Repeat& repeat) {
        return std::get<0>(repeat({x, fg::sqrt(x - 1)}, 2, [](const Two& s) {
          return Two(fg::square(std::get<0>(s)), std::get<1>(s) * std::get<0>(s));
        }));
      },
      // A product with a NaN, and a state that is read only at every other step.
      [&](const Repeat& repeat) {
        return std::get<0>(repeat({x, -x}, 2, [&](const Two& s) {
          return Two(fg::sin(std::get<1>(s)), fg::matmul(w * x, fg::sqrt(std::get<0>(s))));
        }));
      },
      // A loop in a loop.
      [&](const Repeat& repeat) {
        return std::get<0>(repeat({x, zeros}, 2, [&](const Two& s) { return repeat(s, 1, lagging_root); }));
      }};
  const auto derivatives = [&](const Repeat& repeat) {
    fg::ir::Graph graph;
    for (const auto& loss_of : losses) {
      const Number y = loss_of(repeat);
      const Number derivative = grad_of_sum(y, x);
      for (const Number& derivative :
           {derivative, Number(fg::jvp(y, x, 1)), Number(fg::jacobian(y, x)), Number(grad_of_sum(derivative, x)),
            Number(fg::jacobian(derivative, x)), Number(grad_of_sum(fg::jvp(derivative, x, 1), x))}) {
        graph.outputs.push_back(derivative.value());
      }
    }
    return support::Step({}, graph)();
  };
  const std::vector<Reals> got =
      derivatives([](const Two& first, int count, const Body& body) { return fg::scan(first, count, body); });
  const std::vector<Reals> want = derivatives([](Two state, int count, const Body& body) {
    for (int step = 0; step < count; ++step) state = body(state);
    return state;
  });
  for (std::size_t i = 0; i < want.size(); ++i) {
    INFO("derivative ", i);
    CHECK(std::isfinite(want[i][0]));
    expect_close(got[i], want[i]);
  }
}

TEST_CASE("the outputs of a loop are missing from a later one that takes no step") {
  const Given<2, 1> inputs;
  const Given<1> start{5};
  const Repeats repeats;
  const Number roots = fg::scan(Number(start), inputs, [](const Number& same, const Number& x) {
                         return std::pair(same, Number(fg::sqrt(x)));
                       }).second;
  const Number total =
      fg::scan(Number(start), roots, repeats, [](const Number& sum, const Number& x) -> Number { return sum + x; });
  const support::Step step(support::each_backend(), fg::graph_of(grad_of_sum(total, inputs)));
  CHECK(step({repeats.bind({0})})[0] == Reals{0, 0});
  CHECK(step({repeats.bind({2})})[0] == Reals{inf, inf});
}

TEST_CASE("flags keep a loop in its kernel, and a recurrent layer carries none") {
  const fg::Input<"x", Shape<fg::dyn>> x;
  const Given<> rate{1};
  const Number p = std::get<0>(fg::scan(Two(x, 0 * x), 2, [&](const Two& state) {
    const auto& [sum, root] = state;
    return Two(sum + root, fg::sqrt(sum * rate));
  }));
  const auto derivative = grad_of_sum(p, rate);
  for (const fg::plan::Loop& loop : fg::pipeline::generate(fg::graph_of(derivative), {}, {}).plan.loops)
    CHECK(loop.tape);
  expect({{derivative, {1.5}}}, {x.bind({1, 4})});

  const fg::nn::LSTM<1, 70> lstm;
  const auto last = lstm(fg::Input<"sequences", Shape<fg::dyn, 3, 1>>()).hidden;
  const fg::plan::Plan plan = fg::pipeline::generate(fg::graph_of(fg::grad(fg::sum(last), lstm)), {}, {}).plan;
  CHECK(plan.loops.at(1).carries.size() == 2);  // the adjoints of both states
}
