// The iteration space of a task, and how it is tiled.
#pragma once

#include <bit>
#include <cstdint>
#include <fusegrad/compiler/tile/index.hpp>
#include <fusegrad/ir/node.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }
constexpr std::int64_t floor_pow2(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(n, 1))));
}
constexpr std::int64_t ceil_pow2(std::int64_t n) { return floor_pow2((2 * n) - 1); }

enum class Schedule : std::uint8_t {
  pointwise,     ///< Elementwise work over M x N.
  reduction,     ///< Reductions of [M, K, N] along K, with the work before and after them.
  scan,          ///< Running sums of [M, K, N] along K, with the work before and after them.
  matmul,        ///< [batch, M, K] times [batch, K, N], with the work after it.
  mlp_stage,     ///< In a fused MLP: matmuls, reductions and elementwise work of one width, for a tile of rows.
  mlp_gradient,  ///< In a fused MLP: a weight gradient, [M, K] times [K, N], whose K is the batch of samples.
  attention,     ///< Reductions and one matmul along K of scores [batch, M, K], which the task computes itself.
};

constexpr std::string_view name_of(Schedule schedule) {
  constexpr std::array<std::string_view, 7> names{"pointwise", "reduction",    "scan",     "matmul",
                                                  "mlp_stage", "mlp_gradient", "attention"};
  return names.at(static_cast<std::size_t>(schedule));
}

/// The positions that a task visits.
struct Domain {
  Schedule schedule = Schedule::pointwise;
  std::int64_t splits = 1;
  Size batch = 1;
  Size m = 1;
  Size n = 1;
  Size k = 1;

  [[nodiscard]] Size extent(Axis axis) const {
    return std::array<Size, 5>{splits, batch, m, n, k}.at(static_cast<std::size_t>(axis));
  }
  [[nodiscard]] Index operator[](Axis axis) const { return along(axis, extent(axis)); }
  [[nodiscard]] Size results() const { return batch * m * n * splits; }

  /// How many positions there are at one batch size.
  [[nodiscard]] double positions(const SizeValues& sizes) const {
    return static_cast<double>((batch * m * n).at(sizes)) * static_cast<double>(k.at(sizes));
  }

  /// The row-major position in a tensor that has these axes.
  [[nodiscard]] Index position(std::span<const Axis> axes) const {
    Index flat;
    for (const Axis axis : axes) flat = std::move(flat) * extent(axis) + (*this)[axis];
    return flat;
  }
  [[nodiscard]] Index position(std::initializer_list<Axis> axes) const { return position(std::span(axes)); }

  friend auto operator<=>(const Domain&, const Domain&) = default;
};

inline void add_to(ir::Key& key, const Domain& domain) {
  key.add(domain.schedule, domain.splits, domain.batch, domain.m, domain.n, domain.k);
}

/// A scatter iterates over its terms, and other elementwise work over its results.
inline const Dims& visited_shape(const ir::Node& node) {
  return node.is<ir::op::Scatter>() ? node.operands[0]->shape() : node.shape();
}

/// The domain that a node needs when it is on its own.
inline Domain domain_of(const ir::Node& node) {
  const auto around = [&](Schedule schedule, std::int64_t splits, std::size_t first, std::size_t last) {
    const std::span shape(node.operands[0]->shape());
    return Domain{.schedule = schedule,
                  .splits = splits,
                  .m = element_count(shape.first(first)),
                  .n = element_count(shape.subspan(last)),
                  .k = element_count(shape.subspan(first, last - first))};
  };
  if (const auto* op = node.as<ir::op::Reduce>()) return around(Schedule::reduction, op->splits, op->first, op->last);
  if (const auto* op = node.as<ir::op::Cumsum>()) return around(Schedule::scan, op->splits, op->axis, op->axis + 1);
  if (node.is<ir::op::RadixRank>()) return around(Schedule::scan, 1, node.rank() - 1, node.rank());
  if (const auto* matmul = node.as<ir::op::Matmul>()) {
    const std::span left(node.operands[0]->shape());
    return {.schedule = Schedule::matmul,
            .splits = matmul->splits,
            .batch = element_count(left.first(left.size() - 2)),
            .m = left[left.size() - 2],
            .n = node.shape().back(),
            .k = left.back()};
  }
  return {.n = element_count(visited_shape(node))};
}

/// The domain of a reduction or a matmul over attention scores.
inline Domain attention_domain(const ir::Node& sum) {
  const std::span scores(sum.operands[0]->shape());
  return {.schedule = Schedule::attention,
          .batch = element_count(scores.first(scores.size() - 2)),
          .m = scores[scores.size() - 2],
          .n = sum.shape().back(),
          .k = scores.back()};
}

/// A number for each of the three axes that tiles cut.
struct Block {
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;

  [[nodiscard]] std::int64_t operator[](Axis axis) const { return axis == Axis::m ? m : axis == Axis::n ? n : k; }
};

/// What one pipeline stage of an attention task holds.
enum class Staging : std::uint8_t {
  none,     ///< For other tasks.
  block,    ///< All streamed operands of a block.
  operand,  ///< One of them.
  slice,    ///< A slice of both operands of one matmul. None is stationary.
};

/// How tiles are numbered. Usually N counts fastest, then M, then the batch.
enum class TileOrder : std::uint8_t { usual, m_fastest, m_slowest };

struct Tiling {
  Block tile{};                   ///< A work-group's share of M and N, and how much of K it takes in one step.
  Block workers{};                ///< How many workers, which are work-items or warps, share each axis of the tile.
  std::int64_t vector = 1;        ///< How many consecutive elements a worker handles at once.
  std::int64_t cached_steps = 0;  ///< For how many steps along K registers keep what several loops read.
  std::int64_t local_steps = 0;   ///< For how many more local memory does.
  std::int64_t stages = 2;        ///< The pipeline stages: how many steps along K local memory holds.
  std::int64_t worker_items = 1;  ///< The work-items in a worker.
  Staging staging = Staging::none;
  TileOrder order = TileOrder::usual;

  [[nodiscard]] std::int64_t items() const { return workers.m * workers.n * workers.k * worker_items; }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
