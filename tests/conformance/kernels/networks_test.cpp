// Whole training steps as users write them, fused and unfused against the host.
#include <fusegrad/fusegrad.hpp>

#include "harness.hpp"
#include "support/kernel_ir.hpp"

namespace networks_test {
namespace {

namespace fg = fusegrad;

template <int inputs, int width>
struct Small {
  BOOST_HANA_DEFINE_STRUCT(Small, (fg::nn::Linear<inputs, width>, first), (fg::nn::Linear<width, width>, second),
                           (fg::nn::Linear<width, 1>, out));
};

constexpr fg::Target hopper{fg::TargetKind::nvidia, 1024, 227 << 10, 4096, 4, 132, true, 9};

auto burgers(const fg::Expression auto& points, const auto& net) {
  const auto u = net.out(fg::tanh(net.second(fg::tanh(net.first(points)))));
  const auto along_t = fg::iota<2, float>();
  const auto u_x = fg::jvp(u, points, 1 - along_t);
  return fg::mean(fg::square(fg::jvp(u, points, along_t) + u * u_x - 0.01F * fg::jvp(u_x, points, 1 - along_t)));
}

/// The gradients, as the step that `minimize` makes computes them.
fg::ir::Graph gradients_of(const fg::TrainingStep<float>& step) {
  fg::ir::Graph graph{.outputs = {step.loss().value()}};
  for (const auto& parameter : step.parameters()) graph.outputs.push_back(parameter.gradient.value());
  return graph;
}

/// Against the host's gradients, taken without any sharing. A second run must repeat the first bit for bit.
void check_step(const fg::Expression auto& loss, const fg::Model auto& net, const fg::Target& target,
                std::int64_t width) {
  const fg::ir::Graph graph = gradients_of(fg::minimize(loss, net, fg::SGD{}));
  fg::ir::Graph plain{.outputs = {loss.value()}};
  for (const auto& [name, value] : fg::parameters(net)) {
    plain.outputs.push_back(fg::grad(loss, fg::AnyTensor<float>(value)).value());
  }
  const std::int64_t rows = (70 * target.compute_units) + 61;
  std::vector<float> x(static_cast<std::size_t>(rows * width));
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i * i % 1009));
  const auto expected = fg::check::interpret(plain, {{"x", fg::check::Reals(x.begin(), x.end())}}).outputs;

  const fg::pipeline::Generated generated = fg::pipeline::generate(graph, target, {.batch = rows});
  CHECK(
      !support::values_of(fg::pipeline::kernels_of(graph, target, {.batch = rows}), "m_last").empty());  // a fused MLP
  const fg::Executable step(harness::device(), generated.plan, generated.cells);
  const std::array bindings{fg::Binding("x", x)};
  const std::vector<fg::AnyArray> first = step.run(bindings);
  const std::vector<fg::AnyArray> second = step.run(bindings);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const std::vector<float> got = fg::Array<float>(first.at(i)).to_vector();
    const fg::check::Reals want = fg::check::to_reals(expected[i].elements);
    double error = 0;
    double norm = 0;
    for (std::size_t j = 0; j < want.size(); ++j) {
      error += std::pow(got.at(j) - want[j], 2);
      norm += want[j] * want[j];
    }
    CHECK_MESSAGE(std::sqrt(error) <= 1e-5 * std::sqrt(norm), "output ", i);
    CHECK(got == fg::Array<float>(second.at(i)).to_vector());
  }
}

}  // namespace

TEST_CASE("nested derivatives stay on chip, also where local memory is so tight that operands are made again") {
  const fg::Input<"x", fg::Shape<fg::dyn, 2>> points;
  const Small<2, 8> net;
  check_step(burgers(points, net), net, harness::device().target(), 2);
  fg::Target tight = harness::device().target({.target = fg::TargetKind::gpu});
  tight.local_bytes = 8 << 10;
  check_step(burgers(points, net), net, tight, 2);
}

TEST_CASE("layer norms and skip connections stay on chip") {
  const fg::Input<"x", fg::Shape<fg::dyn, 5>> x;
  const Small<5, 11> net;
  const auto h = net.first(x);
  const auto centred = h - fg::mean<1>(h, fg::keep_dims);
  const auto normal = centred * fg::rsqrt(fg::mean<1>(fg::square(centred), fg::keep_dims) + 1e-5F);
  check_step(fg::mean(fg::square(net.out(h + fg::silu(net.second(normal))))), net, harness::device().target(), 5);
}

TEST_CASE("a sine is computed again from its operand where local memory is tight") {
  const fg::Input<"x", fg::Shape<fg::dyn, 2>> x;
  const Small<2, 8> net;
  const auto u = net.out(fg::sin(net.second(fg::sin(net.first(x)))));
  fg::Target tight = harness::device().target({.target = fg::TargetKind::gpu});
  tight.local_bytes = 8 << 10;
  check_step(fg::mean(fg::square(u + fg::jvp(u, x, fg::iota<2, float>()))), net, tight, 2);
}

TEST_CASE("the forward pass leaves a costly activation's derivative, at the precision of matmuls") {
  const fg::Input<"x", fg::Shape<fg::dyn, 16>> x;
  const Small<16, 32> net;
  const auto loss = fg::mean(fg::square(net.out(fg::gelu(net.second(fg::silu(net.first(x))), fg::GeluForm::tanh))));
  check_step(loss, net, harness::device().target(), 16);
  const fg::ir::Graph step = fg::graph_of(fg::minimize(loss, net, fg::SGD{}));
  const std::string tiles = fg::pipeline::print(fg::Stage::tiles, step, hopper, {.batch = 1 << 16});
  CHECK(tiles.find("= sigmoid") < tiles.find("= tanh_gelu"));
  CHECK(tiles.rfind("= sigmoid") < tiles.find("= weight_gradient"));
  const fg::CompileOptions options{.precision = fg::Precision::bf16, .batch = 1 << 16};
  CHECK(support::calls(fg::pipeline::kernels_of(step, hopper, options), "from_bf16"));
}

TEST_CASE("a step through nested derivatives is two launches, and walks each tangent back once") {
  const fg::Input<"x", fg::Shape<fg::dyn, 2>> points;
  const Small<2, 32> net;
  const fg::ir::Graph step = fg::graph_of(fg::minimize(burgers(points, net), net, fg::Adam{}));
  CHECK(fg::pipeline::generate(step, hopper, {.batch = 1 << 16}).plan.stages.size() == 2);
  const std::vector<fg::compiler::KernelTrace> kernels = fg::pipeline::trace(step, hopper, {.batch = 1 << 16});
  const fg::Size square_product = fg::Size::batch() * 32 * 32;
  CHECK(std::ranges::count(kernels[0].multiply_adds, square_product) == 3 * 4);  // u, u_x, u_t and u_xx
}

TEST_CASE("a prediction for one row is one launch") {
  const fg::Input<"x", fg::Shape<fg::dyn, 64>> x;
  const Small<64, 256> net;
  const fg::ir::Graph graph = fg::graph_of(net.out(fg::relu(net.second(fg::relu(net.first(x))))));
  for (const fg::Target& target : {hopper, fg::Target{}, fg::Target{.kind = fg::TargetKind::cpu}}) {
    CHECK(fg::pipeline::generate(graph, target, {.batch = 1}).plan.stages.size() == 1);
  }
}

}  // namespace networks_test
