// The names that every lowering takes from the tile IR and the kernel IR, and the variables that they all know.
#pragma once

#include <fusegrad/compiler/tile/kernel.hpp>
#include <fusegrad/kernel/builder.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

using compiler::Axis;
using compiler::Block;
using compiler::ceil_div;
using compiler::ceil_pow2;
using compiler::Domain;
using compiler::floor_pow2;
using compiler::Instruction;
using compiler::LocalMemoryPlan;
using compiler::LocalTile;
using compiler::ReductionLoop;
using compiler::round_up;
using compiler::Schedule;
using compiler::Stride;
using compiler::Task;
using compiler::Tiling;
using compiler::ValueId;
using compiler::Vector;
using kir::Builder;
using kir::Expr;
using kir::i32;
using kir::idx;
using kir::Space;
using kir::Type;
using kir::Unroll;
namespace tile = compiler::tile;

/// A variable is its name: whoever places a work-item declares these, and the code inside refers to them.
namespace var {

/// The position along an axis. For a vector it is that of the first lane.
inline Expr at(Axis axis, std::string_view suffix = {}) {
  return kir::variable(idx, std::string(name_of(axis)).append(suffix));
}
inline Expr m() { return at(Axis::m); }
inline Expr n() { return at(Axis::n); }
inline Expr k() { return at(Axis::k); }

/// The corner of the tile.
inline Expr origin(Axis axis) { return at(axis, "0"); }
inline Expr m0() { return origin(Axis::m); }
inline Expr n0() { return origin(Axis::n); }
inline Expr k0() { return origin(Axis::k); }

/// The part of K that this work-group reduces.
inline Expr k_begin() { return at(Axis::k, "_begin"); }
inline Expr k_end() { return at(Axis::k, "_end"); }

/// The last position that exists, which the lanes of a masked vector repeat beyond it, and how many lanes exist.
inline Expr last(Axis axis) { return at(axis, "_last"); }
inline Expr lanes() { return kir::variable(i32, "lanes"); }

/// A run-time size.
inline Expr size(Size name) { return kir::variable(idx, name == Size::batch() ? "batch" : "dim_" + to_string(name)); }
/// The number of the work-item in its work-group, and that of the tile in the launch.
inline Expr item() { return kir::variable(i32, "item"); }
inline Expr group() { return kir::variable(idx, "group"); }
/// A serial target's work-group takes every `groups`-th tile, from `first_group` on.
inline Expr first_group() { return kir::variable(idx, "first_group"); }
inline Expr groups() { return kir::variable(idx, "groups"); }

/// Of a loop's `count` steps, a launch takes those from `begin` up to `end`.
inline Expr count() { return kir::variable(idx, "count"); }
inline Expr begin() { return kir::variable(idx, "begin"); }
inline Expr end() { return kir::variable(idx, "end"); }

/// No earlier step has failed, nor any check of this one; and an update of this work-item was not finite.
inline Expr healthy() { return kir::variable(kir::boolean, "healthy"); }
inline Expr spoiled() { return kir::variable(i32, "spoiled"); }

}  // namespace var

/// An element of a matrix, or its address, by its two coordinates.
using Subscript = std::function<Expr(const Expr&, const Expr&)>;

/// "v12"
inline std::string numbered(std::string_view stem, std::size_t number) {
  return std::string(stem) + std::to_string(number);
}

/// All values that the `roots` need, each after its operands.
inline std::vector<ValueId> dependencies(const Task& task, std::span<const ValueId> roots,
                                         const std::function<bool(ValueId)>& is_known = nullptr) {
  return task.needs(roots, [&](ValueId id) { return is_known && is_known(id); });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
