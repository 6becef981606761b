// Run-time sizes other than the batch. The same function with fixed sizes, on the host, says what is right.
#include <support/backends.hpp>

namespace runtime_sizes {

constexpr auto height = fg::dyn_dim<"height">;
constexpr auto width = fg::dyn_dim<"width">;
constexpr auto nodes = fg::dyn_dim<"nodes">;
constexpr auto edges = fg::dyn_dim<"edges">;
using enum fg::ErrorCode;

namespace {

std::vector<float> waves(int count) {
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float i = 0; float& value : values) value = std::sin(1.7F * ++i);
  return values;
}

fg::ir::Graph with_gradient(const auto& function, const auto& x) {
  const auto y = function(x);
  return fg::graph_of(y, fg::grad(fg::sum(fg::sin(y)), x));
}

template <int rows, int columns>
void expect_at(const support::Step& open, const auto& function) {
  INFO(rows, " x ", columns);
  const fg::Input<"x", Shape<fg::dyn, 4, rows, columns>> x;
  const std::vector values = waves(2 * 4 * rows * columns);
  const std::vector want = support::Step({}, with_gradient(function, x))({x.bind(values)});
  const std::vector got = open({x.bind(values, {2, 4, rows, columns})});
  for (std::size_t i = 0; i < want.size(); ++i) expect_close(got[i], want[i], {1e-4, 2e-5});
}

/// One program for pictures of three sizes, and one more whose sizes are `dim`s.
void expect_as_if_fixed(const auto& function) {
  const support::Backend backend = support::each_backend();
  const support::Step open(backend, with_gradient(function, fg::Input<"x", Shape<fg::dyn, 4, height, width>>()));
  expect_at<7, 10>(open, function);
  expect_at<18, 5>(open, function);
  if (backend) return;
  const fg::Input<"x", Shape<fg::dyn, 4, fg::dim<"h">, fg::dim<"w">>> named({fg::dim<"h"> = 7, fg::dim<"w"> = 10});
  expect_at<7, 10>({backend, with_gradient(function, named)}, function);
}

}  // namespace

TEST_CASE("sizes keep a normal form") {
  const fg::Size h = fg::Size::named("h");
  const fg::Size w = fg::Size::named("w");
  CHECK(h + 2 - 2 == h);
  CHECK(h * w == w * h);
  CHECK((h + 1) * w == (h * w) + w);
  CHECK(floor_div(floor_div(h, 2), 3) == floor_div(h, 6));
  CHECK(floor_div(h + 4, 2) == floor_div(h, 2) + 2);
  CHECK(to_string(floor_div(h + 1, 2) * w) == "((h + 1)/2)*w");
  CHECK((2 * floor_div(h, 2)).never_exceeds(h));
  CHECK_FALSE(h.never_exceeds(w));

  for (int at = 0; at < 30; ++at) {
    fg::SizeValues values;
    values.set(h, at);
    values.set(w, 3);
    CHECK(floor_div((5 * floor_div(h + 7, 3)) + (h * w), 4).at(values) == ((5 * ((at + 7) / 3)) + (at * 3)) / 4);
  }
}

TEST_CASE("convolutions and pools take any height and width" * doctest::test_suite("optimized")) {
  const fg::nn::Conv2d<4, 6, 3, fg::ConvOptions{.stride = 2, .padding = 1}> strided;
  const fg::nn::Conv2d<6, 6, 3, fg::ConvOptions{.padding = 2, .dilation = 2, .groups = 6}> depthwise;
  const fg::nn::ConvTranspose2d<6, 2, 3, fg::ConvOptions{.stride = 2}> up;
  expect_as_if_fixed([&](const auto& x) { return fg::avg_pool2d<2>(up(fg::max_pool2d<2>(depthwise(strided(x))))); });
}

TEST_CASE("upsampling, norms and means take any height and width") {
  const fg::nn::BatchNorm<4> norm;
  expect_as_if_fixed([&](const auto& x) {
    return fg::upsample<2>(x - fg::mean<2, 3>(x, fg::keep_dims), fg::Interpolation::linear) *
           fg::upsample<2>(fg::evaluating(norm)(x));
  });
}

TEST_CASE("run-time sizes add in concat and pad, and go through slices") {
  expect_as_if_fixed([](const auto& x) {
    const auto framed = fg::pad<3, 2, 1>(fg::pad<2, 1>(x), {fg::PadMode::reflect});
    const auto joined = fg::concat<2>(fg::slice<3, 1, -2>(framed), fg::roll<3>(x, 2), fg::slice<2, -3>(x));
    return fg::cumsum<2>(fg::slice<3, 1, fg::to_end, 2>(joined));
  });
}

TEST_CASE("run-time sizes multiply in reshape, and are the length of attention") {
  const fg::nn::MultiheadAttention<4, 2> attention;
  expect_as_if_fixed([&](const auto& x) {
    return attention(fg::transpose(fg::reshape<Shape<fg::dyn, 4, fg::any_dim>>(x)), {.causal = true});
  });
}

TEST_CASE("each call has its own sizes, after one with as many elements and after one that was refused") {
  const fg::Input<"x", Shape<height, width>> x;
  const support::Step step(support::each_backend(), fg::graph_of(fg::sum<1>(x)));
  const std::vector<float> values{1, 2, 3, 4, 5, 6};
  CHECK(step({x.bind(values, {2, 3})}) == std::vector<Reals>{{6, 15}});
  CHECK(step({x.bind(values, {3, 2})}) == std::vector<Reals>{{3, 7, 11}});
  expect_error(bad_binding, {"bind it with its shape"}, [&] { step({x.bind(values)}); });
  CHECK(step({x.bind(values, {3, 2})}) == std::vector<Reals>{{3, 7, 11}});
}
TEST_CASE("one program serves graphs of any size, empty ones too") {
  const fg::Input<"value", Shape<nodes, 1>> value;
  const fg::Input<"from", Shape<edges>, int> from;
  const fg::Input<"to", Shape<edges>, int> to;
  const auto gathered = fg::scatter_add<0>(fg::full<Shape<nodes, 1>>(0), to, fg::gather<0>(value, from));
  const auto all = fg::concat<0>(fg::reshape<Shape<nodes>>(value), fg::cast<float>(to));
  const support::Step step(support::each_backend(), fg::graph_of(gathered, grad_of_sum(gathered, value), all));

  CHECK(step({value.bind({1, 2, 4}), from.bind({0, 1, 2, 2}), to.bind({1, 0, 0, 1})}) ==
        std::vector<Reals>{{6, 5, 0}, {1, 1, 2}, {1, 2, 4, 1, 0, 0, 1}});
  CHECK(step({value.bind({3}), from.bind({0}), to.bind({0})}) == std::vector<Reals>{{3}, {1}, {3, 0}});
  const std::vector<int> none;
  CHECK(step({value.bind({3, 4}), from.bind(none), to.bind(none)}) == std::vector<Reals>{{0, 0}, {0, 0}, {3, 4}});
  CHECK(step({value.bind(std::vector<float>()), from.bind(none), to.bind(none)}) == std::vector<Reals>(3));

  expect_error(sample_count_mismatch, {"\"from\"", "\"to\"", "edges = 2", "edges = 1"},
               [&] { step({value.bind({1, 2}), from.bind({0, 1}), to.bind({0})}); });
  expect_error(out_of_range, {"gather"}, [&] { step({value.bind({1, 2}), from.bind({2}), to.bind({0})}); });
}

TEST_CASE("a call whose sizes cannot work says why") {
  const fg::Input<"x", Shape<height, width>> x;
  const support::Step step(support::each_backend(), fg::graph_of(fg::max<0>(fg::slice<1, 0, 3>(x))));
  CHECK(step({x.bind(waves(3), {1, 3})})[0].size() == 3);
  expect_error(bad_binding, {"\"x\"", "with its shape"}, [&] { step({x.bind(waves(12))}); });
  expect_error(shape_mismatch, {"width to be at least 3", "width = 2"}, [&] { step({x.bind(waves(4), {2, 2})}); });
  expect_error(reduction_failed, {"max", "height"}, [&] { step({x.bind(waves(0), {0, 3})}); });
  expect_error(shape_mismatch, {"\"x\"", "[2, 3]"}, [&] { step({x.bind(waves(5), {2, 3})}); });
}

TEST_CASE("kernels that are tuned for sizes at which a tensor is empty serve all others") {
  const fg::Input<"x", Shape<nodes>> x;
  fg::CompileOptions options = support::each_target();
  options.sizes = {nodes = 1};
  options.size_classes = false;
  const support::Step step(options, fg::graph_of(fg::slice<0, 1>(x), fg::sum(fg::slice<0, 3>(x))));
  CHECK(step({x.bind({1, 2, 3, 4, 5})}) == std::vector<Reals>{{2, 3, 4, 5}, {9}});
}

TEST_CASE("a size that no input has is refused") {
  expect_error(bad_binding, {"nodes"}, [] { (void)fg::compile(support::device(), fg::sum(fg::iota<nodes, float>())); });
}

TEST_CASE("only a size far from the others builds kernels") {
  const fg::Input<"a", Shape<nodes>> a;
  const fg::Input<"b", Shape<edges>> b;
  const auto total = [&](const auto& program, int as, int bs) {
    const std::int64_t before = support::device().usage().builds;
    CHECK(std::get<0>(program(a.bind(std::vector<float>(as, 1)), b.bind(std::vector<float>(bs, 2)))).item() ==
          as + (2 * bs));
    return support::device().usage().builds - before;
  };
  const auto program = fg::compile(support::device(), fg::sum(a) + fg::sum(b));
  CHECK(total(program, 300, 2000) == 1);
  CHECK(total(program, 1000, 1100) == 0);
  CHECK(total(program, 257, 4096) == 0);
  CHECK(total(program, 300, 1'000'000) == 1);

  const auto ahead = fg::compile(support::device(), {.sizes = {nodes = 5000, edges = 30000}}, fg::sum(a) + fg::sum(b));
  CHECK(total(ahead, 1300, 30000) == 0);
}

TEST_CASE("fit and predict read the sizes off the columns") {
  const fg::Input<"x", Shape<fg::dyn, width>> x;
  const fg::Input<"y", Shape<fg::dyn>> y;
  const fg::Parameter<Shape<>> gain{0};
  const auto guess = gain * fg::mean<1>(x);
  const auto step = fg::compile(support::device(), fg::minimize(fg::mse(guess, y), gain, fg::SGD{.lr = 0.5}));
  const auto predict = fg::compile(support::device(), gain * x);
  for (const std::int64_t columns : {2, 5}) {
    const auto answer = static_cast<float>(columns);
    fg::Dataset data(support::device());
    data.add("x", fg::HostArray::of(std::vector<float>(6 * columns, 1), {6, columns}))
        .add("y", fg::HostArray::of(std::vector<float>(6, answer), {6}));
    fg::fit(step, data, {.epochs = 1, .batch = 4, .verbosity = fg::Verbosity::silent});
    CHECK(fg::predict(predict, data, {.batch = 4})[0].to_vector<float>() == std::vector<float>(6 * columns, answer));
  }
}

}  // namespace runtime_sizes
