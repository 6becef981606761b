#include "attention.hpp"

#include <fusegrad/dsl/types/input.hpp>
#include <fusegrad/nn/activations.hpp>

#include "support/kernel_ir.hpp"

using namespace harness;

namespace {

std::vector<fg::Target> attention_targets() {
  return {{.kind = fg::TargetKind::cpu, .local_bytes = 512 << 10, .vector_width = 8},
          {.kind = fg::TargetKind::gpu},
          {.kind = fg::TargetKind::nvidia, .local_bytes = 48 << 10},
          {.kind = fg::TargetKind::nvidia, .local_bytes = 227 << 10, .generation = 9}};
}

std::int64_t scratch_bytes(const ir::Graph& graph, const fg::Target& target, fg::Precision precision) {
  std::int64_t bytes = 0;
  for (const fg::plan::Scratch& buffer : fg::pipeline::generate(graph, target, {.precision = precision}).plan.scratch) {
    bytes += std::ranges::max(buffer.tensor_bytes).factor();
  }
  return bytes;
}

}  // namespace

TEST_CASE("attention and its gradients are right, in whole and partial blocks") {
  for (const fg::CompileOptions& options : targets_and_precisions()) {
    Case test;
    test.tolerance = options.precision == fg::Precision::fp32   ? 1e-5
                     : options.precision == fg::Precision::tf32 ? 2e-3
                                                                : 2e-2;
    add_attention(test, {.slices = batch, .queries = 128, .keys = 128}, {.causal = true});
    add_attention(test, {.slices = 3, .queries = 67, .keys = 131, .head = 21, .mixed = 13}, {.causal = true});
    test.check(options, {2, 0});
  }
}

TEST_CASE("attention takes masks, dropout, doubles and a length that is the batch") {
  for (const fg::CompileOptions& options : targets()) {
    Case test;
    test.tolerance = 1e-5;
    const fg::nn::Dropout dropout{0.25};
    const fg::Input<"mask", fg::Shape<40, 50>, bool> mask;
    add_attention(test, {.slices = 2, .queries = 40, .keys = 50, .head = 8, .mixed = 8}, {.mask = mask}, &dropout);
    add_attention(test, {.queries = batch, .keys = batch, .head = 4, .mixed = 4, .element = ElementType::float64}, {});
    CHECK(fg::pipeline::print(fg::Stage::plan, test.graph, device().target(options), {}).find("batch^2") ==
          std::string::npos);
    test.check(options, {70, 1});
  }
}

TEST_CASE("the mask of attention's dropout has its rate, and no pattern in lines or rectangles") {
  constexpr std::size_t side = 512;
  const fg::Generator generator(7);
  const Value mask = fg::detail::untyped::tabulated_bernoulli(generator.value(), {2, side / 2, side}, 0.5);
  const fg::check::Reals drawn = fg::check::to_reals(fg::check::interpret({{mask}}, {}).outputs[0].elements);
  const auto sign = [&](std::size_t row, std::size_t column) {
    return (2 * drawn[(row % side * side) + (column % side)]) - 1;
  };
  for (const std::size_t step : {1, 2, 37}) {
    std::array<double, 4> sums{};
    for (std::size_t at = 0; at < side * side; ++at) {
      const std::size_t row = at / side;
      const std::size_t column = at % side;
      const double pair = sign(row, column) * sign(row, column + step);
      sums[0] += sign(row, column);
      sums[1] += pair;
      sums[2] += sign(row, column) * sign(row + step, column);
      sums[3] += pair * sign(row + step, column) * sign(row + step, column + step);
    }
    for (const double total : sums) CHECK(std::abs(total) < 4 * side);  // four standard deviations
  }
}

TEST_CASE("attention's memory grows with the length, and not with its square") {
  for (const fg::Target& target : attention_targets()) {
    for (const fg::Precision precision : {fg::Precision::fp32, fg::Precision::bf16}) {
      const auto bytes = [&](std::int64_t length) {
        Case test;
        const fg::nn::Dropout dropout{0.1};
        add_attention(test, {6, length, length, 64, 64}, {.causal = true}, &dropout);
        return scratch_bytes(test.graph, target, precision);
      };
      CHECK(bytes(4096) <= 16 * bytes(256));
      CHECK(bytes(4096) < 6L * 4096 * 4096);
    }
  }
}

TEST_CASE("a causal mask bounds the blocks of every pass") {
  Case test;
  add_attention(test, {2, 256, 256, 32, 32}, {.causal = true});
  const fg::kir::Module module = fg::pipeline::kernels_of(test.graph, {}, {});
  const std::vector<fg::kir::Expr> begins = support::values_of(module, "blocks_begin");
  const std::vector<fg::kir::Expr> ends = support::values_of(module, "blocks_end");
  REQUIRE(begins.size() >= 3);
  for (std::size_t i = 0; i < begins.size(); ++i) CHECK(begins[i].is(0) != (ends.at(i)->text == "k_end"));
}

TEST_CASE("scores that are wanted for more than attention are stored") {
  Case test;
  test.tolerance = 1e-6;
  const Value scores = ir::matmul(test.input({2, 40, 8}), test.input({2, 8, 48}));
  test.output(ir::matmul(scores - max(scores, {2}), test.input({2, 48, 8})));
  const auto fuses = [&] {
    return fg::pipeline::print(fg::Stage::groups, test.graph, {}, {}).find("attention") != std::string::npos;
  };
  CHECK(fuses());
  test.check({});
  test.output(sum(scores, {1}));
  CHECK_FALSE(fuses());
  test.check({});
}

TEST_CASE("a backward pass on Hopper computes the scores twice for heads of any width") {
  const fg::Target hopper{.kind = fg::TargetKind::nvidia, .local_bytes = 227 << 10, .generation = 9};
  for (const fg::Precision precision : {fg::Precision::fp32, fg::Precision::tf32, fg::Precision::bf16}) {
    for (const std::int64_t head : {32, 64, 80, 128, 160, 192, 256}) {
      for (const std::int64_t length : {197, 2048}) {
        INFO(std::string(name_of(precision)), ", ", head, " x ", length);
        Case test;
        add_attention(test, {batch, length, length, head, head}, {.causal = true});
        const fg::pipeline::Generated generated =
            fg::pipeline::generate(test.graph, hopper, {.precision = precision, .batch = 32});
        const auto attends = [](const fg::plan::Stage& stage) {
          return std::get<fg::plan::Launch>(stage).kernel.starts_with("attention");
        };
        CHECK(std::ranges::count_if(generated.plan.stages, attends) == 3);
      }
    }
  }
}

TEST_CASE("the result of attention can go into a softmax of its own") {
  for (const bool is_outer_first : {false, true}) {
    Case test;
    const Value scores = ir::matmul(test.input({2, 32, 33}), test.input({2, 33, 40}));
    const Value mixed = ir::matmul(relu(scores), test.input({2, 40, 35}));
    for (const Value& x : is_outer_first ? std::array{mixed, scores} : std::array{scores, mixed})
      test.output(max(x, {2}));
    for (const fg::CompileOptions& options : targets()) test.check(options);
  }
  Case test;
  test.tolerance = 1e-5;
  const auto input = [&] { return test.input({2, 40, 32}) * ir::constant(0.25, {{}}); };
  test.output(fg::detail::untyped::softmax(fg::detail::untyped::attention({input(), input(), input()}, {}), -1));
  for (const fg::CompileOptions& options : targets()) test.check(options);
}
