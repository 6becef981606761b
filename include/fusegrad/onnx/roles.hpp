// Decides which initializers train. A file does not say: it mixes constants with weights, and its exporter has merged
// all tensors with equal values, such as the biases that start at zero. Those are taken apart again here.
#pragma once

#include <cmath>
#include <fusegrad/onnx/proto.hpp>
#include <set>
#include <unordered_map>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

/// What an input is to its operator.
enum class Slot : char { operand = '.', weight = 'w', bias = 'b', statistic = 's', setting = '-' };

inline Slot slot_of(const Node& node, std::size_t index) {
  static const std::map<std::string_view, std::string_view> slots{
      {"Attention", "...-"},       {"BatchNormalization", ".wwss"},
      {"CastLike", ".-"},          {"Clip", ".--"},
      {"Conv", ".wb"},             {"ConvTranspose", ".wb"},
      {"Dropout", ".-"},           {"GRU", ".wwb"},
      {"Gather", "w"},             {"Gemm", "wwb"},
      {"GroupNormalization", ".ww"}, {"InstanceNormalization", ".ww"},
      {"LSTM", ".wwb...w"},        {"LayerNormalization", ".ww"},
      {"MatMul", "ww"},            {"NegativeLogLikelihoodLoss", "..-"},
      {"OneHot", "---"},           {"PRelu", ".w"},
      {"Pad", ".--"},              {"Pow", ".-"},
      {"RMSNormalization", ".w"},  {"RNN", ".wwb"},
      {"Range", "---"},            {"Resize", ".--"},
      {"RotaryEmbedding", ".--"},  {"STFT", ".--"},
      {"Shape", "-"},              {"SoftmaxCrossEntropyLoss", "..-"},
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

/// Gets a tensor's name and whether it would train, and says whether it does.
using TrainsRule = std::function<bool(const std::string&, bool)>;

class RoleAssigner {
 public:
  RoleAssigner(Model& model, const InputFile& file)
      : model_(&model), graph_(&model.graph), file_(&file), notes_(model.graph.signature) {}

  void run(const TrainsRule& trains, bool untie) && {
    for (std::size_t i = 0; i < graph_->initializers.size(); ++i) index(i);
    resolve_aliases(untie);
    find_uses();
    const std::size_t count = graph_->initializers.size();
    for (std::size_t i = 0; i < count; ++i) assign(i, untie);
    for (Tensor& tensor : graph_->initializers) {
      if (!trains || !is_real(tensor.array->type.element) || tensor.role == Role::statistic) continue;
      tensor.role = trains(tensor.name, tensor.role == Role::parameter) ? Role::parameter : Role::constant;
    }
  }

 private:
  /// A place in the network: so many nodes after the last one that has read a weight. A layer that is applied again
  /// has the same place, but for its `start`.
  struct Place {
    const Node* start = nullptr;
    std::size_t weight = 0;
    std::size_t distance = 0;
  };

  struct Use {
    std::string* name;  ///< The node's input. Null in a subgraph, which is written back as it was read.
    Slot slot;
    Place place{};
    std::size_t index = 0;
  };

  struct Facts {
    bool is_uniform;
    std::vector<Use> uses{};
  };

  void index(std::size_t i) {
    numbers_.emplace(graph_->initializers[i].name, i);
    facts_.push_back({is_uniform(*graph_->initializers[i].array)});
  }

  [[nodiscard]] std::optional<std::size_t> find(const std::string& name) const {
    const auto found = numbers_.find(name);
    return found == numbers_.end() ? std::nullopt : std::optional(found->second);
  }

  std::size_t add_copy(std::size_t source, std::string name) {
    Tensor copy = graph_->initializers[source];
    if ((copied_bytes_ += std::ssize(copy.array->bytes)) > max_structure_bytes) {
      file_->fail(fmt::format("its merged tensors need more than {} MiB once they are apart: pass {{.untie = false}}",
                              max_structure_bytes >> 20));
    }
    if (notes_.is_parameter(copy)) copy.folded_from += fmt::format("['{}']", copy.name);
    copy.name = std::move(name);
    graph_->initializers.push_back(std::move(copy));
    index(graph_->initializers.size() - 1);
    return graph_->initializers.size() - 1;
  }

  /// The TorchScript exporter leaves an Identity under the name of each tensor that it has merged into another. A
  /// matrix that is more than one repeated value stays tied, as it is in a layer that is applied twice.
  void resolve_aliases(bool untie) {
    std::vector<Node> kept;
    for (Node& node : graph_->nodes) {
      const bool is_alias = node.type == "Identity" && node.inputs.size() == 1 && node.outputs.size() == 1;
      if (const std::optional<std::size_t> source = is_alias && !node.outputs[0].empty() ? find(node.inputs[0]) : std::nullopt) {
        if (untie && (facts_[*source].is_uniform || graph_->initializers[*source].array->type.shape.size() < 2)) {
          add_copy(*source, node.outputs[0]);
          continue;
        }
        numbers_.emplace(node.outputs[0], *source);
        aliases_.insert(node.outputs[0]);
      }
      kept.push_back(std::move(node));
    }
    graph_->nodes = std::move(kept);
  }

  /// A node that reads a weight with values of its own starts a layer.
  [[nodiscard]] Place place_of(const Node& node) const {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<std::size_t> tensor = find(node.inputs[i]);
      if (tensor && slot_of(node, i) == Slot::weight && !facts_[*tensor].is_uniform) return {&node, *tensor};
    }
    for (const std::string& input : node.inputs) {
      if (const auto before = places_.find(input); before != places_.end())
        return {before->second.start, before->second.weight, before->second.distance + 1};
    }
    return {&node, graph_->initializers.size() + places_.size()};
  }

  void find_uses() {
    std::set<std::string_view> products;
    for (Node& node : graph_->nodes) {
      if (node.type == "Identity" && !node.outputs.empty() && aliases_.contains(node.outputs[0])) continue;
      const Place place = place_of(node);
      const bool adds_bias = node.type == "Add" && std::ranges::any_of(node.inputs, [&](const std::string& input) {
                               return products.contains(input);
                             });
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (const std::optional<std::size_t> tensor = find(node.inputs[i]))
          facts_[*tensor].uses.push_back({&node.inputs[i], adds_bias ? Slot::bias : slot_of(node, i), place, i});
      }
      const bool is_linear = node.type == "MatMul" && node.inputs.size() == 2 && find(node.inputs[1]);
      for (const std::string& output : node.outputs) {
        places_.emplace(output, place);
        if (is_linear) products.insert(output);
      }
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) find_inner_uses(*attribute.graph);
      }
    }
  }

  void find_inner_uses(const Graph& subgraph) {
    for_each_node(subgraph, [&](const Node& node) {
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (const std::optional<std::size_t> tensor = find(node.inputs[i]))
          facts_[*tensor].uses.push_back({nullptr, slot_of(node, i)});
      }
    });
  }

  /// Masks hold infinities or the largest reals.
  static bool is_mask(const HostArray& array) {
    return visit_element(array.type.element, [&]<Element T>(T value) {
      constexpr double far = std::same_as<T, Float16> ? 65000 : 1e30;
      for (std::size_t at = 0; at < array.bytes.size(); at += sizeof(T)) {
        std::memcpy(&value, &array.bytes[at], sizeof(T));
        if (std::abs(static_cast<double>(value)) >= far) return true;
      }
      return false;
    });
  }

  [[nodiscard]] Role role_in(Slot slot, std::size_t number, std::optional<bool> noted) const {
    if (slot == Slot::statistic) return Role::statistic;
    const Tensor& tensor = graph_->initializers[number];
    bool trains = false;
    if (slot == Slot::weight || slot == Slot::bias) {
      // Zeros and ones may have been merged with a buffer, whose name they then bear.
      const bool is_scalar = tensor.array->type.shape.empty();
      trains = noted.value_or(!is_scalar) || (facts_[number].is_uniform && facts_[number].uses.size() > 1 && !is_scalar);
    } else if (slot == Slot::operand) {
      const bool is_folded = tensor.name.starts_with('/') || tensor.name.starts_with("val_");
      trains = noted.value_or(notes_.empty() && !is_folded &&
                              (model_->is_from_pytorch() || element_count(tensor.array->type.shape) != 1));
    }
    return trains ? Role::parameter : Role::constant;
  }

  /// Gives the tensor its role, and a copy of it to each further layer that seems to share it by accident.
  void assign(std::size_t number, bool untie) {
    const HostArray& array = *graph_->initializers[number].array;
    if (!is_real(array.type.element) || array.bytes.empty() || is_mask(array)) return;
    const std::optional<bool> noted = notes_.is_parameter(graph_->initializers[number]);
    const std::vector<Use> uses = facts_[number].uses;
    const bool is_merged = facts_[number].is_uniform ||
                           std::ranges::all_of(uses, [](const Use& use) { return use.slot == Slot::bias; });
    if (!untie || !is_merged || !std::ranges::all_of(uses, &Use::name)) {
      Role& role = graph_->initializers[number].role;
      for (const Use& use : uses) role = std::max(role, role_in(use.slot, number, noted));
      return;
    }
    // Uses stay tied if they have one place and one input, unless they are branches from one start.
    using Layer = std::tuple<Role, std::size_t, std::size_t, std::size_t, int>;
    std::map<std::tuple<const Node*, std::size_t, std::size_t>, int> branches;
    std::map<Layer, std::size_t> copies;
    for (const Use& use : uses) {
      const Role role = role_in(use.slot, number, noted);
      const auto& [start, weight, distance] = use.place;
      const Layer layer = role == Role::constant
                              ? Layer()
                              : Layer(role, weight, distance, use.index, branches[{start, distance, use.index}]++);
      const auto [copy, is_new] = copies.try_emplace(layer, number);
      if (is_new && copies.size() > 1) copy->second = add_copy(number, free_name(number, copies.size()));
      graph_->initializers[copy->second].role = role;
      *use.name = graph_->initializers[copy->second].name;
    }
  }

  [[nodiscard]] std::string free_name(std::size_t number, std::size_t copy) const {
    std::string name = fmt::format("{}_{}", graph_->initializers[number].name, copy);
    while (numbers_.contains(name) || places_.contains(name) || std::ranges::count(graph_->inputs, name, &Port::name) != 0)
      name += '_';
    return name;
  }

  const Model* model_;
  Graph* graph_;
  const InputFile* file_;
  ExportNotes notes_;
  std::unordered_map<std::string, std::size_t> numbers_;  // of the initializers, also under the names of their aliases
  std::set<std::string> aliases_;
  std::vector<Facts> facts_;
  std::unordered_map<std::string, Place> places_;  // of the nodes' outputs
  std::int64_t copied_bytes_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
