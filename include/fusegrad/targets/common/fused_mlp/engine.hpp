// What a target supplies for the fused MLP: a plan of local memory, and the loops of matmuls. M counts the rows of the
// batch, and N a stage's columns. Every worker holds a block of a stage's results, whose vectors run along M.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/slots.hpp>
#include <fusegrad/targets/common/emitter.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// Matmuls with more weights than this keep a device busy even if their rows come from memory.
inline constexpr std::int64_t largest_streamed_weights = std::int64_t{160} * 160;

inline std::int64_t width_of(const Task& stage) { return stage.domain.n.factor(); }

/// The results of one worker: for each of its `columns`, so many `vectors` of so many `lanes`.
struct WorkerBlock {
  explicit WorkerBlock(const Tiling& tiling)
      : columns(tiling.tile.n / tiling.workers.n),
        vectors(tiling.tile.m / tiling.workers.m / tiling.vector),
        lanes(tiling.vector) {}

  std::int64_t columns;
  std::int64_t vectors;
  std::int64_t lanes;
};

/// Where a worker's block lies in a tile: its column i is `column + i * column_step`, and its vector j starts at
/// `row + j * row_step`.
struct BlockLayout {
  Expr column = 0;
  std::int64_t column_step = 1;
  Expr row = 0;
  std::int64_t row_step = 1;
  Expr peer = 0;              ///< Its number among the workers that have the same columns.
  Expr k_worker = 0;          ///< Its number among those that share K...
  std::int64_t k_stride = 1;  ///< ...who stand this far apart.
};

namespace var {
/// The rows of the tile that exist.
inline Expr rows() { return kir::variable(i32, "rows"); }
/// The number of the block among those that a worker takes in turn along N, and its corner.
inline Expr turn() { return kir::variable(i32, "turn"); }
inline Expr row0() { return kir::variable(i32, "row0"); }
inline Expr column0() { return kir::variable(i32, "column0"); }
}  // namespace var

/// A worker's sums over the batch, as `count` scalars. `peers` workers have a part of each result.
struct BatchSums {
  std::int64_t count = 0;
  std::int64_t peers = 1;
  Expr peer = 0;
  std::function<std::pair<Expr, Expr>(const Expr& s)> position;  ///< The line and the column of number `s`.
};

/// The length of the lines of a matmul's weights.
inline std::int64_t line_length(const Task& stage, const tile::LocalMatmul& matmul) {
  return matmul.k_major ? matmul.k : width_of(stage);
}

/// The number of the copy in local memory that a matmul reads, if there is one.
inline std::optional<std::size_t> find_copy(const LocalMemoryPlan& plan, const Task& stage,
                                            const tile::LocalMatmul& matmul) {
  for (std::size_t i = 0; i < plan.copies.size(); ++i) {
    const compiler::LocalCopy& copy = plan.copies[i];
    if (copy.weights && copy.tensor == matmul.tensor && copy.length == line_length(stage, matmul)) return i;
  }
  return std::nullopt;
}

/// A matrix of weights as a matmul reads it, from local or global memory.
struct Weights {
  Weights(const Context& context, const Task& stage, const tile::LocalMatmul& matmul) : is_k_major(matmul.k_major) {
    const std::optional<std::size_t> copy = find_copy(*context.mlp, stage, matmul);
    const std::int64_t length = line_length(stage, matmul);
    array = copy ? context.copy(*copy) : context.buffer(matmul.tensor);
    tile = copy ? context.mlp->copies[*copy].tile
                : LocalTile{matmul.tensor->element(), matmul.tensor->count().factor() / length, length};
  }

  [[nodiscard]] Expr offset(const Expr& column, const Expr& k) const {
    return is_k_major ? offset_in(tile, column, k) : offset_in(tile, k, column);
  }

  Expr array;
  LocalTile tile;
  bool is_k_major;
};

/// The address of a row of the tile, in one line of a slot.
inline Expr in_slot(const Context& context, compiler::SlotId slot, const Expr& line, const Expr& row) {
  return context.slot(slot) + offset_in(context.mlp->slots[slot].tile, line, row);
}

/// `position`, which stays below `extent`, held below `limit`.
inline Expr held_below(const Expr& position, std::int64_t extent, std::int64_t limit) {
  return extent <= limit ? position : min(position, limit - 1);
}

/// The columns that a stage's workers visit: its own, those that pad its slots, and the rest of the last tile.
inline std::int64_t columns_visited(const LocalMemoryPlan& plan, const Task& stage) {
  std::int64_t columns = width_of(stage);
  for (const Instruction& value : stage.values) {
    if (const auto* store = value.as<tile::LocalStore>())
      columns = std::max(columns, plan.slots[store->slot].tile.lines);
  }
  return round_up(columns, stage.tiling.tile.n);
}

/// An array with a vector for each place in a worker's block. Where columns beyond the stage leave it unset, a driver
/// would carry its values from each tile of rows to the next, and keep their registers through all other stages.
inline Expr declare_block(Builder& out, Type vector, std::string_view name, const LocalMemoryPlan& plan,
                          const Task& stage) {
  const WorkerBlock block(stage.tiling);
  Expr array = out.array(vector, name, {block.columns, block.vectors});
  if (columns_visited(plan, stage) == width_of(stage)) return array;
  const auto i = out.unrolled("i", block.columns);
  const auto j = out.unrolled("j", block.vectors);
  out.assign(array[i][j], 0);
  return array;
}

/// Whether a load or store moves plain words at the stage's own row and column.
inline bool is_whole_row(const Task& stage, const Instruction& access) {
  return bytes_of(access.element) >= 4 && !access.updates_state() &&
         *access.index() == stage.domain.position({Axis::m, Axis::n});
}

/// `stores` is sorted, like the stage's epilogue.
inline std::vector<ValueId> effects_other_than(const Task& stage, std::span<const ValueId> stores) {
  std::vector<ValueId> others;
  std::ranges::set_difference(stage.epilogue, stores, std::back_inserter(others));
  return others;
}

/// Rows lie one after another in memory, and a stage's vectors run across them. A target may move them in better
/// ways than element by element.
class RowTransfer : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  virtual ~RowTransfer() = default;

  /// These two surround all columns of the block of rows from `top` on.
  virtual void before_columns(const Expr& /*top*/) {}
  virtual void after_columns(const Expr& /*top*/) {}
  /// These two surround the epilogue of a worker's block.
  virtual void before_block() {}
  virtual void after_block() {}
  /// Does the writes and checks of the epilogue, for vector `j` of column `i`.
  virtual void perform(Emitter& emitter, const Expr& i, const Expr& j) = 0;
};

/// The matmuls of a stage that share their weights, and an array [column][vector] of sums for each.
struct MatmulGroup {
  const Task& stage;
  std::vector<std::pair<compiler::SlotId, Expr>> sums;
  const tile::LocalMatmul& first;
  const BlockLayout& layout;
};

class MlpEngine : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  virtual ~MlpEngine() = default;

  /// It declares the variables that the result refers to, as does `gradient_sums`.
  [[nodiscard]] virtual BlockLayout layout(Context& context, Builder& out, const Task& stage) const = 0;
  [[nodiscard]] virtual std::unique_ptr<RowTransfer> row_transfer(Context& context, const Task& stage,
                                                                  const BlockLayout& layout) const = 0;
  virtual void multiply(Context& context, const MatmulGroup& group) const = 0;

  /// Adds the outer products of the tile's rows to the array `sums`.
  virtual void accumulate_gradient(Context& context, const Task& stage, const Expr& sums) const = 0;
  /// What that leaves where.
  [[nodiscard]] virtual BatchSums gradient_sums(Context& context, Builder& out, const Task& stage) const = 0;

  /// A vector as a rounded slot holds it.
  [[nodiscard]] virtual Expr round(const Expr& value) const { return value; }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
