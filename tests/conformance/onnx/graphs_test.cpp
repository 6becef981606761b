// What becomes of shape arithmetic, of symbolic dimensions, of idioms and of subgraphs.
#include <numbers>

#include "fixture.hpp"

namespace onnx_file {
namespace {

int count_of(const fg::ir::Graph& graph, std::string_view operation) {
  const auto is_it = [&](const fg::ir::Value& x) { return fg::ir::name_of(x->operation) == operation; };
  return static_cast<int>(std::ranges::count_if(fg::ir::topological_order(graph), is_it));
}

std::string number(std::string_view name, double value) { return floats(name, {}, {static_cast<float>(value)}); }

/// Tells that no initializer is a parameter.
std::string no_parameters() { return field(16, field(1, ".graph_signature") + field(2, "b: BUFFER target='b'")); }

}  // namespace

TEST_CASE_FIXTURE(Models, "shape arithmetic leaves no node, and gives formulas of run-time sizes") {
  // As TorchScript writes x.view(n, -1).expand(2, -1, -1), and a size that goes through floats.
  const fg::ir::Graph graph =
      read(input("x", {"n", "the length", "4"}) + longs("zero", {1}, {0}) + longs("open", {1}, {-1}) +
           longs("two", {1}, {2}) + longs("one", {}, {1}) + number("val_0", 0.5) + node("Shape", {"x"}, {"shape"}) +
           node("Gather", {"shape", "zero"}, {"n"}) + node("Concat", {"n", "open"}, {"flat"}, integer("axis", 0)) +
           node("Reshape", {"x", "flat"}, {"rows"}) + node("Concat", {"two", "flat"}, {"wish"}, integer("axis", 0)) +
           node("Equal", {"wish", "open"}, {"same"}) + node("Where", {"same", "one", "wish"}, {"wanted"}) +
           node("Expand", {"rows", "wanted"}, {"y"}) + node("Gather", {"shape", "one"}, {"length"}) +
           node("Cast", {"length"}, {"real"}, integer("to", float32)) + node("Mul", {"real", "val_0"}, {"half"}) +
           node("Floor", {"half"}, {"whole"}) + node("Cast", {"whole"}, {"end"}, integer("to", int64)) +
           node("Slice", {"x", "zero", "end", "one"}, {"z"}) + output("y") + output("z"))
          .graph();
  CHECK(to_string(graph.outputs[0]->shape()) == "[2, batch, 4*the_length]");
  CHECK(to_string(graph.outputs[1]->shape()) == "[batch, the_length/2, 4]");
  CHECK(fg::ir::topological_order(graph).size() == 5);  // the input, two reshapes, a broadcast and a slice
}

TEST_CASE_FIXTURE(Models, "symbolic dimensions may be sums, and may be given other sizes") {
  const std::string graph = input("past", {"p", "batch_size"}) + input("now", {"s", "batch_size"}) +
                            input("mask", {"p + s", ""}) + node("Concat", {"past", "now"}, {"y"}, integer("axis", 0)) +
                            output("y");
  const auto mask_shape = [&](const fg::OnnxOptions& options) {
    return to_string(read(graph, options).inputs()[2].shape.value_or(fg::Dims()));
  };
  CHECK(to_string(read(graph).graph().outputs[0]->shape()) == "[p + s, batch]");
  CHECK(mask_shape({}) == "[p + s, mask_1]");
  CHECK(mask_shape({.sizes = {{"p", 3}, {"mask_1", fg::Size::batch()}}}) == "[s + 3, batch]");
  support::expect_error(fg::ErrorCode::invalid_option, {"\"q\"", "batch_size"},
                        [&] { return read(graph, {.sizes = {{"q", 3}}}); });
}

TEST_CASE_FIXTURE(Models, "a size that is a multiple of a run-time one can be halved and doubled again") {
  const std::string graph = input("x", {"n", "1", "height"}) + floats("scales", {3}, {1, 1, 2}) +
                            node("MaxPool", {"x"}, {"half"}, integers("kernel_shape", {2}) + integers("strides", {2})) +
                            node("Resize", {"half", "", "scales"}, {"whole"}) + node("Sub", {"whole", "x"}, {"y"}) +
                            output("y");
  support::expect_error(fg::ErrorCode::shape_mismatch, {"Sub", "2*(height/2)"}, [&] { return read(graph).graph(); });
  fg::check::HostInputs inputs{{"x", Reals{1, 3, 7, 2}}};
  inputs.shapes["x"] = {1, 1, 4};
  CHECK(result_of(read(graph, {.sizes = {{"height", 2 * fg::Size::named("rows")}}}).graph(), inputs) ==
        Reals{2, 0, 0, 5});
}

TEST_CASE_FIXTURE(Models, "names from a file are never code") {
  const fg::AnyOnnxModel net =
      read(input("x\"*/ #error\n", {"n", "float", "k", "*/ a;"}) + floats("w*/\n#error", {2, 1, 1}, {2, 3}) +
               node("Mul", {"x\"*/ #error\n", "w*/\n#error"}, {"y"}) + output("y"),
           {.sizes = {{"float", 2}}});
  REQUIRE(fg::parameters(net).size() == 1);
  const fg::Array<float> x(support::device(), {1, 2, 3, 4}, fg::Dims{1, 2, 1, 2});
  const std::vector<fg::Binding> bindings{{net.inputs()[0].name, x}};
  CHECK(fg::Array<float>(fg::AnyProgram(support::device(), net.graph()).run(bindings)[0]).to_vector() ==
        std::vector<float>{2, 4, 9, 12});
}

TEST_CASE_FIXTURE(Models, "a shape that depends on data is refused with the node's name") {
  const fg::AnyOnnxModel net = read(input("x", {"4"}) + input("to", {"2"}, int64) +
                                    node("Reshape", {"x", "to"}, {"y"}, field(3, "view")) + output("y"));
  support::expect_error(fg::ErrorCode::unsupported, {"node \"view\", Reshape", "\"to\" must be known"},
                        [&] { return net.graph(); });
}

TEST_CASE_FIXTURE(Models, "a slice that a call finds too long is an error") {
  const fg::ir::Graph graph =
      read(input("x", {"n"}) + longs("table", {3}, {5, 6, 7}) + longs("zero", {1}, {0}) + node("Shape", {"x"}, {"n"}) +
           node("Slice", {"table", "zero", "n"}, {"y"}) + output("y"))
          .graph();
  CHECK(result_of(graph, {{"x", Reals(2)}}) == Reals{5, 6});
  support::expect_error(fg::ErrorCode::shape_mismatch, {"slice"}, [&] { return result_of(graph, {{"x", Reals(4)}}); });
}

TEST_CASE_FIXTURE(Models, "GELU and layer norm become the library's own, and their near misses stay as they are") {
  const auto gelu = [&](double root, double half) {
    return read(no_parameters() + input("x", {"1"}) + number("root", root) + number("one", 1) + number("half", half) +
                node("Div", {"x", "root"}, {"a"}) + node("Erf", {"a"}, {"b"}) + node("Add", {"b", "one"}, {"c"}) +
                node("Mul", {"x", "c"}, {"d"}) + node("Mul", {"d", "half"}, {"y"}) + output("y"))
        .graph();
  };
  CHECK(count_of(gelu(std::numbers::sqrt2, 0.5), "gelu") == 1);
  support::expect_close(result_of(gelu(std::numbers::sqrt2, 0.5), {{"x", Reals{1}}}), {0.8413447});
  support::expect_close(result_of(gelu(std::numbers::sqrt2, 1), {{"x", Reals{1}}}), {2 * 0.8413447});
  support::expect_close(result_of(gelu(1.41, 0.5), {{"x", Reals{1}}}), {0.5 + (0.5 * std::erf(1 / 1.41))});

  const auto norm = [&](std::int64_t axis) {
    return read(no_parameters() + input("x", {"2", "2"}) + longs("axes", {1}, {axis}) + number("two", 2) +
                number("eps", 3) + node("ReduceMean", {"x", "axes"}, {"mean"}) + node("Sub", {"x", "mean"}, {"d"}) +
                node("Pow", {"d", "two"}, {"s"}) + node("ReduceMean", {"s", "axes"}, {"v"}) +
                node("Add", {"v", "eps"}, {"w"}) + node("Sqrt", {"w"}, {"r"}) + node("Div", {"d", "r"}, {"y"}) +
                output("y"))
        .graph();
  };
  CHECK(count_of(norm(-1), "rsqrt") == 1);
  support::expect_close(result_of(norm(-1), {{"x", Reals{0, 2, 2, 4}}}), {-0.5, 0.5, -0.5, 0.5});
  support::expect_close(result_of(norm(0), {{"x", Reals{0, 2, 2, 4}}}), {-0.5, -0.5, 0.5, 0.5});
}

TEST_CASE_FIXTURE(Models, "decomposed causal attention becomes the graph of the library's own") {
  const fg::Input<"q", fg::Shape<fg::dyn, 3, 4>> q;
  const fg::Input<"k", fg::Shape<fg::dyn, 3, 4>> k;
  const auto attend = [&](float last) {
    constexpr float hidden = -support::inf;
    return fg::graph_of(
        read(no_parameters() + input("q", {"n", "3", "4"}) + input("k", {"n", "3", "4"}) + number("half", 0.5) +
             number("zero", 0) + floats("mask", {3, 3}, {0, hidden, hidden, 0, 0, last, 0, 0, 0}) +
             node("Transpose", {"k"}, {"t"}, integers("perm", {0, 2, 1})) + node("Mul", {"q", "half"}, {"a"}) +
             node("Mul", {"t", "half"}, {"b"}) + node("MatMul", {"a", "b"}, {"s"}) + node("Add", {"s", "mask"}, {"m"}) +
             node("Softmax", {"m"}, {"p"}) + node("IsNaN", {"p"}, {"nan"}) +
             node("Where", {"nan", "zero", "p"}, {"w"}) + node("MatMul", {"w", "k"}, {"y"}) + output("y"))(q, k));
  };
  const fg::ir::Graph own = fg::graph_of(fg::attention(q, k, k, {.causal = true, .scale = 0.25}));
  const fg::check::HostInputs inputs{{"q", Reals{1, 2, 3, 4, 0, 1, 0, 1, 2, 0, 0, 1}},
                                     {"k", Reals{1, 0, 0, 1, 2, 1, 0, 0, 0, 3, 1, 1}}};
  CHECK(result_of(attend(-support::inf), inputs) == result_of(own, inputs));
  CHECK(fg::ir::topological_order(attend(-support::inf)).size() ==
        fg::ir::topological_order(own).size() + 2);  // the keys' transposes
  CHECK(result_of(attend(0), inputs) != result_of(own, inputs));
  CHECK(count_of(attend(0), "not_equal") == 0);
}

TEST_CASE_FIXTURE(Models,
                  "loops are unrolled, counted or ended by their condition, and train the weights that they read") {
  const auto loop = [&](std::int64_t count, const std::string& condition) {
    const std::string body = input("i", {}, int64) + input("c", {}, boolean) + input("h", {}) +
                             node("Mul", {"h", "w"}, {"next"}) + condition + output("more") + output("next");
    return read(input("x", {}) + longs("count", {}, {count}) + tensor("go", boolean, {}, field(5, 1)) + number("w", 2) +
                number("val_0", 100) + node("Loop", {"count", "go", "x"}, {"y"}, subgraph("body", body)) + output("y"));
  };
  const std::string always = node("Identity", {"c"}, {"more"});
  const fg::check::HostInputs one{{"x", Reals{1}}};
  CHECK(result_of(loop(3, always).graph(), one) == Reals{8});
  CHECK(result_of(loop(0, always).graph(), one) == Reals{1});
  CHECK(result_of(loop(std::numeric_limits<std::int64_t>::max(), node("Less", {"next", "val_0"}, {"more"})).graph(),
                  one) == Reals{128});
  CHECK(result_of(loop(5, node("Less", {"next", "val_0"}, {"more"})).graph(), one) == Reals{32});
  const fg::AnyOnnxModel counted = loop(20, always);
  const auto y = counted(fg::Input<"x", fg::Shape<>>());
  CHECK(result_of(fg::graph_of(fg::grad(y, fg::AnyTensor<>(fg::parameters(counted).at(0).value))), one) ==
        Reals{20 << 19});
}

TEST_CASE_FIXTURE(Models, "a recurrent layer ignores the steps past each length, in both directions") {
  const fg::ir::Graph graph =
      read(input("x", {"3", "1", "1"}) + floats("w", {2, 1, 1}, {1, 1}) + floats("r", {2, 1, 1}, {10, 10}) +
           longs("lengths", {1}, {2}) +
           node("RNN", {"x", "w", "r", "", "lengths"}, {"y", "last"},
                text("direction", "bidirectional") + attribute("activations", field(9, "Relu") + field(9, "Relu"))) +
           output("y") + output("last"))
          .graph();
  CHECK(result_of(graph, {{"x", Reals{1, 2, 3}}}) == Reals{1, 21, 12, 2, 0, 0});
  CHECK(result_of(graph, {{"x", Reals{1, 2, 3}}}, 1) == Reals{12, 21});
}

}  // namespace onnx_file
