#include <bit>
#include <fusegrad/dsl/operations/untyped.hpp>

#include "harness.hpp"
#include "support/kernel_ir.hpp"

using namespace harness;

TEST_CASE("reductions are right along every axis, for sizes around the vector and group widths") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    for (const std::int64_t length : {2, 15, 16, 65, 1009, 4100}) {
      test.output(sum(test.input({3, length}), {1}));
      test.output(max(test.input({length, 20}), {0}));
    }
    const Value cube = test.input({5, 33, 7});
    test.output(sum(cube, {1}));
    test.output(ir::reduce(ir::Reduction::min, cube, {0, 2}));
    test.output(ir::reduce(ir::Reduction::prod, cube, {2}));
    test.output(sum(test.input({700, 256}), {0}));
    test.output(sum(test.input({700, 256}), {1}));
    test.check(options);
  }
}

TEST_CASE("reductions over the batch are right whatever batch they were tuned for") {
  for (fg::CompileOptions options : targets()) {
    for (const std::int64_t tuned : {1, 1 << 20}) {
      Case test;
      const Value x = test.input({batch, 12});
      test.output(sum(x, {0}));
      test.output(sum(x * x, {0, 1}));
      test.output(x - max(x, {0}));
      test.output(sum(ir::slice(ir::transpose(x), 0, 5, 2), {1}));
      options.batch = tuned;
      test.check(options, {1, 17, 40001});
    }
  }
}

TEST_CASE("work before, between and after reductions of a row is right") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    for (const auto& [shape, axis] : std::vector<std::pair<fg::Dims, std::size_t>>{
             {{batch, 10}, 1}, {{batch, 300}, 1}, {{batch, 37, 20}, 1}, {{batch, 70, 24}, 1}, {{3, batch}, 1}}) {
      const Value x = test.input(shape) * test.input(shape);
      const Value low = x - max(x, {axis});
      const Value total = sum(low, {axis});
      test.output(x);
      test.output(total + total);
      test.output(low * total + sum(ir::select(ir::less(total, low + low), x, low), {axis}));
    }
    test.check(options, {9, 70});
  }
}

TEST_CASE("every element type is computed, compared, selected, converted and reduced") {
  using enum ElementType;
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    for (const ElementType element : {boolean, uint8, int32, uint32, int64, float32, float64}) {
      const Value a = test.input({7, 21}, element);
      const Value b = test.input({21}, element);
      const Value mixed = ir::select(ir::less(a, b), a * b - a, fg::is_real(element) ? -b : a / b);
      test.output(mixed);
      test.output(max(mixed, {1}));
      test.output(sum(a, {0}));
      for (const ElementType to : {boolean, uint8, int32, int64, float64}) test.output(ir::cast(mixed, to));
    }
    test.check(options);
  }
}

TEST_CASE("the least of an integer and a complement is right in the scalar end of a row") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    for (const ElementType element : {ElementType::int32, ElementType::uint32}) {
      for (const std::int64_t length : {1, 3, 15}) {
        const Value a = test.input({length}, element);
        const Value complement = ir::constant_like(a, 0) - ir::constant_like(a, 1) - test.input({length}, element);
        test.output(length == 3 ? ir::select(ir::less(a, complement), a, complement)
                                : ir::map(ir::Arithmetic::minimum, {a, complement}));
      }
    }
    test.check(options);
  }
}

TEST_CASE("views compose with each other and with the batch") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const Value x = test.input({batch, 6, 8});
    const Value transposed = ir::transpose(x, {2, 0, 1});
    test.output(ir::reshape(transposed, {4, batch * 2, 3, 2}));
    test.output(ir::transpose(ir::reshape(ir::slice(transposed, 0, 3, 4), {batch, 3, 8}), {1, 2, 0}));
    test.output(ir::flip(x, 1) + ir::iota(8, ElementType::float32) * ir::size_of(batch, ElementType::float32));
    const Value zeros = ir::constant(0.0, {{batch, 1, 8}});
    const Value padded = ir::concat({zeros, x + ir::constant_like(x, 1), zeros}, 1);
    test.output(ir::slice(padded, 1, 2, 6));
    test.output(sum(padded, {2}));
    std::vector<Value> columns;
    columns.reserve(20);
    for (std::int64_t i = 0; i < 20; ++i) columns.push_back(ir::slice(x, 2, i * 3 % 7, 1 + i % 2));
    test.output(ir::concat(columns, 2));
    test.output(x);
    test.output(x);
    test.output(ir::iota(batch, ElementType::int32));
    test.output(ir::slice(x, 1, 0, 0));
    test.check(options, {5, 0, 16});
  }
}

TEST_CASE("every read in a step sees the old state") {
  for (fg::CompileOptions options : targets()) {
    for (const bool fuse : {true, false}) {
      Case test;
      const Value a = test.state({40, 40});
      const Value b = test.state({40, 40});
      const Value c = test.state({40, 40});
      const Value d = test.state({40, 40});
      const Value e = test.state({40, 1});
      const Value f = test.state({40, 40});
      test.update(a, b);
      test.update(b, a);
      test.update(c, c - ir::transpose(c));
      test.update(d, d - max(d, {1}));
      test.update(e, e + sum(f * e, {1}));
      test.update(f, relu(ir::matmul(a, b)) - f);
      test.output(sum(ir::matmul(d - max(d, {1}), d), {0}));
      options.fuse = fuse;
      test.check(options, {1, 1});
    }
  }
}

TEST_CASE("rows that several passes read are right at every length, held in registers or not") {
  Case c;
  for (const std::int64_t length : {7, 1000, 8200, 50257, 70001}) {
    const Value x = c.input({batch, length});
    const Value centred = x - max(x, {1});
    c.output(centred * sum(centred, {1}));
  }
  for (const fg::CompileOptions& options : targets()) {
    fg::CompileOptions many_rows = options;
    many_rows.batch = 4096;
    c.check(many_rows, {3});
  }
}

TEST_CASE("a costly value takes the registers of the row that it comes from") {
  const auto cube = std::make_shared<const ir::Elementwise>(
      ir::Elementwise{.name = "cube", .opencl_real = "{0} * {0} * {0}", .host_real = [](std::span<const double> x) {
                        return x[0] * x[0] * x[0];
                      }});
  Case c;
  const Value x = c.input({batch, 1000});
  const Value y = ir::map(cube, {x - max(x, {1})});
  c.output(y * sum(y, {1}));
  const auto assignments = support::statements<fg::kir::Assign>(fg::pipeline::kernels_of(c.graph, {}, {.batch = 4096}));
  const auto fills_cache = [](const fg::kir::Assign& assign) { return base_of(assign.target)->text == "cached0"; };
  CHECK(std::ranges::count_if(assignments, fills_cache) == 2);
  for (fg::CompileOptions options : targets()) {
    options.batch = 4096;
    c.check(options, {3});
  }
}

TEST_CASE("a buffer that rows have left still holds a sum over an empty batch") {
  Case test;
  const Value x = test.input({batch, 8});
  const Value total = sum(-(x + x), {0});
  test.output(-(total + total));
  test.check({.fuse = false}, {0, 3, 0});
}

TEST_CASE("whole quotients and roots are exact") {
  Case test;
  const Value whole = ir::iota(4096, ElementType::float32) + ir::constant(1.0, {});
  const Value factors = test.input({4096});
  test.output((factors * whole) / whole);
  test.output(fg::detail::untyped::sqrt((whole + factors) * (whole + factors)));
  for (const fg::CompileOptions& options : targets()) test.check(options);
}

TEST_CASE("quotients and roots of floats of every size are correctly rounded, or very nearly") {
  constexpr std::size_t count = 1 << 22;
  constexpr std::array edges{0.0F, -0.0F, 1.0F, -3.0F, INFINITY, -INFINITY, NAN, 3e38F, 1e-38F, 1e-44F};
  std::mt19937 random(1);  // NOLINT(cert-*): repeatable on purpose
  std::array<std::vector<float>, 2> operands{std::vector<float>(count), std::vector<float>(count)};
  for (std::vector<float>& own : operands)
    std::ranges::generate(own, [&] { return std::bit_cast<float>(static_cast<std::uint32_t>(random())); });
  auto& [a, b] = operands;
  for (std::size_t i = 0; i < edges.size() * edges.size(); ++i)
    std::tie(a[i], b[i]) = std::tie(edges.at(i / edges.size()), edges.at(i % edges.size()));
  const Value x = ir::input("a", {{batch}});
  const fg::AnyProgram program(device(), {{x / ir::input("b", {{batch}}), fg::detail::untyped::sqrt(x)}});
  const std::vector<fg::AnyArray> results = program.run(std::array{fg::Binding("a", a), fg::Binding("b", b)});
  for (const bool is_root : {false, true}) {
    const std::vector<float> got = fg::Array<float>(results[is_root ? 1 : 0]).to_vector();
    std::int64_t worst = 0;
    std::int64_t misrounded = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const float right = is_root ? std::sqrt(a[i]) : a[i] / b[i];
      if (std::isnan(right) && std::isnan(got[i])) continue;
      const std::int64_t ulps =
          std::abs(std::int64_t{std::bit_cast<std::uint32_t>(got[i])} - std::bit_cast<std::uint32_t>(right));
      worst = std::max(worst, ulps);
      misrounded +=
          ulps != 0 && std::abs(a[i]) > 1e-30F && (is_root || std::abs(b[i]) < 8e37F) && std::isnormal(b[i]) ? 1 : 0;
    }
    CAPTURE(is_root);
    CHECK(worst <= 2);
    CHECK(misrounded <= 16);
  }
}
