#include <bit>
#include <locale>
#include <numbers>
#include <support/backends.hpp>

namespace {

struct Softsign {
  static constexpr fg::Name name = "softsign";
  static constexpr std::string_view opencl = "{0} / (({T})1 + fabs({0}))";
  static double host(double x) { return x / (1 + std::abs(x)); }
  template <fg::Real T>
  static fg::AnyTensor<T> derivative(const fg::Partial<T>& d) {
    return d.seed / fg::square(1 + fg::abs(d[0]));
  }
};

auto with_locals(const fg::Expression auto& x) {
  const float k = 3;
  const Given<2> t{10, 20};
  return x * k + t;
}

struct DecimalComma : std::numpunct<char> {
  [[nodiscard]] char do_decimal_point() const override { return ','; }
  [[nodiscard]] char do_thousands_sep() const override { return '.'; }
  [[nodiscard]] std::string do_grouping() const override { return "\3"; }
};

}  // namespace

TEST_CASE("comparisons, logic, casts and integer arithmetic") {
  const Given<4> x{-1.5, 0, 2.5, not_a_number};
  const fg::State<Shape<3>, int> n{-7, 0, std::numeric_limits<int>::max()};
  expect({{x < 0, {1, 0, 0, 0}},
          {x >= 0, {0, 1, 1, 0}},
          {0 != x, {1, 0, 1, 1}},
          {x > -2 && x <= 0, {1, 1, 0, 0}},
          {x == 0 || !(x < 2), {0, 1, 1, 1}},
          {fg::sign(x), {-1, 0, 1, not_a_number}},
          {fg::cast<int>(x), {-1, 0, 2, 0}},
          {fg::cast<std::uint8_t>(x * 200), {0, 0, 255, 0}},
          {fg::cast<bool>(n), {1, 0, 1}},
          {n / 2, {-3, 0, 1073741823}, exact},
          {14 / n, {-2, 0, 0}},
          {n + 1, {-6, 1, -2147483648.0}, exact},
          {fg::abs(n), {7, 0, 2147483647}, exact}});
}

TEST_CASE("views move elements as NumPy's do") {
  const Given<2, 3> x{1, 2, 3, 4, 5, 6};
  const auto [left, middle, right] = fg::split<-1, 1, 1>(x);
  expect({{fg::transpose(x), {1, 4, 2, 5, 3, 6}},
          {fg::transpose<1, 2, 0>(fg::reshape<Shape<2, 1, 3>>(x)), {1, 4, 2, 5, 3, 6}},
          {fg::concat<1>(right, middle, left), {2, 3, 1, 5, 6, 4}},
          {fg::slice<0, 1>(fg::flip<1>(x)), {6, 5, 4}},
          {fg::broadcast_to<Shape<2, 2>>(left), {1, 1, 4, 4}},
          {fg::exp(fg::concat<1>(fg::full<Shape<2, 1>>(0), left)), {1, std::numbers::e, 1, 54.59815}}});
}

TEST_CASE("reductions over any axes") {
  const fg::Input<"x", Shape<fg::dyn, 2, 2>> x;
  expect({{fg::sum<0, 2>(x), {17, 18}},
          {fg::mean<0>(x), {4, 4.5, 4.5, 4.5}},
          {fg::mean(x), {4.375}},
          {fg::prod<1>(x), {3, 8, 42, 35}},
          {fg::min<-1>(x), {1, 3, 7, 5}},
          {fg::argmax<1>(x), {1, 1, 0, 0}},
          {fg::argmax(x), {4}},
          {fg::argmin<0, 1>(x), {0, 0}},
          {fg::iota<fg::dyn>(), {0, 1}}},
         {x.bind({1, 2, 3, 4, 7, 7, 6, 5})});
}

TEST_CASE("a NaN is never dropped") {
  constexpr float nan = not_a_number;
  const Given<3, 3> x{nan, 1, 3, 1, nan, 3, 1, 3, nan};
  expect({{fg::max<1>(x), {nan, nan, nan}},
          {fg::min<1>(x), {nan, nan, nan}},
          {fg::argmax<1>(x), {0, 1, 2}},
          {fg::relu(x), {nan, 1, 3, 1, nan, 3, 1, 3, nan}},
          {fg::maximum(x, 0), {nan, 1, 3, 1, nan, 3, 1, 3, nan}},
          {fg::clamp(x, 0, 2), {nan, 1, 2, 1, nan, 2, 1, 2, nan}},
          {fg::max(Given<2>{-3, -2}), {-2}},
          {fg::max(Given<2>{-inf, -inf}), {-std::numeric_limits<double>::infinity()}}});
}

TEST_CASE("constants keep every bit") {
  const Given<1> one{1};
  const Given<2> x{1, -1};
  const auto bits = [](std::uint32_t pattern) { return Reals{std::bit_cast<float>(pattern)}; };
  expect({{one * (1.0 / 3), bits(0x3eaaaaab), exact},
          {one * (1 / std::sqrt(128.0)), bits(0x3db504f3), exact},
          {one * 1e-10, bits(0x2edbe6ff), exact},
          {one * 16777216, bits(0x4b800000), exact},
          {one * std::numeric_limits<float>::max(), bits(0x7f7fffff), exact},
          {fg::where(x > 0, x, -inf), {1, -std::numeric_limits<double>::infinity()}},
          {fg::where(x > 0, x, inf), {1, std::numeric_limits<double>::infinity()}},
          {fg::where(x > 0, x, not_a_number), {1, not_a_number}}});
}

TEST_CASE("the global locale changes no kernel") {
  const Given<2000> ones(fg::init::constant(1));
  const auto y = ones * 0.5 + 1234.5;
  const auto source = [&] { return fg::opencl::print(fg::Stage::source, fg::graph_of(y), {}, {}); };
  const std::string plain = source();
  const std::shared_ptr<void> restore(
      nullptr, [old = std::locale::global({std::locale(), new DecimalComma})](void*) { std::locale::global(old); });
  CHECK(source() == plain);
  expect({{y, Reals(2000, 1235), exact}});
}

TEST_CASE("an expression keeps its operands alive") { expect({{with_locals(Given<2>{1, 2}), {13, 26}}}); }

TEST_CASE("a user's function runs and differentiates like the library's") {
  const Given<3> x{-1, 0, 3};
  const auto y = fg::elementwise<Softsign>(x);
  const auto derivative = grad_of_sum(y, x);
  expect({{y, {-0.5, 0, 0.75}}, {derivative, {0.25, 1, 0.0625}}, {grad_of_sum(derivative, x), {0.25, 0, -0.03125}}});
}

TEST_CASE("axes are selected from, added and taken away") {
  const Given<2, 3> x{1, 2, 3, 4, 5, 6};
  const fg::Tensor<Shape<2>> last = fg::select<1, -1>(x);
  const fg::Tensor<Shape<2, 1>> column = fg::unsqueeze<-1>(last);
  const fg::Tensor<Shape<2>> flat = fg::squeeze<1>(column);
  const fg::AnyTensor<float> any = x;
  expect_error(fg::ErrorCode::shape_mismatch, {"squeeze", "[2, 3]"}, [&] { return fg::squeeze<0>(any); });
  expect_error(fg::ErrorCode::shape_mismatch, {"[2, 3]"}, [&] { return fg::select<0, 2>(any); });
  expect_error(fg::ErrorCode::shape_mismatch, {"[2, 3]"}, [&] { return fg::select<0, -3>(any); });
  expect({{flat, {3, 6}},
          {fg::select<0, 1>(x), {4, 5, 6}},
          {x * column, {3, 6, 9, 24, 30, 36}},
          {grad_of_sum(flat, x), {0, 0, 1, 0, 0, 1}},
          {fg::eye<2>() * last, {3, 0, 0, 6}}});
}
