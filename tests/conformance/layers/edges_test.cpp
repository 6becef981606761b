#include <algorithm>
#include <support/backends.hpp>

namespace nn = fg::nn;
using Code = fg::ErrorCode;

TEST_CASE("padding, ties, NaN, large means and blind queries") {
  std::vector<support::Expected> cases;
  const auto add = [&](std::initializer_list<support::Expected> more) { cases.insert(cases.end(), more); };

  // The +1 never reaches the border, and a stride may leave input unused.
  const Given<1, 1, 2, 2> square{1, 2, 3, 4};
  const Given<1, 1, 6> line{1, 2, 3, 4, 5, 6};
  const Given<1, 1, 3> taps{1, 2, 3};
  const auto strided = fg::conv1d<fg::ConvOptions{.stride = 2}>(line, taps);
  add({{fg::conv2d<fg::ConvOptions{.padding = 1}>(square + 1, fg::full<Shape<1, 1, 3, 3>>(1)), {14, 14, 14, 14}},
       {strided, {14, 26}},
       {grad_of_sum(strided, line), {1, 2, 4, 2, 3, 0}},
       {grad_of_sum(strided, taps), {4, 6, 8}}});

  // Padding never wins, not even a tie, and otherwise the first does.
  const Given<3, 1, 2, 2> low{-4, -3, -2, -1, -inf, -inf, -inf, -inf, 0, 5, 5, 5};
  const auto padded = fg::max_pool2d<3, fg::PoolOptions{.stride = 1, .padding = 1}>(low);
  const Given<1, 1, 5> peaks{1, 6, 2, 3, 0};
  const auto sliding = fg::max_pool1d<2, fg::PoolOptions{.stride = 1}>(peaks);
  const Given<3, 1, 3> holes{not_a_number, 2, 3, 1, not_a_number, 3, 1, 2, not_a_number};
  constexpr double bottom = -std::numeric_limits<double>::infinity();
  add({{padded, {-1, -1, -1, -1, bottom, bottom, bottom, bottom, 5, 5, 5, 5}},
       {grad_of_sum(padded, low), {0, 0, 0, 4, 4, 0, 0, 0, 0, 4, 0, 0}},
       {grad_of_sum(fg::global_max_pool(low), low), {0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0}},
       {sliding, {6, 6, 3, 3}},
       {grad_of_sum(sliding, peaks), {0, 2, 0, 2, 0}},
       {fg::max_pool1d<3>(holes), Reals(3, not_a_number)}});

  const Given<4> large{30000, 30001, 30002, 30005};
  const Reals normalized{-1.069043, -0.5345217, 0, 1.603565};
  add({{fg::layer_norm(large), normalized},
       {fg::batch_norm(fg::reshape<Shape<4, 1>>(large), Given<1>(), Given<1>()), normalized},
       {fg::layer_norm(Given<256>(fg::init::constant(777))), Reals(256), exact},
       {fg::layer_norm(Given<100>(fg::init::constant(30000.1))), Reals(100)},
       {fg::layer_norm(Given<1>{7}), {0}}});

  const Given<2, 2> query{1, 0, 0, 1};
  const Given<2, 2> key{1, 0, 0, 1};
  const Given<2, 2> value{1, 2, 3, 4};
  const auto attended = fg::attention(query, key, value, {.mask = Given<2, 1>{1, 0} > 0});
  add({{attended, {1.660477, 2.660477, 0, 0}},
       {fg::attention(query, key, value, {.mask = Given<2, 1>{5, -inf}}), {1.660477, 2.660477, 0, 0}},
       {grad_of_sum(attended, query), {-0.6255944, 0.6255944, 0, 0}},
       {grad_of_sum(attended, key), {-0.6255944, 0, 0.6255944, 0}},
       {grad_of_sum(attended, value), {0.6697615, 0.6697615, 0.3302385, 0.3302385}}});
  expect(cases);
}

TEST_CASE("the attention layer takes boolean masks only under names that say which way they go") {
  // All scores are 0 and the projections of the values are 1, so a query gives the mean of the inputs that it sees.
  const nn::MultiheadAttention<1, 1> layer;
  layer.in_proj_weight.set({0, 0, 1});
  layer.out_proj.weight.set({1});
  const Given<3, 1> x{1, 2, 6};
  const auto last = Given<3>{0, 0, 1} > 0;
  expect({{layer(x, {.blocked = last}), Reals(3, 1.5)},
          {layer(x, {.allowed = last}), Reals(3, 6)},
          {layer(x, {.mask = Given<3>{-inf, 0, 0}, .blocked = last}), Reals(3, 2)},
          {layer(x, {.causal = true, .allowed = last}), {0, 0, 6}},
          {layer(x, {.allowed = last, .blocked = last}), Reals(3)}});
  expect_error(Code::invalid_option, {".mask", ".blocked", ".allowed"}, [&] { layer(x, {.mask = last}); });
  expect_error(Code::type_mismatch, {".blocked", "booleans"}, [&] { layer(x, {.blocked = Given<3>()}); });
}

TEST_CASE("a layer norm differentiates three times") {
  const fg::State<Shape<3>, double> x{1, 2, 4};
  fg::Tensor<Shape<>, double> y = fg::sum(fg::slice<0, 0, 1>(fg::layer_norm(x)));
  for (const double want : {-1.069042, 0.2290823, 0.1963550, 0.1823278}) {
    expect_close(support::Step({}, fg::graph_of(y))()[0], {want});
    y = fg::sum(fg::slice<0, 0, 1>(fg::grad(y, x)));
  }
}

TEST_CASE("batch norm tracks once in a training step, and needs two values for it" * doctest::test_suite("optimized")) {
  const support::Backend backend = support::each_backend();
  const fg::Input<"x", Shape<fg::dyn, 1>> x;
  const nn::BatchNorm<1> norm;
  const auto y = norm(x);
  const support::Step train(backend, fg::graph_of(y, grad_of_sum(y * y, norm.weight)));
  const auto tracked = [&] {
    return Reals{values_of(norm.running_mean)[0], values_of(norm.running_var)[0],
                 values_of(norm.num_batches_tracked)[0]};
  };
  expect_close(train({x.bind({1, 2, 6})})[0], {-0.9258191, -0.4629096, 1.388729});
  expect_close(tracked(), {0.3, 1.6, 1});
  expect_close(support::Step(backend, fg::graph_of(fg::evaluating(norm)(x)))({x.bind({2})})[0], {1.343964});
  expect_error(Code::out_of_range, {"batch_norm", "two values"}, [&] { train({x.bind({2})}); });
  expect_close(tracked(), {0.3, 1.6, 1});
}

TEST_CASE("a batch norm that is used twice tracks twice, and one sample may have several positions") {
  const fg::Input<"x", Shape<fg::dyn, 1, 3>> x;
  const nn::BatchNorm<1> norm;
  const auto first = norm(x);
  support::Step({}, fg::detail::finish_graph(fg::graph_of(first, norm(x * 2))))({x.bind({1, 2, 6})});
  expect_close(values_of(norm.running_mean), {(0.9 * 0.3) + 0.6});
  expect_close(values_of(norm.running_var), {(0.9 * 1.6) + 2.8});
  CHECK(norm.num_batches_tracked.item() == 2);
  expect_error(Code::shape_mismatch, {"batch_norm", "two values", "[1, 1]"}, [&] { norm(Given<1, 1>()); });
}

TEST_CASE("dropout draws anew for each step and each use, and its gradient has the same mask") {
  constexpr int count = 100000;
  const Given<count> ones(fg::init::constant(1));
  const nn::Dropout quarter(0.25, fg::Mode::training, fg::Generator(1));
  const auto y = quarter(ones);
  const auto none = nn::Dropout(1)(ones);
  const support::Step step(
      support::each_backend(),
      fg::graph_of(y, grad_of_sum(y, ones), quarter(fg::slice<0, 0, 100>(ones)), nn::Dropout(0)(ones),
                   fg::evaluating(quarter)(ones), none, grad_of_sum(none, ones)));
  const std::vector<Reals> first = step();
  const auto dropped = std::ranges::count(first[0], 0);
  CHECK(std::abs(dropped - (count / 4)) <= 700);
  CHECK(std::ranges::count(first[0], double{4.0F / 3}) == count - dropped);
  CHECK((first[1] == first[0] && first[2] != Reals(first[0].begin(), first[0].begin() + 100)));
  CHECK((first[3] == Reals(count, 1) && first[4] == first[3]));
  CHECK((first[5] == Reals(count, 0) && first[6] == first[5]));
  CHECK((step()[0] != first[0]));
  quarter.generator.seed(1);
  CHECK((step() == first));
}

TEST_CASE("layers name what is wrong with shapes and options that are known late") {
  const fg::AnyTensor<float> image = Given<2, 3, 4, 4>();
  const fg::AnyTensor<float> row = Given<2, 3>();
  const auto shape = [](std::initializer_list<std::string_view> words, const std::function<void()>& action) {
    expect_error(Code::shape_mismatch, words, action);
  };
  shape({"conv2d", "channels", "[2, 3, 4, 4]", "[5, 2, 3, 3]"}, [&] { nn::Conv2d<2, 5, 3>()(image); });
  shape({"conv2d", "no room"}, [&] { nn::Conv2d<3, 5, 5>()(image); });
  shape({"conv1d", "[batch, channels, length]"}, [&] { nn::Conv1d<3, 5, 3>()(image); });
  shape({"max_pool2d", "as large as the kernel"}, [&] { fg::max_pool2d<5>(image); });
  shape({"layer_norm: the weight", "[4]", "[3]"}, [&] { nn::LayerNorm<3>()(image); });
  shape({"batch_norm", "[batch, 4, ...]"}, [&] { nn::BatchNorm<4>()(image); });
  shape({"attention: the mask", "[2, 3]"}, [&] { fg::attention(image, image, image, {.mask = row}); });
  shape({"attention", "do not go together"}, [&] { fg::attention(image, row, row); });
  shape({"hash_grid", "power of two"}, [&] { fg::hash_grid(row, Given<2, 3, 2>()); });
  expect_error(Code::invalid_option, {"dropout: p", "1.5"}, [&] { nn::Dropout(1.5)(row); });
  expect_error(Code::invalid_option, {"layer_norm: eps", "-1"}, [&] { fg::layer_norm(row, {}, {}, -1); });
  expect_error(Code::invalid_option, {"hash_grid", "finest"}, [&] { nn::HashGrid<64, 2>()(row); });
}

TEST_CASE("a batch norm that is used twice moves its statistics in the order of the calls") {
  const nn::BatchNorm<1> norm;
  const auto first = norm(Given<2, 1>{-1, 1});
  const auto second = norm(Given<2, 1>{99, 101});
  support::Step(support::each_backend(), fg::graph_of(fg::sum(second - first)))();
  expect_close(values_of(norm.running_mean), {10});
}
