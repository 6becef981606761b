// The other tests of operations are in float. This one holds the device to float64 where a float would fall short.
#include <support/backends.hpp>

TEST_CASE("operations, activations, losses and random tensors keep all digits of a double") {
  using Vector = fg::AnyTensor<double>;
  const fg::State<Shape<3, 7>, double> state(fg::init::uniform(0.1, 0.9));
  const Vector p = state;
  const Vector x = 6 * p - 3;
  const fg::State<Shape<3>, int> labels{6, 0, 2};
  const fg::Generator generator(1);
  fg::ir::Graph graph;
  for (const Vector& y : std::initializer_list<Vector>{
           fg::tan(p) + fg::atan2(x, p) + fg::erf(x) + fg::rsqrt(p) + fg::round(x) * fg::floor(x) + fg::pow(p, x),
           fg::gelu(x) + fg::gelu(x, fg::GeluForm::tanh) + fg::mish(x) + fg::silu(x) + fg::selu(x) + fg::celu(x, 0.3),
           fg::softplus(x) + fg::log_sigmoid(x) + fg::hard_swish(x) + fg::softsign(x) + fg::leaky_relu(x),
           fg::logsumexp<1>(x) + fg::std_dev<1>(x) + fg::median<1>(x) + fg::norm<1>(x, {.p = 3}),
           fg::cumsum<1>(x) * fg::random_normal<Shape<3, 7>, double>(generator), fg::gather<1>(x, labels),
           fg::cross_entropy(x, labels, {.label_smoothing = 0.1}) + fg::huber(x, p) + fg::log_cosh(x, p) +
               fg::binary_cross_entropy_with_logits(x, p) + fg::gaussian_nll(x, p, p)}) {
    graph.outputs.insert(graph.outputs.end(), {y.value(), grad_of_sum(y, state).value()});
  }
  const fg::check::Evaluation host = fg::check::interpret(graph);
  const std::vector<fg::AnyArray> device = fg::AnyProgram(support::device(), graph).run({});
  for (std::size_t i = 0; i < device.size(); ++i) {
    INFO("output ", i);
    expect_close(fg::check::to_reals(fg::check::to_host(device[i]).elements),
                 fg::check::to_reals(host.outputs[i].elements), {1e-12, 1e-13});
  }
}
