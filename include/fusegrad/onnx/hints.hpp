// What a file shows of the purpose of its tensors: how its operators read them, and what its exporter has noted.
#pragma once

#include <cmath>
#include <fusegrad/onnx/proto.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

/// What an input is to its operator.
enum class Slot : char { operand = '.', weight = 'w', bias = 'b', statistic = 's', setting = '-' };

inline Slot slot_of(const Node& node, std::size_t index) {
  static const std::map<std::string_view, std::string_view> slots{{"BatchNormalization", ".wwss"},
                                                                  {"CastLike", ".-"},
                                                                  {"ConstantOfShape", "-"},
                                                                  {"Conv", ".wb"},
                                                                  {"ConvTranspose", ".wb"},
                                                                  {"Dropout", ".-"},
                                                                  {"Expand", ".-"},
                                                                  {"GRU", ".wwb"},
                                                                  {"Gather", "w-"},
                                                                  {"Gemm", "wwb"},
                                                                  {"GroupNormalization", ".ww"},
                                                                  {"InstanceNormalization", ".ww"},
                                                                  {"LSTM", ".wwb...w"},
                                                                  {"LayerNormalization", ".ww"},
                                                                  {"MatMul", "ww"},
                                                                  {"NegativeLogLikelihoodLoss", "..-"},
                                                                  {"OneHot", "---"},
                                                                  {"PRelu", ".w"},
                                                                  {"Pad", ".--"},
                                                                  {"RMSNormalization", ".w"},
                                                                  {"RNN", ".wwb"},
                                                                  {"Range", "---"},
                                                                  {"Reshape", ".-"},
                                                                  {"Resize", ".---"},
                                                                  {"RotaryEmbedding", ".--"},
                                                                  {"STFT", ".--"},
                                                                  {"Shape", "-"},
                                                                  {"Slice", ".--"},
                                                                  {"SoftmaxCrossEntropyLoss", "..-"},
                                                                  {"Tile", ".-"},
                                                                  {"Upsample", ".-"}};
  const auto found = slots.find(node.type);
  return found != slots.end() && index < found->second.size() ? Slot{found->second[index]} : Slot::operand;
}

/// What `torch.export` has noted of the module's tensors, in lines such as "p_a: PARAMETER target='a'".
class ExportNotes {
 public:
  explicit ExportNotes(std::string_view signature) {
    constexpr std::string_view mark = " target='";
    for (std::size_t at = 0; (at = signature.find(mark)) != std::string_view::npos;) {
      const bool is_parameter = signature.substr(0, at).ends_with("PARAMETER");
      signature.remove_prefix(at + mark.size());
      parameters_.emplace(signature.substr(0, signature.find('\'')), is_parameter);
    }
  }

  [[nodiscard]] bool empty() const { return parameters_.empty(); }

  /// Whether the tensor is a parameter or was computed from one. Nothing if the notes do not tell.
  [[nodiscard]] std::optional<bool> is_parameter(const Tensor& tensor) const {
    if (const auto own = parameters_.find(tensor.name); own != parameters_.end()) return own->second;
    std::optional<bool> verdict;
    for (std::string_view rest = tensor.folded_from; !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find('\''));
      rest.remove_prefix(std::min(word.size() + 1, rest.size()));
      if (const auto source = parameters_.find(word); source != parameters_.end())
        verdict = verdict.value_or(false) || source->second;
    }
    return verdict;
  }

 private:
  std::map<std::string_view, bool> parameters_;
};

/// The values that reach a result other than by way of a setting, such as a shape.
inline std::set<std::string_view> data_of(const Graph& graph) {
  std::set<std::string_view> data;
  const auto add_inputs = [&](const Node& node) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (slot_of(node, i) != Slot::setting) data.insert(node.inputs[i]);
    }
  };
  for (const Port& output : graph.outputs) data.insert(output.name);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::any_of(node.outputs, [&](const std::string& name) { return data.contains(name); }))
      add_inputs(node);
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) for_each_node(*attribute.graph, add_inputs);
    }
  }
  return data;
}

/// Masks hold infinities or the largest reals.
inline bool is_mask(const HostArray& array) {
  return visit_element(array.type.element, [&]<Element T>(T value) {
    constexpr double huge = std::same_as<T, Float16> ? 65000 : 1e30;
    for (std::size_t at = 0; at < array.bytes.size(); at += sizeof(T)) {
      std::memcpy(&value, &array.bytes[at], sizeof(T));
      if (std::abs(static_cast<double>(value)) >= huge) return true;
    }
    return false;
  });
}

/// Whether it looks like a parameter that has not been trained. One number does so only if it is 0 or 1.
inline bool is_untrained(const HostArray& array) {
  if (element_count(array.type.shape) != 1) return is_uniform(array);
  const double value = array.to_vector<double>().front();
  return value == 0 || value == 1;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
