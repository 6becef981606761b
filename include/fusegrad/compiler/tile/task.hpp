// The tile IR: what one work-group does, without loops over work-items, vectors or memory spaces. A value stands for a
// tile over the axes that it depends on. Targets lower these few operations, and nothing else.
#pragma once

#include <fusegrad/compiler/tile/index.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/plan.hpp>
#include <string>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

using ValueId = std::size_t;
using SlotId = std::size_t;

/// A tensor in global memory: a leaf, or a node that one task computes for others.
using Tensor = const ir::Node*;

/// A scatter works in the buffer of its third operand, if it has one.
inline Tensor storage_of(Tensor tensor) {
  return tensor->is<ir::op::Scatter>() && tensor->operands.size() == 3 ? tensor->operands[2].get() : tensor;
}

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
/// A number as an index, clamped to [0, size). An instruction's last operands are the offsets that its index uses.
struct Offset {
  Index index;  ///< The `data` atom that stands for it.
};
struct Load {
  Tensor tensor;
  Index index;
  Size unless_empty = 1;  ///< If this is 0 in a call, nothing uses the value, and there may be no memory to read.
};
/// Reduces its operand along K.
struct Reduce {
  ir::Reduction kind;
  Size k;
};
/// Multiplies an [M, K] tile by a [K, N] tile.
struct Dot {};
/// Computes attention scores: an [M, N] tile times an [N, K] tile, summed along an N axis of this length.
struct Scores {
  std::int64_t length;
};
/// The running sum of its operand along K.
struct Scan {
  bool ranks = false;  ///< Instead, how many earlier positions have the same byte.
};
/// In a pointwise task, sums its first operand along a K axis of its own, from the second operand up to the third.
struct RangeSum {
  std::int64_t width;  ///< So many neighbours have the same range.
};
struct Store {
  Tensor tensor;
  Index index;
  const ir::Node*
      root;  ///< The node whose value is stored. It differs from `tensor` if that is state, or a concatenation.
  bool guarded = false;         ///< It reports a NaN or an infinity instead of storing it.
  Tensor overwrites = nullptr;  ///< An operand whose buffer it takes over.
};
/// Combines its operand into memory, atomically.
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

// The stages of a fused MLP have five more operations, and those of a loop three of them. A reduction along rows may
// have a `BatchSum` too, and so may a matmul, which then sums an operand along K.

/// Reads a column of the current row from a slot.
struct LocalLoad {
  SlotId slot;
  Index index;
};
/// Writes its operand to a slot.
struct LocalStore {
  SlotId slot;
  std::int64_t column = 0;  ///< In the slot, of the task's first.
};
/// The row in a slot times a matrix of weights.
struct LocalMatmul {
  SlotId slot;
  Tensor tensor;
  std::int64_t k;
  bool k_major;  ///< Whether the weights are contiguous along K, rather than along N.
};
/// Sums its operand over all of a work-group's rows, into that group's split of the tensor.
struct BatchSum {
  Tensor tensor;
};
/// Sums the outer products of two slots' rows in the same way. Several may share a tensor.
struct WeightGradient {
  SlotId left;
  SlotId right;
  Tensor tensor;
};

using Operation =
    std::variant<Constant, SizeOf, Position, Offset, Load, Map, Select, Cast, Bitcast, Reduce, Dot, Scores, Scan,
                 RangeSum, Store, Accumulate, Check, LocalLoad, LocalStore, LocalMatmul, BatchSum, WeightGradient>;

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
  /// The tensor whose buffer it uses, or null.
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
  [[nodiscard]] bool is_in_place() const { return is<tile::Store>() && as<tile::Store>()->overwrites != nullptr; }
  [[nodiscard]] bool is_guarded() const { return is<tile::Store>() && as<tile::Store>()->guarded; }
};

inline bool applies(const Instruction& value, ir::Arithmetic function) {
  return value.is<tile::Map>() && value.as<tile::Map>()->function == ir::definition_of(function);
}

/// `a * b + c`, which a device may round once or twice. So only the steps of a sum use it.
inline const std::shared_ptr<const ir::Elementwise>& multiply_add() {
  static const auto function = std::make_shared<const ir::Elementwise>(
      ir::Elementwise{.name = "multiply_add", .opencl_real = "multiply_add_{T}({0}, {1}, {2})", .cheap = true});
  return function;
}

inline bool is_radix_rank(const Instruction& value) { return value.is<tile::Scan>() && value.as<tile::Scan>()->ranks; }

/// About how many of a processor's instructions it takes.
inline std::int64_t instructions_for(const Instruction& value) {
  const auto* map = value.as<tile::Map>();
  if (map != nullptr && (!map->function->cheap || applies(value, ir::Arithmetic::divide))) return 16;
  return value.index() != nullptr ? 3 : 1;
}

/// The reductions and effects of one loop over K. Pure values are computed wherever those need them.
using ReductionLoop = std::vector<ValueId>;

/// For masked attention: how far K can lie ahead of M, and behind it, and still contribute.
struct Band {
  struct Edge {
    std::int64_t distance;
    ValueId condition;
    bool holds_beyond;  ///< The value of the condition beyond the edge.
  };
  std::optional<Edge> ahead{};
  std::optional<Edge> behind{};
};

/// The first two loops of a task can be one, whose sums are scaled by `exp(old maximum - new maximum)` as it goes.
struct OnlineSoftmax {
  ValueId maximum;  ///< All that the first loop computes.
  ValueId shift;    ///< What the second subtracts...
  ValueId power;    ///< ...and the `exp` of the difference.
};

struct Task {
  Domain domain;
  Tiling tiling{};
  std::vector<Instruction> values{};  ///< Each after its operands.
  std::vector<ReductionLoop> loops{};
  std::vector<ValueId> epilogue{};  ///< The effects that happen once for each result, after the loops.
  std::string_view why_unfused{};   ///< Why it is not part of the work just before it, if there is any.
  /// If a reduction along rows also sums the columns, each of so many work-groups takes a share of the rows.
  std::int64_t row_splits = 1;
  std::int64_t jam = 1;         ///< How many positions of the original reduction each of its own stands for.
  bool repeats_stores = false;  ///< Whether two of those blocks can overlap, and then store the same values.
  Band band{};
  std::optional<OnlineSoftmax> online{};
  ir::Origin origin{};
  /// Whether it is a pool that has no tiles of its own, and reduces those of the matmul before it.
  bool is_fused_pool = false;
  /// Within a module, tasks with one number differ only in their tensors. The first stage has that of its fused MLP.
  std::size_t equivalence_class = 0;

  /// The values that `roots` need, in order. The search stops at values for which `known` is true.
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

  /// The loads of a row's own elements that are made before its loops: those that several loops need. A work-group that
  /// takes its rows one after the other makes them all, so that it waits for memory once for each row.
  [[nodiscard]] std::vector<ValueId> cached_loads() const {
    std::vector<int> readers(values.size());
    for (const ReductionLoop& loop : loops) {
      std::vector<ValueId> roots;
      for (const ValueId id : loop) roots.insert(roots.end(), values[id].operands.begin(), values[id].operands.end());
      for (const ValueId id : needs(roots, [&](ValueId known) { return values[known].is<tile::Reduce>(); }))
        ++readers[id];
    }
    std::vector<ValueId> loads;
    for (ValueId id = 0; id < values.size(); ++id) {
      const Instruction& value = values[id];
      const bool own = value.axes.contains(Axis::k) && (domain.m == 1 || value.axes.contains(Axis::m));
      if (readers[id] > (row_splits > 1 ? 0 : 1) && own && value.is<tile::Load>() && value.operands.empty())
        loads.push_back(id);
    }
    return loads;
  }

  [[nodiscard]] AttentionShape attention_shape() const {
    AttentionShape sizes{.n = domain.n.factor(), .outputs = {}};
    std::vector<ValueId> streamed;
    for (const Instruction& value : values) {
      if (!value.is<tile::Scores>()) continue;
      sizes.head_dims.push_back(value.as<tile::Scores>()->length);
      streamed.push_back(value.operands[1]);
    }
    for (const Instruction& value : values) {
      if (!value.is<tile::Dot>()) continue;
      const auto same = std::ranges::find(streamed, value.operands[1]);
      sizes.outputs.push_back(same == streamed.end() ? std::nullopt
                                                     : std::optional<std::size_t>(same - streamed.begin()));
    }
    return sizes;
  }

  /// Outermost first; a work-group's number counts through them.
  [[nodiscard]] plan::Grid grid() const {
    if (row_splits > 1) return {{row_splits, 1}, {1, 1}, {1, 1}, {1, 1}};
    return {{domain.splits, 1}, {domain.batch, 1}, {domain.m, tiling.tile.m}, {domain.n, tiling.tile.n}};
  }
};

/// The loads of a reduction that have an element for each position.
inline auto streamed_loads(const Task& task) {
  return std::views::filter(task.values, [&task](const Instruction& x) {
    return x.is<tile::Load>() && x.axes.contains(Axis::k) && (task.domain.m == 1 || x.axes.contains(Axis::m));
  });
}

/// Whether the index never divides the N axis, and so moves along it in equal steps except where it is clamped.
inline bool is_linear(const Index& index) {
  return std::ranges::all_of(index.terms, [](const Term& term) {
    const Atom& atom = *term.atom;
    return atom.kind == Atom::Kind::clamp ? is_linear(atom.operand) : !axes_of(atom.operand).contains(Axis::n);
  });
}

inline bool is_linear(const Task& task) {
  return std::ranges::all_of(
      task.values, [](const Instruction& value) { return value.index() == nullptr || is_linear(*value.index()); });
}

/// Instructions add equal words if they compute the same value.
inline void add_to(ir::Key& key, const Instruction& value) {
  key.add(value.operation.index(), value.element, value.operands.size());
  for (const ValueId operand : value.operands) key.add(operand);
  if (const Index* index = value.index()) add_to(key, *index);
  std::visit(detail::Overloaded{
                 [&](const tile::Constant& op) { key.add(op); },
                 [&](const tile::SizeOf& op) { key.add(op.size); },
                 [&](const tile::Load& op) { key.add(op.tensor, op.unless_empty); },
                 [&](const tile::Map& op) { key.add(op.function.get()); },
                 [&](const tile::Reduce& op) { key.add(op.kind, op.k); },
                 [&](const tile::Scores& op) { key.add(op.length); },
                 [&](const tile::Scan& op) { key.add(op.ranks); },
                 [&](const tile::RangeSum& op) { key.add(op.width); },
                 [&](const tile::LocalStore& op) { key.add(op.slot, op.column); },
                 [&](const tile::Check& op) { key.add(op.check); },
                 [&](const tile::LocalMatmul& op) { key.add(op.slot, op.tensor, op.k_major); },
                 [&](const tile::WeightGradient& op) { key.add(op.left, op.right, op.tensor); },
                 [&](const auto& op) {
                   if constexpr (requires { op.tensor; }) key.add(op.tensor);
                   if constexpr (requires { op.slot; }) key.add(op.slot);
                 },
             },
             value.operation);
}

/// `name` says what to call a tensor.
template <std::invocable<Tensor> Namer>
std::string to_string(const tile::Operation& operation, const Namer& name) {
  return std::visit(
      detail::Overloaded{
          [](const tile::Position& op) { return fmt::format("position<{}>", to_string(op.index)); },
          [&](const tile::Load& op) { return fmt::format("load<{}[{}]>", name(op.tensor), to_string(op.index)); },
          [](const tile::Reduce& op) { return std::string(ir::name_of(op.kind)); },
          [](const tile::Offset&) { return std::string("offset"); },
          [](const tile::RangeSum&) { return std::string("segment_sum"); },
          [](const tile::Scan& op) { return std::string(op.ranks ? "radix_rank" : "cumsum"); },
          [&](const tile::Accumulate& op) {
            return fmt::format("scatter<{} into {}[{}]>", ir::name_of(op.kind), name(op.tensor), to_string(op.index));
          },
          [](const tile::Dot&) { return std::string("dot"); },
          [](const tile::Scores& op) { return fmt::format("scores<{}>", op.length); },
          [&](const tile::Store& op) { return fmt::format("store<{}[{}]>", name(op.tensor), to_string(op.index)); },
          [](const tile::Check& op) {
            return is_real(op.check->element()) ? "check<finite>" : fmt::format("check<below {}>", to_string(op.limit));
          },
          [](const tile::LocalLoad& op) { return fmt::format("local_load<slot{}[{}]>", op.slot, to_string(op.index)); },
          [](const tile::LocalStore& op) { return fmt::format("local_store<slot{}>", op.slot); },
          [&](const tile::LocalMatmul& op) {
            return fmt::format("matmul<slot{}, {}{}>", op.slot, name(op.tensor), op.k_major ? " transposed" : "");
          },
          [&](const tile::BatchSum& op) { return fmt::format("batch_sum<{}>", name(op.tensor)); },
          [&](const tile::WeightGradient& op) {
            return fmt::format("weight_gradient<slot{}, slot{} into {}>", op.left, op.right, name(op.tensor));
          },
          [](const auto& op) { return ir::to_string(ir::Operation(op)); },
      },
      operation);
}

using fusegrad::to_string;

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
