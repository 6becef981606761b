// Describes an ONNX model, or runs it on npy files and writes its results as npy files.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <fusegrad/io/npy.hpp>
#include <fusegrad/io/onnx.hpp>
#include <fusegrad/program/compile.hpp>
#include <iostream>
#include <set>

namespace {

namespace fg = fusegrad;
namespace fs = std::filesystem;

/// NumPy's default types are float64 and int64, so an array is converted to what the model takes.
fg::HostArray read_as(const fs::path& path, fg::ElementType element) {
  fg::HostArray array = fg::read_npy(path);
  if (array.type.element == element) return array;
  return fg::detail::visit_element(element, [&]<fg::Element T>(T) { return array.as<T>(); });
}

/// In the order of the model's inputs, from arguments of the form NAME=FILE.
std::vector<fg::HostArray> read_inputs(const fg::AnyOnnxModel& model, std::vector<std::string> arguments) {
  std::vector<fg::HostArray> arrays;
  for (const fg::OnnxInput& input : model.inputs()) {
    const std::string prefix = input.name + '=';
    const auto given =
        std::ranges::find_if(arguments, [&](const std::string& text) { return text.starts_with(prefix); });
    if (given == arguments.end()) throw std::invalid_argument("the model needs --input " + prefix + "FILE.npy");
    arrays.push_back(read_as(given->substr(prefix.size()), input.element));
    arguments.erase(given);
  }
  if (!arguments.empty())
    throw std::invalid_argument("--input " + arguments[0] + " names no input of the model, or names one a second time");
  return arrays;
}

/// A result's name may be any text, such as "/head/Softmax_output_0". It must not lead out of the folder.
fs::path file_for(std::string name, std::set<std::string>& taken) {
  constexpr std::size_t longest = 200;
  constexpr std::string_view reserved = "/\\:*?\"<>|";
  std::ranges::replace_if(
      name, [&](char c) { return (c >= 0 && c < ' ') || reserved.find(c) != std::string_view::npos; }, '_');
  name.resize(std::min(name.size(), longest));
  std::string unique = name;
  for (int repeat = 2; !taken.insert(unique).second; ++repeat) unique = name + '_' + std::to_string(repeat);
  return unique + ".npy";
}

std::vector<fg::HostArray> call(const fg::Executable& program, const std::vector<fg::Binding>& bindings) {
  std::vector<fg::HostArray> results;
  for (const fg::AnyArray& array : program.run(bindings)) {
    results.push_back(
        {array.type(), std::vector<std::byte>(static_cast<std::size_t>(byte_count(array.type()).number()))});
    array.read(results.back().bytes);
  }
  return results;
}

/// The median over about a second, from inputs on the host to results on the host.
double milliseconds_of_call(const fg::Executable& program, const std::vector<fg::Binding>& bindings) {
  std::vector<double> times;
  for (double total = 0; times.size() < 3 || (total < 1000 && times.size() < 1000); total += times.back()) {
    const auto start = std::chrono::steady_clock::now();
    call(program, bindings);
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// The model's results for these arrays, of which the first `bound` are inputs and the others constants.
struct Step {
  Step(const fg::AnyOnnxModel& model, const std::vector<fg::HostArray>& arrays, std::size_t bound) {
    std::vector<fg::ir::Value> arguments;
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const fg::HostData data{.element = arrays[i].type.element, .bytes = arrays[i].bytes};
      if (i < bound) {
        graph.kept.push_back(fg::ir::input(model.inputs()[i].name, arrays[i].type));
        bindings.emplace_back(model.inputs()[i].name, data);
      }
      arguments.push_back(i < bound ? graph.kept.back() : fg::detail::make_constant(arrays[i].type, data));
    }
    for (const fg::OnnxResults results = model.results(arguments); const auto& [name, value] : results.all()) {
      names.push_back(name);
      graph.outputs.push_back(value);
    }
  }

  fg::ir::Graph graph;
  std::vector<fg::Binding> bindings;
  std::vector<std::string> names;
};

/// An input that gives a shape or an axis must be known while the graph is built, and so has to be a constant.
Step step_of(const fg::AnyOnnxModel& model, const std::vector<fg::HostArray>& arrays, std::size_t bound) try {
  return {model, arrays, bound};
} catch (const fg::Error& error) {
  if (bound == 0 || error.code() != fg::ErrorCode::unsupported) throw;
  return step_of(model, arrays, bound - 1);
}

void run(const fg::AnyOnnxModel& model, const std::vector<fg::HostArray>& arrays, const fs::path& folder) {
  const auto [graph, bindings, names] = step_of(fg::evaluating(model), arrays, arrays.size());
  if (!folder.empty()) fs::create_directories(folder);

  const fg::AnyProgram program(fg::Device::best(), graph);
  const std::vector<fg::HostArray> results = call(program, bindings);
  std::set<std::string> taken;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const fs::path file = file_for(names[i], taken);
    if (!folder.empty()) fg::write_npy(folder / file, results[i]);
    std::cout << (folder.empty() ? file.stem() : folder / file).string() << ": " << to_string(results[i].type) << '\n';
  }
  std::cout << "a call takes " << milliseconds_of_call(program, bindings) << " ms on " << program.device().name()
            << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  std::string path;
  std::vector<std::string> inputs;
  std::string folder;
  CLI::App app("Describes an ONNX model, or runs it if inputs are given. FUSEGRAD_DEVICE picks the device.");
  app.add_option("model", path, "The ONNX file")->required();
  app.add_option("--input", inputs, "NAME=FILE.npy, once for each input of the model")->allow_extra_args(false);
  app.add_option("--output", folder, "The folder that gets NAME.npy for each result");
  CLI11_PARSE(app, argc, argv);

  const fg::AnyOnnxModel model = fg::read_onnx(path);
  if (inputs.empty() && (folder.empty() || !model.inputs().empty())) {
    std::cout << model.describe();
  } else {
    run(model, read_inputs(model, inputs), folder);
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
