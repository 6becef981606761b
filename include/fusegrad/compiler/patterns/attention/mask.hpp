// Finds where a causal mask removes all of an attention task's terms, so that the target can skip those blocks.
#pragma once

#include <fusegrad/compiler/tile/task.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Folds a real value to a constant, assuming that `condition` is true and given the constants `known` so far.
inline std::optional<double> folded(const Instruction& value, std::span<const std::optional<double>> known,
                                    ValueId condition) {
  if (!is_real(value.element)) return std::nullopt;
  if (const auto* constant = value.as<tile::Constant>()) return std::get<double>(constant->value);
  if (value.is<tile::Select>()) {
    const bool settled = value.operands[0] == condition || known[value.operands[1]] == known[value.operands[2]];
    return settled ? known[value.operands[1]] : std::nullopt;
  }
  const auto* map = value.as<tile::Map>();
  if (map == nullptr || !map->function->host_real) return std::nullopt;
  std::vector<double> operands;
  for (const ValueId operand : value.operands) {
    const std::optional<double> number = known[operand];
    if (!number) return std::nullopt;
    operands.push_back(*number);
  }
  return map->function->host_real(operands);
}

/// Whether no reduction of the task changes at positions where `condition` is true.
inline bool is_idle_where(const Task& task, ValueId condition) {
  std::vector<std::optional<double>> known;
  for (const Instruction& value : task.values) {
    known.push_back(folded(value, known, condition));
    if (!value.is<tile::Reduce, tile::Dot>()) continue;
    const ir::Reduction kind = value.is<tile::Dot>() ? ir::Reduction::sum : value.as<tile::Reduce>()->kind;
    const std::optional<double> term = known[value.operands[0]];
    if (!term || ir::Scalar(*term) != ir::identity_of(kind, value.element)) return false;
  }
  return true;
}

inline Band band_of(const Task& task) {
  const auto offset_along = [&](ValueId id, Axis axis) -> std::optional<std::int64_t> {
    const auto* position = task.values[id].as<tile::Position>();
    if (position == nullptr || position->index.terms != task.domain[axis].terms) return std::nullopt;
    return position->index.offset;
  };
  Band band;
  for (ValueId id = 0; id < task.values.size(); ++id) {
    const Instruction& value = task.values[id];
    if (!value.is<tile::Map>() || value.as<tile::Map>()->function != ir::definition_of(ir::Arithmetic::less)) continue;
    for (const auto& [low, high] : {std::pair(Axis::m, Axis::k), {Axis::k, Axis::m}}) {
      const std::optional<std::int64_t> first = offset_along(value.operands[0], low);
      const std::optional<std::int64_t> second = offset_along(value.operands[1], high);
      if (first && second && is_idle_where(task, id)) (low == Axis::m ? band.ahead : band.behind) = *first - *second;
    }
  }
  return band;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
