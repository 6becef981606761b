#include <algorithm>
#include <numeric>
#include <support/backends.hpp>

namespace nn = fg::nn;

namespace {

using Small = nn::Sequential<nn::Linear<2, 3>, nn::BatchNorm<3>, nn::Dropout, nn::Linear<3, 1>>;

double deviation_of(const Reals& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / static_cast<double>(x.size()));
}

}  // namespace

TEST_CASE("initializers have their spreads, follow the seed, and reach the chosen parameters") {
  namespace init = fg::init;
  const nn::Conv1d<20, 180, 5> layer;  // fans of 100 and 900
  const Reals bias = values_of(layer.bias);
  const auto has = [&](const fg::Initializer& initializer, double deviation, bool uniform) {
    fg::initialize(layer, initializer, init::weights);
    const Reals values = values_of(layer.weight);
    return std::abs((deviation_of(values) / deviation) - 1) < 0.02 &&
           (std::ranges::max(values) < 1.74 * deviation) == uniform;
  };
  CHECK(has(init::glorot_uniform(), std::sqrt(2 / 1000.0), true));
  CHECK(has(init::glorot_normal(3), 3 * std::sqrt(2 / 1000.0), false));
  CHECK(has(init::kaiming_uniform(), std::sqrt(2 / 100.0), true));
  CHECK(has(init::kaiming_normal({.gain = 1, .fan = init::Fan::out}), 1 / 30.0, false));
  CHECK(has(init::function([](const init::Site& at) { return at.uniform - 0.5; }), std::sqrt(1 / 12.0), true));
  CHECK(has(init::function([](const init::Site& at) { return 2 * at.normal; }), 2, false));
  expect_error(fg::ErrorCode::shape_mismatch, {"bias", "glorot_normal", "[180]"},
               [&] { fg::initialize(layer, init::glorot_normal()); });
  CHECK(deviation_of(values_of(layer.weight)) > 1.9);
  CHECK(values_of(layer.bias) == bias);

  fg::initialize(layer, init::constant(0), init::biases);
  const auto drawn = [&](std::uint64_t seed) {
    fg::reseed(layer, seed);
    return values_of(layer.weight);
  };
  const Reals first = drawn(1);
  CHECK((first != drawn(2) && first == drawn(1)));
  CHECK(deviation_of(first) > 1.9);
  CHECK(values_of(layer.bias) == Reals(180));
}

TEST_CASE("frozen parameters stay, copies agree, and an average follows the new weights") {
  const Small net;
  const Small average;
  fg::copy_state(net, average);
  CHECK(values_of(average.at<3>().weight) == values_of(net.at<3>().weight));
  CHECK(average.at<2>().generator.item() != net.at<2>().generator.item());

  fg::freeze(net);
  fg::unfreeze(net.at<0>());
  CHECK(fg::parameters(net).size() == 2);
  const Reals before = values_of(net.at<0>().weight);
  const Reals last = values_of(net.at<3>().weight);
  const Given<4, 2> x{1, 2, 3, 5, 8, 1, 0, 2};
  const auto step = fg::minimize(fg::sum(fg::square(net(x))), net, fg::SGD{.lr = 0.1});
  const support::Step run({}, fg::graph_of(step, fg::moving_average(net, average, 0.75, step)));
  run();
  Reals blend = values_of(net.at<0>().weight);
  CHECK(blend != before);
  std::ranges::transform(blend, before, blend.begin(),
                         [](double now, double old) { return std::lerp(now, old, 0.75); });
  expect_close(values_of(average.at<0>().weight), blend);
  CHECK(values_of(net.at<3>().weight) == last);

  support::Step({}, fg::graph_of(fg::moving_average(net, average, 0)))();
  CHECK(values_of(average.at<0>().weight) == values_of(net.at<0>().weight));
  CHECK(average.at<1>().num_batches_tracked.item() == 1);
  expect_error(fg::ErrorCode::invalid_option, {"0.weight", "clone"},
               [&] { static_cast<void>(fg::moving_average(net, fg::tie(net), 0.5)); });
}

TEST_CASE("layers take named sizes, and a copy between unlike models changes nothing") {
  constexpr auto channels = fg::dim<"channels">;
  constexpr auto length = fg::dim<"length">;
  using Net = nn::Sequential<nn::Linear<4, 4>, nn::BatchNorm<channels>, nn::Conv1d<channels, 2, 1>>;
  const Net net(channels = 3);
  const fg::Input<"x", Shape<fg::dyn, channels, length>> x({channels = 3, length = 9});
  const fg::Tensor<Shape<fg::dyn, 2, length>> y = net.at<2>()(net.at<1>()(x));
  CHECK(y.shape() == fg::Dims{fg::Size::batch(), 2, 9});

  const Net other(channels = 5);
  expect_error(fg::ErrorCode::shape_mismatch, {"1.weight", "[3]", "[5]"}, [&] { fg::copy_state(net, other); });
  CHECK(values_of(other.at<0>().weight) != values_of(net.at<0>().weight));
}

TEST_CASE("every layer works in double") {
  constexpr fg::ConvOptions plain;
  const nn::Sequential net{nn::HashGrid<2, 4, 2, double>(),
                           nn::FrequencyEncoding<1>(),
                           nn::Conv1d<2, 2, 3, plain, double>(),
                           nn::BatchNorm<2, double>(),
                           nn::MaxPool1d<2>(),
                           nn::ConvTranspose1d<2, 3, 2, plain, double>(),
                           nn::LayerNorm<4, double>(),
                           nn::MultiheadAttention<4, 2, double>(nn::Dropout(0.1)),
                           nn::RMSNorm<4, double>(),
                           nn::Upsample<2, fg::Interpolation::linear>(),
                           nn::AvgPool1d<3>(),
                           [](const auto& x) { return fg::sum(fg::sin(x)); }};
  fg::initialize(net, fg::init::normal(0, 0.5));
  const auto loss = net(fg::State<Shape<2, 2, 2>, double>(fg::init::uniform(0, 1)));
  const fg::Divergence found = fg::check_gradients(loss, net, {}, {.samples = 3});
  CHECK_MESSAGE(found.mismatches == 0, found);
}

TEST_CASE("a convolution and both of its gradients are matmuls, and store nothing unfolded") {
  const fg::Input<"x", Shape<fg::dyn, 8, 32, 32>> x;
  const nn::Conv2d<8, 16, 7, fg::ConvOptions{.stride = 2, .padding = 3}> layer;
  const auto loss = fg::sum(fg::square(layer(x)));
  const fg::ir::Graph graph = fg::graph_of(fg::grad(loss, x), fg::grad(loss, layer.weight));
  const fg::Target target = support::device().target();
  const std::string tiles = fg::pipeline::print(fg::Stage::tiles, graph, target, {});
  int matmuls = 0;
  for (std::size_t at = 0; (at = tiles.find("= dot ", at + 1)) != std::string::npos;) ++matmuls;
  CHECK(matmuls == 3);
  // Unfolded, the input would be 12 times its size.
  for (const fg::plan::Scratch& scratch : fg::pipeline::generate(graph, target, {}).plan.scratch) {
    for (const fg::Size bytes : scratch.tensor_bytes) CHECK(bytes.at(128) < 2 * byte_count(x.value()->type).at(128));
  }
}

TEST_CASE("a summary has shapes, counts, kernels and memory") {
  const nn::Sequential<nn::Linear<1000, 2>, nn::BatchNorm<2>, nn::Dropout> net;
  fg::freeze(net.at<0>().bias);
  const std::string members = R"(0.weight               float32[2, 1000]        2,000
0.bias                 float32[2]                  2  frozen
1.weight               float32[2]                  2
1.bias                 float32[2]                  2
1.running_mean         float32[2]                  2  not trained
1.running_var          float32[2]                  2  not trained
1.num_batches_tracked  int64[]                     1  not trained
2,006 parameters (2 frozen), 7.9 KiB in all
)";
  CHECK(fg::summary(net) == members);
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const std::string all = fg::summary(net, fg::compile(support::device(), x + net.at<0>().bias), 1 << 17);
  INFO(all);
  CHECK(all.starts_with(members + "\ninput   x: float32[batch, 2]\noutput  float32[batch, 2]\nkernel  "));
  CHECK(all.ends_with("\n1 kernel, and 2.0 MiB on the device for a batch of 131072\n"));
}
