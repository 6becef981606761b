// Changes of variables in a task's indices.
#pragma once

#include <fusegrad/compiler/tile/task.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// What stands for some of the axes. All are replaced at once.
using Substitution = std::map<Axis, Index>;

/// The index must have no `data` atoms.
inline Index substituted(const Index& index, const Substitution& axes) {
  Index result{.offset = index.offset};
  for (const Term& term : index.terms) {
    const Atom& atom = *term.atom;
    const Index operand = substituted(atom.operand, axes);
    Index value{.terms = {{term.atom, 1}}};
    if (atom.kind == Atom::Kind::axis && axes.contains(atom.axis)) value = axes.at(atom.axis);
    if (atom.kind == Atom::Kind::quotient) value = operand / atom.size;
    if (atom.kind == Atom::Kind::remainder) value = operand % atom.size;
    if (atom.kind == Atom::Kind::mirror) value = mirrored(operand, atom.size);
    if (atom.kind == Atom::Kind::clamp) value = clamped(operand, atom.start, atom.size);
    result = std::move(result) + value * term.scale;
  }
  return result;
}

inline tile::Operation substituted(tile::Operation operation, const Substitution& axes) {
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.index; }) op.index = substituted(op.index, axes);
      },
      operation);
  return operation;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
