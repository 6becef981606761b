// The verifier must reject broken IR, and name the pass that broke it.
#include <unit/compiler/fixture.hpp>

namespace compiler_test {
namespace {

/// Three kernels, each a matmul: v0 and v1 are loads, v2 is their product, and v3 its store.
fc::Module three_matmuls() {
  Value x = input("x", {8, 8});
  for (int layer = 0; layer < 3; ++layer) x = ir::matmul(x, state({8, 8}));
  return compile({{x}});
}

std::string violation_after(const std::invocable<fc::Task&> auto& damage) {
  fc::Module module = three_matmuls();
  damage(module.kernels[1].tasks[0]);
  return fc::verify(module.kernels[1].tasks[0]);
}

}  // namespace

TEST_CASE("the verifier names the pass that leaves a broken graph") {
  const auto damage = [](fc::Compilation& c) {
    c.graph = fc::AnalyzedGraph({{ir::make(op::Reshape{}, c.graph->outputs, {{5}})}});
  };
  const std::array passes{fc::pipeline[0], fc::Pass{"damage", damage}};
  fc::Compilation compilation{&plain_target, settings, fc::AnalyzedGraph({{input("x", {4})}})};
  support::expect_error(fg::ErrorCode::internal, {"after the pass damage", "%1 = reshape has a shape"},
                        [&] { fc::run(passes, compilation, {.verify = true}); });
}

TEST_CASE("the verifier rejects broken tile programs") {
  CHECK(violation_after([](fc::Task&) {}).empty());
  CHECK(violation_after([](fc::Task& task) { task.values[2].operands[0] = 3; }) ==
        "v2 uses a value that is not yet defined");
  CHECK(violation_after([](fc::Task& task) { task.values[2].operands.pop_back(); }) ==
        "v2 has the wrong number of operands");
  CHECK(violation_after([](fc::Task& task) { task.values[2].element = ElementType::int32; }) ==
        "v2 has an operand of the wrong element type");
  CHECK(violation_after([](fc::Task& task) { task.values[0].element = ElementType::int32; }) ==
        "v0 has another element type than its tensor");
  CHECK(violation_after([](fc::Task& task) { ++std::get<tile::Load>(task.values[0].operation).index.offset; }) ==
        "v0 can reach past the end of its tensor");
  CHECK(violation_after([](fc::Task& task) { task.epilogue.clear(); }) == "v3 is scheduled 0 times");
  CHECK(violation_after([](fc::Task& task) { task.loops.push_back({2}); }) == "v2 is scheduled 2 times");
}

TEST_CASE("the verifier rejects a wrong order of groups or kernels") {
  fc::Module module = three_matmuls();
  module.groups[1].level = module.groups[0].level;
  CHECK(fc::verify(module.groups) == "a group of level 0 reads a matmul that no earlier level computes");
  module.groups.push_back(module.groups[0]);
  CHECK(fc::verify(module.groups) == "two groups compute one matmul");
  std::swap(module.kernels[0], module.kernels[1]);
  CHECK(fc::verify(module) == "in kernel 0, a tensor is read before any kernel writes it");
}

TEST_CASE("the verifier rejects wrong buffers and arguments") {
  fc::Module module = three_matmuls();
  std::vector<fc::Tensor>& tensors = module.kernels[1].tensors;
  module.buffers.at(tensors.back()) = module.buffers.at(tensors.front());
  CHECK(fc::verify(module) == "in kernel 1, two live tensors share a buffer");
  tensors.pop_back();
  CHECK(fc::verify(module) == "in kernel 1, a tensor is not exactly one of the arguments");
}

TEST_CASE("the verifier rejects a stage that reads a slot too early") {
  FakeTarget target;
  target.mlp = {.largest_weights = 64};
  fc::Module module = compile({{ir::matmul(ir::matmul(input("x", {batch, 8}), state({8, 8})), state({8, 8}))}}, target);
  std::vector<fc::Task>& stages = module.kernels.at(0).tasks;
  std::swap(stages.at(1), stages.at(2));
  CHECK(fc::verify(module) == "in kernel 0, task 1: a slot is read before an earlier stage stores it");
}

}  // namespace compiler_test
