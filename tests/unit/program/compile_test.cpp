#include <support/backends.hpp>

using fg::ErrorCode;
using support::device;
using Floats = std::vector<float>;

namespace {

struct Classifier {
  fg::nn::Linear<fg::dim<"features">, 19> hidden;
  fg::nn::Linear<19, 3> out;
  auto operator()(const auto& x) const { return out(fg::relu(hidden(x))); }
};

}  // namespace

BOOST_HANA_ADAPT_STRUCT(Classifier, hidden, out);

TEST_CASE("a program returns typed arrays in the order of its outputs, at any batch size") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const auto program = fg::compile(device(), fg::mean(x), fg::argmax<1>(x), x > 2);
  static_assert(std::same_as<decltype(program()), std::tuple<fg::Array<float>, fg::Array<int>, fg::Array<bool>>>);
  const auto [mean, best, large] = program(x.bind({1, 2, 4, 3}));
  const std::int64_t builds = device().usage().builds;
  const auto later = program(x.bind(fg::Array<float>(device(), {1, 0, 1, 0, 0, 7})));
  CHECK(device().usage().builds == builds);
  CHECK(mean.item() == 2.5F);
  CHECK(best.to_vector() == std::vector{1, 0});
  CHECK(large.to_vector() == std::vector{false, false, true, true});
  CHECK(std::get<1>(later).to_vector() == std::vector{0, 0, 1});
}

TEST_CASE("kernels are built at once, unless they wait for a batch size") {
  const fg::Input<"x", Shape<fg::dyn>> x;
  const std::int64_t before = device().usage().builds;
  const auto waiting = fg::compile(device(), x * 11);
  CHECK(waiting.print(fg::Stage::graph).find("input<x> : float32[batch]") != std::string::npos);
  CHECK(waiting.print(fg::Stage::source).find("kernel") != std::string::npos);
  CHECK(device().usage().builds == before);
  const auto tuned = fg::compile(device(), {.batch = 4}, x * 12);
  CHECK(device().usage().builds == before + 1);
  const auto fixed = fg::compile(device(), Given<2>() * 13);
  CHECK(device().usage().builds == before + 2);
  CHECK(tuned.print(fg::Stage::source) == tuned.plan().source);
}

TEST_CASE("a wrong binding is named, and the program stays usable") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const fg::Input<"w", Shape<2>> w;
  const auto program = fg::compile(device(), x * w);
  expect_error(ErrorCode::bad_binding, {"\"w\""}, [&] { program(x.bind({1, 2})); });
  expect_error(ErrorCode::shape_mismatch, {"\"x\"", "3"}, [&] { program(x.bind({1, 2, 3}), w.bind({1, 2})); });
  CHECK(std::get<0>(program(w.bind({3, 4}), x.bind({1, 2}))).to_vector() == Floats{3, 8});
}

TEST_CASE("a gradient alone has the inputs and the checks of its loss") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const fg::Input<"label", Shape<fg::dyn>, int> label;
  const Given<> w{1};
  const support::Step step(support::each_backend(), fg::graph_of(fg::grad(fg::cross_entropy(x, label) + 2 * w, w)));
  expect_close(step({x.bind({1, 2}), label.bind({1})})[0], {2});
  expect_error(ErrorCode::out_of_range, {"label 2"}, [&] { step({x.bind({1, 2}), label.bind({2})}); });
}

TEST_CASE("programs share state, and updates happen together") {
  const Given<> a{1};
  const Given<> b{2};
  const auto swap = fg::compile(device(), a.next(b), b.next(a + 10));
  const auto total = fg::compile(device(), a + b);
  swap();
  const Given<> snapshot = fg::clone(b);
  swap();
  CHECK(std::get<0>(total()).item() == 23);
  a.set({100});
  CHECK(std::get<0>(total()).item() == 112);
  CHECK(snapshot.item() == 11);
}

TEST_CASE("a classifier trains as it does in the interpreter, through batches of changing size") {
  const fg::Sizes sizes = fg::dim<"features"> = 5;
  const fg::Input<"x", Shape<fg::dyn, fg::dim<"features">>> x(sizes);
  const fg::Input<"label", Shape<fg::dyn>, int> label;
  const Classifier net{sizes, {}};
  fg::reseed(net, 1);
  const Classifier reference = fg::clone(net);
  const auto training = [&](const Classifier& model) {
    return fg::minimize(fg::cross_entropy(model(x), label), model, fg::Adam{.lr = 1e-2F});
  };
  fg::CompileOptions options;
  SUBCASE("device") {}
  SUBCASE("gpu") { options.target = fg::TargetKind::gpu; }
  SUBCASE("unfused") { options.fuse = false; }
  const auto step = fg::compile(device(), options, training(net));
  const support::Step host({}, fg::graph_of(training(reference)));

  Reals losses;
  for (const std::size_t batch : {37U, 37U, 1U, 64U, 5U, 37U}) {
    std::vector<int> labels(batch);
    Floats features(batch * 5);
    for (std::size_t i = 0; i < features.size(); ++i) features[i] = std::sin(static_cast<float>(i * i));
    for (std::size_t i = 0; i < batch; ++i) labels[i] = features[i * 5] > 0 ? 2 : 0;
    losses.push_back(std::get<0>(step(x.bind(features), label.bind(labels))).item());
    expect_close({losses.back()}, host({x.bind(features), label.bind(labels)})[0]);
  }
  CHECK(losses.back() < losses.front());
  expect_close(values_of(net.hidden.weight), values_of(reference.hidden.weight));
  expect_close(values_of(net.out.bias), values_of(reference.out.bias));
}
