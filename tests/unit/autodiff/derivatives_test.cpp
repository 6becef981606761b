#include <map>
#include <sstream>
#include <support/backends.hpp>
#include <unordered_set>

namespace {

using Any = fg::AnyTensor<float>;
using fg::ErrorCode;
using fg::gradient_id;

struct Line {
  fg::Parameter<Shape<2>> slope{1, 2};
  fg::Parameter<Shape<>> offset{3};
  fg::Parameter<Shape<2>> spare{0, 0};
};

struct Softsign {
  static constexpr fg::Name name = "softsign";
  static constexpr std::string_view opencl = "{0} / (({T})1 + fabs({0}))";
  static double host(double x) { return x / (1 + std::abs(x)); }
  template <fg::Real T>
  static fg::AnyTensor<T> derivative(const fg::Partial<T>& d) {
    return d.seed / fg::square(1 + fg::abs(d[0]));
  }
};

/// The plain derivative is inf / inf for a large `x`.
Any log1p_exp(const Any& x) {
  const auto rule = [](const Any& seed, const Any&, const Any& at) { return seed * fg::sigmoid(at); };
  return fg::with_derivative<"log1p_exp">(fg::log1p(fg::exp(x)), rule, x);
}

std::size_t occurrences(const std::string& text, std::string_view word) {
  std::size_t count = 0;
  for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

}  // namespace

BOOST_HANA_ADAPT_STRUCT(Line, slope, offset, spare);

TEST_CASE("higher derivatives pass through composite operations, in either mode") {
  const Given<3> logits{1, 2, 3};
  const fg::State<Shape<>, int> label{0};
  const Given<3> x{1, 2, 4};
  const Given<3> first{1, 0, 0};
  const Any centred = x - fg::mean(x);
  const Any y = fg::sum(centred / fg::sqrt(fg::mean(centred * centred) + 1e-5) * first);

  std::vector<support::Expected> cases{
      {fg::hessian(fg::cross_entropy(logits, label), logits),
       {0.08192507, -0.02203304, -0.05989202, -0.02203304, 0.1848364, -0.1628034, -0.05989202, -0.1628034, 0.2226954}},
      {y, {-1.069042}}};
  Any reverse = y;
  Any forward = y;
  for (const double want : {0.2290823, 0.1963550, 0.1823278}) {
    reverse = fg::sum(fg::grad(reverse, x) * first);
    forward = fg::jvp(forward, x, first);
    cases.insert(cases.end(), {{reverse, {want}, {1e-4, 0}}, {forward, {want}, {1e-4, 0}}});
  }
  expect(cases);
}

TEST_CASE("Jacobians treat the batch as any other axis, or row by row") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const Given<2, 3> w{1, 2, 3, 4, 5, 6};
  const Given<> scale{2};
  const auto squares = fg::sum<1>(x * x) * scale;
  static_assert(std::same_as<fg::ShapeOf<decltype(fg::jacobian(squares, x))>, Shape<fg::dyn, fg::dyn, 2>>);
  static_assert(std::same_as<fg::ShapeOf<decltype(fg::batch_hessian(fg::sum(x), x))>, Shape<fg::dyn, 2, 2>>);
  expect({{fg::jacobian(squares, scale), {5, 25}},
          {fg::jacobian(fg::sum<0>(x * x), x), {2, 0, 6, 0, 0, 4, 0, 8}},
          {fg::jacobian(squares, x), {4, 8, 0, 0, 0, 0, 12, 16}},
          {fg::batch_jacobian(squares, x), {4, 8, 12, 16}},
          {fg::batch_jacobian(fg::matmul(x * x, w), x), {2, 16, 4, 20, 6, 24, 6, 32, 12, 40, 18, 48}},
          {fg::batch_hessian(fg::sum(fg::prod<1>(x) * fg::sum<1>(x)), x), {4, 6, 6, 2, 8, 14, 14, 6}},
          {fg::jacobian(scale * 2, w), {0, 0, 0, 0, 0, 0}},
          {fg::vjp(x * x, x, fg::flip<1>(x)), {4, 4, 24, 24}},
          {fg::jvp(squares, x, 1), {12, 28}},
          {fg::jvp(fg::stop_gradient(squares), x, 1), {0, 0}}},
         {x.bind({1, 2, 3, 4})});
  expect_error(ErrorCode::shape_mismatch, {"jvp: the tangent", "[2, 3]"}, [&] { fg::jvp(squares, x, Any(w)); });
  expect_error(ErrorCode::shape_mismatch, {"batch_jacobian", "[batch]"}, [&] { fg::batch_jacobian(Any(squares), w); });
}

TEST_CASE("the graph of a Hessian does not grow with its size") {
  const auto nodes = [](int size) {
    const fg::State<Shape<fg::dim<"n">>> x(fg::dim<"n"> = size);
    return fg::ir::topological_order(fg::graph_of(fg::hessian(fg::sum(fg::log_softmax(x)), x))).size();
  };
  CHECK(nodes(200) == nodes(3));
}

TEST_CASE("nested forward passes share their work") {
  const fg::Input<"x", Shape<64, 8>> x;
  const fg::Parameter<Shape<8, 8>> w;
  const Any u = fg::tanh(fg::matmul(fg::tanh(Any(x)), w));
  const Any u_x = fg::jvp(u, x, 1);
  const fg::ir::Graph graph = fg::graph_of(u, u_x, fg::jvp(u_x, x, 1));
  CHECK(occurrences(fg::opencl::print(fg::Stage::simplified, graph, {}, {}), "= matmul") == 3);
}

TEST_CASE("an id is a value that containers and streams take") {
  const fg::Input<"a", Shape<2>> a;
  const auto one = gradient_id(a * a);
  const auto other = gradient_id(a * a);
  CHECK(std::unordered_set{one, other, one}.size() == 2);
  CHECK(std::map{std::pair(one, 1), std::pair(other, 2)}.at(other) == 2);
  std::ostringstream text;
  text << gradient_id(a);
  CHECK(text.str() == "gradient in input<a> : float32[2]");
}

TEST_CASE("a store of expressions can be edited, differentiated again, and used as a direction") {
  const Line line;
  const Given<2> x{3, 4};
  const Any loss = fg::square(fg::sum(line.slope * x) + line.offset);  // 14 squared
  const auto slope = gradient_id(line.slope);
  const auto offset = gradient_id(line.offset);
  const auto spare = gradient_id(line.spare);

  const auto [value, gradients] = fg::value_and_grad([&](const Line&) { return loss; }, line);
  CHECK(gradients.entries().size() == 2);
  CHECK_FALSE(gradients.read(spare));
  CHECK_FALSE(gradients.read(gradient_id(x)));
  expect_error(ErrorCode::not_differentiable, {"state<spare>"}, [&, all = gradients] { return all.get(spare); });

  fg::GradientStore edited = gradients;
  edited.get_mut(slope) = edited.get(slope) / 28;
  edited.get_mut(offset) += fg::full<Shape<>>(-27);
  edited.add_gradient(spare, x);
  edited.add_gradient(spare, x);
  expect_error(ErrorCode::shape_mismatch, {"input<a>", "float32[2]"},
               [&] { edited.insert(gradient_id(Any(fg::Input<"a", Shape<3>>())), x); });

  expect({{value, {196}},
          {gradients.get(slope), {84, 112}},
          {edited.get(slope), {3, 4}},
          {edited.get(offset), {1}},
          {edited.get(spare), {6, 8}},
          {fg::backward(fg::sum(gradients.get(slope))).get(offset), {14}},
          {fg::jvp(loss, edited), {28 * 26}},
          {fg::hvp(loss, edited).get(slope), {2 * 26 * 3, 2 * 26 * 4}},
          {fg::vjp(line.slope * line.offset, line, x).get(offset), {11}}});
}

TEST_CASE("a store among a step's parts comes back as arrays, which can be edited and accumulated") {
  const Line line;
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const Any scaled = x * line.slope;
  const Any loss = fg::sum(scaled * line.offset);
  const auto slope = gradient_id(line.slope);
  const auto step =
      fg::compile(support::device(), fg::value_and_grad(loss, line), fg::sum(x), fg::backward(loss, x, scaled));
  using Floats = std::vector<float>;

  auto [value, first, sum, rows] = step(x.bind({1, 2}));
  CHECK(value.item() == 15);
  CHECK(sum.item() == 3);
  CHECK(first.get(slope).to_vector() == Floats{3, 6});
  CHECK(rows.get(gradient_id(scaled)).to_vector() == Floats{3, 3});
  CHECK_FALSE(first.read(gradient_id(line.spare)));
  static_assert(!std::convertible_to<decltype(first.get(slope)), fg::Array<double>>);

  const auto second = step(x.bind({10, 20, 30, 40}));
  fg::GradientArrays total;
  total += first;
  total += std::get<1>(second);
  const std::int64_t builds = support::device().usage().builds;
  total.get_mut(slope) += fg::Array<float>(support::device(), {1, 1});
  total.get_mut(gradient_id(line.offset)) = fg::Array<float>(support::device(), {7});
  first.add_gradient(slope, first.get(slope));
  CHECK(support::device().usage().builds == builds);
  CHECK(total.get(slope).to_vector() == Floats{124, 187});
  CHECK(total.get(gradient_id(line.offset)).shape().empty());
  CHECK(first.get(slope).to_vector() == Floats{6, 12});
  CHECK(std::get<1>(second).get(slope).to_vector() == Floats{120, 180});

  expect_error(ErrorCode::shape_mismatch, {"float32[3]", "state<slope>"},
               [&] { total.insert(slope, fg::Array<float>(support::device(), {1, 2, 3})); });
  fg::GradientArrays of_one_row = rows;
  expect_error(ErrorCode::sample_count_mismatch, {"[1, 2]", "[2, 2]"}, [&] { of_one_row += std::get<3>(second); });
  CHECK(of_one_row.get(gradient_id(x)).to_vector() == Floats{3, 6});
}

TEST_CASE("a user's operations fuse with their neighbours and their derivatives into one launch" *
          doctest::test_suite("optimized")) {
  const fg::Input<"x", Shape<3>> x;
  const Any stable = log1p_exp(x * 100);
  const Any soft = fg::elementwise<Softsign>(x * 3) + 1;
  const auto straight = [](const Any& seed, const Any&, const Any&, const Any&) {
    return std::tuple(seed, fg::no_gradient);
  };
  const Any gate = x + 1;
  const Any signs = fg::with_derivative<"straight_through">(fg::sign(x) * gate, straight, x, gate);
  const std::vector<support::Expected> cases{{grad_of_sum(stable, x), {0, 50, 100}},
                                             {fg::jvp(stable, x, 1), {0, 50, 100}},
                                             {fg::hvp(fg::sum(stable), x, 1), {0, 2500, 0}},
                                             {soft, {0.25, 1, 1.75}},
                                             {grad_of_sum(soft, x), {0.1875, 3, 0.1875}},
                                             {fg::hvp(fg::sum(soft), x, 1), {0.28125, 0, -0.28125}},
                                             {signs, {0, 0, 2}},
                                             {grad_of_sum(signs, x), {1, 1, 1}}};
  expect(cases, {x.bind({-1, 0, 1})});

  fg::ir::Graph graph;
  for (const support::Expected& expected : cases) graph.outputs.push_back(expected.value);
  for (const fg::TargetKind kind : {fg::TargetKind::cpu, fg::TargetKind::gpu, fg::TargetKind::nvidia}) {
    CHECK(fg::opencl::generate(graph, {.kind = kind}, {}).plan.stages.size() == 1);
    CHECK(fg::opencl::generate(graph, {.kind = kind}, {.fuse = false}).plan.stages.size() > 8);
  }
}
