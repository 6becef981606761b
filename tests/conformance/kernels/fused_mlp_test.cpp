#include <fusegrad/language.hpp>

#include "network.hpp"
#include "support/kernel_ir.hpp"

namespace fused_mlp_test {
namespace {

using namespace harness;

/// Enough rows that the device streams them, with a partial tile at the end.
std::int64_t many_rows() { return (70 * device().target().compute_units) + 61; }

std::int64_t fused_mlps(const fg::plan::Plan& plan) {
  return std::ranges::count_if(plan.stages, [](const fg::plan::Stage& stage) {
    return std::get<fg::plan::Launch>(stage).kernel.find("_mlp") != std::string::npos;
  });
}

void check_fused(Case& c, std::int64_t rows, std::int64_t kernels = 1) {
  for (fg::CompileOptions options : targets_and_precisions()) {
    options.batch = rows;
    options.size_classes = false;
    INFO("target ", std::string(name_of(device().target(options).kind)), ", ", std::string(name_of(options.precision)));
    const fg::AnyProgram program(device(), c.graph, options);
    CHECK(fused_mlps(program.plan()) == kernels);
    c.check(program, {rows, 1, 0, (2 * rows) + 3});
  }
}

/// For each row of the batch.
std::int64_t scratch_bytes(const fg::plan::Plan& plan) {
  std::int64_t bytes = 0;
  for (const fg::plan::Scratch& buffer : plan.scratch) bytes += buffer.bytes(2 << 20) - buffer.bytes(1 << 20);
  return bytes >> 20;
}

constexpr fg::Target hopper{fg::TargetKind::nvidia, 1024, 227 << 10, 4096, 4, 132, true, 9};
constexpr fg::Target portable{fg::TargetKind::gpu, 256, 48 << 10, 1024, 4, 132};
constexpr fg::Target processor{fg::TargetKind::cpu, 1, 512 << 10, 1024, 16, 2, false};

}  // namespace

TEST_CASE("a narrow network of odd widths stays on chip, forward and backward") {
  Case c;
  add_network(c, {5, 19, 32, 3});
  check_fused(c, many_rows());
}

TEST_CASE("it does so for every width of a CPU's vectors, in float and in double") {
  const auto check = [](std::int64_t width, ElementType real, std::int64_t rows) {
    Case c;
    add_network(c, {18, 35, 3}, batch, real);
    fg::Target target = processor;
    target.vector_width = width;
    target.local_bytes = 32 << 10;
    const fg::pipeline::Generated generated = fg::pipeline::generate(c.graph, target, {.batch = rows});
    CHECK(fused_mlps(generated.plan) == 1);
    c.check(fg::Executable(device(), generated.plan, generated.cells), {rows, 301});
  };
  check(16, ElementType::float32, 1000);
  check(16, ElementType::float32, 1);
  if (device().supports_double()) check(4, ElementType::float64, 1000);
}

TEST_CASE("a few rows go through the narrow layers in one kernel, and the gradients follow") {
  Case c;
  add_network(c, {24, 70, 12, 9});
  check_fused(c, 2);
}

TEST_CASE("rows can be reduced, gathered from, joined and stored between matmuls") {
  Case c;
  const Value x = c.input({batch, 6});
  const Value weights = c.input({12, 20});
  const Value encoded = ir::concat({x, clamp(x * x)}, 1);
  const Value h = clamp(ir::matmul(encoded, weights));
  const Value pooled = ir::reshape(max(ir::reshape(h, {batch, 5, 4}), {1}), {batch, 4});
  const Value chosen = ir::gather(h, ir::cast(pooled + ir::constant_like(pooled, 3), ElementType::int32), 1);
  const Value centred = clamp(h - sum(chosen, {1}));
  const Value back = ir::matmul(centred, ir::transpose(weights));
  c.output(back + encoded);
  c.output(ir::less(pooled, chosen));
  c.output(ir::matmul(ir::transpose(encoded), centred) + ir::matmul(ir::transpose(clamp(back)), h));
  c.output(sum(ir::cast(h, ElementType::int32), {0, 1}));
  check_fused(c, many_rows());
}

TEST_CASE("only matmuls and tests of sign read a rounded value") {
  Case c;
  const Value weights = c.input({16, 16});
  const Value h = ir::matmul(c.input({batch, 16}), weights);
  const Value picked = ir::gather(h, c.input({batch, 4}, ElementType::int32), 1);
  c.output(ir::matmul(h, weights) + sum(picked, {1}));
  c.output(picked);
  const fg::CompileOptions options{.precision = fg::Precision::bf16, .batch = 1 << 16};
  const fg::kir::Module module = fg::pipeline::kernels_of(c.graph, hopper, options);
  REQUIRE(support::calls(module, "MMA_bf16"));
  for (const char* widening : {"convert_uint", "from_bf16"}) CHECK_FALSE(support::calls(module, widening));
}

TEST_CASE("a costly value of which a row takes the largest is computed once") {
  const auto exponential =
      std::make_shared<const ir::Elementwise>(ir::Elementwise{.name = "exp", .opencl_real = "exp({0})"});
  Case c;
  const Value x = ir::map(exponential, {ir::matmul(c.input({batch, 16}), c.input({16, 16}))});
  c.output(ir::equal(x, max(x, {1})));
  const std::string tiles = fg::pipeline::print(fg::Stage::tiles, c.graph, portable, {.batch = 1 << 16});
  CHECK(tiles.find("fused MLP") != std::string::npos);
  CHECK(tiles.find("= exp") == tiles.rfind("= exp"));
}

TEST_CASE("a sum over the batch parts one fused MLP from the next") {
  Case c;
  const Value weights = c.state({8, 8});
  const auto twice = [&](const Value& x) {
    return clamp(ir::matmul(clamp(ir::matmul(x, weights)), ir::transpose(weights)));
  };
  const Value h = twice(c.input({batch, 8}));
  const Value y = twice(clamp(h - sum(h, {0})));
  c.output(y);
  c.update(weights, clamp(weights - ir::matmul(ir::transpose(h), y)));
  check_fused(c, many_rows(), 2);
}

TEST_CASE("a whole narrow step is two launches, and no activation reaches memory") {
  Case c;
  add_network(c, {32, 64, 64, 64, 64, 3});
  for (const fg::Target& target : {hopper, portable, processor}) {
    for (const fg::Precision precision : {fg::Precision::fp32, fg::Precision::tf32, fg::Precision::bf16}) {
      const fg::plan::Plan plan =
          fg::pipeline::generate(c.graph, target, {.precision = precision, .batch = 1 << 18}).plan;
      CHECK(plan.stages.size() == 2);
      for (const fg::plan::Scratch& buffer : plan.scratch)
        CHECK(std::ranges::all_of(buffer.tensor_bytes, &fg::Size::is_fixed));
    }
  }
}

TEST_CASE("gradients that a work-group cannot hold become matmuls, and a network that it cannot is cut") {
  Case wide;
  add_network(wide, {32, 128, 128, 128, 128, 3});
  const fg::plan::Plan split =
      fg::pipeline::generate(wide.graph, hopper, {.precision = fg::Precision::bf16, .batch = 1 << 16}).plan;
  CHECK(fused_mlps(split) == 1);
  CHECK(split.stages.size() > 2);
  CHECK(scratch_bytes(split) == 2 * 2 * 128 * 2);  // both operands of two matmuls, in bf16
  // Without tensor cores, the cost model prefers ordinary matmuls at this width.
  CHECK(fused_mlps(fg::pipeline::generate(wide.graph, hopper, {.batch = 1 << 16}).plan) == 0);

  Case deep;
  add_network(deep, std::vector<std::int64_t>(40, 16));
  const fg::plan::Plan pieces = fg::pipeline::generate(deep.graph, portable, {.batch = 1 << 16}).plan;
  CHECK(fused_mlps(pieces) > 1);
  CHECK(fused_mlps(pieces) <= 16);  // of at least five matmuls each, out of 77
}

TEST_CASE("the backward pass of a deep network computes most activations again") {
  constexpr std::int64_t layers = 24;
  Case c;
  add_network(c, std::vector<std::int64_t>(layers + 1, 64));
  for (const fg::Precision precision : {fg::Precision::fp32, fg::Precision::tf32, fg::Precision::bf16}) {
    const fg::plan::Plan plan =
        fg::pipeline::generate(c.graph, hopper, {.precision = precision, .batch = 1 << 18}).plan;
    CHECK(scratch_bytes(plan) <= layers * 64 * 4 / 2);
    const fg::kir::Module module =
        fg::pipeline::kernels_of(c.graph, hopper, {.precision = precision, .batch = 1 << 18});
    REQUIRE(!support::values_of(module, "rows").empty());
    for (const fg::kir::Expr& rows : support::values_of(module, "rows"))
      CHECK(rows->operands.at(1)->value >= 64);  // of a tile
  }
}

TEST_CASE("a value that is compared, or of which the largest is taken, is not computed again") {
  const auto matmuls = [](Value (*use)(const Value&)) {
    Case c;
    std::vector<Value> layers{c.input({batch, 64})};
    for (int i = 0; i < 24; ++i) layers.push_back(ir::matmul(layers.back(), c.input({64, 64})));
    Value y = layers.back();
    for (const Value& x : std::span(layers).subspan(1, 2)) y = y * (use(x) + x);
    c.output(y);
    const std::string tiles = fg::pipeline::print(fg::Stage::tiles, c.graph, portable, {.batch = 1 << 16});
    std::int64_t count = 0;
    for (std::size_t at = 0; (at = tiles.find("= matmul<", at)) != std::string::npos; ++at) ++count;
    return count;
  };
  CHECK(matmuls([](const Value& x) { return x; }) > 24);
  CHECK(matmuls([](const Value& x) { return ir::cast(ir::equal(x, ir::flip(x, 1)), ElementType::float32); }) == 24);
  CHECK(matmuls([](const Value& x) { return x - max(x, {1}); }) == 24);
}

TEST_CASE("wide rows leave a fused MLP whole, and a partial tile writes no more than its own") {
  Case c;
  const Value h = clamp(ir::matmul(c.input({batch, 12}), c.input({12, 64})) + c.input({64}));
  c.output(h);
  c.output(ir::matmul(h, c.input({64, 36})) + c.input({36}));
  check_fused(c, many_rows());
}

TEST_CASE("sines between matmuls are right, far from zero too") {
  const fg::Input<"x", fg::Shape<fg::dyn, 4>> x;
  const auto identity = fg::one_hot<4>(fg::iota<4>());
  const auto angle = fg::matmul(x, identity);
  const fg::AnyProgram program(device(), fg::graph_of(fg::matmul(fg::sin(angle) + 2 * fg::cos(angle), identity)));
  std::vector<float> angles(static_cast<std::size_t>(4 * many_rows()));
  for (std::size_t i = 0; i < angles.size(); ++i)
    angles[i] = std::ldexp(0.37F * static_cast<float>(i % 11), static_cast<int>(i % 41));
  const std::vector<fg::Binding> inputs{x.bind(angles)};
  const std::vector<float> got = fg::Array<float>(program.run(inputs).at(0)).to_vector();
  CHECK(fused_mlps(program.plan()) == 1);
  CHECK(std::ranges::equal(got, angles,
                           [](double y, double at) { return std::abs(y - std::sin(at) - (2 * std::cos(at))) < 1e-6; }));
}

TEST_CASE("a network in pieces is right") {
  Case c;
  add_network(c, std::vector<std::int64_t>(9, 8));
  fg::Target few_arguments = device().target();
  few_arguments.argument_bytes = 256;
  const fg::pipeline::Generated generated = fg::pipeline::generate(c.graph, few_arguments, {.batch = many_rows()});
  CHECK(fused_mlps(generated.plan) > 1);
  c.check(fg::Executable(device(), generated.plan, generated.cells), {many_rows(), 1});
}

}  // namespace fused_mlp_test
