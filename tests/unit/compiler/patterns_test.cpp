// The passes for attention, convolutions and fused MLPs, on the IR that they leave.
#include <fusegrad/nn/activations.hpp>
#include <unit/compiler/fixture.hpp>

namespace compiler_test {
namespace {

Value attend(const Value& scores) {
  const Value terms = costly(scores - ir::reduce(ir::Reduction::max, scores, {1}));
  return ir::matmul(terms, input("v", {64, 16})) / sum(terms, 1);
}

Value scores_of_inputs() { return ir::matmul(input("q", {64, 16}), input("k", {16, 64})); }

Value mlp(Value x, int layers) {
  for (int layer = 0; layer < layers; ++layer) x = relu(ir::matmul(x, state({8, 8})));
  return x;
}

constexpr fc::MlpConfig small_mlps{.largest_weights = 64, .splits = 4, .most_sums = 1024};

}  // namespace

TEST_CASE("attention is one task that stores no scores, unless the step returns them") {
  const Value scores = scores_of_inputs();
  const fc::Module module = compile({{attend(scores)}});
  REQUIRE(module.kernels.size() == 1);
  CHECK(module.kernels[0].tasks.at(0).domain.schedule == fc::Schedule::attention);
  CHECK(module.scratch.empty());
  CHECK(run_through("find_attention", {{attend(scores), scores}}).scores.empty());
}

TEST_CASE("scores are divided neither by a softmax's total nor by a scale whose reciprocal is safe") {
  const auto divisions = [](const Value& scale) {
    const Value weights = fg::detail::untyped::softmax(scores_of_inputs() / scale, -1);
    const fc::Compilation result =
        run_through("invert_divisors", {{ir::matmul(ir::transpose(weights), input("v", {64, 16}))}});
    REQUIRE_FALSE(result.scores.empty());
    return std::ranges::count_if(result.scores,
                                 [](const ir::Node* x) { return ir::applies(*x, ir::Arithmetic::divide); });
  };
  CHECK(divisions(ir::constant(7.0, {{}})) == 0);
  CHECK(divisions(ir::constant(0x1p127, {{}})) == 1);
  CHECK(divisions(input("temperature", {})) == 1);
}

TEST_CASE("a causal mask limits how far attention looks ahead") {
  const Value positions = ir::iota(64, ElementType::int32);
  const Value is_ahead = ir::less(ir::reshape(positions, {64, 1}), ir::reshape(positions, {1, 64}));
  const auto masked_maximum = [&](double fill) {
    const Value scores = scores_of_inputs();
    const Value masked = ir::select(is_ahead, ir::constant_like(scores, fill), scores);
    return compile({{ir::reduce(ir::Reduction::max, masked, {1})}}).kernels.back().tasks.at(0).band;
  };
  CHECK(masked_maximum(-support::inf).ahead.value_or(fc::Band::Edge{-1, 0, false}).distance == 0);
  CHECK_FALSE(masked_maximum(-support::inf).behind);
  CHECK_FALSE(masked_maximum(-5).ahead);
}

TEST_CASE("an activation is computed in the layout of its image, and the transposes around it cancel") {
  const Value windows = ir::window(input("x", {batch, 9, 4}), {1, 1, 1}, 3);
  const Value activation = costly(ir::transpose(windows * windows, {0, 3, 1, 2}));
  CHECK(all_of<op::Transpose>(run_through("simplify", {{sum(ir::transpose(activation, {0, 2, 3, 1}), 2)}}).graph)
            .empty());
}

TEST_CASE("a pool joins the kernel of its matmul only if a tile holds whole windows") {
  const auto pooled = [](std::int64_t window) {
    const Value product = ir::matmul(input("x", {48, 8}), state({8, 16}));
    return compile({{ir::reduce(ir::Reduction::max, ir::reshape(product, {48 / window, window, 16}), {1})}}).kernels;
  };
  const std::vector<fc::Kernel> fused = pooled(4);
  REQUIRE(fused.size() == 1);
  CHECK(fused[0].tasks.back().is_fused_pool);
  CHECK(pooled(3).size() == 2);
}

TEST_CASE("small layers become one fused MLP, which a sum over the batch ends") {
  FakeTarget target;
  target.mlp = small_mlps;
  const Value hidden = mlp(input("x", {batch, 8}), 3);
  const fc::Module whole = compile({{hidden}}, target);
  REQUIRE(whole.kernels.size() == 1);
  CHECK(whole.kernels[0].stages().size() == 4);  // one loads the input

  const fc::Compilation cut = run_through("assign_buffers", {{mlp(hidden - sum(hidden, 0), 2)}}, target);
  REQUIRE(cut.module.kernels.size() == 3);
  CHECK(cut.module.kernels[0].mlp);
  CHECK(cut.module.kernels[2].mlp);
  CHECK(all_of<op::Reduce>(cut.graph).at(0)->as<op::Reduce>()->splits == small_mlps.splits);
}

TEST_CASE("a fused MLP that does not fit is cut, and equal partitions are planned once") {
  FakeTarget target;
  target.mlp = small_mlps;
  target.most_mlp_matmuls = 8;
  const fc::Module module = compile({{mlp(input("x", {batch, 8}), 64)}}, target);
  REQUIRE(module.kernels.size() == 8);
  for (const fc::Kernel& kernel : module.kernels) CHECK(kernel.mlp);
  CHECK(module.kernels[7].equal_to == 1);
  CHECK(target.memory_plans < 15);  // the number of partitions in all attempts

  target.most_mlp_matmuls = 0;
  const fc::Module declined = compile({{mlp(input("x", {batch, 8}), 8)}}, target);
  REQUIRE(declined.kernels.size() == 8);
  for (const fc::Kernel& kernel : declined.kernels) CHECK_FALSE(kernel.mlp);
}

TEST_CASE("a fused MLP that fits only in floats stays fused if its matrices are narrow") {
  FakeTarget target;
  target.mlp = small_mlps;
  target.mlp.rounds = true;
  target.fits_rounded_mlps = false;
  for (const std::int64_t largest : {64, 63}) {
    target.mlp.largest_unrounded = largest;
    const fc::Module module = compile({{mlp(input("x", {batch, 8}), 3)}}, target);
    CHECK(module.kernels.size() == (largest == 64 ? 1 : 3));
    for (const fc::Kernel& kernel : module.kernels) CHECK_FALSE((kernel.mlp && kernel.mlp->config.rounds));
  }
}

TEST_CASE("a fused MLP checks the terms of a loss instead of their sum") {
  FakeTarget target;
  target.mlp = small_mlps;
  const Value loss = ir::reduce(ir::Reduction::sum, mlp(input("x", {batch, 8}), 2), {0, 1});
  const fc::Compilation result =
      run_through("move_loss_checks", {{loss}, {}, {ir::make(op::Check{"loss"}, {loss}, loss->type)}}, target);
  REQUIRE(result.graph->kept.size() == 1);
  CHECK(result.graph->kept[0]->shape() == fg::Dims{batch, 8});
  CHECK(result.mlps.find(*result.graph->kept[0]) != nullptr);
}

}  // namespace compiler_test
