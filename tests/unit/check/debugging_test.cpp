#include <sstream>
#include <support/backends.hpp>

namespace {

struct Tapping {
  BOOST_HANA_DEFINE_STRUCT(Tapping, (fg::nn::Linear<2, 2>, hidden), (fg::nn::Linear<2, 1>, out));

  void set() const {
    hidden.weight.set({1, 0, 0, 1});
    hidden.bias.set({0, 0});
    out.weight.set({2, 3});
    out.bias.set({0});
  }
};

fg::NanSource source_in(const fg::AnyProgram& program, const support::Bindings& bindings = {}) {
  const std::optional<fg::NanSource> source = fg::find_nan(program, bindings);
  REQUIRE(source.has_value());
  return source.value_or(fg::NanSource{});
}

Reals read(const fg::AnyArray& array) { return fg::check::to_reals(fg::check::to_host(array).elements); }

}  // namespace

TEST_CASE("find_nan names the operation, its layer, its line and its operands") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const Tapping net;
  net.set();
  const int line = __LINE__ + 1;
  const auto logarithms = fg::log(net.hidden(x));
  const auto step = fg::compile(support::device(), fg::minimize(fg::mean(net.out(logarithms)), net, fg::Adam{}));
  const support::Bindings bad{x.bind({1, 2, 3, -4})};
  expect_error(fg::ErrorCode::not_finite, {"the loss is NaN", "find_nan"}, [&] { read(step.run(bad)[0]); });

  CHECK(to_string(source_in(step, bad)) == std::string(__FILE__) + ":" + std::to_string(line) +
                                               ": log, at or after the layer \"hidden\", gives NaN at [1, 1] from -4");
  CHECK(to_string(source_in(step, {x.bind({1, not_a_number})})) == "input \"x\" has NaN at [0, 1]");
  CHECK(!fg::find_nan(step, x.bind({1, 2})));
  CHECK(values_of(net.out.weight) == Reals{2, 3});
}

TEST_CASE("find_nan finds a gradient that alone is not finite") {
  const fg::Parameter<Shape<3>> w{4, 0, 1};
  const int line = __LINE__ + 1;
  const auto roots = fg::sqrt(w);
  for (const bool skip : {false, true}) {
    const fg::NanSource source = source_in(
        fg::compile(support::device(), fg::minimize(fg::sum(roots), w, fg::SGD{}, {.skip_non_finite = skip})));
    CHECK(source.operation == "sqrt");
    CHECK(source.is_backward);
    CHECK(source.line == line);
    CHECK(source.position == std::vector<std::int64_t>{1});
  }
}

TEST_CASE("find_nan passes over what is masked, and follows a NaN back to its infinity") {
  const Given<3> x{0, 1, 100};
  const auto masked = fg::softmax(fg::where(x > 0, fg::log(x), -inf));
  CHECK(!fg::find_nan(fg::compile(support::device(), masked, fg::where(x > 0, x, -inf))));

  const auto grown = fg::exp(x);  // which overflows a float, and not the interpreter's doubles
  const fg::NanSource overflow = source_in(fg::compile(support::device(), masked + (0 * grown)));
  CHECK(overflow.operation == "exp");
  CHECK(overflow.operands.at(0).low == 100);

  const int line = __LINE__ + 1;
  const auto ratio = masked / x;
  const fg::NanSource division = source_in(fg::compile(support::device(), ratio));
  CHECK(division.operation == "divide");
  CHECK(division.line == line);
  CHECK(division.is_exact);

  const auto all_masked = fg::softmax(fg::where(x < 0, x, -inf));
  CHECK(source_in(fg::compile(support::device(), all_masked)).operation == "subtract in softmax");
  const auto huge = ratio * 0 + fg::abs(x) * 1e30F * 1e30F;
  CHECK(source_in(fg::compile(support::device(), huge)).operation == "divide");
}

TEST_CASE("find_nan looks into loops") {
  const Given<2> first{9, 3};
  const int line = __LINE__ + 1;
  const auto body = [](const auto& h) { return fg::sqrt(h - 2); };
  const auto last = fg::scan(first, 5, body);
  const fg::NanSource source = source_in(fg::compile(support::device(), last));
  CHECK(source.operation == "sqrt");
  CHECK(source.line == line);
  CHECK(source.operands.at(0).low == -1);
}

TEST_CASE("a failed range check names its line, even beside an equal one") {
  const fg::Input<"i", Shape<2>, int> i;
  const Given<5> table;
  const auto safe = fg::gather(table, i * 0);
  const int line = __LINE__ + 1;
  const auto unsafe = fg::gather(table, i * 1);
  const support::Step step(support::each_backend(), fg::graph_of(safe, unsafe));
  const std::string message = "debugging_test.cpp:" + std::to_string(line) + ": gather: index 5 is outside";
  expect_error(fg::ErrorCode::out_of_range, {message}, [&] { step({i.bind({0, 5})}); });
}

TEST_CASE("taps give the values and the gradients of the latest step") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const Tapping net;
  net.set();
  const auto h = fg::tap("h", fg::relu(fg::tap("h", net.hidden(x))));
  const auto step = fg::compile(support::device(), support::each_target(), fg::tap("signs", x > 0),
                                fg::minimize(fg::sum(net.out(h)), net, fg::SGD{.lr = 0.5}));
  expect_error(fg::ErrorCode::invalid_option, {"not run"}, [&] { static_cast<void>(step.tapped("h")); });
  CHECK(step.run(support::Bindings{x.bind({1, -2, 3, 4})}).size() == 2);
  const auto [value, gradient] = step.tapped("h");
  CHECK(read(step.tapped("h#2").value) == Reals{1, 0, 3, 4});
  CHECK(!step.tapped("signs").gradient);
  expect_error(fg::ErrorCode::invalid_option, {"\"g\"", "\"h#2\""}, [&] { static_cast<void>(step.tapped("g")); });

  const auto [signs, loss] = step(x.bind({not_a_number, 0}));
  CHECK(std::isnan(read(step.tapped("h").value).at(0)));
  expect_error(fg::ErrorCode::not_finite, {"loss"}, [failed = loss] { read(failed); });
  CHECK(read(value) == Reals{1, -2, 3, 4});
  CHECK(read(gradient.value_or(value)) == Reals{2, 0, 2, 3});
}

TEST_CASE("taps leave fit alone, and are refused in a loop") {
  const fg::Input<"x", Shape<fg::dyn, 2>> x;
  const fg::Input<"label", Shape<fg::dyn>, int> label;
  const fg::nn::Linear<2, 2> net;
  const auto loss = fg::cross_entropy(fg::tap("logits", net(x)), label);
  const auto step = fg::compile(support::device(), fg::minimize(loss, net, fg::SGD{.lr = 0}));
  fg::Dataset data(support::device());
  data.add("x", std::vector<float>{1, 2, 3, 4, 5, 6}, {2}).add("label", std::vector{0, 1, -100});
  fg::fit(step, data, {.epochs = 1, .batch = 3, .verbosity = fg::Verbosity::silent});
  CHECK(step.tapped("logits").value.shape() == fg::Dims{3, 2});

  const auto looped = fg::scan(x, 2, [](const auto& h) { return fg::tap("inner", h + 1); });
  expect_error(fg::ErrorCode::unsupported, {"inner", "output of scan"},
               [&] { static_cast<void>(fg::compile(support::device(), looped)); });
}

TEST_CASE("an expression can be printed, and assigned to a variable that is declared auto") {
  const Given<2> x{0, 1};
  auto h = fg::exp(x);
  h = fg::log(h) + 1;
  std::ostringstream text;
  text << h;
  CHECK(text.str().starts_with("float32[2] expression"));
  expect({{h, {1, 2}}});
}
