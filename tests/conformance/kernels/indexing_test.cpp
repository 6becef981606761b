#include <limits>

#include "harness.hpp"

using namespace harness;

namespace {

/// Indices from 0 to 6.
Value indices(Case& test, const fg::Dims& shape, ElementType element = ElementType::int32) {
  return ir::cast(test.input(shape) + ir::constant(3.0, {}), element);
}

Value scatter_add(const Value& at, const Value& values, std::size_t axis, fg::Size size) {
  return ir::scatter(ir::Reduction::sum, at, values, axis, size);
}

Value median(const Value& x, std::size_t axis) { return ir::reduce(ir::Reduction::median, x, {axis}); }

template <class T>
std::vector<T> scattered(const fg::CompileOptions& options, const std::vector<int>& at, const std::vector<T>& values) {
  const fg::Dims shape{std::ssize(at)};
  const ir::Graph graph{{scatter_add(ir::input("at", {shape, ElementType::int32}),
                                     ir::input("x", {shape, fg::element_type_of<T>}), 0, 8)}};
  return std::get<0>(fg::Program<T>(device(), graph, options)(fg::Binding("at", at), fg::Binding("x", values)))
      .to_vector();
}

}  // namespace

TEST_CASE("gathers fuse with what makes their indices and with what uses their results") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const Value rows =
        ir::gather(test.input({7, 36}) * test.input({36}), ir::broadcast(indices(test, {batch, 1}), {batch, 36}), 0);
    test.output(rows);
    test.output(sum(ir::gather(test.input({batch, 7}), indices(test, {batch, 21}, ElementType::int64), 1), {1}));
    test.output(ir::matmul(rows, test.input({36, 5})));
    const Value x = indices(test, {batch, 40});
    test.output(ir::gather(test.input({batch, 7}), ir::broadcast(max(x, {1}), {batch, 40}) - x, 1));
    test.output(ir::gather(ir::transpose(test.input({20, 7})),
                           ir::gather(indices(test, {7, 20}), indices(test, {3, 20}), 0), 0));
    test.check(options, {37, 0});
  }
}

TEST_CASE("scatters add every term once, for every numeric type") {
  using enum ElementType;
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const Value at = indices(test, {batch, 1});
    for (const ElementType element : {float32, float64, int32, int64, uint8}) {
      test.output(scatter_add(ir::broadcast(at, {batch, 20}), test.input({batch, 20}, element), 0, 9));
    }
    const Value x = test.input({batch, 33}, int32);
    test.output(scatter_add(indices(test, {batch, 33}), x - max(x, {1}), 1, 7) + test.input({7}, int32));
    test.check(options, {301, 0, 2});
  }
}

TEST_CASE_TEMPLATE("a scatter keeps tiny sums beside huge ones, and infinities and NaN", T, float, double) {
  using Limits = std::numeric_limits<T>;
  const T inf = Limits::infinity();
  const T tiny = Limits::min() * 3;
  for (const fg::CompileOptions& options : targets()) {
    const std::vector<T> got =
        scattered<T>(options, {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 6},
                     {Limits::max(), -Limits::max() / 2, tiny, tiny, inf, 1, -inf, -inf, inf, -inf, Limits::quiet_NaN(),
                      1, 1, Limits::epsilon() / 2, Limits::epsilon() / 2});
    CHECK(got[0] == Limits::max() / 2);
    CHECK(got[1] == 2 * tiny);
    CHECK(got[2] == inf);
    CHECK(got[3] == -inf);
    CHECK(std::isnan(got[4]));
    CHECK(std::isnan(got[5]));
    CHECK(got[6] == 1 + Limits::epsilon());
    CHECK(got[7] == 0);
  }
}

TEST_CASE("running sums are right along every axis, whole and in parts") {
  for (fg::CompileOptions options : targets()) {
    Case test;
    const Value x = test.input({batch, 3});
    test.output(ir::cumsum(x, 0));
    test.output(relu(ir::cumsum(x * x, 1)) - x);
    test.output(ir::flip(ir::cumsum(ir::flip(test.input({batch}, ElementType::int64), 0), 0), 0));
    test.output(ir::cumsum(test.input({3, 301}), 1));
    test.output(ir::cumsum(test.input({2, 70, 20}), 1));
    options.batch = 1 << 20;
    test.check(options, {20011, 1, 0});
  }
}

TEST_CASE("medians are right for short rows, long rows and the batch") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const auto spread = [&](const fg::Dims& shape) {
      return test.input(shape) * ir::constant(7.25, {}) + test.input(shape);
    };
    test.output(median(spread({9, 4}), 1));
    test.output(median(spread({5, 20}), 0));
    test.output(median(spread({batch, 3}), 0));
    test.check(options, {1, 2, 500});
  }
  Case test;
  test.output(median(test.input({2, 131}, ElementType::float64) * test.input({2, 131}, ElementType::float64), 1));
  test.output(median(test.input({130}, ElementType::uint8), 0));
  test.check({});
}

TEST_CASE("16-bit reals round on the device as on the host") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    for (const ElementType element : {ElementType::float16, ElementType::bfloat16}) {
      for (const double scale : {0x1p-28, 1.0, 16.0}) {
        const Value x = ir::iota(9001, ElementType::float32) - ir::constant(4500.0, {});
        test.output(ir::cast(x * ir::constant(scale, {}), element));
      }
      const Value stored = test.input({19, 20}, element);
      test.output(ir::matmul(stored, ir::transpose(stored)));
      test.output(ir::transpose(stored) * ir::constant(0.3, {{}, element}));
    }
    test.check(options);
  }
}
