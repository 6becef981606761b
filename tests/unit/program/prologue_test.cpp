#include <fusegrad/runtime/state.hpp>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/weights.hpp>
#include <numbers>
#include <support/backends.hpp>
#include <support/files.hpp>

namespace prologue_test {

using support::device;
using Floats = std::vector<float>;

struct Gain {
  BOOST_HANA_DEFINE_STRUCT(Gain, (fg::Parameter<Shape<2>>, logarithm));
};

namespace {

/// Whether one more call runs the prologue.
bool runs_prologue(const fg::Executable& program, const fg::Binding& binding) {
  return std::ranges::any_of(program.profile(std::array{binding}), &fg::LaunchTime::in_prologue);
}

}  // namespace

TEST_CASE_FIXTURE(support::Files, "the prologue runs once after each kind of write to its state, and never else") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const Gain gain{{1, 2}};
  const Given<> offset{0};
  const auto predict = fg::compile(device(), support::each_target(), (x * fg::exp(gain.logarithm)) + offset);
  const auto train = fg::compile(device(), fg::minimize(fg::sum(gain.logarithm), gain, fg::SGD{.lr = 1}));
  const auto expect_logarithms = [&](double first, double second) {
    const Floats got = std::get<0>(predict(x.bind({1, 1}))).to_vector();
    expect_close({got.begin(), got.end()}, {std::exp(first), std::exp(second)});
    CHECK_FALSE(runs_prologue(predict, x.bind({1, 1})));
  };
  CHECK(runs_prologue(predict, x.bind({1, 1})));
  CHECK(predict.launches() == 1);
  expect_logarithms(1, 2);
  fg::save_weights(folder / "weights", fg::weights_of(gain));

  train();
  expect_logarithms(0, 1);
  fg::save_checkpoint(path, train);
  gain.logarithm.set({3, 4});
  expect_logarithms(3, 4);
  fg::detail::assign(*train.ordered_cells().at(0), fg::Array<float>(device(), {-1, -2}));
  expect_logarithms(-1, -2);
  fg::FlatView(gain).set(std::vector{0.5, 1.5});
  expect_logarithms(0.5, 1.5);
  fg::load_weights(folder / "weights", fg::weights_of(gain));
  expect_logarithms(1, 2);
  fg::load_checkpoint(path, train);
  expect_logarithms(0, 1);
  static_cast<void>(train.profile({}));
  expect_logarithms(-1, 0);

  offset.set({1});
  CHECK_FALSE(runs_prologue(predict, x.bind({1, 1})));
}

TEST_CASE("size classes share a prologue, and their temporaries leave its results alone") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const Given<2> logarithm{0, 0};
  const auto program = fg::compile(device(), (x - fg::mean<0>(x)) * fg::exp(logarithm));
  const auto first_of = [&](std::size_t rows) {
    Floats values(2 * rows, 1);
    values[0] += static_cast<float>(rows);
    return std::get<0>(program(x.bind(values))).to_vector().at(0);
  };
  CHECK(first_of(4) == 3);
  CHECK_FALSE(runs_prologue(program, x.bind(Floats(2UL << 14))));
  CHECK(first_of(1 << 14) == (1 << 14) - 1);
  CHECK(first_of(4) == 3);
  logarithm.set({1, 1});
  expect_close({first_of(1 << 14), first_of(4)}, {std::numbers::e * ((1 << 14) - 1), std::numbers::e * 3});
}

TEST_CASE("a scatter starts afresh in every call") {
  const fg::Input<"position", Shape<fg::dyn>, int> position;
  const fg::ir::Value totals = fg::ir::scatter(fg::ir::Reduction::sum, position.value(), position.value(), 0, 2);
  const support::Step step(support::each_backend(), {{totals}});
  for (int call = 0; call < 2; ++call) CHECK(step({position.bind({1})})[0] == Reals{0, 1});
}

TEST_CASE("the body of a loop has a prologue, unless the step updates its state") {
  const fg::Input<"x", Shape<fg::dyn, 70>> x;
  const Given<70, 70> weight(fg::init::constant(0));
  const auto last = fg::scan(x, 2, [&](const auto& h) { return fg::matmul(h, fg::exp(weight)); });
  const fg::Binding ones = x.bind(Floats(70, 1));
  const auto first_of = [&](const auto& program) { return double{std::get<0>(program(ones)).to_vector().at(0)}; };
  const auto predict = fg::compile(device(), last);
  const auto advance = fg::compile(device(), last, weight.next(weight + 1));
  expect_close({first_of(predict), first_of(advance), first_of(advance), first_of(predict)},
               {4900, 4900, 4900 * std::exp(2), 4900 * std::exp(4)});
  CHECK(std::ranges::none_of(advance.plan().stages, fg::plan::in_prologue));
}

TEST_CASE("explain and the printed plan show the prologue of a batch norm") {
  const fg::Input<"x", Shape<fg::dyn, 3>> x;
  const auto program = fg::compile(device(), fg::evaluating(fg::nn::BatchNorm<3>())(x));
  program(x.bind({1, 2, 3}));
  const fg::Explanation explanation = program.explain(x.bind({1, 2, 3}));
  REQUIRE(explanation.kernels.size() == 2);
  CHECK(explanation.kernels[0].in_prologue);
  CHECK_FALSE(explanation.kernels[1].in_prologue);
  CHECK(to_string(explanation).find("in the prologue") != std::string::npos);
  CHECK(program.print(fg::Stage::plan).find("\nprologue ") != std::string::npos);
}

}  // namespace prologue_test
