// The shape of a piece of work, and the questions about it that only a target can answer.
#pragma once

#include <bit>
#include <cstdint>
#include <fusegrad/compiler/index.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/ir/node.hpp>
#include <fusegrad/plan/target.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }
constexpr std::int64_t floor_pow2(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(n, 1))));
}
constexpr std::int64_t ceil_pow2(std::int64_t n) { return floor_pow2((2 * n) - 1); }

enum class Schedule : std::uint8_t {
  map,          ///< Elementwise work over rows x columns.
  row,          ///< Reductions of [rows, depth, columns] along the depth, with the work before and after them.
  scan,         ///< Running sums of [rows, depth, columns] along the depth, likewise.
  contraction,  ///< Products of [slices, rows, depth] and [slices, depth, columns], with the work after them.
  stage,        ///< In a resident kernel: products, reductions and elementwise work of one width, for a tile of rows.
  outer,        ///< In a resident kernel: a product of [rows, depth] and [depth, columns] whose depth is the batch.
  attention,    ///< Reductions and a product along the depth of [slices, rows, depth], which inner products make.
};

constexpr std::string_view name_of(Schedule schedule) {
  constexpr std::array<std::string_view, 7> names{"map", "row", "scan", "contraction", "stage", "outer", "attention"};
  return names.at(static_cast<std::size_t>(schedule));
}

/// The positions that a task visits.
struct Domain {
  Schedule schedule = Schedule::map;
  std::int64_t parts = 1;
  Size slices = 1;
  Size rows = 1;
  Size columns = 1;
  Size depth = 1;

  [[nodiscard]] Size extent(Axis axis) const {
    return std::array<Size, 5>{parts, slices, rows, columns, depth}.at(static_cast<std::size_t>(axis));
  }
  [[nodiscard]] Index operator[](Axis axis) const { return along(axis, extent(axis)); }
  [[nodiscard]] Size results() const { return slices * rows * columns * parts; }

  /// The row-major position in a tensor that has these axes.
  [[nodiscard]] Index position(std::initializer_list<Axis> axes) const {
    Index flat;
    for (const Axis axis : axes) flat = flat * extent(axis) + (*this)[axis];
    return flat;
  }

  friend bool operator==(const Domain&, const Domain&) = default;
};

/// A scatter goes through its terms, and other elementwise work through its results.
inline const Dims& visited_shape(const ir::Node& node) {
  return node.is<ir::op::Scatter>() ? node.operands[0]->shape() : node.shape();
}

/// The domain that a node needs when it is on its own.
inline Domain domain_of(const ir::Node& node) {
  const auto around = [&](Schedule schedule, std::int64_t parts, std::size_t first, std::size_t last) {
    const std::span shape(node.operands[0]->shape());
    return Domain{.schedule = schedule,
                  .parts = parts,
                  .rows = element_count(shape.first(first)),
                  .columns = element_count(shape.subspan(last)),
                  .depth = element_count(shape.subspan(first, last - first))};
  };
  if (const auto* op = node.as<ir::op::Reduce>()) return around(Schedule::row, op->parts, op->first, op->last);
  if (const auto* op = node.as<ir::op::Cumsum>()) return around(Schedule::scan, op->parts, op->axis, op->axis + 1);
  if (const auto* matmul = node.as<ir::op::Matmul>()) {
    const std::span left(node.operands[0]->shape());
    return {.schedule = Schedule::contraction,
            .parts = matmul->parts,
            .slices = element_count(left.first(left.size() - 2)),
            .rows = left[left.size() - 2],
            .columns = node.shape().back(),
            .depth = left.back()};
  }
  return {.columns = element_count(visited_shape(node))};
}

/// The domain of a sum over the scores of attention.
inline Domain attention_domain(const ir::Node& sum) {
  const std::span scores(sum.operands[0]->shape());
  return {.schedule = Schedule::attention,
          .slices = element_count(scores.first(scores.size() - 2)),
          .rows = scores[scores.size() - 2],
          .columns = sum.shape().back(),
          .depth = scores.back()};
}

/// A number for each of the three axes that tiles cut.
struct Block {
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 1;

  [[nodiscard]] std::int64_t operator[](Axis axis) const {
    return axis == Axis::row ? rows : axis == Axis::column ? columns : depth;
  }
};

struct Tiling {
  Block tile{};             ///< A work-group's rows and columns, and the depth that it takes in one step.
  Block workers{};          ///< How its work-items, or teams of them, share that out.
  std::int64_t vector = 1;  ///< The neighbouring elements that one of them handles at once.
  std::int64_t held = 0;    ///< The steps along the depth for which it keeps in registers what several passes read.
  std::int64_t slabs = 2;   ///< The steps along the depth for which a product has room in local memory.
  std::int64_t team = 1;    ///< The work-items in a worker.

  [[nodiscard]] std::int64_t items() const { return workers.rows * workers.columns * workers.depth * team; }
};

/// The sizes of attention's products that no tile cuts.
struct Heads {
  std::vector<std::int64_t> depths{};  ///< Of each inner product.
  std::int64_t columns = 1;            ///< Of the outer one.
};

struct Task;

/// What matters about a task, beside its domain, for tiling it.
struct Habits {
  ElementType element = ElementType::float32;  ///< Of its sums.
  std::int64_t reread = 0;                     ///< The bytes at each position that more than one pass loads.
  bool scatters = false;
  const Task* task = nullptr;
};

/// On what terms a target keeps the rows of a batch on chip.
struct Residency {
  std::int64_t largest_weights = 0;  ///< Elements in one matrix. Larger ones are better off in a contraction.
  /// The work-groups that share out the rows. With 1, each tile has its own instead, and sums along the rows stay out.
  std::int64_t parts = 1;
  std::int64_t most_sums = 0;  ///< Elements of gradients that a work-group can hold.
  bool rounds = false;         ///< Whether products take their operands at a lower precision.

  [[nodiscard]] bool keeps_sums() const { return parts > 1; }
};

struct Floor;
struct Kernel;

class Machine : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  virtual ~Machine() = default;

  /// Into how many parts to cut a sum whose results alone would not keep the device busy.
  [[nodiscard]] virtual std::int64_t parts(const Domain& domain, ElementType element) const = 0;
  [[nodiscard]] virtual Tiling tiling(const Domain& domain, const Habits& habits) const = 0;
  /// To which a product or an attention task rounds its factors.
  [[nodiscard]] virtual Precision precision(const Domain& /*domain*/, ElementType /*element*/) const {
    return Precision::fp32;
  }
  [[nodiscard]] virtual bool can_attend(const Heads& heads, ElementType element) const = 0;
  /// Whether one worker should take all the terms that a scatter can add to the same place, and so need no atomics.
  [[nodiscard]] virtual bool scatters_in_order() const = 0;
  /// Whether such a task can be one branch of a kernel.
  [[nodiscard]] virtual bool can_share(const Domain& domain, const Tiling& tiling) const = 0;
  /// Whether a resident kernel can have such tasks as further branches.
  [[nodiscard]] virtual bool can_host(const Floor& floor) const = 0;
  /// The shortest run of columns for which a map is worth a loop of its own; none if maps should stay flat.
  [[nodiscard]] virtual std::optional<std::int64_t> shortest_row() const = 0;
  /// `element` is that of the products.
  [[nodiscard]] virtual Residency residency(Size rows, ElementType element) const = 0;
  /// Completes a resident kernel's floor and tiles its stages, or declines.
  [[nodiscard]] virtual bool arrange(Kernel& kernel, Floor& floor) const = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
