// Finds where a causal mask removes all of an attention task's terms, so that the target can skip those blocks.
#pragma once

#include <cmath>
#include <fusegrad/compiler/tile/task.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// What arithmetic makes of a masked score and an operand that is not known. Where that operand is not finite, the
/// row's result is not finite in any case, or else the mask has hidden it.
inline std::optional<double> absorbed(const Instruction& value, std::optional<double> a, std::optional<double> b) {
  using enum ir::Arithmetic;
  const auto either = [&](double number) { return a == number || b == number; };
  if ((applies(value, add) && either(-HUGE_VAL)) || (applies(value, subtract) && a == -HUGE_VAL)) return -HUGE_VAL;
  if ((applies(value, multiply) && either(0)) || (applies(value, divide) && a == 0)) return 0;
  return std::nullopt;
}

/// Folds a real value to a constant, assuming the edge's condition and given the constants `known` so far.
inline std::optional<double> folded(const Instruction& value, std::span<const std::optional<double>> known,
                                    const Band::Edge& edge) {
  if (!is_real(value.element)) return std::nullopt;
  if (const auto* constant = value.as<tile::Constant>()) return std::get<double>(constant->value);
  if (value.is<tile::Select>()) {
    if (value.operands[0] == edge.condition) return known[value.operands[edge.holds_beyond ? 1 : 2]];
    return known[value.operands[1]] == known[value.operands[2]] ? known[value.operands[1]] : std::nullopt;
  }
  const auto* map = value.as<tile::Map>();
  if (map == nullptr || !map->function->host_real) return std::nullopt;
  std::vector<double> operands;
  for (const ValueId operand : value.operands) {
    const std::optional<double> number = known[operand];
    if (!number) return absorbed(value, known[value.operands.front()], known[value.operands.back()]);
    operands.push_back(*number);
  }
  return map->function->host_real(operands);
}

/// Whether no reduction of the task changes beyond the edge.
inline bool is_idle_beyond(const Task& task, const Band::Edge& edge) {
  std::vector<std::optional<double>> known;
  for (const Instruction& value : task.values) {
    known.push_back(folded(value, known, edge));
    if (!value.is<tile::Reduce, tile::Dot>()) continue;
    const ir::Reduction kind = value.is<tile::Dot>() ? ir::Reduction::sum : value.as<tile::Reduce>()->kind;
    const std::optional<double> term = known[value.operands[0]];
    if (!term || ir::Scalar(*term) != ir::identity_of(kind, value.element)) return false;
  }
  return true;
}

/// The edge beyond which a comparison `holds`, or does not, if there the position along `low` is the lower one.
inline std::optional<Band::Edge> edge_of(const Task& task, ValueId comparison, bool holds, Axis low, Axis high) {
  const Instruction& value = task.values[comparison];
  const auto offset_along = [&](ValueId id, Axis axis) -> std::optional<std::int64_t> {
    const auto* position = task.values[id].as<tile::Position>();
    if (position == nullptr || position->index.terms != task.domain[axis].terms) return std::nullopt;
    return position->index.offset;
  };
  const std::optional<std::int64_t> first = offset_along(value.operands[holds ? 0 : 1], low);
  const std::optional<std::int64_t> second = offset_along(value.operands[holds ? 1 : 0], high);
  if (!first || !second) return std::nullopt;
  const Band::Edge edge{*first - *second - (applies(value, ir::Arithmetic::less) == holds ? 0 : 1), comparison, holds};
  return is_idle_beyond(task, edge) ? std::optional(edge) : std::nullopt;
}

inline Band band_of(const Task& task) {
  Band band;
  for (ValueId id = 0; id < task.values.size(); ++id) {
    if (!applies(task.values[id], ir::Arithmetic::less) && !applies(task.values[id], ir::Arithmetic::less_equal))
      continue;
    for (const bool holds : {true, false}) {
      if (const auto edge = edge_of(task, id, holds, Axis::m, Axis::k)) band.ahead = edge;
      if (const auto edge = edge_of(task, id, holds, Axis::k, Axis::m)) band.behind = edge;
    }
  }
  return band;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
