// The standard's own cases for single nodes, from where Debian's libonnx-testdata installs them. All run in the
// interpreter, and every fortieth on the device too. FUSEGRAD_ONNX_STRIDE=1 runs all there, and FUSEGRAD_ONNX_CASES
// names another folder.
#include <fusegrad/core/environment.hpp>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/onnx.hpp>
#include <fusegrad/onnx/tensor_reader.hpp>
#include <set>
#include <support/backends.hpp>

namespace node_cases {
namespace {

namespace fs = std::filesystem;
using Arrays = std::vector<fg::HostArray>;

/// Cases that record what NumPy happened to draw. Only the types of their results are compared.
bool has_arbitrary_values(std::string_view name) {
  return name.starts_with("test_bernoulli") ||
         (name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string_view::npos);
}

Arrays read_arrays(const fs::path& folder, const std::string& kind) {
  Arrays arrays;
  for (fs::path path; exists(path = folder / "test_data_set_0" / (kind + std::to_string(arrays.size()) + ".pb"));) {
    fg::detail::InputFile file(path);
    const std::string bytes = file.read_text(file.remaining(), "a tensor");
    const auto array = fg::detail::onnx::TensorReader(file, path, 1 << 30).read(bytes).tensor.array;
    REQUIRE(array);
    arrays.push_back(*array);
  }
  return arrays;
}

struct Step {
  fg::ir::Graph graph;
  fg::check::HostInputs on_host;
  std::vector<fg::Binding> bindings;
};

/// The first `bound` arrays are inputs, and the others constants.
Step step_of(const fg::AnyOnnxModel& model, const Arrays& arrays, std::size_t bound) {
  Step step;
  std::vector<fg::ir::Value> arguments;
  for (const fg::HostArray& array : arrays) {
    const fg::HostData data{array.type.element, array.bytes};
    if (arguments.size() >= bound) {
      arguments.push_back(fg::detail::make_constant(array.type, data));
      continue;
    }
    const std::string name = std::to_string(arguments.size());
    step.graph.kept.push_back(arguments.emplace_back(fg::ir::input(name, array.type)));
    step.on_host[name] = fg::check::decode(array.bytes, array.type.element);
    step.bindings.emplace_back(name, data);
  }
  for (const fg::OnnxResults results = model.results(arguments); const fg::NamedValue& result : results.all())
    step.graph.outputs.push_back(result.value);
  step.graph = fg::detail::finish_graph(std::move(step.graph));
  return step;
}

/// The cases pass shapes and axes as inputs, which a model has as constants. As few as possible are made such.
Step step_of(const fg::AnyOnnxModel& model, const Arrays& arrays) {
  for (std::size_t bound = arrays.size();; --bound) {
    try {
      return step_of(model, arrays, bound);
    } catch (const fg::Error& error) {
      if (bound == 0 || error.code() != fg::ErrorCode::unsupported) throw;
    }
  }
}

/// With the tolerance of the standard's own runner.
void compare(const fg::TensorType& type, const fg::check::Elements& got, const fg::HostArray& wanted, bool any_values) {
  REQUIRE(to_string(type) == to_string(wanted.type));
  const fg::check::Elements expected = fg::check::decode(wanted.bytes, type.element);
  if (any_values) return;
  if (is_real(type.element)) {
    support::expect_close(fg::check::to_reals(fg::check::convert(got, type.element)), fg::check::to_reals(expected),
                          {1e-3, 1e-7});
  } else {
    CHECK(got == expected);
  }
}

void run(const fg::AnyOnnxModel& model, const fs::path& folder, bool on_device) {
  const Arrays inputs = read_arrays(folder, "input_");
  const Arrays wanted = read_arrays(folder, "output_");
  const Step step = step_of(model, inputs);
  const bool any_values = has_arbitrary_values(folder.filename().string());
  const std::vector<fg::check::HostTensor> results = fg::check::interpret(step.graph, step.on_host).outputs;
  REQUIRE(results.size() == wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) compare(results[i].type, results[i].elements, wanted[i], any_values);
  // The cases for DFT want zeros to within 1e-7 beside values of 900, which no transform in floats gives.
  if (!on_device || folder.filename().string().starts_with("test_dft")) return;
  INFO("on the device");
  for (std::size_t i = 0;
       const fg::AnyArray& array : fg::AnyProgram(support::device(), step.graph).run(step.bindings)) {
    std::vector<std::byte> bytes(wanted[i].bytes.size());
    array.read(bytes);
    compare(array.type(), fg::check::decode(bytes, array.type().element), wanted[i++], any_values);
  }
}

/// Nothing if the model is refused for an operator or an element type that is not claimed. The data of the cases for
/// bfloat16 are of such a type, uint16.
std::optional<fg::AnyOnnxModel> claimed(const fs::path& folder) try {
  if (folder.filename().string().find("BFLOAT16") != std::string::npos) return std::nullopt;
  return fg::read_onnx(folder / "model.onnx");
} catch (const fg::Error& error) {
  CHECK_MESSAGE(error.code() == fg::ErrorCode::unsupported, error.what());
  return std::nullopt;
}

TEST_CASE("every node case whose operators and element types are claimed passes") {
  const std::string given(fg::detail::environment("FUSEGRAD_ONNX_CASES"));
  const std::string stride(fg::detail::environment("FUSEGRAD_ONNX_STRIDE"));
  const fs::path root = given.empty() ? "/usr/share/libonnx-testdata/data/node" : given;
  REQUIRE_MESSAGE(exists(root), "install libonnx-testdata, or set FUSEGRAD_ONNX_CASES");
  const std::set<fs::path> folders(fs::directory_iterator(root), {});
  int count = 0;
  for (const fs::path& folder : folders) {
    INFO(folder.filename().string());
    const std::optional<fg::AnyOnnxModel> model = claimed(folder);
    if (model) CHECK_NOTHROW(run(*model, folder, ++count % (stride.empty() ? 40 : std::stoi(stride)) == 0));
  }
  MESSAGE(count, " of ", folders.size(), " cases are claimed");
  CHECK(count >= 814);
}

TEST_CASE("the manual lists the operators that are claimed") {
  std::ifstream page(fs::path(__FILE__).parent_path() / "../../../docs/onnx.md");
  std::string line;
  while (std::getline(page, line) && line != "| kind | operators |") {
  }
  std::getline(page, line);
  std::vector<std::string> listed;
  while (std::getline(page, line) && !line.empty()) {
    std::ranges::replace(line, ',', ' ');
    std::istringstream words(line.substr(line.find('|', 1) + 1));
    for (std::string word; words >> word && word != "|";) listed.push_back(word);
  }
  std::ranges::sort(listed);
  CHECK(listed == fg::onnx_operators());
}

}  // namespace
}  // namespace node_cases
