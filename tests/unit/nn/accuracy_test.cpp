// The functions that have their own code on a device, at operands of every size.
#include <bit>
#include <numbers>
#include <support/backends.hpp>

namespace {

/// Special values, the floats next to multiples of a quarter turn, a fine grid, and bit patterns from end to end. The
/// patterns stride, so that the lanes of one vector differ in size.
std::vector<float> testing_operands() {
  std::vector<float> x{0.0F, -0.0F, inf, -inf, not_a_number, 1e-45F, -1e-45F, 3.4028235e38F, -3.4028235e38F};
  for (int i = 1; i < 100'000; ++i) x.push_back(static_cast<float>(i * std::numbers::pi / 2));
  for (int i = -220'000; i < 220'000; ++i) x.push_back(static_cast<float>(i) * 0.0005F);
  for (std::uint32_t i = 0; i < 500'000; ++i) x.push_back(std::bit_cast<float>(i * 2'654'435'761U));
  return x;
}

struct Accuracy {
  std::string name;
  fg::ir::Value y;
  double (*exact)(double);
  double ulps;
  double floor = 0x1p-149;  ///< An error that is allowed at any size.
};

bool is_within(const Accuracy& limit, double got, double exact) {
  const double rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isinf(rounded)) return support::agrees(got, rounded, {});
  if (exact == 0 && std::signbit(got) != std::signbit(exact)) return false;
  return std::abs(got - exact) <= std::max(limit.floor, std::ldexp(limit.ulps, std::ilogb(exact + 1e-300) - 23));
}

}  // namespace

TEST_CASE("the common functions are within a few ulp at every float") {
  const fg::Input<"x", Shape<fg::dyn>> x;
  const std::vector<Accuracy> cases{
      {"exp", fg::exp(x).value(), [](double v) { return std::exp(v); }, 3, 0x1p-148},
      {"tanh", fg::tanh(x).value(), [](double v) { return std::tanh(v); }, 5},
      {"sin", fg::sin(x).value(), [](double v) { return std::sin(v); }, 4},
      {"cos", fg::cos(x).value(), [](double v) { return std::cos(v); }, 4},
      {"sigmoid", fg::sigmoid(x).value(), [](double v) { return 1 / (1 + std::exp(-v)); }, 8, 0x1p-125},
      {"erfc", fg::elementwise<fg::detail::Erfc>(x).value(), [](double v) { return std::erfc(v); }, 16, 0x1p-126}};
  fg::ir::Graph graph;
  for (const Accuracy& limit : cases) graph.outputs.push_back(limit.y);
  const std::vector<float> operands = testing_operands();
  for (const fg::CompileOptions& options : {fg::CompileOptions{}, {.target = fg::TargetKind::gpu}}) {
    const std::vector<Reals> got = support::Step(options, graph)({x.bind(operands)});
    for (std::size_t k = 0; k < cases.size(); ++k) {
      std::size_t i = 0;
      while (i < operands.size() && is_within(cases[k], got[k][i], cases[k].exact(operands[i]))) ++i;
      CHECK_MESSAGE(i == operands.size(), cases[k].name, " of ", operands[i], " is ", got[k][i], ", off by ",
                    got[k][i] - cases[k].exact(operands[i]));
    }
  }
}

TEST_CASE("they are exact at 0, and where they level off") {
  const Given<3> x{-inf, 0, inf};
  expect({{fg::exp(x), {0, 1, std::numeric_limits<double>::infinity()}, exact},
          {fg::tanh(x), {-1, 0, 1}, exact},
          {fg::sigmoid(x), {0, 0.5, 1}, exact},
          {fg::cos(x), {not_a_number, 1, not_a_number}, exact},
          {fg::tanh(Given<2>{-25, 25}), {-1, 1}, exact}});
}
