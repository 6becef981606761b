// Builds the expression of a graph of the file, a node at a time.
#pragma once

#include <fusegrad/onnx/operators/registry.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

class Tracer : Pinned {
 public:
  using Scope = std::unordered_map<std::string_view, Value>;

  Tracer(const Model& model, Mode mode, Value key) : trace_{&model, mode, std::move(key)} {
    trace_.run_subgraph = [this](const Graph& graph, const Values& arguments) { return run(graph, arguments, {}); };
  }

  /// The main graph. `weights` has the initializers that are state.
  Values call(const Values& arguments, Scope weights) {
    for (const Value& argument : arguments) trace_.folder.add_argument(argument);
    return run(trace_.model->graph, arguments, std::move(weights));
  }

 private:
  /// Loops in loops can ask for any number.
  static constexpr std::size_t most_parts = 500'000;

  Values run(const Graph& graph, const Values& arguments, Scope scope) {
    if (arguments.size() != graph.inputs.size())
      invalid(fmt::format("a subgraph has {} inputs, and is given {}", graph.inputs.size(), arguments.size()));
    spend(1 + graph.inputs.size() + graph.initializers.size() + graph.outputs.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) scope.emplace(graph.inputs[i].name, arguments[i]);
    for (const Tensor& tensor : graph.initializers) {
      if (!scope.contains(tensor.name)) scope.emplace(tensor.name, trace_.constant(*tensor.array));
    }
    scopes_.push_back(std::move(scope));
    for (const Node& node : graph.nodes) {
      spend(1 + node.inputs.size() + node.outputs.size());
      Values inputs;
      for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Value() : look_up(name));
      within([&] { return describe(node, inputs); }, [&] { run(node, inputs); });
    }
    Values results;
    for (const Port& output : graph.outputs) results.push_back(look_up(output.name));
    scopes_.pop_back();
    return results;
  }

  void run(const Node& node, const Values& inputs) {
    const Values results = (*find_operator(node.type))(Call(trace_, node, inputs));
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size() || !results[i]) lacking(fmt::format("its output {}", i));
      require_within_limits(results[i]->shape());
      const Value result = trace_.folder.simplest(results[i]);
      if (node.outputs.size() == 1 && !result->operands.empty() && std::ranges::count(inputs, result) == 0)
        trace_.producers.try_emplace(result.get(), Producer{&node, inputs, result});
      scopes_.back().insert_or_assign(node.outputs[i], result);
    }
  }

  [[nodiscard]] Value look_up(std::string_view name) const {
    for (const Scope& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    internal_error("a value of an ONNX graph is used before it is defined");
  }

  void spend(std::size_t parts) {
    parts_ += parts;
    if (parts_ > most_parts) lacking(fmt::format("a model of more than {} nodes, inputs and outputs", most_parts));
  }

  static std::string describe(const Node& node, const Values& inputs) {
    constexpr std::size_t most_shown = 8;
    std::vector<std::string> types;
    for (const Value& input : std::span(inputs).first(std::min(inputs.size(), most_shown)))
      types.push_back(input ? to_string(input->type) : "none");
    return fmt::format("{}, {}({}), failed", node.label(), node.type, fmt::join(types, ", "));
  }

  Trace trace_;
  std::vector<Scope> scopes_;
  std::size_t parts_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
