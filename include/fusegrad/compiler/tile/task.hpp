// Tile programs: what one work-group does, said without loops over work-items, vectors or memory spaces. A value
// stands for a tile over the axes that it depends on. Targets lower these few operations, and nothing else.
#pragma once

#include <fusegrad/compiler/tile/index.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/plan.hpp>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

using ValueId = std::size_t;
using SlotId = std::size_t;

/// A tensor in global memory: a leaf, or a node that one task computes for others.
using Tensor = const ir::Node*;

/// A scatter works in the buffer of its third operand.
inline Tensor storage_of(Tensor tensor) { return tensor->is<ir::op::Scatter>() ? tensor->operands[2].get() : tensor; }

namespace tile {

using ir::op::Bitcast;
using ir::op::Cast;
using ir::op::Constant;
using ir::op::Map;
using ir::op::Select;
using ir::op::SizeOf;

/// An index as a number.
struct Position {
  Index index;
};
/// A number as an index, held within [0, size). An instruction's operands end with those that its index uses.
struct Offset {
  Index index;  ///< The `data` atom that stands for it.
};
struct Load {
  Tensor tensor;
  Index index;
};
/// Folds its operand along the depth.
struct Reduce {
  ir::Reduction kind;
  Size k;
};
/// Sums along the depth the products of a tile of rows and a tile of columns.
struct Dot {};
/// Makes the scores of attention: sums along the column the products of a tile of rows and a tile of the depth.
struct Scores {
  std::int64_t length;
};
/// The running sum of its operand along the depth.
struct Scan {};
struct Store {
  Tensor tensor;
  Index index;
  const ir::Node* root;  ///< Not the tensor, if that is state.
  bool guarded = false;  ///< It reports a NaN or an infinity instead of storing it.
};
/// Folds its operand into memory, atomically.
struct Accumulate {
  Tensor tensor;
  Index index;
  ir::Reduction kind;
};
/// Reports an integer outside [0, limit), or a real that is not finite.
struct Check {
  Tensor check;
  Size limit;
};

// The stages of a resident kernel have five more.

/// A column of the row at hand, from a slot.
struct LocalLoad {
  SlotId slot;
  Index index;
};
/// Leaves its operand in a slot.
struct LocalStore {
  SlotId slot;
};
/// The row in a slot times a matrix of weights.
struct LocalMatmul {
  SlotId slot;
  Tensor tensor;
  std::int64_t k;
  bool k_major;  ///< Whether the weights' lines run along the depth, rather than along the columns.
};
/// Sums its operand along all of a work-group's rows, into that group's part of the tensor.
struct BatchSum {
  Tensor tensor;
};
/// Likewise for the outer products of two slots' rows. Several may share a tensor.
struct WeightGradient {
  SlotId left;
  SlotId right;
  Tensor tensor;
};

using Operation =
    std::variant<Constant, SizeOf, Position, Offset, Load, Map, Select, Cast, Bitcast, Reduce, Dot, Scores, Scan, Store,
                 Accumulate, Check, LocalLoad, LocalStore, LocalMatmul, BatchSum, WeightGradient>;

}  // namespace tile

struct Instruction {
  tile::Operation operation;
  std::vector<ValueId> operands{};
  ElementType element = ElementType::float32;
  AxisSet axes{};

  template <std::convertible_to<tile::Operation> Op>
  [[nodiscard]] const Op* as() const {
    return std::get_if<Op>(&operation);
  }
  template <std::convertible_to<tile::Operation>... Ops>
  [[nodiscard]] bool is() const {
    return (std::holds_alternative<Ops>(operation) || ...);
  }

  /// Null for the operations that have none.
  [[nodiscard]] const Index* index() const {
    return std::visit(
        [](const auto& op) -> const Index* {
          if constexpr (requires { op.index; }) return &op.index;
          return nullptr;
        },
        operation);
  }
  /// The one whose buffer is used, if any.
  [[nodiscard]] Tensor tensor() const {
    return std::visit(
        [](const auto& op) -> Tensor {
          if constexpr (requires { op.tensor; }) return storage_of(op.tensor);
          return nullptr;
        },
        operation);
  }
  [[nodiscard]] bool writes() const {
    return is<tile::Store, tile::Accumulate, tile::BatchSum, tile::WeightGradient>();
  }
  [[nodiscard]] bool updates_state() const { return is<tile::Store>() && tensor()->is<ir::op::State>(); }
  [[nodiscard]] bool is_guarded() const { return is<tile::Store>() && as<tile::Store>()->guarded; }
};

/// One loop over the depth. Pure values are computed wherever an effect needs them.
using ReductionLoop = std::vector<ValueId>;

/// How far the depth can lie ahead of a row, and behind it, and still count.
struct Band {
  std::optional<std::int64_t> ahead{};
  std::optional<std::int64_t> behind{};
};

struct Task {
  Domain domain;
  Tiling tiling{};
  std::vector<Instruction> values{};  ///< Each after its operands.
  std::vector<ReductionLoop> loops{};
  std::vector<ValueId> epilogue{};  ///< The effects that happen once for each result, after the passes.
  std::string_view why_unfused{};   ///< Why it is not part of the work just before it, if there is any.
  Band band{};
  bool is_fused_pool =
      false;  ///< It is a pool that has no tiles of its own, and reduces those of the product before it.

  /// Which values `roots` need, not looking behind those that `known` holds for.
  template <std::predicate<ValueId> Known>
  [[nodiscard]] std::vector<ValueId> needs(std::span<const ValueId> roots, Known known) const {
    std::vector<bool> needed(values.size());
    for (const ValueId root : roots) needed[root] = true;
    std::vector<ValueId> found;
    for (ValueId id = values.size(); id-- > 0;) {
      if (!needed[id] || known(id)) continue;
      found.push_back(id);
      for (const ValueId operand : values[id].operands) needed[operand] = true;
    }
    std::ranges::reverse(found);
    return found;
  }

  /// The loads of a row's own elements that more than one pass needs.
  [[nodiscard]] std::vector<ValueId> reread() const {
    std::vector<int> readers(values.size());
    for (const ReductionLoop& pass : loops) {
      std::vector<ValueId> roots;
      for (const ValueId id : pass) roots.insert(roots.end(), values[id].operands.begin(), values[id].operands.end());
      for (const ValueId id : needs(roots, [&](ValueId known) { return values[known].is<tile::Reduce>(); }))
        ++readers[id];
    }
    std::vector<ValueId> loads;
    for (ValueId id = 0; id < values.size(); ++id) {
      const Instruction& value = values[id];
      const bool own = value.axes.contains(Axis::k) && (domain.m == 1 || value.axes.contains(Axis::m));
      if (readers[id] > 1 && own && value.is<tile::Load>() && value.operands.empty()) loads.push_back(id);
    }
    return loads;
  }

  [[nodiscard]] AttentionShape attention_shape() const {
    AttentionShape sizes{.n = domain.n.factor()};
    for (const Instruction& value : values) {
      if (const auto* inner = value.as<tile::Scores>()) sizes.head_dims.push_back(inner->length);
    }
    return sizes;
  }

  /// Outermost first; a work-group's number counts through them.
  [[nodiscard]] plan::Grid grid() const {
    return {{domain.splits, 1}, {domain.batch, 1}, {domain.m, tiling.tile.m}, {domain.n, tiling.tile.n}};
  }
};

/// `name` says what to call a tensor.
template <std::invocable<Tensor> Namer>
std::string to_string(const tile::Operation& operation, const Namer& name) {
  return std::visit(
      detail::Overloaded{
          [](const tile::Position& op) { return fmt::format("position<{}>", to_code(op.index)); },
          [&](const tile::Load& op) { return fmt::format("load<{}[{}]>", name(op.tensor), to_code(op.index)); },
          [](const tile::Reduce& op) { return std::string(ir::name_of(op.kind)); },
          [](const tile::Offset&) { return std::string("offset"); },
          [](const tile::Scan&) { return std::string("cumsum"); },
          [&](const tile::Accumulate& op) {
            return fmt::format("scatter<{} into {}[{}]>", ir::name_of(op.kind), name(op.tensor), to_code(op.index));
          },
          [](const tile::Dot&) { return std::string("dot"); },
          [](const tile::Scores& op) { return fmt::format("inner<{}>", op.length); },
          [&](const tile::Store& op) { return fmt::format("store<{}[{}]>", name(op.tensor), to_code(op.index)); },
          [](const tile::Check& op) {
            return is_real(op.check->element()) ? "check<finite>" : fmt::format("check<below {}>", to_code(op.limit));
          },
          [](const tile::LocalLoad& op) { return fmt::format("recall<slot{}[{}]>", op.slot, to_code(op.index)); },
          [](const tile::LocalStore& op) { return fmt::format("keep<slot{}>", op.slot); },
          [&](const tile::LocalMatmul& op) {
            return fmt::format("matmul<slot{}, {}{}>", op.slot, name(op.tensor), op.k_major ? " transposed" : "");
          },
          [&](const tile::BatchSum& op) { return fmt::format("total<{}>", name(op.tensor)); },
          [&](const tile::WeightGradient& op) {
            return fmt::format("outer<slot{}, slot{} into {}>", op.left, op.right, name(op.tensor));
          },
          [](const auto& op) { return ir::to_string(ir::Operation(op)); },
      },
      operation);
}

using fusegrad::to_string;

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
