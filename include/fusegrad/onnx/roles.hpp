// Decides which initializers train. A file does not say: it mixes constants with weights, and its exporter has merged
// all tensors with equal values, such as the biases that start at zero. Those are taken apart again here.
#pragma once

#include <fusegrad/onnx/hints.hpp>
#include <set>
#include <unordered_map>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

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
    std::string_view type{};  ///< Of the node.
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
    copied_bytes_ += std::ssize(copy.array->bytes) + std::ssize(copy.folded_from);
    if (copied_bytes_ > max_structure_bytes) {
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
      if (const std::optional<std::size_t> source =
              is_alias && !node.outputs[0].empty() ? find(node.inputs[0]) : std::nullopt) {
        if (untie && (facts_[*source].is_uniform || graph_->initializers[*source].array->type.shape.size() < 2)) {
          add_copy(*source, node.outputs[0]);
          names_its_merges_ = true;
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

  void add_use(const std::string& name, const Use& use) {
    if (const std::optional<std::size_t> tensor = find(name)) facts_[*tensor].uses.push_back(use);
  }

  void find_uses() {
    std::set<std::string_view> products;
    const std::set<std::string_view> data = data_of(*graph_);
    for (Node& node : graph_->nodes) {
      if (node.type == "Shape" || node.outputs.empty() || aliases_.contains(node.outputs[0])) continue;
      const bool is_data =
          std::ranges::any_of(node.outputs, [&](const std::string& name) { return data.contains(name); });
      const Place place = place_of(node);
      const bool adds_bias = node.type == "Add" && std::ranges::any_of(node.inputs, [&](const std::string& input) {
                               return products.contains(input);
                             });
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const Slot slot = adds_bias ? Slot::bias : slot_of(node, i);
        add_use(node.inputs[i], {&node.inputs[i], is_data ? slot : Slot::setting, place, i, node.type});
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
      for (std::size_t i = 0; i < node.inputs.size(); ++i) add_use(node.inputs[i], {nullptr, slot_of(node, i)});
    });
  }

  [[nodiscard]] Role role_in(Slot slot, std::size_t number, std::optional<bool> noted) const {
    if (slot == Slot::statistic) return Role::statistic;
    const Tensor& tensor = graph_->initializers[number];
    bool trains = false;
    if (slot == Slot::weight || slot == Slot::bias) {
      // Zeros and ones may have been merged with a buffer, whose name they then bear.
      const bool is_scalar = tensor.array->type.shape.empty();
      trains =
          noted.value_or(!is_scalar) || (facts_[number].is_uniform && facts_[number].uses.size() > 1 && !is_scalar);
    } else if (slot == Slot::operand) {
      const bool is_folded = tensor.name.starts_with('/') || tensor.name.starts_with("val_");
      const bool has_module_name =
          model_->is_from_pytorch() && !tensor.name.starts_with("onnx::") && tensor.name[0] >= 'A';
      trains = noted.value_or(notes_.empty() && !is_folded &&
                              (has_module_name || element_count(tensor.array->type.shape) != 1));
    }
    return trains ? Role::parameter : Role::constant;
  }

  /// A gain for each layer is applied in one way. What several kinds of node read, as a policy's log deviation, is one
  /// parameter.
  static bool has_operands_apart(const HostArray& array, const std::vector<Use>& uses) {
    std::set<std::string_view> types;
    for (const Use& use : uses) {
      if (use.slot == Slot::operand) types.insert(use.type);
    }
    return types.size() == 1 && is_untrained(array);
  }

  /// Gives the tensor its role, and a copy of it to each further layer that seems to share it by accident.
  void assign(std::size_t number, bool untie) {
    const HostArray& array = *graph_->initializers[number].array;
    if (!is_real(array.type.element) || array.bytes.empty() || is_mask(array)) return;
    const std::optional<bool> noted = notes_.is_parameter(graph_->initializers[number]);
    std::vector<Use> uses = facts_[number].uses;
    // The first use keeps the name, which should not go to a constant.
    std::ranges::rotate(uses, std::ranges::find_if(uses, [](const Use& use) { return use.slot != Slot::setting; }));
    const bool is_merged =
        facts_[number].is_uniform || std::ranges::all_of(uses, [](const Use& use) { return use.slot == Slot::bias; });
    if (!untie || names_its_merges_ || !is_merged || !std::ranges::all_of(uses, &Use::name)) {
      Role& role = graph_->initializers[number].role;
      for (const Use& use : uses) role = std::max(role, role_in(use.slot, number, noted));
      return;
    }
    // Uses stay tied if they have one place and one input, unless they are branches from one start.
    using Layer = std::tuple<Role, std::size_t, std::size_t, std::size_t, int>;
    std::map<std::tuple<const Node*, std::size_t, std::size_t>, int> branches;
    std::map<Layer, std::size_t> copies;
    const bool splits_operands = has_operands_apart(array, uses);
    for (const Use& use : uses) {
      const Role role = role_in(use.slot, number, noted);
      const auto& [start, weight, distance] = use.place;
      const bool is_shared = role == Role::constant || (use.slot == Slot::operand && !splits_operands);
      const Layer layer = is_shared
                              ? Layer(role, 0, 0, 0, -1)
                              : Layer(role, weight, distance, use.index, branches[{start, distance, use.index}]++);
      const auto [copy, is_new] = copies.try_emplace(layer, number);
      if (is_new && copies.size() > 1) copy->second = add_copy(number, free_name(number, copies.size()));
      graph_->initializers[copy->second].role = role;
      *use.name = graph_->initializers[copy->second].name;
    }
  }

  [[nodiscard]] std::string free_name(std::size_t number, std::size_t copy) const {
    std::string name = fmt::format("{}_{}", graph_->initializers[number].name, copy);
    while (numbers_.contains(name) || places_.contains(name) ||
           std::ranges::count(graph_->inputs, name, &Port::name) != 0)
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
  bool names_its_merges_ = false;  // then no other has to be guessed at
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
