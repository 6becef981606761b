// What the compiler makes of a graph.
#include <conformance/kernels/harness.hpp>
#include <fusegrad/fusegrad.hpp>

using namespace harness;

namespace {

const std::array all_targets{fg::Target{.kind = fg::TargetKind::cpu, .vector_width = 8, .compute_units = 2},
                             fg::Target{},
                             fg::Target{.kind = fg::TargetKind::nvidia, .local_bytes = 48 << 10, .compute_units = 132}};

const fg::Target hopper{.kind = fg::TargetKind::nvidia,
                        .local_bytes = 227 << 10,
                        .compute_units = 132,
                        .generation = 9,
                        .family = fg::GpuFamily::sm_90};

fg::plan::Plan plan_of(const ir::Graph& graph, const fg::Target& target = {}, const fg::CompileOptions& options = {}) {
  return fg::pipeline::generate(graph, target, options).plan;
}

struct Network {
  BOOST_HANA_DEFINE_STRUCT(Network, (fg::nn::Linear<784, 256>, hidden), (fg::nn::Linear<256, 128>, narrow),
                           (fg::nn::Linear<128, 10>, out));
};

ir::Graph training_step() {
  const fg::Input<"image", fg::Shape<fg::dyn, 784>> image;
  const fg::Input<"label", fg::Shape<fg::dyn>, int> label;
  const Network net;
  const auto logits = net.out(fg::relu(net.narrow(fg::relu(net.hidden(image)))));
  return fg::graph_of(fg::minimize(fg::cross_entropy(logits, label), net, fg::Adam{}));
}

}  // namespace

TEST_CASE("three layers train in three launches on a GPU, with no gradient of a weight in memory") {
  for (const fg::Target& target : std::span(all_targets).subspan(1)) {
    const fg::plan::Plan plan = plan_of(training_step(), target);
    CHECK(plan.stages.size() == 3);
    for (const auto& kernel : fg::pipeline::trace(training_step(), target, {})) {
      for (const std::string& formula : kernel.formulas) {
        if (!formula.starts_with("tmp")) continue;
        const std::string shape = formula.substr(formula.find('['));
        CHECK((shape.starts_with("[batch") || shape.starts_with("[]") || shape.starts_with("[1]")));
      }
    }
    CHECK(plan.source.find("void hidden_matmul_add_relu") != std::string::npos);
    CHECK(plan.source.find("restrict state_hidden_weight") != std::string::npos);
  }
  CHECK(plan_of(training_step(), all_targets[0]).stages.size() == 5);
  CHECK(plan_of(training_step(), {}, {.fuse = false}).stages.size() > 100);
}

TEST_CASE("on Hopper, wide layers in floats leave the fused MLP for the tensor cores") {
  const auto is_fused = [&](std::int64_t width, fg::Precision precision) {
    Case test;
    Value x = test.input({batch, width});
    for (int layer = 0; layer < 4; ++layer) x = relu(ir::matmul(x, test.input({width, width})));
    test.output(x);
    return fg::pipeline::generate(test.graph, hopper, {.precision = precision, .batch = 1 << 18}).plan.stages.size() ==
           1;
  };
  CHECK(is_fused(64, fg::Precision::fp32));
  CHECK_FALSE(is_fused(128, fg::Precision::fp32));
  CHECK(is_fused(128, fg::Precision::bf16));
}

TEST_CASE("attention takes its softmax online, also if its values are ready later than its scores") {
  Case test;
  const auto heads = [&] { return test.input({32, 4096, 128}); };
  const Value values = ir::matmul(ir::matmul(heads(), test.input({128, 128})), test.input({128, 128}));
  for (const Value& v : {heads(), values}) {
    test.graph.outputs = {fg::detail::untyped::attention({heads(), heads(), v}, {})};
    for (const fg::Precision precision : {fg::Precision::fp32, fg::Precision::tf32, fg::Precision::bf16}) {
      const auto attends = [](const auto& kernel) { return kernel.schedules[0] == "attention"; };
      CHECK(std::ranges::count_if(fg::pipeline::trace(test.graph, hopper, {.precision = precision}), attends) == 1);
    }
  }
}

TEST_CASE("a large copy of weights for the backward pass is not made before the forward pass") {
  const fg::Input<"x", fg::Shape<fg::dyn, 512, 7, 7>> x;
  using Conv = fg::nn::Conv2d<512, 512, 3, fg::ConvOptions{.padding = 1}>;
  const fg::nn::Sequential<Conv, fg::nn::BatchNorm<512>, Conv> layers;  // the copy shares a launch with the norm
  const auto loss = fg::sum(fg::square(layers(x)));
  const auto kernels = fg::pipeline::trace(fg::graph_of(fg::minimize(loss, layers, fg::Adam{})), hopper,
                                           {.precision = fg::Precision::bf16, .batch = 64});
  const auto copies_weights = [](const std::string& text) {
    return text.find("4608] = cast(state") != std::string::npos;
  };
  CHECK(std::ranges::count_if(kernels.front().formulas, copies_weights) == 2);
  std::int64_t copies = 0;
  for (const auto& kernel : kernels) copies += std::ranges::count_if(kernel.formulas, copies_weights);
  CHECK(copies == 3);
}

TEST_CASE("only a large matmul has the cheap formula of a rounded operand stored first") {
  const auto launches = [](std::int64_t rows) {
    Case test;
    const auto operand = [&](std::int64_t height) { return test.input({height, 512}, ElementType::bfloat16); };
    const Value scaled = ir::cast(operand(rows), ElementType::float32) * ir::constant(3.0, {});
    test.output(ir::matmul(scaled, ir::cast(operand(512), ElementType::float32)));
    return fg::pipeline::trace(test.graph, hopper, {.precision = fg::Precision::bf16}).size();
  };
  CHECK(launches(512) == 1);
  CHECK(launches(1 << 14) == 2);
}

TEST_CASE("a softmax and its gradient are one launch without scratch") {
  const fg::Input<"x", fg::Shape<fg::dyn, 1000>> x;
  const auto shares = fg::softmax<-1>(x);
  const fg::plan::Plan plan = plan_of(fg::graph_of(shares, fg::grad(fg::sum(shares * x), x)));
  CHECK(plan.stages.size() == 1);
  CHECK(plan.scratch.empty());
}

TEST_CASE("a chain of large products takes turns in two buffers") {
  Case test;
  Value x = test.input({batch, 512});
  for (int layer = 0; layer < 10; ++layer) x = relu(ir::matmul(x, test.input({512, 512})));
  test.output(x);
  const fg::plan::Plan plan = plan_of(test.graph);
  CHECK(plan.stages.size() == 10);
  CHECK(plan.scratch.size() == 2);
}

TEST_CASE("equal nodes merge, constants by their bits, and a view and its inverse cancel") {
  Case test;
  const Value x = test.input({batch, 6, 4});
  const auto times = [&](double factor) { return x * ir::constant(factor, {}); };
  test.output(times(2) + times(2) + times(0.0) + times(-0.0) + times(1));
  const std::string simplified = fg::pipeline::print(fg::Stage::simplified, test.graph, {}, {});
  CHECK(std::ranges::count(simplified, '=') == 1 + 3 + 3 + 4);  // the input, constants, products and sums

  const Value transposed = ir::reshape(ir::transpose(x, {2, 0, 1}), {2, batch * 2, 6});
  test.graph.outputs = {-ir::transpose(-ir::reshape(transposed, {4, batch, 6}), {1, 2, 0})};
  CHECK(fg::pipeline::print(fg::Stage::tiles, test.graph, {}, {}).find("load<in_x0[n]>") != std::string::npos);
}

TEST_CASE("no kernel takes more arguments than the device allows") {
  Case test;
  Value total = test.input({4});
  for (int i = 0; i < 200; ++i) total = total + test.input({4});
  test.output(total);
  for (const fg::plan::Stage& stage : plan_of(test.graph, {.argument_bytes = 256}).stages) {
    CHECK(std::get<fg::plan::Launch>(stage).arguments.size() * 8 <= 256);
  }
}

TEST_CASE("indices are as wide as the batch to tune for needs, and a plan knows its limits") {
  Case test;
  test.output(max(test.input({batch, 1024}), {0}));
  const fg::plan::Plan narrow = plan_of(test.graph);
  CHECK_THROWS_AS(fg::require(narrow.requirements, 0), fg::Error);
  CHECK(narrow.max_batch > 1 << 20);
  CHECK(narrow.max_batch < 1 << 21);
  CHECK(plan_of(test.graph, {}, {.batch = 1 << 22}).max_batch >= 1 << 22);
}

TEST_CASE("a kernel is given the batch if only a check's limit needs it") {
  Case test;
  test.graph.kept = {test.input({batch}), ir::check(ir::iota(3, ElementType::int32), batch, "position")};
  test.output(-test.input({2}));
  test.check({}, {3});
}

TEST_CASE("a name cannot become code") {
  Case test;
  const Value state = test.state({3});
  state->as<ir::op::State>()->cell->name = "9 */ \n#error \\";
  test.update(state, state + ir::input("float; }\n", {{3}}) + ir::input("float", {{3}}));
  for (const fg::CompileOptions& options : targets()) test.check(options);
}

TEST_CASE("a chain of twenty thousand steps compiles to bounded kernels without deep recursion") {
  Case test;
  Value x = test.input({4});
  for (int i = 0; i < 10000; ++i) x = x - relu(x);
  test.output(x);
  const fg::plan::Plan plan = plan_of(test.graph);
  CHECK(plan.stages.size() >= 10);
  CHECK(plan.stages.size() < 100);
  CHECK(plan.scratch.size() == 1);  // which each kernel overwrites
}

TEST_CASE("a long chain and its gradient compute each step once, in few launches") {
  constexpr int steps = 400;
  const fg::Input<"x", fg::Shape<fg::dyn>> x;
  fg::Tensor<fg::Shape<fg::dyn>> h = x;
  for (int step = 0; step < steps; ++step) h = h + 0.001 * fg::sin(h);
  const ir::Graph graph = fg::graph_of(fg::grad(fg::sum(h * h) * fg::sum(h), x));
  const std::string tiles = fg::pipeline::print(fg::Stage::tiles, graph, {}, {});
  int sines = 0;
  for (std::size_t at = 0; (at = tiles.find("= sin ", at + 1)) != std::string::npos;) ++sines;
  CHECK(sines == steps);
  CHECK(plan_of(graph).stages.size() < steps / 10);
}
