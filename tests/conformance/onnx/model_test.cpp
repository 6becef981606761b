// An imported model is a model like any other.
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/weights.hpp>

#include "fixture.hpp"

namespace onnx_file {

template <int width>
using Rows = fg::Tensor<fg::Shape<fg::dyn, width>>;

struct WithHead {
  BOOST_HANA_DEFINE_STRUCT(WithHead, (fg::OnnxModel<Rows<1>(Rows<2>)>, body), (fg::nn::Linear<1, 1>, head));
  auto operator()(const Rows<2>& x) const { return head(body(x)); }
};

TEST_CASE_FIXTURE(Models, "an imported model predicts and differentiates in both modes") {
  const fg::AnyOnnxModel net = read(line_graph());
  const fg::Input<"x", fg::Shape<fg::dyn, 2>> x;
  const auto y = net(x);
  const fg::ir::Graph graph = fg::graph_of(y, fg::grad(fg::sum(y * y), x), fg::jvp(y, x, x), fg::batch_jacobian(y, x));
  const fg::check::HostInputs inputs{{"x", Reals{1, 1, 0, -1}}};
  CHECK(result_of(graph, inputs, 0) == Reals{6, 1});
  CHECK(result_of(graph, inputs, 1) == Reals{12, 24, 2, 4});
  CHECK(result_of(graph, inputs, 2) == Reals{3, -2});
  CHECK(result_of(graph, inputs, 3) == Reals{1, 2, 1, 2});
}

TEST_CASE_FIXTURE(Models, "a derivative reaches an argument that is a constant") {
  const auto x = fg::constant<fg::Shape<2>>({2, 3});
  const auto y = read(input("x", {"2"}) + node("Mul", {"x", "x"}, {"y"}) + output("y"))(x);
  CHECK(result_of(fg::graph_of(fg::grad(fg::sum(y), x))) == Reals{4, 6});
}

TEST_CASE_FIXTURE(Models, "an imported model trains beside a layer, and is frozen, cloned, saved and written back") {
  const WithHead net{fg::read_onnx<Rows<1>(Rows<2>)>(holding(model(line_graph()))), {}};
  net.head.weight.set({2});
  net.head.bias.set({0});
  CHECK(parameter_names(net) == Names{"body.fc.bias", "body.fc.weight", "head.weight", "head.bias"});
  const WithHead before = fg::clone(net);
  fg::freeze(net.head);
  const fg::Input<"x", fg::Shape<fg::dyn, 2>> x;
  const auto step = fg::compile(support::device(), fg::minimize(fg::sum(net(x)), net, fg::SGD{.lr = 0.25}));
  CHECK(std::get<0>(step(x.bind({1, 4}))).item() == 24);  // which leaves the weights (0.5, 0) and the bias 2.5
  const auto at_ones = [&](const auto& any) { return result_of(fg::graph_of(any(x)), {{"x", Reals{1, 1}}}); };
  CHECK(at_ones(fg::evaluating(net)) == Reals{6});
  CHECK(at_ones(before) == Reals{12});

  for (const bool external : {false, true}) {
    fg::write_onnx(folder / "tuned.onnx", net.body, {.external_weights = external});
    CHECK(at_ones(fg::read_onnx(folder / "tuned.onnx")) == Reals{3});
  }
  fg::save_weights(folder / "weights", fg::weights_of(net));
  fg::load_weights(folder / "weights", fg::weights_of(before));
  CHECK(at_ones(before) == Reals{6});
  fg::save_checkpoint(folder / "checkpoint", step);
  fg::reseed(net.body, 0);
  CHECK(at_ones(net) == Reals{12});
  fg::load_checkpoint(folder / "checkpoint", step);
  CHECK(at_ones(net) == Reals{6});
}

TEST_CASE_FIXTURE(Models, "stated types are checked on loading, and other inputs when the model is called") {
  using enum fg::ErrorCode;
  const fg::AnyOnnxModel net = read(line_graph());
  support::expect_error(shape_mismatch, {"\"x\"", "[batch, 2]", "[batch, 3]"},
                        [&] { fg::read_onnx<Rows<1>(Rows<3>)>(path); });
  support::expect_error(shape_mismatch, {"\"y\"", "[batch, 1]", "[batch, 2]"},
                        [&] { fg::read_onnx<Rows<2>(Rows<2>)>(path); });
  support::expect_error(shape_mismatch, {"has 1 results"},
                        [&] { fg::read_onnx<std::tuple<Rows<1>, Rows<1>>(Rows<2>)>(path); });
  support::expect_error(type_mismatch, {"float32", "int32"}, [&] { net(fg::full<fg::Shape<1, 2>, int>(0)); });
  support::expect_error(bad_binding, {"[\"x\"]", "given 0"}, [&] { net(); });
  support::expect_error(invalid_option, {"no result \"z\"", "\"y\""},
                        [&] { return net.results(fg::full<fg::Shape<1, 2>>(0)).get("z"); });
  const fg::AnyOnnxModel single = read(input("x", {"1", "2"}) + node("Neg", {"x"}, {"y"}) + output("y"));
  support::expect_error(shape_mismatch, {"vmap"}, [&] { single(fg::Input<"x", fg::Shape<fg::dyn, 2>>()); });
}

TEST_CASE_FIXTURE(Models, "weights train, and constants, masks and statistics do not") {
  const std::string graph =
      input("x", {"n", "2"}) + floats("gain", {2}, {1, 2}) + floats("shift", {2}, {3, 4}) +
      floats("mean", {2}, {5, 6}) + floats("variance", {2}, {7, 8}) + floats("/folded", {2}, {9, 10}) +
      floats("mask", {2}, {0, -support::inf}) + floats("onnx::Clip_1", {}, {1}) + floats("scales", {2}, {1, 2}) +
      floats("buffer", {2}, {11, 12}) + node("BatchNormalization", {"x", "gain", "shift", "mean", "variance"}, {"a"}) +
      node("Clip", {"a", "onnx::Clip_1"}, {"b"}) + node("Abs", {"scales"}, {"s"}) +
      node("Resize", {"x", "", "s"}, {"z"}) + output("z") + node("Sum", {"b", "/folded", "mask", "buffer"}, {"y"}) +
      output("y");
  CHECK(parameter_names(read(graph)) == Names{"buffer", "gain", "shift"});
  CHECK(fg::weights_of(read(graph)).members.size() == 5);
  const auto trains = [](const std::string& name, bool by_default) {
    return name == "mask" || (by_default && name != "buffer");
  };
  CHECK(parameter_names(read(graph, {.trains = trains})) == Names{"gain", "mask", "shift"});
  const std::string notes =
      field(16, field(1, "pkg.torch.export.ExportedProgram.graph_signature") +
                    field(2, "p: PARAMETER target='gain'\nb: BUFFER target='buffer' persistent=True"));
  CHECK(parameter_names(read(graph + notes)) == Names{"gain", "shift"});
}

TEST_CASE_FIXTURE(Models,
                  "a bias that was merged by accident ties no layers, and a layer that is applied twice stays one") {
  const std::string weights = input("x", {"n", "2"}) + floats("v", {2, 2}, {1, 2, 3, 4}) +
                              floats("w", {2, 2}, {5, 6, 7, 8}) + floats("b", {2}, {0, 0}) + output("y");
  const std::string first = node("Gemm", {"x", "v", "b"}, {"h"});
  const std::string merged = weights + first + node("MatMul", {"h", "w"}, {"p"}) + node("Add", {"p", "b"}, {"y"});
  CHECK(parameter_names(read(merged, {.untie = false})) == Names{"b", "v", "w"});
  CHECK(parameter_names(read(weights + first + node("Gemm", {"h", "v", "b"}, {"y"}))) == Names{"b", "v"});
  CHECK(parameter_names(read(weights + node("Identity", {"b"}, {"c"}) + first +
                             node("Gemm", {"h", "w", "c"}, {"y"}))) == Names{"b", "c", "v", "w"});
  CHECK(
      parameter_names(read(weights + floats("g", {2}, {1, 1}) + first + node("LayerNormalization", {"h", "g"}, {"p"}) +
                           node("LayerNormalization", {"h", "g"}, {"q"}) + node("Add", {"p", "q"}, {"y"}))) ==
      Names{"b", "g", "g_2", "v"});

  const std::string gained =
      weights + node("MatMul", {"x", "v"}, {"h"}) + node("Mul", {"h", "b"}, {"p"}) + node("MatMul", {"p", "w"}, {"q"});
  CHECK(parameter_names(read(gained + node("Mul", {"q", "b"}, {"y"}))) == Names{"b", "b_2", "v", "w"});
  CHECK(parameter_names(read(gained + node("Exp", {"b"}, {"e"}) + node("Mul", {"q", "e"}, {"y"}))) ==
        Names{"b", "v", "w"});

  const fg::AnyOnnxModel net = read(merged);
  REQUIRE(parameter_names(net) == Names{"b", "b_2", "v", "w"});
  fg::initialize(net, fg::init::constant(1), [](const fg::NamedValue& parameter) { return parameter.name == "b_2"; });
  fg::write_onnx(folder / "apart.onnx", net);
  CHECK(result_of(fg::read_onnx(folder / "apart.onnx").graph(), {{"x", Reals{0, 0}}}) == Reals{1, 1});
}

TEST_CASE_FIXTURE(Models, "16-bit weights train as floats, and are written back in their own type") {
  const fg::AnyOnnxModel net =
      read(input("x", {"2"}, float16) + tensor("w", float16, {2}, field(5, 0x3c00) + field(5, 0x4000)) +
           node("Mul", {"x", "w"}, {"y"}) + output("y"));
  CHECK(fg::parameters(net).at(0).value->element() == fg::ElementType::float32);
  CHECK(result_of(net.graph(), {{"x", Reals{3, 3}}}) == Reals{3, 6});
  fg::initialize(net, fg::init::constant(0.5));
  fg::write_onnx(path, net);
  CHECK(result_of(fg::read_onnx(path).graph(), {{"x", Reals{3, 3}}}) == Reals{1.5, 1.5});
}

TEST_CASE_FIXTURE(
    Models, "evaluating switches off the dropout and the batch statistics of a file that was exported for training") {
  const fg::AnyOnnxModel net =
      read(input("x", {"2", "1"}) + floats("g", {1}, {1}) + floats("b", {1}, {0}) + floats("m", {1}, {0}) +
           floats("v", {1}, {1}) + floats("ratio", {}, {0.5}) + tensor("on", boolean, {}, field(5, 1)) +
           node("BatchNormalization", {"x", "g", "b", "m", "v"}, {"y"}, integer("training_mode", 1)) +
           node("Dropout", {"x", "ratio", "on"}, {"z"}) + output("y") + output("z"));
  const fg::check::HostInputs inputs{{"x", Reals{3, 5}}};
  const fg::ir::Graph training = fg::detail::finish_graph(net.graph());
  support::expect_close(result_of(training, inputs), {-1, 1}, {1e-4});
  const Reals thinned = result_of(training, inputs, 1);
  CHECK((thinned[0] == 0 || thinned[0] == 6));
  fg::check::advance(training, fg::check::interpret(training, inputs));
  const fg::ir::Graph evaluation = fg::evaluating(net).graph();
  support::expect_close(result_of(evaluation, inputs), {2.6 / std::sqrt(1.1), 4.6 / std::sqrt(1.1)}, {1e-4});
  CHECK(result_of(evaluation, inputs, 1) == Reals{3, 5});
}

}  // namespace onnx_file
