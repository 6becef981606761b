// What every target needs to know about a matmul and its operands.
#pragma once

#include <fusegrad/targets/common/emitter.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// Any value of the task can be an operand: a load, or elementwise work on several.
struct Operand {
  std::string name{};
  ValueId value = 0;
  Axis outer = Axis::m;  ///< The axis that it shares with the result.
  Axis fast = Axis::k;   ///< `outer` or `inner`: the one along which it is cheaper to read.
  Axis inner = Axis::k;  ///< The axis that the matmul reduces.
  Size outer_extent = 1;
  Size inner_extent = 1;

  static Operand of(const Task& task, std::string name, ValueId value, Axis outer, Axis inner, Size inner_extent) {
    int votes_for_inner = 0;
    for (const ValueId id : dependencies(task, std::array{value})) {
      if (const auto* load = task.values[id].as<tile::Load>()) {
        votes_for_inner += stride_of(load->index, {inner, 1}) == Stride::contiguous ? 1 : 0;
        votes_for_inner -= stride_of(load->index, {outer, 1}) == Stride::contiguous ? 1 : 0;
      }
    }
    return {std::move(name),           value,       outer, votes_for_inner > 0 ? inner : outer, inner,
            task.domain.extent(outer), inner_extent};
  }

  [[nodiscard]] bool is_lhs() const { return outer == Axis::m; }
  [[nodiscard]] bool is_k_major() const { return fast == inner; }
  [[nodiscard]] Size fast_extent() const { return is_k_major() ? inner_extent : outer_extent; }
};

struct Matmul {
  explicit Matmul(const Task& task) : Matmul(task, task.loops.at(0).at(0)) {}
  Matmul(const Task& task, ValueId dot)
      : id(dot),
        element(task.values[id].element),
        lhs(Operand::of(task, "lhs", task.values[id].operands[0], Axis::m, Axis::k, task.domain.k)),
        rhs(Operand::of(task, "rhs", task.values[id].operands[1], Axis::n, Axis::k, task.domain.k)) {
    for (const Instruction& value : task.values) {
      for (Operand* operand : {&lhs, &rhs}) {
        if (value.is<tile::BatchSum>() && value.operands[0] == operand->value) operand->fast = operand->outer;
      }
    }
  }

  ValueId id;
  ElementType element;
  Operand lhs;
  Operand rhs;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
