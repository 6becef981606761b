// Operands at which plain formulas, and OpenCL's own functions, go wrong.
#include <numbers>
#include <support/backends.hpp>

using fg::dyn;
using fg::ErrorCode;

namespace {

template <int... sizes>
using Integers = fg::State<Shape<sizes...>, int>;

}  // namespace

TEST_CASE("statistics survive large means, infinities, zeros and NaN") {
  constexpr float nan = not_a_number;
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Given<3, 2> far{-1000, -1001, -inf, -inf, inf, 0};
  const Given<4> offset{30000, 30001, 30002, 30005};
  const Given<2, 2> rows{0, 0, 3, 4};
  const Given<2, 3> equal{4, 4, 4, 0.1F, 0.1F, 0.1F};
  const Given<2, 4> even{4, 1, 3, 2, 2, 2, 5, 0};
  const auto first_two = fg::slice<0, 0, 2>(fg::logsumexp<1>(far));
  expect({{fg::logsumexp<1>(far), {-999.6867, -infinity, infinity}},
          {fg::slice<0, 0, 2>(grad_of_sum(first_two, far)), {0.7310586, 0.2689414, nan, nan}},
          {fg::logsumexp(Given<0>()), {-infinity}},
          {fg::var(offset), {4.666667}},
          {fg::std_dev(offset), {2.160247}},
          {fg::layer_norm(offset), {-1.069043, -0.5345217, 0, 1.603565}},
          {fg::layer_norm(Given<256>(fg::init::constant(777))), Reals(256, 0)},
          {fg::layer_norm(Given<1>{7}), {0}},
          {fg::var(Given<1>{7}), {nan}},
          {fg::norm<1>(rows), {0, 5}},
          {grad_of_sum(fg::norm<1>(rows), rows), {0, 0, 0.6, 0.8}},
          {fg::norm<1>(Given<3, 2>{3e30F, 4e30F, 3e-30F, 4e-30F, inf, 1}), {5e30, 5e-30, infinity}, {1e-5, 0}},
          {fg::std_dev<1>(equal), {0, 0}, exact},
          {grad_of_sum(fg::std_dev<1>(equal), equal), Reals(6, 0), exact},
          {fg::median<1>(even), {2, 2}},
          {grad_of_sum(fg::median<1>(even), even), {0, 0, 0, 1, 0.5, 0.5, 0, 0}},
          {fg::median<1>(Given<3, 3>{nan, 1, 3, 1, nan, 3, 1, 3, nan}), {nan, nan, nan}}});
}

TEST_CASE("a normalisation differentiates three times") {
  const Given<3> x{1, 2, 4};
  std::vector<fg::AnyTensor<float>> orders{fg::slice<0, 0, 1>(fg::layer_norm(x))};
  while (orders.size() < 4) orders.emplace_back(fg::slice<0, 0, 1>(grad_of_sum(orders.back(), x)));
  constexpr support::Tolerance within{1e-4, 0};
  expect({{orders[0], {-1.069042}, within},
          {orders[1], {0.2290823}, within},
          {orders[2], {0.1963550}, within},
          {orders[3], {0.1823278}, within}});
}

TEST_CASE("padding, rounding, powers and angles at their edges") {
  const Given<2> x{1, 2};
  const Given<2> base{-2, 0};
  const Given<2> zeros;
  expect({{fg::exp(fg::pad<0, 1>(x)), {1, std::numbers::e, 7.389056, 1}},
          {fg::pad<0, 1>(fg::exp(x)), {0, std::numbers::e, 7.389056, 0}},
          {fg::pad<0, 2>(Given<1>{7}, {.mode = fg::PadMode::reflect}), Reals(5, 7)},
          {fg::round(Given<5>{-1.5, -0.5, 0.5, 1.5, 2.5}), {-2, 0, 0, 2, 2}},
          {fg::pow(base, 0), {1, 1}},
          {grad_of_sum(fg::pow(base, 3), base), {12, 0}},
          {fg::atan2(zeros, base), {std::numbers::pi, 0}},
          {grad_of_sum(fg::atan2(zeros, base), zeros), {-0.5, 0}}});
  expect_error(ErrorCode::shape_mismatch, {"pad", "empty"},
               [] { fg::pad<0, 1>(Given<0>(), {.mode = fg::PadMode::edge}); });
}

TEST_CASE("inverse and hyperbolic functions, lengths, and tests for NaN") {
  constexpr double pi = std::numbers::pi;
  const Given<3> x{-1, 0.5, 2};
  const Given<2> legs{0, 3e30F};
  const Given<4> odd{not_a_number, -inf, 3e38F, 0};
  expect({{fg::asin(x), {-pi / 2, pi / 6, not_a_number}},
          {fg::acos(x), {pi, pi / 3, not_a_number}},
          {fg::atan(x), {-pi / 4, 0.4636476, 1.107149}},
          {fg::sinh(x), {-1.175201, 0.5210953, 3.626860}},
          {fg::cosh(x), {1.543081, 1.127626, 3.762196}},
          {fg::hypot(legs, legs / 0.75), {0, 5e30}},
          {grad_of_sum(fg::hypot(legs, 0), legs), {0, 1}},
          {fg::is_nan(odd), {1, 0, 0, 0}},
          {fg::is_finite(odd), {0, 0, 1, 1}}});
}

TEST_CASE("no value from the host wraps or is cut on its way into a tensor") {
  const fg::State<Shape<2>, std::uint8_t> bytes{7, 255};
  const fg::Input<"label", Shape<2>, int> label;
  const auto refused = [](std::string_view words, const std::function<void()>& action) {
    expect_error(ErrorCode::out_of_range, {words}, action);
  };
  refused("300 beside a tensor is no value of uint8", [&] { return bytes < 300; });
  refused("-1 beside a tensor is no value of uint32", [&] { return fg::cast<std::uint32_t>(label) > -1; });
  refused("element 1 of the given range is no value of uint8", [&] { bytes.set(std::vector{1, 256}); });
  refused("element 0", [&] { bytes.set(std::vector{1.5, 2.0}); });
  refused("no value of int32", [&] { return label.bind(std::vector<std::size_t>{0, std::size_t{1} << 31U}); });
  refused("no value of float32", [] { Given<1>().set(std::vector{1e39}); });
  refused("1e+39 beside a tensor is no value of float32", [] { return Given<1>() * 1e39; });
  refused("no value of float16", [] { return fg::cast<fg::Float16>(Given<1>()) + 70'000; });
  refused("pad: the value 300", [&] { fg::pad<0, 1>(bytes, {.value = 300}); });
  refused("pad: the value 0.5", [&] { fg::pad<0, 1>(label, {.value = 0.5}); });
  refused("iota: the last position, 256,", [] { fg::iota<257, std::uint8_t>(); });
  refused("random_normal: the mean", [] { fg::random_normal<Shape<>>(fg::Generator(1), {.mean = 1e39}); });
  const auto start_from = [](const fg::Initializer& initial) { return fg::State<Shape<64>, std::uint8_t>(initial); };
  refused("init::constant: 300", [&] { start_from(fg::init::constant(300)); });
  refused("init::function gave -1", [&] { start_from(fg::init::function([](const auto&) { return -1.0; })); });
  refused("drew", [&] { start_from(fg::init::uniform(0, 1000)); });
  refused("drew", [&] { start_from(fg::init::normal(0, 10)); });
  CHECK_NOTHROW(start_from(fg::init::uniform(0, 256)));
  expect({{~bytes, {248, 0}}, {bytes == 255, {0, 1}}, {Given<1>{1} * UINT64_MAX, {0x1p64}}});

  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const fg::State<Shape<>, std::int64_t> wide;
  wide.set(std::vector<std::uint64_t>{most});
  CHECK(wide.item() == most);
  CHECK(fg::State<Shape<>, std::int64_t>(fg::init::constant(most - 1)).item() == most - 1);
}

TEST_CASE("positions in bytes are checked against the batch") {
  const fg::Input<"x", Shape<dyn>, std::uint8_t> x;
  const support::Step step(support::each_backend(), fg::graph_of(fg::max(x + fg::iota<dyn, std::uint8_t>())));
  CHECK(step({x.bind(std::vector<std::uint8_t>(256))})[0] == Reals{255});
  expect_error(ErrorCode::out_of_range, {"iota of uint8", "256"},
               [&] { step({x.bind(std::vector<std::uint8_t>(257))}); });
}

TEST_CASE("sums and products of narrow integers and booleans do not wrap") {
  constexpr int most = std::numeric_limits<int>::max();
  const fg::State<Shape<2>, std::uint8_t> bytes{200, 100};
  const Integers<2> large{most, most};
  const auto square = fg::broadcast_to<Shape<2, 2>>(bytes);
  static_assert(std::same_as<fg::ElementOf<decltype(fg::sum(bytes))>, std::int64_t>);
  expect({{fg::sum(bytes), {300}, exact},
          {fg::prod(bytes), {20'000}, exact},
          {fg::cumsum(bytes), {200, 300}, exact},
          {fg::dot(bytes, bytes), {50'000}, exact},
          {fg::matmul(square, square), {60'000, 30'000, 60'000, 30'000}, exact},
          {fg::scatter_add(bytes, Integers<2>{0, 0}, bytes), {500, 100}, exact},
          {fg::sum(bytes > 0), {2}, exact},
          {fg::cumsum(bytes > 0), {1, 2}, exact},
          {fg::dot(bytes > 0, bytes > 0), {2}, exact},
          {fg::sum(large), {2.0 * most}, exact},
          {fg::cumsum(fg::cast<std::uint32_t>(large) + 2), {most + 2.0, (2.0 * most) + 4}, exact}});
}

TEST_CASE_TEMPLATE("signed overflow wraps, whatever an optimizer would like to assume", T, int, std::int64_t) {
  constexpr T least = std::numeric_limits<T>::min();
  constexpr int count = 35;  // whole vectors, and a rest of scalars
  const fg::State<Shape<count>, T> low(fg::init::constant(least));
  const fg::State<Shape<count>, T> high(fg::init::constant(std::numeric_limits<T>::max()));
  const fg::State<Shape<count>, T> minus_one(fg::init::constant(-1));
  const Reals all(count, 1);
  expect({{fg::abs(low) < 0, all},
          {fg::maximum(fg::abs(low), 0) == 0, all},
          {fg::sign(fg::abs(low)) == -1, all},
          {fg::abs(minus_one) == 1, all},
          {-low < 0, all},
          {high + 1 < high, all},
          {low - 1 > low, all},
          {high * 2 / 2 == -1, all},
          {low * -1 < 0, all},
          {low / -1 == least && low / minus_one == least, all},
          {low % -1 == 0 && low % minus_one == 0, all},
          {(high << 1) < 0, all}});
}

TEST_CASE("remainders, shifts and bitwise operators are defined for every operand") {
  constexpr int least = std::numeric_limits<int>::min();
  const Integers<6> a{-7, 7, least, -7, 7, 1};
  const Integers<6> b{2, 0, -1, 32, 33, 31};
  const auto wide = [](const auto& x) { return fg::cast<std::int64_t>(x); };
  const auto word = [](const auto& x) { return fg::cast<std::uint32_t>(x); };
  expect({{a % b, {-1, 7, 0, -7, 7, 1}, exact},
          {a << b, {-28, 7, 0, 0, 0, -0x1p31}, exact},
          {a >> b, {-2, 7, -1, -1, 0, 0}, exact},
          {wide(a) << wide(b), {-28, 7, 0, -7 * 0x1p32, 7 * 0x1p33, 0x1p31}, exact},
          {word(a) >> word(b), {1073741822, 7, 0, 0, 0, 0}, exact},
          {fg::cast<std::uint8_t>(a) << 6, {64, 192, 0, 64, 192, 64}, exact},
          {a & 6, {0, 6, 0, 0, 6, 0}, exact},
          {b | 1, {3, 1, -1, 33, 33, 31}, exact},
          {~b, {-3, -1, 0, -33, -34, -32}, exact},
          {~(a < 0) ^ (b > 0), {1, 1, 0, 1, 0, 0}, exact},
          {fg::sign(b), {1, 0, -1, 1, 1, 1}, exact}});
}

TEST_CASE("repeated indices add up") {
  const Given<3> x{10, 20, 30};
  const auto total = fg::sum(fg::gather(x, Integers<4>{2, 0, 2, 2}) * Given<4>{1, 2, 3, 4});
  const Integers<10'000> ones(fg::init::constant(1));
  expect(
      {{total, {260}}, {fg::grad(total, x), {2, 0, 8}}, {grad_of_sum(fg::gather(x, ones), x), {0, 10'000, 0}, exact}});
}

TEST_CASE("an index out of range is named, in whichever step it comes") {
  const Given<3> x{10, 20, 30};
  const fg::Input<"read", Shape<>, int> read;
  const fg::Input<"add", Shape<>, int> add;
  const fg::Input<"label", Shape<>, std::int64_t> label;
  const support::Step step(support::each_backend(),
                           fg::graph_of(fg::scatter_add(x, add, fg::gather(x, read)) + fg::one_hot<3>(label)));
  const auto run = [&](int from, int to, std::int64_t hot) {
    return step({read.bind({from}), add.bind({to}), label.bind({hot})});
  };
  expect_close(run(2, 0, 1)[0], {40, 21, 30});
  expect_error(ErrorCode::out_of_range, {"gather: index 3", "[0, 3)"}, [&] { run(3, 0, 0); });
  expect_error(ErrorCode::out_of_range, {"gather: index -1", "[0, 3)"}, [&] { run(-1, 0, 0); });
  expect_error(ErrorCode::out_of_range, {"scatter_add: index 3"}, [&] { run(0, 3, 0); });
  expect_error(ErrorCode::out_of_range, {"one_hot: label 4294967296"}, [&] { run(0, 0, std::int64_t{1} << 32); });
  expect_close(run(0, 0, 0)[0], {21, 20, 30});
}

TEST_CASE("the batch folds with other axes, rolls and flips") {
  const fg::Input<"x", Shape<dyn, 2>> x;
  const auto flat = fg::reshape<Shape<dyn * 2>>(x);
  static_assert(std::same_as<fg::ShapeOf<decltype(flat + 1)>, Shape<dyn * 2>>);
  expect({{fg::reshape<Shape<dyn, 2>>(fg::cumsum(flat)), {1, 3, 6, 10, 15, 21}},
          {fg::roll<0>(x, -4), {3, 4, 5, 6, 1, 2}},
          {fg::flip<0>(x), {5, 6, 3, 4, 1, 2}},
          {fg::var<0>(x), {4, 4}}},
         {x.bind({1, 2, 3, 4, 5, 6})});
}

TEST_CASE_TEMPLATE("16-bit reals are stored, computed in float and differentiated", T, fg::Float16, fg::BFloat16) {
  const fg::Input<"x", Shape<dyn, 2>, T> x;
  const fg::State<Shape<2>, T> scale{0.5, 4};
  const Given<2> master{1, 3};
  expect({{fg::transpose(fg::relu(x) * scale + 0.25), {0.75, 1.75, 0.25, 16.25}, exact},
          {fg::mean(fg::broadcast_to<Shape<4096, 2>>(scale * 1024)), {2304}, exact},
          {fg::softmax(x * 0), {0.5, 0.5, 0.5, 0.5}, exact},
          {fg::grad(fg::mse(x, fg::full<Shape<dyn, 2>, T>(0.5)), x), {0.25, -1.25, 1.25, 1.75}, exact},
          {grad_of_sum(fg::cast<float>(fg::relu(fg::cast<T>(master) * x)), master), {4, 4}, exact}},
         {x.bind(std::vector<float>{1, -2, 3, 4})});
}
