#include <support/backends.hpp>

namespace own_kernels {

constexpr auto n = fg::dyn_dim<"n">;
using Vector = fg::Tensor<Shape<n>>;
using Binary = fg::Kernel<Vector(Vector, Vector)>;
using enum fg::ErrorCode;

namespace {

Binary product() {
  return {.name = "product",
          .source = R"(kernel void product(global const float* a, global const float* b, global float* y, long n) {
                         if (get_global_id(0) < n) y[get_global_id(0)] = a[get_global_id(0)] * b[get_global_id(0)];
                       })",
          .global = {n},
          .local = {4},
          .sizes = {n},
          .host = [](auto a, auto b, auto y, auto) { std::ranges::transform(a, b, y.begin(), std::multiplies()); }};
}

Binary with_reverse_rule() {
  Binary kernel = product();
  kernel.reverse = [](const Vector& seed, const Vector&, const Vector& a, const Vector& b) {
    return std::tuple(with_reverse_rule()(seed, b), seed * a);
  };
  return kernel;
}

}  // namespace

TEST_CASE("a user's kernel is an operation, whose reverse rule serves both modes and every order") {
  const fg::Input<"x", Shape<n>> x;
  const Vector cube = with_reverse_rule()(x * x, x) + 1;
  const Vector slope = grad_of_sum(cube, x);
  const support::Step step(support::each_backend(),
                           fg::graph_of(cube, slope, fg::jvp(cube, x, 1), grad_of_sum(slope, x)));
  CHECK(step({x.bind({1, 2, 3, 4, 5})}) ==
        std::vector<Reals>{{2, 9, 28, 65, 126}, {3, 12, 27, 48, 75}, {3, 12, 27, 48, 75}, {6, 12, 18, 24, 30}});
  CHECK(step({x.bind({-1})}) == std::vector<Reals>{{0}, {3}, {3}, {-6}});
  CHECK(step({x.bind(std::vector<float>())}) == std::vector<Reals>(4));
}

TEST_CASE("a user's kernel runs once in a step with its gradient") {
  const fg::Input<"x", Shape<n>> x;
  Binary kernel = product();
  kernel.reverse = [](const Vector& seed, const Vector& y, const Vector& a, const Vector&) {
    return std::tuple(seed * y / a, fg::no_gradient);
  };
  const auto loss = fg::sum(fg::square(kernel(x, x)));
  const auto program = fg::compile(support::device(), loss, fg::grad(loss, x));
  CHECK(std::get<1>(program(x.bind({1, 2}))).to_vector() == std::vector{2.0F, 16.0F});
  const auto is_own = [](const auto& stage) { return std::get<fg::plan::Launch>(stage).kernel == "product"; };
  CHECK(std::ranges::count_if(program.plan().stages, is_own) == 1);
  CHECK(to_string(program.explain(x.bind({1, 2}))).find("product") != std::string::npos);
}

TEST_CASE("a user's kernel works in loops and under vmap") {
  const fg::Input<"rows", Shape<2, n>> rows;
  const Binary kernel = with_reverse_rule();
  const auto powers =
      fg::vmap([&](const Vector& x) { return fg::scan(x, 2, [&](const Vector& y) { return kernel(y, x); }); })(rows);
  CHECK(support::Step(support::each_backend(), fg::graph_of(powers, grad_of_sum(powers, rows)))(
            {rows.bind({1, 2, 3, 4})}) == std::vector<Reals>{{1, 8, 27, 64}, {3, 12, 27, 48}});
}

TEST_CASE("results and scratch start as zeros in every call") {
  using Counts = fg::Tensor<Shape<3>, int>;
  const fg::Kernel<std::tuple<Counts, fg::Tensor<Shape<>, int>>(fg::Tensor<Shape<n>, int>)> histogram{
      .name = "histogram",
      .source =
          R"(kernel void histogram(global const int* x, global int* counts, global int* last, global int* ticket) {
                     atomic_inc(counts + x[get_global_id(0)]);
                     atomic_max(last, atomic_inc(ticket));
                   })",
      .global = {n},
      .scratch = {4}};
  const fg::Input<"x", Shape<n>, int> x;
  const auto [counts, last] = histogram(x);
  const support::Step step(support::each_target(), fg::graph_of(counts, last));
  CHECK(step({x.bind({0, 2, 2, 2})}) == std::vector<Reals>{{1, 0, 3}, {3}});
  CHECK(step({x.bind({1, 1})}) == std::vector<Reals>{{0, 2, 0}, {1}});
  expect_error(unsupported, {"histogram", "host function"},
               [&] { support::Step({}, fg::graph_of(counts))({x.bind({0})}); });
}

TEST_CASE("the checker blames a user's kernel that differs from its host function") {
  const fg::Input<"x", Shape<n>> x;
  Binary kernel = product();
  const auto compare = [&] {
    return fg::compare_backends(fg::graph_of(fg::sum(kernel(x + 1, x))), {x.bind({1, 2, 3})},
                                {.devices = {support::device()}})[0];
  };
  CHECK_FALSE(compare().kernel);
  kernel.source.replace(kernel.source.find("] * b"), 3, "] +");
  CHECK(compare().kernel.value_or(fg::KernelDivergence()).name == "product");
}

TEST_CASE("a mistake in a user's kernel is named") {
  const fg::Input<"x", Shape<n>> x;
  const auto run_with = [&](const auto& change) {
    return [&x, change] {
      Binary kernel = product();
      change(kernel);
      fg::compile(support::device(), kernel(x, x))(x.bind({1}));
    };
  };
  expect_error(compilation_failed, {"\"product\"", ":5:", "nonsense"},
               run_with([](Binary& k) { k.source += "\n\nnonsense x;"; }));
  expect_error(kernel_not_found, {"\"other\""}, run_with([](Binary& k) { k.name = "other"; }));
  expect_error(invalid_option, {"4 parameters", "must have 3"}, run_with([](Binary& k) { k.sizes = {}; }));
  expect_error(invalid_option, {"local"}, run_with([](Binary& k) { k.local = {2, 2}; }));
  expect_error(unsupported, {"work-groups of 1048576"}, run_with([](Binary& k) { k.local = {1 << 20}; }));
  expect_error(not_differentiable, {"product", "reverse rule"}, [&] { grad_of_sum(product()(x, x), x); });
  expect_error(not_differentiable, {"product", "forward rule"}, [&] { fg::jvp(product()(x, x), x, 1); });
}

}  // namespace own_kernels
