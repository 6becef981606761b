// Finds out whether a softmax can be taken online: whether the sums that wait for its maximum can run in the same loop,
// under the maximum so far, and be scaled down whenever that grows.
#pragma once

#include <cmath>
#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/tile/task.hpp>
#include <fusegrad/ir/arithmetic.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace online {

inline bool holds(const Instruction& value, double number) {
  return value.is<tile::Constant>() && value.as<tile::Constant>()->value == ir::Scalar(number);
}

/// Whether the value is the maximum, or that with 0 in place of minus infinity.
inline bool is_shift(const Task& task, ValueId id, ValueId maximum) {
  const Instruction& value = task.values[id];
  if (!value.is<tile::Select>()) return id == maximum;
  const Instruction& test = task.values[value.operands[0]];
  return value.operands[2] == maximum && holds(task.values[value.operands[1]], 0) &&
         applies(test, ir::Arithmetic::equal) && test.operands[0] == maximum &&
         holds(task.values[test.operands[1]], -HUGE_VAL);
}

/// How a value depends on the maximum.
enum class Dependence : std::uint8_t { none, proportional, other };

/// `proportional` is to `exp(-maximum)`.
inline Dependence dependence_of(const Task& task, const Instruction& value, std::span<const Dependence> known) {
  using enum Dependence;
  const auto of = [&](std::size_t i) { return known[value.operands[i]]; };
  const auto scales = [&](std::size_t i) { return of(i) == proportional || holds(task.values[value.operands[i]], 0); };
  if (std::ranges::all_of(value.operands, [&](ValueId id) { return known[id] == none; })) return none;
  if (value.is<tile::Select>()) return of(0) == none && scales(1) && scales(2) ? proportional : other;
  const bool multiplies = applies(value, ir::Arithmetic::multiply);
  if (multiplies && of(0) == none) return of(1);
  return (multiplies || applies(value, ir::Arithmetic::divide) || value.is<tile::Dot>()) && of(1) == none ? of(0)
                                                                                                          : other;
}

}  // namespace online

inline std::optional<OnlineSoftmax> online_softmax_of(const Task& task) {
  using online::Dependence;
  if (task.loops.size() < 2 || task.loops[0].size() != 1) return std::nullopt;
  const ValueId maximum = task.loops[0][0];
  const auto* reduce = task.values[maximum].as<tile::Reduce>();
  if (reduce == nullptr || reduce->kind != ir::Reduction::max) return std::nullopt;
  std::optional<OnlineSoftmax> found;
  std::vector<Dependence> known;
  for (const Instruction& value : task.values) {
    known.push_back(known.size() == maximum ? Dependence::other : online::dependence_of(task, value, known));
    if (!value.is<tile::Map>() || !is_exponential(*value.as<tile::Map>()->function)) continue;
    const Instruction& power = task.values[value.operands[0]];
    if (found || !applies(power, ir::Arithmetic::subtract) || power.operands[0] != task.values[maximum].operands[0] ||
        !online::is_shift(task, power.operands[1], maximum))
      continue;
    found = {maximum, power.operands[1], known.size() - 1};
    known.back() = Dependence::proportional;
  }
  const auto can_be_scaled = [&](ValueId id) {
    const auto* sum = task.values[id].as<tile::Reduce>();
    if (sum == nullptr) return task.values[id].is<tile::Dot>() && known[id] == Dependence::proportional;
    return sum->kind == ir::Reduction::sum && known[task.values[id].operands[0]] == Dependence::proportional;
  };
  return std::ranges::all_of(task.loops[1], can_be_scaled) ? found : std::nullopt;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
