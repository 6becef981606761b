// onnx_results device|host MODEL QUESTIONS ANSWERS [TUNED]
// For compare.py. QUESTIONS is an npz file with the inputs of several calls of one program, as "0/x", "1/x"... ANSWERS
// is a safetensors file with their results. If TUNED is given, the last call is then differentiated and trained on,
// and the model is written there.
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/npz.hpp>
#include <fusegrad/io/onnx.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <iostream>

namespace fg = fusegrad;

namespace {

class Examiner {
 public:
  Examiner(bool on_device, const std::string& model, const std::string& questions)
      : on_device_(on_device), model_(fg::read_onnx(model)), graph_(model_.graph()), asked_(fg::read_npz(questions)) {}

  void predict() {
    const Step step = prepared(graph_);
    for (; asked_.contains(key(calls_, model_.inputs()[0].name)); ++calls_) keep(std::to_string(calls_), step(calls_));
  }

  /// The loss is the sum of the sines of all results. The tangent of an input is its cosine.
  void fine_tune(const std::string& tuned) {
    fg::Tensor<fg::Shape<>> loss = fg::full<fg::Shape<>>(0);
    for (const fg::ir::Value& result : graph_.outputs) loss += fg::sum(fg::sin(fg::AnyTensor<>(result)));
    fg::ir::Graph graph = fg::graph_of(fg::minimize(loss, model_, fg::Adam{.lr = 1e-2}));
    std::vector<std::string> names{"loss"};
    const auto add = [&](const std::string& name, const fg::ir::Value& value) {
      names.push_back(name);
      graph.outputs.push_back(value);
    };
    for (std::size_t i = 0; const auto& [name, weight] : fg::parameters(model_)) {
      answers_.tensors["weight/" + name] = {weight->type, fg::detail::read(fg::detail::cell_of(weight))};
      add("gradient/" + name, graph.descents[0].gradients.at(i++));
    }
    if (is_real(graph_.kept[0]->element())) {
      const fg::AnyTensor<> x(graph_.kept[0]);
      add("input gradient", fg::grad(loss, x).value());
      add("tangent", fg::jvp(loss, x, fg::cos(x)).value());
    }
    for (std::size_t i = 0; fg::HostArray & result : prepared(graph)(calls_ - 1))
      answers_.tensors[names[i++]] = std::move(result);
    keep("tuned", prepared(graph_)(calls_ - 1));
    fg::write_onnx(tuned, model_);
  }

  [[nodiscard]] const fg::Safetensors& answers() const { return answers_; }

 private:
  using Step = std::function<std::vector<fg::HostArray>(int call)>;

  static std::string key(int call, const std::string& name) { return std::to_string(call) + '/' + name; }

  void keep(const std::string& prefix, const std::vector<fg::HostArray>& results) {
    for (std::size_t i = 0; i < results.size(); ++i) answers_.tensors[prefix + '/' + std::to_string(i)] = results[i];
  }

  /// One set of kernels serves all sizes.
  [[nodiscard]] Step prepared(const fg::ir::Graph& graph) const {
    if (!on_device_)
      return [this, graph = fg::detail::finish_graph(graph)](int call) { return interpret(graph, call); };
    return [this, program = fg::AnyProgram(fg::Device::best(), graph, {.size_classes = false})](int call) {
      return run(program, call);
    };
  }

  [[nodiscard]] std::vector<fg::HostArray> run(const fg::AnyProgram& program, int call) const {
    std::vector<fg::Binding> bindings;
    for (const fg::OnnxInput& input : model_.inputs()) {
      const fg::HostArray& array = asked_.at(key(call, input.name));
      bindings.emplace_back(
          input.name, fg::HostData{.element = array.type.element, .bytes = array.bytes, .shape = array.type.shape});
    }
    std::vector<fg::HostArray> results;
    for (const fg::AnyArray& array : program.run(bindings))
      results.push_back(fg::HostArray::of(fg::Array<float>(array).to_vector(), array.shape()));
    return results;
  }

  [[nodiscard]] std::vector<fg::HostArray> interpret(const fg::ir::Graph& graph, int call) const {
    fg::check::HostInputs inputs;
    for (const fg::OnnxInput& input : model_.inputs()) {
      const fg::HostArray& array = asked_.at(key(call, input.name));
      inputs[input.name] = fg::check::decode(array.bytes, array.type.element);
      inputs.shapes[input.name] = array.type.shape;
    }
    const fg::check::Evaluation step = fg::check::interpret(graph, inputs);
    fg::check::advance(graph, step);
    std::vector<fg::HostArray> results;
    results.reserve(step.outputs.size());
    for (const auto& [type, elements] : step.outputs)
      results.push_back({type, fg::check::encode(elements, type.element)});
    return results;
  }

  bool on_device_;
  fg::AnyOnnxModel model_;
  fg::ir::Graph graph_;
  std::map<std::string, fg::HostArray, std::less<>> asked_;
  fg::Safetensors answers_;
  int calls_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  Examiner examiner(arguments.at(1) == "device", arguments.at(2), arguments.at(3));
  examiner.predict();
  if (arguments.size() > 5) examiner.fine_tune(arguments[5]);
  fg::write_safetensors(arguments.at(4), examiner.answers());
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
