// Groups and tile programs as text.
#pragma once

#include <fusegrad/compiler/tile/names.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// "matmul: batch x 256, K 784"
inline std::string to_string(const Domain& domain) {
  std::string text = fmt::format("{}: ", name_of(domain.schedule));
  if (domain.batch != 1) text += fmt::format("{} of ", to_string(domain.batch));
  text += fmt::format("{} x {}", to_string(domain.m), to_string(domain.n));
  if (domain.k != 1) text += fmt::format(", K {}", to_string(domain.k));
  return domain.splits == 1 ? text : fmt::format("{} in {} splits", text, domain.splits);
}

/// A value as a nested formula, with "..." for what lies too deep.
inline std::string formula(const Task& task, ValueId id, const TensorNames& names, int depth) {
  const Instruction& value = task.values[id];
  if (value.is<tile::Load>()) return names(value.tensor());
  if (const auto* constant = value.as<tile::Constant>()) {
    return std::visit([](auto number) { return fmt::format("{:g}", static_cast<double>(number)); }, constant->value);
  }
  if (const auto* size = value.as<tile::SizeOf>()) return to_string(size->size);
  if (value.is<tile::LocalLoad, tile::LocalMatmul, tile::WeightGradient>()) return to_string(value.operation, names);
  if (value.operands.empty()) return operation_name(value);
  if (depth == 0) return "...";
  std::vector<std::string> operands;
  operands.reserve(value.operands.size());
  for (const ValueId operand : value.operands) operands.push_back(formula(task, operand, names, depth - 1));
  return fmt::format("{}({})", operation_name(value), fmt::join(operands, ", "));
}

/// A line for each result of a task.
inline std::vector<std::string> describe(const Task& task, const TensorNames& names) {
  constexpr std::size_t longest = 80;
  std::vector<std::string> lines;
  for (ValueId id = 0; id < task.values.size(); ++id) {
    const Instruction& value = task.values[id];
    if (!value.writes() && !value.is<tile::Check, tile::LocalStore>()) continue;
    std::string text;
    for (int depth = 6; text.empty() || (text.size() > longest && depth > 0); --depth) {
      text = formula(task, value.is<tile::Store, tile::LocalStore>() ? value.operands[0] : id, names, depth);
    }
    if (const Tensor to = value.tensor()) text = fmt::format("{}: {} = {}", names(to), to_string(to->type), text);
    if (const auto* store = value.as<tile::LocalStore>()) text = fmt::format("slot{} = {}", store->slot, text);
    lines.push_back(std::move(text));
  }
  return lines;
}

/// Members are numbered as in the printed simplified graph.
inline std::string print_groups(const Module& module) {
  NodeMap<std::size_t> numbers;
  for (const ir::Value& value : ir::topological_order(module.graph)) numbers.emplace(value.get(), numbers.size());
  std::string text;
  for (const Group& group : module.groups) {
    text += fmt::format("level {}, {}\n", group.level, to_string(group.domain));
    for (const ir::Node* member : group.members) {
      text += numbers.contains(member) ? fmt::format("  %{} = {}\n", numbers[member], ir::to_string(member->operation))
                                       : fmt::format("  copy of %{}\n", numbers[member->operands[0].get()]);
    }
    for (const ir::Update& update : group.updates) text += fmt::format("  update %{}\n", numbers[update.state.get()]);
  }
  return text;
}

template <std::invocable<Tensor> Namer>
std::string print_task(const Task& task, const Namer& names) {
  const Block& tile = task.tiling.tile;
  const Block& workers = task.tiling.workers;
  std::string text =
      fmt::format("  task {}, {}\n    tile {} x {} x {}, workers {} x {} x {}, vector {}\n", name_of(task),
                  to_string(task.domain), tile.m, tile.n, tile.k, workers.m, workers.n, workers.k, task.tiling.vector);
  for (ValueId id = 0; id < task.values.size(); ++id) {
    text += fmt::format("    v{} = {}", id, to_string(task.values[id].operation, names));
    for (const ValueId operand : task.values[id].operands) text += fmt::format(" v{}", operand);
    text += "\n";
  }
  for (const ReductionLoop& loop : task.loops) text += fmt::format("    loop over K: v{}\n", fmt::join(loop, " v"));
  return task.epilogue.empty() ? text : fmt::format("{}    then: v{}\n", text, fmt::join(task.epilogue, " v"));
}

/// For tasks that are not yet packed into kernels.
inline std::string print_tasks(std::span<const std::optional<Task>> tasks) {
  NodeSet temporaries;
  const auto name = [&](Tensor tensor) {
    return is_given(*tensor) ? name_of_leaf(*tensor)
                             : fmt::format("tmp{}", temporaries.insert(storage_of(tensor)).first);
  };
  std::string text;
  for (const std::optional<Task>& task : tasks) text += task ? print_task(*task, name) : "";
  return text;
}

inline std::string print_local_memory(const LocalMemoryPlan& memory, const TensorNames& names) {
  std::string text = fmt::format("  fused MLP: {} rows in tiles of {}, {} splits, {} work-items\n",
                                 to_string(memory.rows), memory.tile_rows, memory.config.splits, memory.items);
  const auto line = [&](const std::string& name, const LocalTile& local) {
    text += fmt::format("    {}: {} x {} {} at byte {}\n", name, local.lines, local.pitch, name_of(local.storage),
                        local.offset);
  };
  for (const LocalCopy& copy : memory.copies) line("copy of " + names(copy.tensor), copy.tile);
  for (SlotId id = 0; const Slot& slot : memory.slots) {
    line(fmt::format("slot{}, stages {} to {}", id++, slot.first, slot.last), slot.tile);
  }
  return text;
}

inline std::string print_tiles(const Module& module) {
  const TensorNames names(module);
  std::string text;
  for (std::size_t number = 0; number < module.kernels.size(); ++number) {
    text += fmt::format("kernel {}\n", number);
    if (const std::optional<LocalMemoryPlan>& memory = module.kernels[number].mlp)
      text += print_local_memory(*memory, names);
    for (const Task& task : module.kernels[number].tasks) text += print_task(task, names);
  }
  return text;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
