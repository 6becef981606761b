// A model as text for people.
#pragma once

#include <fusegrad/onnx/proto.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

/// As the file declares it.
inline std::string describe(const Port& port) {
  const std::string head =
      fmt::format("  {}: {}", excerpt(port.name), port.element ? name_of(*port.element) : "any type");
  if (!port.shape) return head + '\n';
  std::vector<std::string> sizes;
  for (const Dimension& dimension : *port.shape) {
    const auto* name = std::get_if<std::string>(&dimension);
    sizes.push_back(name == nullptr ? std::to_string(std::get<std::int64_t>(dimension))
                    : name->empty() ? "?"
                                    : excerpt(*name));
  }
  return fmt::format("{}[{}]\n", head, fmt::join(sizes, ", "));
}

/// Nothing if no initializer of reals has this role.
inline std::string describe(const Graph& graph, Role role, std::string_view title) {
  std::string lines;
  std::int64_t tensors = 0;
  std::int64_t elements = 0;
  for (const Tensor& tensor : graph.initializers) {
    if (tensor.role != role || !is_real(tensor.array->type.element)) continue;
    lines += fmt::format("  {}: {}\n", excerpt(tensor.name), to_string(tensor.array->type));
    ++tensors;
    elements += element_count(tensor.array->type.shape).number();
  }
  return tensors == 0 ? "" : fmt::format("{}: {} with {} elements\n{}", title, tensors, elements, lines);
}

inline std::string describe(const Model& model) {
  std::string text = fmt::format("an ONNX model of opset {} from {}\ninputs:\n", model.opset, excerpt(model.producer));
  for (const Port& input : model.graph.inputs) text += describe(input);
  text += "results:\n";
  for (const Port& output : model.graph.outputs) text += describe(output);
  std::map<std::string_view, int> counts;
  for_each_node(model.graph, [&](const Node& node) { ++counts[node.type]; });
  text += "operators:\n";
  for (const auto& [type, count] : counts) text += fmt::format("  {}: {}\n", type, count);
  return text + describe(model.graph, Role::parameter, "parameters, which train") +
         describe(model.graph, Role::statistic, "running statistics") +
         describe(model.graph, Role::constant, "constants of reals, which do not train");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
