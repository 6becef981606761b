// Files that are unsupported, cut, lying or nested, and weights in external files.
#include "fixture.hpp"

namespace onnx_file {

TEST_CASE_FIXTURE(Models, "one error lists all that is unsupported, each with a place") {
  const std::string branch = node("Unique", {"x"}, {"u"}, field(3, "inner")) + output("u");
  const std::string graph = input("x", {"2"}) + tensor("q", int8, {1}, field(9, "a")) +
                            node("NonZero", {"x"}, {"a"}, field(3, "first")) + node("NonZero", {"x"}, {"b"}) +
                            node("FusedConv", {"x"}, {"c"}, field(7, "com.microsoft")) +
                            node("If", {"x"}, {"y"}, subgraph("then_branch", branch)) + output("y");
  support::expect_error(fg::ErrorCode::unsupported,
                        {R"*("NonZero" (node "first"))*", R"*("Unique" (node "inner"))*",
                         R"*("com.microsoft.FusedConv" (the node that gives "c"))*", "int8 (tensor \"q\")", "opset 24"},
                        [&] { fg::read_onnx(holding(model(graph, 24))); });
  support::expect_error(fg::ErrorCode::unsupported, {"\"Gemm\" before opset 7"},
                        [&] { fg::read_onnx(holding(model(line_graph(), 6))); });
}

TEST_CASE_FIXTURE(Models, "a file that is cut anywhere is refused") {
  const std::string whole = model(line_graph());
  for (std::size_t size = 0; size < whole.size(); ++size)
    expect_bad_file("it is", [&] { fg::read_onnx(holding(whole.substr(0, size))); });
}

TEST_CASE_FIXTURE(Models, "a file that lies or is nested too deeply is refused") {
  const auto refused = [&](std::string_view why, const std::string& graph) {
    expect_bad_file(why, [&] { return read(graph + output("y")); });
  };
  refused("takes 4398046511104 bytes, and has 4", floats("y", {1 << 20, 1 << 20}, {1}));
  refused("takes 4 bytes, and has more", floats("y", {1}, {1, 2}));
  refused("size -1", floats("y", {-1}, {}));
  refused("2^56", floats("y", {1 << 30, 1 << 30}, {}));
  refused("more than 32 axes", floats("y", Integers(33, 1), {1}));
  refused("reads \"y\", which nothing before it gives", node("Relu", {"y"}, {"y"}));
  refused("defines \"y\" twice", floats("y", {}, {1}) + node("Relu", {"y"}, {"y"}));
  refused("nothing gives the result", "");
  refused("damaged", field(1, 5));
  std::string nested;
  for (int depth = 0; depth < 1000; ++depth) nested = node("If", {}, {}, subgraph("then_branch", nested));
  refused("nested more than 16 deep", nested);
  std::string empty_nodes = field(1, "");
  for (int doubling = 0; doubling < 20; ++doubling) empty_nodes += empty_nodes;
  refused("more than 256 MiB", empty_nodes);
  expect_bad_file("max_bytes = 50", [&] { return read(line_graph(), {.max_bytes = 50}); });
  expect_bad_file("git lfs pull", [&] { fg::read_onnx(holding("version https://git-lfs.github.com/spec/v1\n")); });
}

TEST_CASE_FIXTURE(Models, "a node that breaks its operator's rules is named when the model is called") {
  const auto refused = [&](fg::ErrorCode code, std::string_view why, const std::string& bad) {
    support::expect_error(code, {"the node that gives \"y\"", why},
                          [&] { return read(input("x", {"1", "1", "4"}) + bad + output("y")).graph(); });
  };
  refused(fg::ErrorCode::bad_file, "input 1 is missing", node("Add", {"x"}, {"y"}));
  refused(fg::ErrorCode::bad_file, "strides has 0", node("Conv", {"x", "x"}, {"y"}, integers("strides", {0})));
  refused(fg::ErrorCode::shape_mismatch, "no axis 3", node("Softmax", {"x"}, {"y"}, integer("axis", 3)));
  refused(fg::ErrorCode::unsupported, "2^40 elements",
          longs("s", {2}, {1 << 30, 1 << 30}) + node("ConstantOfShape", {"s"}, {"y"}));
}

TEST_CASE_FIXTURE(Models, "external weights are read from the model's own folder, and from no other") {
  namespace fs = std::filesystem;
  fs::create_directories(folder / "model/below");
  const auto load = [&](const std::string& tensors) {
    std::ofstream(folder / "model/net.onnx", std::ios::binary) << model(tensors + output("y"));
    return fg::read_onnx(folder / "model/net.onnx");
  };
  for (const char* name : {"model/below/weights", "secret"})
    std::ofstream(folder / name, std::ios::binary) << bytes_of<float>({1, 2, 3});
  fs::create_symlink("../secret", folder / "model/link");
  CHECK(result_of(load(external("y", {2}, "below/weights", "4")).graph()) == Reals{2, 3});
  for (const std::string& location :
       {std::string("../secret"), (folder / "secret").string(), std::string("below/../../secret"), std::string("link")})
    expect_bad_file("outside its folder", [&] { load(external("y", {2}, location)); });
  expect_bad_file("\"missing\", which must lie beside it", [&] { load(external("y", {2}, "missing")); });
  expect_bad_file("cut short", [&] { load(external("y", {2}, "below/weights", "8")); });
  expect_bad_file("no whole number", [&] { load(external("y", {2}, "below/weights", "-4")); });
  expect_bad_file("overlaps", [&] { load(external("y", {2}, "below/weights") + external("z", {2}, "below/weights")); });

  // A hub's cache links both files to one folder of blobs.
  fs::rename(holding(model(external("y", {1}, "link") + output("y"))), folder / "blob");
  fs::create_symlink("../blob", folder / "model/cached.onnx");
  CHECK(result_of(fg::read_onnx(folder / "model/cached.onnx").graph()) == Reals{1});
}

TEST_CASE_FIXTURE(Models, "large weights are written beside the model if that is asked for") {
  const fg::AnyOnnxModel net =
      read(floats("v", {300}, std::vector<float>(300, 1)) + floats("w", {300}, std::vector<float>(300, 2)) +
           node("Sub", {"v", "w"}, {"y"}) + output("y"));
  fg::write_onnx(folder / "copy.onnx", net, {.external_weights = true});
  CHECK(file_size(folder / "copy.onnx.data") == 2400);
  CHECK(result_of(fg::read_onnx(folder / "copy.onnx").graph()) == Reals(300, -1));
}

}  // namespace onnx_file
