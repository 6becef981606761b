// Finds the mixed-radix number that a task's indices make of an axis, which shows the shapes that reshapes have merged.
#pragma once

#include <fusegrad/compiler/tile/task.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline void add_radices(const Index& index, Axis axis, std::set<std::int64_t>& radices) {
  for (const Term& term : index.terms) {
    const Atom& atom = *term.atom;
    const Atom* const inner = digits::sole(atom.operand, Atom::Kind::axis);
    const bool divides = atom.kind == Atom::Kind::quotient || atom.kind == Atom::Kind::remainder;
    if (divides && inner != nullptr && inner->axis == axis && atom.size.is_fixed()) radices.insert(atom.size.factor());
    add_radices(atom.operand, axis, radices);
  }
}

/// The weights of the digits into which the task's indices cut an axis, and its extent if that is fixed.
inline std::set<std::int64_t> radices_of(const Task& task, Axis axis) {
  const Size extent = task.domain.extent(axis);
  std::set<std::int64_t> radices{1};
  if (extent.is_fixed()) radices.insert(extent.factor());
  for (const Instruction& value : task.values) {
    if (const Index* index = value.index()) add_radices(*index, axis, radices);
  }
  std::erase_if(radices, [&](std::int64_t radix) { return !extent.divisible_by(radix); });
  return radices;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
