// The passes that restate work in a cheaper form: small vectors, thin matmuls, scatters with few terms, and a softmax.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/class_losses.hpp>

#include "harness.hpp"

using namespace harness;

namespace {

namespace untyped = fg::detail::untyped;

std::vector<fg::compiler::KernelTrace> kernels_of(const Case& test, std::int64_t rows = 128) {
  return fg::pipeline::trace(test.graph, {}, {.batch = rows});
}

bool has_schedule(const std::vector<fg::compiler::KernelTrace>& kernels, std::string_view name) {
  return std::ranges::any_of(kernels,
                             [&](const auto& kernel) { return std::ranges::count(kernel.schedules, name) > 0; });
}

Value total(const Value& x) { return ir::reshape(sum(ir::reshape(x, {x->count()}), {0}), {}); }

Value rolled(const Value& x, std::int64_t by) {
  return ir::concat({ir::slice(x, 1, by, 3 - by), ir::slice(x, 1, 0, by)}, 1);
}
Value cross(const Value& a, const Value& b) { return (rolled(a, 1) * rolled(b, 2)) - (rolled(a, 2) * rolled(b, 1)); }

}  // namespace

TEST_CASE("arithmetic on small vectors and matrices is one launch, with its gradient") {
  Case test;
  const Value a = test.input({batch, 3});
  const Value frame = test.input({batch, 2, 3});
  const Value normal = cross(cross(a, test.input({batch, 3})), a + test.input({3}));
  const Value moved =
      ir::matmul(ir::transpose(ir::flip(frame, 1)), ir::reshape(ir::slice(normal, 1, 1, 2), {batch, 2, 1}));
  const Value square = ir::matmul(frame, ir::transpose(frame));
  const Value y =
      ir::concat({ir::reshape(moved, {batch, 3}) * max(normal, {1}), ir::reshape(sum(square, {1}), {batch, 2})}, 1);
  test.output(y);
  for (const Value& gradient : fg::autodiff::gradients(total(y * test.input({batch, 5})), std::array{a, frame}))
    test.output(gradient);
  test.tolerance = 1e-6;  // the gradient of a tie is a fraction
  CHECK(kernels_of(test).size() == 1);
  for (const fg::CompileOptions& options : targets()) test.check(options, {77, 17});
}

TEST_CASE("small vectors that meet a sum over the batch, and update a state, are right") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const Value position = test.state({40, 3});
    const Value turned = cross(position, test.input({40, 3}));
    const Value next = cross(turned - sum(turned, {0}), rolled(position, 1));
    test.output(ir::slice(next, 1, 1, 1));
    test.update(position, next);
    test.check(options);
  }
}

TEST_CASE("a large matmul with a few rows, columns or terms uses no tile") {
  Case test;
  const Value wide = test.input({batch, 512});
  const Value narrow = test.input({batch, 3});
  for (const bool transposed : {false, true}) {
    test.output(ir::matmul(narrow, matrix(test, 3, 512, transposed)));
    test.output(ir::matmul(wide, matrix(test, 512, 3, transposed)));
    test.output(ir::matmul(ir::transpose(transposed ? wide : narrow), transposed ? narrow : wide));
  }
  test.output(ir::matmul(test.input({2, 2, 256}), test.input({2, 256, batch})));
  CHECK_FALSE(has_schedule(kernels_of(test, 4096), "matmul"));
  for (const fg::CompileOptions& options : targets()) test.check(options, {4096});
}

TEST_CASE("the gradients of eight gathers share one table") {
  const auto gathers = [](Case& test, int count) {
    const Value table = test.input({4096, 8});
    Value loss = total(table * table);
    for (int i = 0; i < count; ++i) {
      const Value at = test.input({batch * (1 + (i % 2))}, ElementType::int32);
      const Value rows = untyped::gather(table, 0, at * at);
      loss = loss + total(rows * test.input(rows->shape()));
    }
    test.output(fg::autodiff::gradients(loss, std::array{table})[0]);
    std::int64_t bytes = 0;
    for (const fg::plan::Scratch& scratch : fg::pipeline::generate(test.graph, {}, {.batch = 4}).plan.scratch)
      bytes += scratch.bytes(4);
    return bytes / table->count().factor() / 4;  // in tables
  };
  Case one;
  Case eight;
  CHECK(gathers(eight, 8) == gathers(one, 1));
  for (const fg::CompileOptions& options : targets()) eight.check(options, {5});
}

TEST_CASE("adding a few values to a large state touches only those") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const Value rows = test.state({1 << 16, 4});
    const Value elements = test.state({2, 1 << 17});
    const Value at = test.input({batch}, ElementType::int32);
    const Value along = test.input({2, 9}, ElementType::int32);
    const Value step = ir::scatter(ir::Reduction::sum, ir::broadcast(ir::reshape(at * at, {batch, 1}), {batch, 4}),
                                   test.input({batch, 4}), 0, 1 << 16);
    test.output(untyped::gather(rows, 0, at * at));
    test.update(rows, rows - (step * ir::constant_like(step, 0.5)));
    test.update(elements, untyped::scatter_along("scatter_add", fg::detail::Merge::add, elements, 1, along * along,
                                                 test.input({2, 9})));
    for (const auto& kernel : kernels_of(test, 30)) {
      for (const fg::Size bytes : kernel.bytes) CHECK(bytes.at(30) < 4096);
    }
    test.check(options, {30, 30, 0});
  }
}

TEST_CASE("attention that is spelled with a softmax and a mask gets the kernels of the library's own") {
  const auto attend = [](Case& test, int spelling) {
    const std::vector inputs{test.input({batch, 160, 16}), test.input({batch, 160, 16}), test.input({batch, 160, 16})};
    const Value scores = ir::matmul(inputs[0], ir::transpose(inputs[1])) / ir::constant(4.0, {{}});
    const Value keys = ir::iota(160, ElementType::int32);
    const Value queries = ir::reshape(keys, {160, 1});
    const Value hidden = ir::constant(-HUGE_VAL, {{}});
    const Value masked = spelling == 1
                             ? ir::select(ir::map(ir::Arithmetic::less_equal, {keys, queries}), scores, hidden)
                             : scores + ir::select(ir::less(queries, keys), hidden, ir::constant(0.0, {{}}));
    const Value y = spelling == 0 ? untyped::attention({inputs[0], inputs[1], inputs[2]}, {.causal = true})
                                  : ir::matmul(untyped::softmax(masked, -1), inputs[2]);
    test.output(y);
    for (const Value& gradient : fg::autodiff::gradients(total(y * test.input(y->shape())), inputs))
      test.output(gradient);
    std::int64_t work = 0;
    for (const auto& kernel : kernels_of(test, 2)) {
      for (const fg::Size count : kernel.multiply_adds) work += count.at(1);
    }
    return work;
  };
  for (int spelling = 0; spelling < 3; ++spelling) {
    INFO("spelling ", spelling);
    Case test;
    test.tolerance = 1e-5;
    CHECK(attend(test, spelling) == 9 * 16 * (160 * 161 / 2));  // two matmuls forward, and three and four back
    for (const fg::CompileOptions& options : targets()) test.check(options, {2});
  }
}

TEST_CASE("large elementwise work in rows is right: with a scale and a shift for each column, and transposing") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    const std::int64_t rows = 403 * device().target().compute_units;
    test.output(relu((test.input({batch, 100}) * test.input({100})) + test.input({100})));
    test.output(ir::transpose(test.input({batch, 9, 12}), {0, 2, 1}) + test.input({batch, 12, 9}));
    test.output(ir::transpose(test.input({batch, 20, 8})));
    test.check(options, {rows});
  }
}

TEST_CASE("large scatters of rows are sums over sorted segments, however the indices are spread") {
  constexpr std::int64_t many = 1 << 20;
  for (const auto& [size, width] : {std::pair{1100, 64}, {5, 66}, {1, 61}}) {
    INFO(size, " rows of ", width);
    Case test;
    const auto digit = [&] { return test.input({batch}, ElementType::int32); };
    const Value a = digit();
    const Value b = digit();
    const auto number = [](std::int64_t value) { return ir::constant(value, {{}, ElementType::int32}); };
    // Most of the small values are common, some are rare, and a few lie outside the table.
    const Value at = ir::reshape((a * a * b * b * number(14)) + digit(), {batch, 1});
    const Value rows = test.input({batch, width});
    for (const Value& terms : {rows, rows * test.input({batch, 1})})
      test.output(ir::scatter(ir::Reduction::sum, ir::broadcast(at, {batch, width}), terms, 0, size));
    const std::string source = fg::pipeline::generate(test.graph, {}, {.batch = many}).plan.source;
    CHECK(source.find("atomic_add_long") == std::string::npos);
    test.check({.batch = many, .target = fg::TargetKind::gpu}, {20'000, 33, 0, 1});
  }
}

TEST_CASE("a cross entropy over very long rows of any length stores nothing of their size") {
  for (const std::int64_t length : {1 << 17, 100'003, 128'256}) {
    Case test;
    const Value x = test.input({batch, length});
    const Value each = untyped::class_loss("loss", fg::detail::ClassScores::logits, x,
                                           test.input({batch}, ElementType::int32), -1, {.label_smoothing = 0.1})
                           .each;
    test.output(each);
    test.output(fg::autodiff::gradients(total(each), std::array{x})[0]);
    for (const fg::plan::Scratch& scratch : fg::pipeline::generate(test.graph, {}, {.batch = 512}).plan.scratch)
      CHECK(scratch.bytes(512) < 512 * length / 16);
  }
}

TEST_CASE("a row that is too long for registers is read once if local memory holds the rest") {
  const fg::Target hopper{.kind = fg::TargetKind::nvidia,
                          .max_group_size = 1024,
                          .local_bytes = 227 << 10,
                          .generation = 9,
                          .family = fg::GpuFamily::sm_90};
  for (const auto& [length, element] : {std::pair{80'000, ElementType::float32},
                                        {53'999, ElementType::float32},
                                        {20'000, ElementType::bfloat16},
                                        {128'256, ElementType::bfloat16}}) {
    INFO(length);
    Case test;
    test.tolerance = 1e-6;
    test.output(untyped::softmax(ir::cast(test.input({batch, length}, element), ElementType::float32), -1));
    const fg::pipeline::Generated generated = fg::pipeline::generate(test.graph, hopper, {.batch = 512});
    CHECK(generated.plan.stages.size() == 1);
    CHECK(generated.plan.source.find("kept") != std::string::npos);
    for (fg::CompileOptions options : targets()) {
      options.batch = 2048;
      test.check(options, {3});
    }
  }
}

TEST_CASE("a softmax over very long rows reads them twice") {
  for (const std::int64_t length : {1 << 17, 70'001}) {
    Case test;
    test.tolerance = 1e-6;
    const Value x = test.input({batch, length});
    const Value is_masked =
        ir::less(ir::iota(length, ElementType::int32), ir::constant(5000.0, {{}, ElementType::int32}));
    const Value y = untyped::softmax(ir::select(is_masked, ir::constant(-HUGE_VAL, {{}}), x), -1);
    test.output(y);
    std::int64_t bytes = 0;
    for (const auto& kernel : kernels_of(test, 512)) {
      for (const fg::Size each : kernel.bytes) bytes += each.at(1);
    }
    CHECK(bytes / (4 * length) == 3);
    test.output(untyped::logsumexp(x * ir::constant_like(x, 100), std::array<std::int64_t, 1>{1}, false));
    for (const fg::CompileOptions& options : targets()) test.check(options, {3});
  }
}
