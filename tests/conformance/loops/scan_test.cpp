// Every loop is held against the same steps written out, on the host, in a kernel and as launches.
#include <array>
#include <support/backends.hpp>

namespace {

using Count = fg::Input<"count", Shape<>, int>;

template <int... sizes>
using Drawn = fg::Parameter<Shape<sizes...>, double>;
template <auto... sizes>
using Doubles = fg::Tensor<Shape<sizes...>, double>;

constexpr support::Tolerance in_double{1e-10, 1e-12};

/// Outputs of one step, each with what it must equal.
class Pairs {
 public:
  void add(const fg::Expression auto& looped, const fg::Expression auto& unrolled) {
    looped_.outputs.push_back(looped.value());
    unrolled_.outputs.push_back(unrolled.value());
  }
  template <fg::Expression... Variable>
  void add_gradients(const fg::Expression auto& looped, const fg::Expression auto& unrolled,
                     const Variable&... variables) {
    const fg::GradientStore ours = fg::backward(looped, variables...);
    add(looped, unrolled);
    for (const auto& entry : ours.entries()) looped_.outputs.push_back(entry.gradient);
    (unrolled_.outputs.push_back(fg::grad(unrolled, variables).value()), ...);
  }

  /// The written-out steps get all the bindings but the first, which is the count.
  void check(const support::Backend& backend, const support::Bindings& bindings) const {
    const std::vector<Reals> got = support::Step(backend, looped_)(bindings);
    const std::vector<Reals> want =
        support::Step({}, unrolled_)({bindings.begin() + (bindings.empty() ? 0 : 1), bindings.end()});
    REQUIRE(got.size() == want.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      INFO("output ", i);
      expect_close(got[i], want[i], in_double);
    }
  }

  /// How many of the plan's loops are kernels, and how many repeat launches.
  [[nodiscard]] std::pair<int, int> loops() const {
    std::pair<int, int> found;
    for (const fg::plan::Loop& loop : fg::opencl::generate(looped_, {}, {}).plan.loops)
      ++(loop.tape ? found.first : found.second);
    return found;
  }

 private:
  fg::ir::Graph looped_;
  fg::ir::Graph unrolled_;
};

template <class State>
State written_out(State state, int count, const auto& body) {
  for (int step = 0; step < count; ++step) state = body(state);
  return state;
}

Reals wave(std::size_t count) {
  Reals values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = std::sin((1.7 * static_cast<double>(i)) + 0.3);
  return values;
}

/// Each element mixes with its neighbours, so no row is independent.
Doubles<5, 37> diffuse(const Doubles<5, 37>& u, const Doubles<5, 37>& rate) {
  return u + 0.1 * rate * (fg::roll<0>(u, 1) + fg::roll<1>(u, -1) - 2 * fg::tanh(u));
}

}  // namespace

TEST_CASE("independent rows run in one kernel, and go back in another") {
  const Count count;
  const fg::Input<"start", Shape<fg::dyn>, double> start;
  const Drawn<> damping(fg::init::constant(0.3));
  const Drawn<> forcing(fg::init::constant(0.7));
  using State = std::tuple<Doubles<fg::dyn>, Doubles<fg::dyn>, Doubles<>, Doubles<>>;
  const auto body = [&](const State& state) {
    const auto& [angle, speed, time, cost] = state;
    const auto push = forcing * fg::cos(time) - fg::sin(angle) - damping * speed;
    return State(angle + 0.1 * speed, speed + 0.1 * push, time + 0.1, cost + fg::mean(fg::square(speed)));
  };
  const auto loss = [](const State& last) {
    return fg::sum(std::get<0>(last) * std::get<1>(last)) + std::get<3>(last);
  };
  const State first(start, 0.5 * start, fg::full<Shape<>, double>(0), damping);

  Pairs pairs;
  const State last = fg::scan(first, count, body);
  const State want = written_out(first, 11, body);
  pairs.add_gradients(loss(last), loss(want), start, damping, forcing);
  pairs.add(std::get<2>(last), std::get<2>(want));
  pairs.add_gradients(loss(fg::scan(first, 11, body, {.checkpoint = false})), loss(want), start, damping);
  CHECK(pairs.loops() == std::pair(4, 0));
  support::Backend backend = support::each_backend();
  SUBCASE("unfused") { backend = {.fuse = false}; }
  pairs.check(backend, {count.bind({11}), start.bind(wave(83))});
}

TEST_CASE("a row may be a short vector, with matmuls and sums of its own") {
  const Count count;
  const Drawn<19, 3> start;
  const Drawn<3, 3> matrix;
  const Drawn<6, 19, 2> pushes;
  const auto body = [&](const Doubles<19, 3>& y, const Doubles<19, 2>& push) {
    const auto rotated = fg::matmul(fg::tanh(y), fg::transpose(matrix));
    const Doubles<19, 3> next = y + 0.2 * fg::concat<1>(fg::slice<1, 2>(rotated), fg::slice<1, 0, 2>(rotated) * push);
    return std::pair(next, fg::sum<1>(fg::square(next)));
  };
  const auto [last, norms] = fg::scan(start, pushes, count, body);
  static_assert(std::same_as<fg::ShapeOf<decltype(norms)>, Shape<6, 19>>);

  const auto push = [&](const auto& slice) { return fg::reshape<Shape<19, 2>>(slice); };
  const auto [y1, n1] = body(start, push(fg::slice<0, 0, 1>(pushes)));
  const auto [y2, n2] = body(y1, push(fg::slice<0, 1, 2>(pushes)));
  const auto [y3, n3] = body(y2, push(fg::slice<0, 2, 3>(pushes)));
  const auto want = fg::pad<0, 0, 3>(fg::stack<0>(n1, n2, n3));

  Pairs pairs;
  pairs.add(norms, want);
  pairs.add_gradients(fg::sum(last) + fg::sum(fg::sin(norms)), fg::sum(y3) + fg::sum(fg::sin(want)), start, matrix,
                      pushes);
  CHECK(pairs.loops() == std::pair(2, 0));
  pairs.check(support::each_backend(), {count.bind({3})});
}

TEST_CASE("the rows need not come first, and a sum over them that a step reads ends their independence") {
  const Drawn<2, 70> start;
  const Drawn<> coupling(fg::init::constant(0.4));
  using State = std::tuple<Doubles<2, 70>, Doubles<>>;
  const auto body = [&](bool reads_total) {
    return [&, reads_total](const State& state) {
      const auto& [y, total] = state;
      const Doubles<> strength = reads_total ? Doubles<>(fg::cos(total)) : Doubles<>(coupling);
      return State(y + strength * fg::sin(fg::flip<0>(y)), total + coupling * fg::sum(y));
    };
  };
  Pairs pairs;
  for (const bool reads_total : {false, true}) {
    const auto loss = [](const State& last) { return fg::sum(fg::square(std::get<0>(last))) + std::get<1>(last); };
    const State first(start, coupling);
    pairs.add_gradients(loss(fg::scan(first, 4, body(reads_total))), loss(written_out(first, 4, body(reads_total))),
                        start, coupling);
  }
  CHECK(pairs.loops() == std::pair(2, 2));
  pairs.check(support::each_backend(), {});
}

TEST_CASE("any other body is a run of launches, for every count") {
  const Count count;
  const Drawn<5, 37> start;
  const Drawn<5, 37> logs;
  const Doubles<5, 37> rate = fg::exp(logs);
  const auto body = [&](const Doubles<5, 37>& u) { return diffuse(u, rate); };
  const auto with_gradients = [&](const Doubles<5, 37>& last) {
    const auto loss = fg::sum(fg::square(last) * rate);
    return fg::graph_of(last, fg::grad(loss, start), fg::grad(loss, logs), fg::grad(loss, rate));
  };
  const fg::ir::Graph graph = with_gradients(fg::scan(start, count, body));
  CHECK(!fg::opencl::generate(graph, {}, {}).plan.loops.at(0).tape);
  const support::Step step(support::each_backend(), graph);
  for (const int steps : {10, 0, 1, 2, 9, 17}) {
    const std::vector<Reals> got = step({count.bind({steps})});
    const std::vector<Reals> want =
        support::Step({}, with_gradients(written_out<Doubles<5, 37>>(start, steps, body)))();
    for (std::size_t i = 0; i < got.size(); ++i) expect_close(got[i], want[i], in_double);
  }
}

TEST_CASE("forward mode, and second derivatives in every order") {
  const Drawn<5, 37> start;
  const Drawn<5, 37> rate;
  const Drawn<5, 37> direction;
  // The surrogate's Jacobian is no gradient field, so the two orders of a second derivative differ.
  const auto skewed = [&](const Doubles<5, 37>& u) -> Doubles<5, 37> {
    const auto rule = [](const auto& seed, const auto&, const auto& a, const auto& b) {
      return std::tuple(seed * b * b, seed * fg::cos(a));
    };
    return u + 0.3 * fg::with_derivative<"skew">(fg::sin(u) * rate, rule, u, Doubles<5, 37>(rate));
  };
  const auto mixing = [&](const Doubles<5, 37>& u) { return diffuse(u, rate); };
  Pairs pairs;
  const auto add = [&](const auto& body) {
    const auto derivatives = [&](const Doubles<5, 37>& last) {
      const auto loss = fg::sum(fg::sin(last));
      const auto gradient = fg::grad(loss, rate);
      return std::vector<Doubles<5, 37>>{fg::jvp(last, rate, direction), fg::grad(fg::sum(gradient * direction), start),
                                         fg::jvp(gradient, start, direction),
                                         fg::grad(fg::jvp(loss, start, direction), rate),
                                         fg::jvp(fg::jvp(last, rate, direction), start, direction)};
    };
    const auto got = derivatives(fg::scan(start, 5, body));
    const auto want = derivatives(written_out<Doubles<5, 37>>(start, 5, body));
    for (std::size_t i = 0; i < got.size(); ++i) pairs.add(got[i], want[i]);
  };
  add(skewed);
  add(mixing);
  pairs.check(support::each_backend(), {});
}

TEST_CASE("whole Jacobians and Hessians, with inputs and outputs for each step") {
  const Drawn<3> start;
  const Drawn<2, 3> inputs;
  const auto body = [](const Doubles<3>& y, const Doubles<3>& x) {
    return std::pair(fg::sin(fg::flip<0>(y) * x) + y, fg::sum(y * y * x));
  };
  const auto [last, outputs] = fg::scan(start, inputs, body);
  const auto [y1, o1] = body(start, fg::reshape<Shape<3>>(fg::slice<0, 0, 1>(inputs)));
  const auto [y2, o2] = body(y1, fg::reshape<Shape<3>>(fg::slice<0, 1, 2>(inputs)));
  const auto want = fg::stack<0>(o1, o2);
  Pairs pairs;
  pairs.add(fg::jacobian(last, start), fg::jacobian(y2, start));
  pairs.add(fg::jacobian(outputs, inputs), fg::jacobian(want, inputs));
  pairs.add(fg::hessian(fg::sum(fg::square(outputs)) + fg::sum(last), inputs),
            fg::hessian(fg::sum(fg::square(want)) + fg::sum(y2), inputs));
  pairs.check(support::each_backend(), {});
}

TEST_CASE("loops nest and follow each other, and a body may take gradients") {
  const Count count;
  const Drawn<5, 37> start;
  const Drawn<5, 37> rate;
  const auto fall = [&](const Doubles<5, 37>& u) -> Doubles<5, 37> {
    return u - 0.1 * fg::grad(fg::sum(fg::cos(u) * rate), u);
  };
  const auto run = [&](const auto& repeat) {
    const auto outer = [&](const Doubles<5, 37>& u) {
      return repeat(repeat(u, 3, fall), 2, [&](const Doubles<5, 37>& v) { return diffuse(v, rate * fg::cos(u)); });
    };
    return fg::sum(fg::square(repeat(fg::transpose(fg::transpose(repeat(start, 5, outer)) * 0.5), 3, fall)));
  };
  const auto looped = [&](const Doubles<5, 37>& u, int steps, const auto& body) {
    return steps == 3 ? fg::scan(u, count, body) : fg::scan(u, steps, body);
  };
  Pairs pairs;
  pairs.add_gradients(run(looped), run([](const Doubles<5, 37>& u, int steps, const auto& body) {
                        return written_out(u, steps, body);
                      }),
                      start, rate);
  pairs.check(support::each_backend(), {count.bind({3})});
}
