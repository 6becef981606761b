// Each general pass, on the IR that it leaves.
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/ir/sizes.hpp>
#include <random>
#include <unit/compiler/fixture.hpp>

namespace compiler_test {

TEST_CASE("a graph lists each use of a node, and a rewrite that changes nothing keeps its analyses") {
  const Value x = input("x", {4});
  const Value square = x * x;
  const fc::AnalyzedGraph graph({.outputs = {square, x}});
  CHECK(std::ranges::equal(graph.users(x.get()), std::array<const ir::Node*, 3>{square.get(), square.get(), nullptr}));
  CHECK(fc::rewrite(graph, fc::with_operands).order().data() == graph.order().data());
}

TEST_CASE("simplify merges equal nodes, folds constants and cancels views") {
  const Value x = input("x", {batch, 6});
  const Value one = ir::constant_like(x, 3) - ir::constant_like(x, 2);
  const ir::Graph result = fc::simplify(ir::Graph{{costly(x), costly(x * one), ir::transpose(ir::transpose(x)),
                                                   x * ir::constant_like(x, 0.0), x * ir::constant_like(x, -0.0)}});
  CHECK(result.outputs[0] == result.outputs[1]);
  CHECK(result.outputs[2] == x);
  CHECK(result.outputs[3] != result.outputs[4]);
}

TEST_CASE("simplify keeps one copy of a check, without users, and drops an update that changes nothing") {
  const Value labels = input("labels", {4}, ElementType::int32);
  const Value weight = state({4});
  const ir::Graph result =
      fc::simplify(ir::Graph{{ir::check(labels, 3, "label"), ir::check(labels, 3, "label")}, {{weight, -(-weight)}}});
  CHECK(result.outputs == std::vector{labels, labels});
  REQUIRE(result.kept.size() == 1);
  CHECK(result.kept[0]->is<op::Check>());
  CHECK(result.updates.empty());
}

TEST_CASE("simplify transposes the operands of a matmul only if nothing else uses its result") {
  const Value product = ir::matmul(input("a", {3, 4}), input("b", {4, 5}));
  CHECK(fc::simplify(ir::Graph{{ir::transpose(product)}}).outputs[0]->is<op::Matmul>());
  CHECK(fc::simplify(ir::Graph{{ir::transpose(product), product}}).outputs[0]->is<op::Transpose>());
}

TEST_CASE("expand scatters floats as integers, or as doubles on a target that scatters in order") {
  const ir::Graph graph{{ir::scatter(ir::Reduction::sum, input("at", {9}, ElementType::int32), input("x", {9}), 0, 4)}};
  const std::vector<Value> atomic = all_of<op::Scatter>(run_through("expand", graph).graph);
  REQUIRE(atomic.size() == 2);
  CHECK(atomic[0]->element() == ElementType::int32);
  CHECK(atomic[1]->element() == ElementType::int64);

  FakeTarget serial;
  serial.has_ordered_scatters = true;
  const std::vector<Value> ordered = all_of<op::Scatter>(run_through("init_scatters", graph, serial).graph);
  REQUIRE(ordered.size() == 1);
  CHECK(ordered[0]->element() == ElementType::float64);
  CHECK(ordered[0]->operands.at(2)->is<op::Constant>());
}

TEST_CASE("a median needs a row, although expand leaves no median") {
  const ir::Graph graph{{ir::reduce(ir::Reduction::median, input("x", {batch}, ElementType::int32), {0})}};
  const fc::Compilation result = run_through("assign_buffers", graph);
  for (const Value& node : all_of<op::Reduce>(result.graph))
    CHECK(node->as<op::Reduce>()->kind != ir::Reduction::median);
  CHECK_THROWS_AS(fg::require(ir::requirements_of(ir::topological_order(graph)), 0), fg::Error);
}

TEST_CASE("prepare_operands stores an activation between two bf16 matmuls in bf16") {
  const ir::Graph graph{{ir::matmul(relu(ir::matmul(input("x", {batch, 8}), state({8, 8}))), state({8, 8}))}};
  const auto left_operand = [&](const FakeTarget& target) {
    return run_through("prepare_operands", graph, target).graph->outputs[0]->operands[0];
  };
  FakeTarget rounding;
  rounding.matmul_precision = fg::Precision::bf16;
  CHECK(left_operand(rounding)->operands[0]->element() == ElementType::bfloat16);
  CHECK(left_operand(plain_target)->is<op::Map>());
}

TEST_CASE("prepare_operands pads K as the target's format asks, if the matmul is large enough") {
  FakeTarget target;
  target.matmul_precision = fg::Precision::bf16;
  const auto k_for = [&](double least_work) {
    target.format = {.vector = 8, .least_work = least_work, .k_alignment = 64};
    const fc::Compilation result =
        run_through("prepare_operands", {{ir::matmul(input("a", {9, 9}), input("b", {9, 9}))}}, target);
    return fc::domain_of(*result.graph->outputs[0]).k;
  };
  CHECK(k_for(729) == 64);
  CHECK(k_for(730) == 9);
}

TEST_CASE("split_k splits only the reductions that the target asks it to") {
  FakeTarget target;
  target.split_factor = 8;
  const ir::Graph graph{
      {ir::matmul(input("a", {2, 4096}), input("b", {4096, 3})), ir::matmul(input("c", {2, 9}), input("d", {9, 3}))}};
  const fc::Compilation result = run_through("split_k", graph, target);
  const std::vector<Value> matmuls = all_of<op::Matmul>(result.graph);
  REQUIRE(matmuls.size() == 2);
  CHECK(matmuls[0]->shape() == fg::Dims{8, 2, 3});
  CHECK(matmuls[1] == graph.outputs[1]);
  CHECK(fc::without_reshapes(*result.graph->outputs[0]).is<op::Reduce>());
}

TEST_CASE("separate_results gives a repeated result and a bare input nodes of their own") {
  const Value x = input("x", {4});
  const Value y = -x;
  const std::vector<Value> outputs = fc::separate_results(fc::AnalyzedGraph({{y, ir::reshape(y, {2, 2}), x}}))->outputs;
  CHECK(outputs[0] == y);
  CHECK(outputs[1]->operands == std::vector{y});
  CHECK(outputs[2]->operands == std::vector{x});
}

TEST_CASE("choose_roots stores what a matmul would recompute, and inlines what has one reader") {
  const Value inner = costly(input("x", {batch, 8}));
  const Value operand = costly(inner);
  const fc::Compilation result = run_through("choose_roots", {{ir::matmul(operand, state({8, 8}))}});
  CHECK(result.roots.contains(operand.get()));
  CHECK_FALSE(result.roots.contains(inner.get()));
}

TEST_CASE("choose_roots recomputes a scalar factor only in a step that is all launches") {
  for (const std::int64_t length : {100, 1 << 20}) {
    const Value x = input("x", {length});
    const Value total = sum(x, 0);
    const fc::Compilation c = run_through("choose_roots", {{x * (ir::constant_like(total, 3) / total)}});
    const auto divides = [](const ir::Node* root) { return ir::applies(*root, ir::Arithmetic::divide); };
    CHECK(std::ranges::any_of(c.roots, divides) == (length > 100));
  }
}

TEST_CASE("of two elementwise functions of one tensor, later work keeps only the tensor") {
  const Value source = ir::matmul(input("x", {batch, 8}), state({8, 8}));
  const Value first = costly(source);
  const Value second = costly(-source);
  const Value later = ir::matmul(first + second, state({8, 8}));
  const fc::Compilation result = run_through("choose_roots", {{later * first * second}});
  CHECK(result.roots.contains(source.get()));
  CHECK_FALSE(result.roots.contains(first.get()));
  CHECK_FALSE(result.roots.contains(second.get()));
}

TEST_CASE("fuse joins an epilogue to its matmul, unless it reads other work-items' elements") {
  const Value product = ir::matmul(input("x", {8, 8}), state({8, 8}));
  CHECK(run_through("fuse", {{relu(product)}}).module.groups.size() == 1);
  const std::vector<fc::Group> groups = run_through("fuse", {{product + ir::transpose(product)}}).module.groups;
  REQUIRE(groups.size() == 2);
  CHECK(groups[1].why_unfused == "it reads elements that other work-items compute");
}

TEST_CASE("order updates state in place if it can, and otherwise through a later copy") {
  const Value weight = state({8, 8});
  CHECK(run_through("order", {{}, {{weight, costly(weight)}}}).module.groups.size() == 1);
  const std::vector<fc::Group> groups =
      run_through("order", {{}, {{weight, costly(ir::transpose(weight))}}}).module.groups;
  REQUIRE(groups.size() == 2);
  CHECK(groups[0].updates.empty());
  CHECK(groups[1].updates.size() == 1);
  CHECK(groups[1].level == 1);
}

TEST_CASE("order makes an update wait for an unrelated check") {
  const Value weight = state({8});
  const Value check = ir::check(input("labels", {4}, ElementType::int32), 3, "label");
  const std::vector<fc::Group> groups = run_through("order", {{}, {{weight, costly(weight)}}, {check}}).module.groups;
  REQUIRE(groups.size() == 2);
  CHECK(groups[1].updates.size() == 1);
  CHECK(groups[1].level > groups[0].level);
}

TEST_CASE("order copies one of two states that replace each other, and state that a later group still reads") {
  const Value a = state({8});
  const Value b = state({8});
  CHECK(run_through("order", {{}, {{a, costly(b)}, {b, costly(a)}}}).module.groups.size() == 3);

  const Value weight = state({8, 8});
  const Value next = costly(weight);
  const std::vector<fc::Group> groups =
      run_through("order", {{ir::matmul(ir::matmul(next, next), weight)}, {{weight, next}}}).module.groups;
  REQUIRE(groups.size() == 4);
  CHECK(groups[3].updates.size() == 1);
}

TEST_CASE("schedule gives a softmax one loop for each dependent reduction, and one for its result") {
  const Value x = input("x", {batch, 100});
  const Value terms = costly(x - ir::reduce(ir::Reduction::max, x, {1}));
  const fc::Module module = compile({{terms / sum(terms, 1)}});
  REQUIRE(module.kernels.size() == 1);
  const fc::Task& task = module.kernels[0].tasks.at(0);
  CHECK(task.domain == fc::Domain{.schedule = fc::Schedule::reduction, .m = batch, .k = 100});
  CHECK(task.loops.size() == 3);
  CHECK(count<tile::Load>(task) == 1);
}

TEST_CASE("a quotient and its negative share their division") {
  const Value a = input("a", {8});
  const Value b = input("b", {8});
  const fc::Task task = compile({{costly(a / b) * costly(-a / b)}}).kernels.at(0).tasks.at(0);
  CHECK(std::ranges::count_if(task.values, [](const auto& x) { return applies(x, ir::Arithmetic::divide); }) == 1);
}

TEST_CASE("a matmul sums its operand, unless another matmul waits for that sum") {
  FakeTarget target;
  target.has_operand_sums = true;
  target.split_factor = 4;
  const Value seed = input("seed", {1 << 16, 32});
  const Value product = ir::matmul(ir::transpose(seed), input("x", {1 << 16, 8}));
  const ir::OriginScope backward(ir::Origin{.is_backward = true});
  const auto column_sums = [&](const Value& result) {
    std::ptrdiff_t found = 0;
    for (const auto& task : run_through("schedule", {{product, result}}, target).tasks)
      found += task && count<tile::Dot>(*task) == 1 ? count<tile::BatchSum>(*task) : 0;
    return found;
  };
  CHECK(column_sums(sum(seed, 0)) == 1);
  CHECK(column_sums(ir::matmul(input("z", {8, 32}) * sum(seed, 0), input("y", {32, 8}))) == 0);
}

TEST_CASE("unroll_and_jam loads the elements of overlapping windows once, and leaves other windows alone") {
  FakeTarget target;
  target.jam = 4;
  const auto task_for = [&](std::int64_t stride) {
    const Value windows = ir::window(input("x", {batch, (15 * stride) + 3, 8}), {1, stride, 1}, 3);
    return compile({{sum(windows, 2)}}, target).kernels.at(0).tasks.at(0);
  };
  const fc::Task jammed = task_for(1);
  CHECK(jammed.domain.m == batch * 4);
  CHECK(count<tile::Load>(jammed) == 6);
  CHECK(count<tile::Store>(jammed) == 4);
  CHECK(task_for(3).jam == 1);
}

TEST_CASE("equal layers are scheduled once, and each still reads its own weights") {
  Value x = input("x", {batch, 8});
  std::vector<Value> weights;
  for (int layer = 0; layer < 12; ++layer) x = relu(ir::matmul(x, weights.emplace_back(state({8, 8}))));
  const FakeTarget target;
  const fc::Module module = compile({{x}}, target);
  CHECK(target.tilings == 2);  // the first layer reads an input
  REQUIRE(module.kernels.size() == 12);
  for (std::size_t layer = 0; layer < 12; ++layer) {
    CHECK(module.kernels[layer].tensors.at(1) == weights[layer].get());
    CHECK(module.kernels[layer].equal_to == (layer < 2 ? std::nullopt : std::optional<std::size_t>(1)));
  }
}

TEST_CASE("groups that differ in a constant, a view or the sharing of an operand are not taken for equal") {
  const Value x = input("x", {4, 4});
  const Value y = input("y", {4, 4});
  const Value z = input("z", {4, 4});
  const FakeTarget target;
  compile({{x * ir::constant_like(x, 2), y * ir::constant_like(x, 3), x + y, x + x, x + ir::flip(y, 0),
            x + ir::flip(y, 1), y + z}},
          target);
  CHECK(target.tilings == 6);  // only the last repeats another
}

TEST_CASE("pack lets short independent tasks share a kernel, and leaves a long one alone") {
  const fc::Module module =
      compile({{costly(input("a", {4})), costly(input("b", {1 << 23})), costly(input("c", {5}))}});
  REQUIRE(module.kernels.size() == 2);
  CHECK(module.kernels[0].tasks.size() == 1);
  CHECK(module.kernels[1].tasks.size() == 2);
}

TEST_CASE("the buffer calendar finds the first free buffer, as a plain search does") {
  constexpr std::size_t kernels = 37;
  std::mt19937 random(1);  // NOLINT(cert-*): the test repeats
  fc::BufferCalendar calendar(kernels);
  std::vector<std::vector<fc::LiveRange>> buffers;
  for (int tensor = 0; tensor < 500; ++tensor) {
    const std::size_t first = random() % kernels;
    const fc::LiveRange range{first, first + (random() % (kernels - first))};
    const auto overlaps = [&](fc::LiveRange other) { return other.first <= range.last && range.first <= other.last; };
    std::size_t expected = 0;
    while (expected < buffers.size() && std::ranges::any_of(buffers[expected], overlaps)) ++expected;
    REQUIRE(calendar.reserve(range) == expected);
    buffers.resize(std::max(buffers.size(), expected + 1));
    buffers[expected].push_back(range);
  }
  CHECK(buffers.size() > 128);
}

TEST_CASE("a kernel's name is an identifier, and none of OpenCL's") {
  const auto name_for = [](const std::string& layer) {
    const Value weight = state({4});
    weight->as<op::State>()->cell->name = layer + ".weight";
    return fc::name_of(compile({{costly(weight)}}).kernels.at(0));
  };
  CHECK(name_for("native") == "native_fused_exp");
  CHECK(name_for("0.1") == "layer_0_1_fused_exp");
  CHECK(name_for("*/ ") == "fused_exp");
}

TEST_CASE("a kernel is named for the composite operation that it computes or differentiates") {
  const Value x = input("x", {batch, 8});
  const Value gain = state({8});
  gain->as<op::State>()->cell->name = "features.1.weight";
  const Value y = [&] {
    const ir::OriginScope origin("norm");
    return x / sum(x * gain, 1);
  }();
  CHECK(fc::name_of(compile({{y}}).kernels.at(0)) == "features_1_norm");
  const fg::autodiff::Seed seed{sum(y, 1), input("seed", {batch, 1})};
  const std::vector<Value> gradient = fg::autodiff::pull_back(std::span(&seed, 1), std::span(&gain, 1));
  CHECK(fc::name_of(compile({gradient}).kernels.back()) == "norm_backward");
  CHECK(fc::name_of(compile({{-x}}).kernels.at(0)) == "fused_negate");
}

TEST_CASE("passes are printed and timed by name") {
  const auto output_of = [](fc::Instrumentation options) {
    std::string text;
    options.write = [&](const std::string& more) { text += more; };
    fc::compile(fc::AnalyzedGraph({{costly(input("x", {4}))}}), plain_target, settings, options);
    return text;
  };
  CHECK(output_of({}).empty());
  CHECK(output_of({.print_after = "expand"}) ==
        "// after expand\n%0 = input<x> : float32[4]\n%1 = exp %0 : float32[4]\nreturn %1\n");
  CHECK(output_of({.print_after = "expnad"}).starts_with("fusegrad: no pass is named \"expnad\""));
  const std::string printed = output_of({.print_after = "all"});
  const std::string timed = output_of({.time_passes = true});
  for (const fc::Pass& pass : fc::pipeline) {
    CHECK(printed.find(fmt::format("// after {}\n", pass.name)) != std::string::npos);
    CHECK(timed.find(fmt::format("x  {}\n", pass.name)) != std::string::npos);
  }
}

}  // namespace compiler_test
