// What a target supplies for resident kernels: a floor plan, and the loops of products. Everywhere a worker holds a
// block of a stage's results, `tall` columns by `wide` vectors, and the vectors run along the rows.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/rows.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/slots.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/opencl/passes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

using compiler::LocalCopy;
using compiler::LocalMemoryPlan;
using compiler::LocalTile;
using compiler::ReductionLoop;
using compiler::Slot;

/// Products with more weights than this keep a device busy even if their rows come from memory.
inline constexpr std::int64_t largest_streamed = std::int64_t{160} * 160;

/// A stage's tiling as one worker sees it.
struct Share {
  explicit Share(const Tiling& tiling)
      : tall(tiling.tile.n / tiling.workers.n),
        wide(tiling.tile.m / tiling.workers.m / tiling.vector),
        vector(tiling.vector) {}

  std::int64_t tall;
  std::int64_t wide;
  std::int64_t vector;
};

/// Where a worker's block lies: its column i is `column + i * column_step`, and its vector j starts at
/// `place + j * place_step`.
struct Stand {
  std::string column = "0";
  std::int64_t column_step = 1;
  std::string place = "0";
  std::int64_t place_step = 1;
  std::string team = "0";          ///< Its number among the workers that have the same columns.
  std::string worker = "0";        ///< Its number among those that share the depth...
  std::int64_t worker_stride = 1;  ///< ...who stand this far apart.
};

/// A worker's sums along the rows, as `count` scalars. Number `s` is its team's share of the result at (line, column).
struct Sums {
  std::int64_t count = 0;
  std::int64_t teams = 1;
  std::string team = "0";
  std::string line = "0";
  std::string column;
};

/// A matrix of weights as a product reads it.
struct Weights {
  std::string name;
  std::string space;  ///< "__local" or "__global"
  LocalTile sheet;
};

inline std::int64_t stage_width(const Task& stage) { return stage.domain.n.factor(); }

/// Whether a load or store moves plain words at the stage's own row and column.
inline bool is_whole_row(const Task& stage, const Instruction& access) {
  return bytes_of(access.element) >= 4 && !access.updates_state() &&
         *access.index() == stage.domain.position({Axis::m, Axis::n});
}

/// The length of the lines of a product's weights.
inline std::int64_t line_length(const Task& stage, const tile::LocalMatmul& apply) {
  return apply.k_major ? apply.k : stage_width(stage);
}

/// The position of the copy that a product reads, or else the number of copies.
inline std::size_t find_copy(const LocalMemoryPlan& floor, const Task& stage, const tile::LocalMatmul& apply) {
  const auto copy = std::ranges::find_if(floor.copies, [&](const LocalCopy& known) {
    return known.weights && known.tensor == apply.tensor && known.length == line_length(stage, apply);
  });
  return static_cast<std::size_t>(copy - floor.copies.begin());
}

inline Weights weights_of(const KernelText& kernel, const Task& stage, const tile::LocalMatmul& apply) {
  const std::size_t copy = find_copy(*kernel.floor, stage, apply);
  if (copy < kernel.floor->copies.size()) {
    return {fmt::format("weights{}", copy), "__local", kernel.floor->copies[copy].tile};
  }
  const std::int64_t length = line_length(stage, apply);
  return {(*kernel.names)(apply.tensor),
          "__global",
          {apply.tensor->element(), apply.tensor->count().factor() / length, length}};
}

/// `position`, held below `limit` if it could reach `extent`.
inline std::string held_below(const std::string& position, std::int64_t extent, std::int64_t limit) {
  return extent <= limit ? "(" + position + ")" : fmt::format("min({}, {})", position, limit - 1);
}

/// The columns that a stage's workers visit: its own, those that pad its slots, and the rest of the last tile.
inline std::int64_t columns_visited(const LocalMemoryPlan& floor, const Task& stage) {
  std::int64_t columns = stage_width(stage);
  for (const Instruction& value : stage.values) {
    if (const auto* keep = value.as<tile::LocalStore>())
      columns = std::max(columns, floor.slots[keep->slot].tile.lines);
  }
  return round_up(columns, stage.tiling.tile.n);
}

class Engine : detail::Pinned {
 public:
  Engine() = default;
  virtual ~Engine() = default;

  /// Whether a work-group is a single worker, who needs no barriers and likes loops better than long code.
  [[nodiscard]] virtual bool is_alone() const = 0;
  /// Declares what the result refers to.
  [[nodiscard]] virtual Stand stand(Writer& out, const Task& stage) const = 0;
  /// Adds to the vectors `sum<id>[tall][wide]` of a pass's products. `column0` and `place0` are the block's corner.
  virtual void apply(KernelText& kernel, const Task& stage, const ReductionLoop& pass, const Stand& stand) const = 0;
  /// Adds the outer products of the tile's rows to the array `sums`.
  virtual void outer(KernelText& kernel, const Task& stage, std::string_view sums) const = 0;
  /// What `outer` leaves where. Declares what the result refers to.
  [[nodiscard]] virtual Sums sums_of_outer(Writer& out, const Task& stage) const = 0;

  /// Reduces a variable over `count` workers that stand `stride` apart, through the start of local memory.
  virtual void combine(KernelText& /*kernel*/, ir::Reduction /*kind*/, const Operand& /*variable*/,
                       std::int64_t /*stride*/, std::int64_t /*count*/) const {}
  /// A value as a rounded sheet holds it.
  [[nodiscard]] virtual Operand narrowed(const Operand& value) const { return value; }
  /// Whether products are so quick that whole tiles should not pay for the masks of the last one.
  [[nodiscard]] virtual bool shuns_masks() const { return false; }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
