// Encodings of coordinates, for networks that learn a field. The last axis holds a point's coordinates, and is replaced
// by its features. Both have derivatives of every order.
#pragma once

#include <bit>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/nn/layer.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

struct HashGridOptions {
  /// Level l has floor(resolution * growth^l) cells to a unit of length.
  double resolution = 16;
  double growth = 1.5;
  /// Blends with 3 t^2 - 2 t^3 in place of t, which makes the gradient in the point continuous.
  bool smooth = false;
};

namespace detail {

inline constexpr std::int64_t most_grid_axes = 4;
inline constexpr int most_octaves = 30;

namespace untyped {

FUSEGRAD_FUNC ir::Value frequency_encoding(const ir::Value& x, std::int64_t octaves);
FUSEGRAD_FUNC ir::Value hash_grid(const ir::Value& x, const ir::Value& table, const HashGridOptions& options);

}  // namespace untyped

namespace rule {

struct HashGrid {
  static constexpr Extents of(Extents x, const Extents& table) {
    if (x.rank == 0 || table.rank != 3 || !std::ranges::all_of(table, &Extent::is_number)) return unknown_extents;
    Extent& last = x[x.rank - 1];
    if (!last.is_number() || last.size < 1 || last.size > most_grid_axes) return unknown_extents;
    last.size = table[0].size * table[2].size;
    return std::has_single_bit(static_cast<std::uint64_t>(table[1].size)) ? x : unknown_extents;
  }
};

}  // namespace rule
}  // namespace detail

/// For each coordinate c, and each k below `octaves`: sin(2^k pi c), then cos(2^k pi c).
template <int octaves, Expression X>
auto frequency_encoding(const X& x, FUSEGRAD_CALLER) {
  using Times = detail::At<-1, std::int64_t{2} * octaves, 1>;
  static_assert(octaves >= 1 && octaves <= detail::most_octaves, "frequency_encoding: there are 1 to 30 octaves");
  static_assert(detail::fits<detail::rule::Scale, ShapeOf<X>, Times>,
                "frequency_encoding: the last axis must have a size that is a number");
  detail::require_floating<ElementOf<X>>();
  return detail::express<"frequency_encoding", detail::ShapeBy<detail::rule::Scale, ShapeOf<X>, Times>, ElementOf<X>>(
      detail::untyped::frequency_encoding(x.value(), octaves), x);
}

/// The multi-resolution hash encoding of Müller, Evans, Schied and Keller (2022). `table` is
/// [levels, entries, features]. At each level the corners of a point's cell are hashed to entries, whose features are
/// blended. The levels' results lie side by side.
template <Expression X, Expression Table>
auto hash_grid(const X& x, const Table& table, const HashGridOptions& options = {}, FUSEGRAD_CALLER) {
  using Rule = detail::rule::HashGrid;
  static_assert(detail::fits<Rule, ShapeOf<X>, ShapeOf<Table>>,
                "hash_grid: points have 1 to 4 coordinates, and the table is [levels, a power of two, features]");
  detail::require_reals_alike<X, Table>();
  return detail::express<"hash_grid", detail::ShapeBy<Rule, ShapeOf<X>, ShapeOf<Table>>, ElementOf<X>>(
      detail::untyped::hash_grid(x.value(), table.value(), options), x, table);
}

namespace nn {

template <int octaves>
struct FrequencyEncoding {
  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return frequency_encoding<octaves>(x); }
};

/// Its table starts within 1e-4 of zero.
template <int levels, int entries, int features = 2, Real T = float>
struct HashGrid {
  using Table = Parameter<Shape<levels, entries, features>, T>;

  HashGrid() : HashGrid(HashGridOptions()) {}
  explicit HashGrid(const HashGridOptions& settings) : HashGrid(Table(init::uniform(-1e-4, 1e-4)), settings) {}
  HashGrid(Table first, const HashGridOptions& settings) : table(std::move(first)), options(settings) {}

  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return hash_grid(x, table, options); }

  BOOST_HANA_DEFINE_STRUCT(HashGrid, (Table, table), (HashGridOptions, options));
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/encodings-inl.hpp>
#endif
