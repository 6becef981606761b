// The rules of tile programs. Each function returns the first violation that it finds, or nothing.
#pragma once

#include <fusegrad/compiler/tile/kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

namespace verification {

/// Not counting the offsets that its index uses, which come last.
inline bool has_right_arity(const Instruction& value, std::size_t count) {
  using namespace tile;  // NOLINT(*-using-namespace)
  if (value.is<Constant, SizeOf, Position, Load, LocalLoad, LocalMatmul, WeightGradient>()) return count == 0;
  return value.is<Map>() ? count > 0 : count == (value.is<Select, RangeSum>() ? 3 : value.is<Dot, Scores>() ? 2 : 1);
}

inline ElementType operand_element(const Task& task, const Instruction& value, std::size_t operand) {
  if (value.is<tile::Select>() && operand == 0) return ElementType::boolean;
  if (value.is<tile::RangeSum>() && operand > 0) return ElementType::int32;
  if (is_radix_rank(value)) return ElementType::uint8;
  const bool is_predicate = value.is<tile::Map>() && value.as<tile::Map>()->function->predicate;
  return is_predicate ? task.values[value.operands[0]].element : value.element;
}

inline std::string_view broken_rule(const Task& task, ValueId id) {
  const Instruction& value = task.values[id];
  if (std::ranges::any_of(value.operands, [&](ValueId operand) { return operand >= id; }))
    return "uses a value that is not yet defined";
  std::vector<ValueId> operands = value.operands;
  std::erase_if(operands, [&](ValueId operand) { return task.values[operand].is<tile::Offset>(); });
  if (!has_right_arity(value, operands.size())) return "has the wrong number of operands";

  if (const Tensor tensor = value.tensor()) {
    if (tensor->element() != value.element) return "has another element type than its tensor";
    const Size bound = value.index() != nullptr ? bound_of(*value.index()) : 0;
    if (bound.is_fixed() && tensor->count().is_fixed() && !bound.at_most(tensor->count()))
      return "can reach past the end of its tensor";
  }
  for (std::size_t i = 0; i < operands.size() && !value.is<tile::Cast, tile::Bitcast, tile::Offset>(); ++i) {
    if (task.values[operands[i]].element != operand_element(task, value, i))
      return "has an operand of the wrong element type";
  }
  return {};
}

/// `times_stored` counts, for each slot, the stores of earlier stages.
inline std::string_view broken_slot_rule(const Task& stage, std::vector<int>& times_stored) {
  for (const Instruction& value : stage.values) {
    for (const SlotId slot : slots_read(value)) {
      if (slot >= times_stored.size() || times_stored[slot] == 0)
        return "a slot is read before an earlier stage stores it";
    }
  }
  for (const Instruction& value : stage.values) {
    const auto* store = value.as<tile::LocalStore>();
    if (store != nullptr && (store->slot >= times_stored.size() || ++times_stored[store->slot] > 1))
      return "a store goes to a slot that does not exist or is already stored";
  }
  return {};
}

}  // namespace verification

inline std::string verify(const Task& task) {
  std::vector<ValueId> scheduled = task.epilogue;
  for (const ReductionLoop& loop : task.loops) scheduled.insert(scheduled.end(), loop.begin(), loop.end());
  std::vector<int> times(task.values.size());
  for (const ValueId id : scheduled) {
    if (id >= times.size()) return fmt::format("v{} is scheduled but does not exist", id);
    ++times[id];
  }
  for (ValueId id = 0; id < task.values.size(); ++id) {
    if (const std::string_view rule = verification::broken_rule(task, id); !rule.empty())
      return fmt::format("v{} {}", id, rule);
    const Instruction& value = task.values[id];
    const bool must_run =
        value.writes() || value.is<tile::Reduce, tile::Dot, tile::Scan, tile::LocalMatmul, tile::LocalStore>();
    if (must_run && times[id] != 1) return fmt::format("v{} is scheduled {} times", id, times[id]);
  }
  return {};
}

inline std::string verify(const Kernel& kernel) {
  if (kernel.tasks.empty()) return "there is no task";
  std::vector<int> times_stored(kernel.mlp ? kernel.mlp->slots.size() : 0);
  for (std::size_t number = 0; number < kernel.tasks.size(); ++number) {
    std::string violation = verify(kernel.tasks[number]);
    if (violation.empty()) violation = verification::broken_slot_rule(kernel.tasks[number], times_stored);
    if (!violation.empty()) return fmt::format("task {}: {}", number, violation);
  }
  const auto is_unlisted = [&](const Instruction& x) {
    return x.tensor() != nullptr && std::ranges::count(kernel.tensors, x.tensor()) != 1;
  };
  return kernel.any_value(is_unlisted) ? "a tensor is not exactly one of the arguments" : "";
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
