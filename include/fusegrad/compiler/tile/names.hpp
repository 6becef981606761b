// What tensors and tasks are called, in printed stages and in kernel source alike.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/module.hpp>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Only letters, digits and single underscores, so that no user's text can be read as code or end a comment.
inline std::string as_word(std::string_view text) {
  constexpr std::size_t longest = 48;
  std::string word;
  for (const char c : text) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    if (plain || (!word.empty() && word.back() != '_')) word += plain ? c : '_';
  }
  word.resize(std::min(word.size(), longest));
  if (word.ends_with('_')) word.pop_back();
  return word;
}

/// Hands out each name once, numbering the repeats.
class NamePool {
 public:
  std::string take(const std::string& wish) {
    std::string name = wish;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wish, ++repeats_[wish] + 1);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> repeats_;
};

inline std::string name_of_leaf(const ir::Node& leaf) {
  const auto* input = leaf.as<ir::op::Input>();
  return input != nullptr ? "in_" + as_word(input->name) : "state_" + as_word(leaf.as<ir::op::State>()->cell->name);
}

/// Each name starts with its role, which keeps it apart from OpenCL's own names and from a kernel's variables.
class TensorNames {
 public:
  explicit TensorNames(const Module& module) {
    using Role = plan::Argument::Role;
    NamePool pool;
    int temporaries = 0;
    for (const Kernel& kernel : module.kernels) {
      for (const Tensor tensor : kernel.tensors) {
        if (names_.contains(tensor)) continue;
        // Until buffers are assigned, a tensor is named for what it is.
        const plan::Argument* buffer = module.buffers.get(tensor);
        const bool is_output =
            buffer != nullptr && buffer->role == Role::output && module.graph.outputs.at(buffer->index).get() == tensor;
        names_[tensor] = pool.take(is_output           ? fmt::format("out{}", buffer->index)
                                   : is_given(*tensor) ? name_of_leaf(*tensor)
                                                       : fmt::format("tmp{}", temporaries++));
      }
    }
  }

  const std::string& operator()(Tensor tensor) const { return names_.at(storage_of(tensor)); }

 private:
  NodeMap<std::string> names_;
};

inline std::string operation_name(const Instruction& value) {
  if (value.is<tile::Dot, tile::Scores>()) return "matmul";
  if (const auto* map = value.as<tile::Map>()) return as_word(map->function->name);
  const std::string text = to_string(value.operation, [](Tensor) { return ""; });
  return text.substr(0, text.find('<'));
}

/// The first few distinct operations of a task, without the arithmetic of any update.
inline std::vector<std::string> main_operations(const Task& task) {
  constexpr std::size_t most_words = 4;
  std::vector<std::string> words;
  for (bool updates = false; const Instruction& value : task.values) {
    updates = updates || value.updates_state();
    const bool is_notable = value.is<tile::Dot, tile::LocalMatmul, tile::Reduce, tile::Scan, tile::RangeSum,
                                     tile::Accumulate, tile::Check>() ||
                            (value.is<tile::Map>() && !updates);
    if (!is_notable || words.size() == most_words) continue;
    std::string word = operation_name(value);
    if (!word.empty() && std::ranges::count(words, word) == 0) words.push_back(std::move(word));
  }
  return words;
}

/// The layer that a task serves, then what it does: `hidden_matmul_add_relu`, `features_1_batch_norm_backward`. This is
/// a safe OpenCL identifier: it contains "matmul", "update", "fused" or a composite operation, as OpenCL's names do
/// not.
inline std::string name_of(const Task& task) {
  std::vector<std::string> words = main_operations(task);
  const bool updates = std::ranges::any_of(task.values, &Instruction::updates_state);
  if (updates) {
    words.resize(std::min<std::size_t>(words.size(), 1));
    words.emplace_back("update");
  } else if (std::ranges::count(words, "matmul") == 0) {
    if (words.empty()) words.emplace_back("copy");
    words.insert(words.begin(), "fused");
    if (task.origin.operation != nullptr) words = {task.origin.operation};
  }
  if (task.origin.is_backward && !updates) words.emplace_back("backward");

  std::string layer = task.domain.schedule == Schedule::attention ? "attention" : "";
  for (const Instruction& value : task.values) {
    const auto* state = value.tensor() != nullptr ? value.tensor()->as<ir::op::State>() : nullptr;
    if (state != nullptr && layer.empty()) layer = as_word(state->cell->name.substr(0, state->cell->name.rfind('.')));
  }
  if (!layer.empty()) words.insert(words.begin(), layer[0] <= '9' ? "layer_" + layer : layer);
  return fmt::format("{}", fmt::join(words, "_"));
}

/// A fused MLP is named for its first matmul.
inline std::string name_of(const Kernel& kernel) {
  const std::vector<Task>& tasks = kernel.tasks;
  if (kernel.mlp) {
    const auto first = std::ranges::find_if(tasks, [](const Task& stage) { return !stage.loops.empty(); });
    return name_of(first == tasks.end() ? tasks[0] : *first) + "_mlp";
  }
  return name_of(tasks[0]) + (tasks.size() > 1 ? fmt::format("_and_{}_more", tasks.size() - 1) : "");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
