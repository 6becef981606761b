// Tiles pointwise, reduction and scan tasks for a GPU.
#pragma once

#include <fusegrad/compiler/tile/translate.hpp>
#include <fusegrad/targets/common/row_cache.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

using plan::ComputeUnit;

/// Whether a task in rows has a large load whose neighbours in memory lie along M, and not along N.
inline bool transposes(const Task& task) {
  const auto runs_along_m = [](const compiler::Term& term) {
    const compiler::AxisSet axes = axes_of(compiler::Index{.terms = {term}});
    return term.scale == 1 && axes.contains(Axis::m) && !axes.contains(Axis::n);
  };
  return task.domain.schedule == Schedule::pointwise && std::ranges::any_of(task.values, [&](const Instruction& x) {
           return x.is<tile::Load>() && x.operands.empty() && x.axes.contains(Axis::n) &&
                  task.domain.results().at_most(x.tensor()->count() * 2) &&
                  std::ranges::any_of(x.index()->terms, runs_along_m);
         });
}

/// Whether a scatter in rows does much of its arithmetic once for each row, as one does that interpolates in a grid.
inline bool scatters_from_rows(const Task& task) {
  const auto belongs_to_row = [](const Instruction& x) {
    return x.axes.contains(Axis::m) && !x.axes.contains(Axis::n);
  };
  const auto is_other_effect = [&](ValueId id) { return !task.values[id].is<tile::Accumulate>(); };
  return task.domain.schedule == Schedule::pointwise && task.domain.n.is_fixed() && task.domain.n.divisible_by(16) &&
         std::ranges::none_of(task.epilogue, is_other_effect) &&
         std::ranges::none_of(task.values, &Instruction::is<tile::RangeSum>) &&
         std::ranges::any_of(task.values, &Instruction::is<tile::Accumulate>) &&
         4 * std::ranges::count_if(task.values, belongs_to_row) >= std::max<std::int64_t>(std::ssize(task.values), 32);
}

/// What a reduction loads at each position.
inline std::int64_t bytes_loaded(const Task& task) {
  std::int64_t bytes = 0;
  for (const Instruction& load : streamed_loads(task)) bytes += bytes_of(load.element);
  return bytes;
}

/// What the task's cached loads take at each position.
inline std::int64_t cached_bytes(const Task& task, std::invocable<ElementType> auto bytes_for) {
  std::int64_t bytes = 0;
  for (const ValueId id : task.cached_loads()) bytes += bytes_for(task.values[id].element);
  return bytes;
}

struct ElementwiseTiler {
  const Target& target;  // NOLINT(*-ref-data-members)
  ComputeUnit unit;
  std::int64_t group_size;

  static constexpr std::int64_t small_window = 16;  ///< One work-item takes all its taps.
  /// Most of a longer row would be read again in any case.
  static constexpr std::int64_t longest_cached = 1 << 17;

  [[nodiscard]] Tiling tile(const Domain& domain, const Extents& size, const Task& task) const {
    if (std::ranges::any_of(task.values, compiler::is_radix_rank)) {
      const Block workers = group_size >= 32 ? Block{.k = group_size} : Block{.m = group_size};
      return {workers, workers};
    }
    if (scatters_from_rows(task) && group_size >= 32) {
      const Block workers{group_size / 8, 8};  // the atomics of neighbours on one line of the cache are served together
      return {{workers.m, std::gcd<std::int64_t>(size.n, 32)}, workers};
    }
    Tiling tiling = share_out(domain, size, widest_vector(task, size));
    const std::int64_t cached = cached_bytes(task, register_bytes);
    if (cached > 0 && task.row_splits == 1 && fast_axis(domain) == Axis::k)
      narrow_rows(tiling, size, bytes_loaded(task));
    if (cached == 0 && fast_axis(domain) == Axis::n && domain.schedule == Schedule::reduction)
      widen_columns(tiling, size);
    if (transposes(task)) {  // the first-level cache holds a square of both tensors
      tiling.workers.n = std::min(tiling.workers.n, 32 / std::max<std::int64_t>(tiling.vector, 2));
      tiling.workers.m = group_size / tiling.workers.n;
      tiling.tile = {tiling.workers.m, tiling.workers.n * tiling.vector};
    }
    tiling.tile.m *= turns_for(task, size);
    if (task.row_splits > 1) {
      // Rows of halves are bound by their arithmetic, for which more workers leave more registers.
      if (bytes_loaded(task) <= 2 && tiling.workers.k < std::min<std::int64_t>(group_size, 32))
        tiling.tile.k = (tiling.workers.k *= 2) * tiling.vector;
      tiling.tile.m = tiling.workers.m = std::max<std::int64_t>(group_size / tiling.workers.k, 1);
      tiling.cached_steps = ceil_div(size.k, tiling.tile.k);
      return tiling;
    }
    if (cached == 0 || !domain.k.at_most(longest_cached) || domain.splits > 1) return tiling;
    if (fast_axis(domain) != Axis::k) return cache_columns(tiling, size.k, cached);
    return cache_rest(cache_rows(tiling, size.k, cached), size.k, cached_bytes(task, local_cache_bytes));
  }

  /// A longer one is quicker to read twice, in chunks. With few rows, chunks keep more of the device busy.
  [[nodiscard]] std::int64_t longest_row(std::int64_t rows, ElementType storage) const {
    const std::int64_t floats = unit.register_bytes / 4;
    const std::int64_t local = 2 * rows < target.compute_units ? 0 : target.local_bytes / local_cache_bytes(storage);
    return std::clamp((3 * floats / 4) + local, floats, longest_cached);
  }

  /// Each loop over a row ends in an exchange among its workers. So where rows abound, fewer workers each keep more of
  /// one in flight, down to a sub-group. They load `bytes` at each position.
  void narrow_rows(Tiling& tiling, const Extents& size, std::int64_t bytes) const {
    Block& workers = tiling.workers;
    const std::int64_t vectors = ceil_div(size.k, tiling.vector);
    const std::int64_t each = unit.item_registers / 8 / std::max<std::int64_t>(bytes, 2);
    while (workers.k > 32 && vectors <= each * workers.k / 2 &&
           size.results() * vectors > 4 * target.compute_units * unit.resident_items) {
      workers = {2 * workers.m, 1, workers.k / 2};
      tiling.tile = {workers.m, 1, workers.k * tiling.vector};
    }
  }

  /// Where there are tiles to spare, wider ones read longer runs of memory, and have fewer partial sums to combine.
  void widen_columns(Tiling& tiling, const Extents& size) const {
    constexpr std::int64_t widest = 128;
    Block& workers = tiling.workers;
    while (workers.k > 2 && tiling.tile.n < widest && size.n % (2 * tiling.tile.n) == 0 &&
           size.tiles(tiling.tile) >= 4 * target.compute_units) {
      workers = {workers.m, 2 * workers.n, workers.k / 2};
      tiling.tile = {workers.m, workers.n * tiling.vector, workers.k};
    }
  }

  /// A load or a store moves at most 16 bytes at once.
  [[nodiscard]] std::int64_t widest_vector(const Task& task, const Extents& size) const {
    // Only neighbouring work-items can have their atomics served together. And a stack has a whole row in registers.
    const auto is_scalar = [&](const Instruction& x) {
      return x.is<tile::Accumulate>() || (x.is<tile::Store>() && is_stack(*x.as<tile::Store>()->root, task.domain));
    };
    const auto is_wide = [](const Instruction& x) { return x.is<tile::Store>() && bytes_of(x.element) == 8; };
    if (std::ranges::any_of(task.values, is_scalar)) return 1;
    if (task.jam > 1) return std::min<std::int64_t>(unit.item_registers / 64, 4);
    std::int64_t lanes = moves_halves(task, size) ? 8 : 4;
    if (task.domain.schedule == Schedule::pointwise && std::ranges::any_of(task.values, is_wide)) lanes = 2;
    if (task.domain.schedule == Schedule::reduction && std::ssize(task.values) > unit.item_registers / 2) lanes /= 2;
    for (const Instruction& value : task.values) {
      if (const auto* sum = value.as<tile::RangeSum>()) lanes = std::gcd(lanes, sum->width);
    }
    return lanes;
  }

  /// How many rows a work-item of a pointwise task takes. With several, it loads once what they share, such as a norm's
  /// scale and shift.
  [[nodiscard]] std::int64_t turns_for(const Task& task, const Extents& size) const {
    const auto is_shared = [](const Instruction& x) {
      return x.is<tile::Load>() && x.axes.contains(Axis::n) && !x.axes.contains(Axis::m);
    };
    const auto cannot_repeat = [&](const Instruction& x) {
      return x.updates_state() || (x.is_in_place() && !task.domain.m.divisible_by(4 * group_size)) ||
             x.is<tile::Accumulate, tile::Check, tile::RangeSum>();
    };
    if (task.domain.schedule != Schedule::pointwise || task.domain.m == 1 || !task.domain.n.divisible_by(4) ||
        std::ssize(task.values) > 128 || std::ranges::count_if(task.values, is_shared) < 2 ||
        std::ranges::any_of(task.values, cannot_repeat))
      return 1;
    return std::min<std::int64_t>(floor_pow2(size.results() / 8 / (target.compute_units * unit.resident_items)), 4);
  }

  /// Whether a large task without loops across work-items reads only 16-bit tensors of its own size. It then needs
  /// wider vectors to keep as many bytes in flight.
  [[nodiscard]] bool moves_halves(const Task& task, const Extents& size) const {
    constexpr std::int64_t lanes = 8;
    const auto is_large = [&](const Instruction& x) {
      return x.is<tile::Load>() && task.domain.results().at_most(x.tensor()->count() * 4);
    };
    const auto is_wide = [&](const Instruction& x) {
      return is_large(x) &&
             (bytes_of(x.element) > 2 || !compiler::is_vectorizable(*x.index(), {Axis::n, lanes}, task.domain.n));
    };
    return task.domain.k.at_most(small_window) &&
           size.results() >= lanes * target.compute_units * unit.resident_items &&
           std::ranges::any_of(task.values, is_large) && std::ranges::none_of(task.values, is_wide);
  }

  /// `lanes` is the widest vector to consider.
  [[nodiscard]] Tiling share_out(const Domain& domain, const Extents& size, std::int64_t lanes) const {
    const std::int64_t device_items = target.compute_units * unit.resident_items;
    const std::int64_t results = size.results();
    // Vectors pay once there is enough work to go round.
    const bool is_plenty = results * size.k >= device_items || size.k >= 4 * group_size;
    if (!is_plenty || !domain.extent(fast_axis(domain)).divisible_by(lanes)) lanes = 1;

    Block workers;
    if (fast_axis(domain) == Axis::k) {
      const std::int64_t vectors = ceil_div(size.k, lanes);
      const std::int64_t items =
          results == 1 && vectors >= 8 * group_size ? most_items() : group_size;  // nothing else would hide its waits
      workers.k = std::min(
          items, ceil_pow2(ceil_div(vectors, results * vectors > 4 * device_items ? unit.item_registers / 64 : 1)));
      // Neighbours that load vectors should take a whole line of the cache together.
      if (lanes >= 4 && vectors >= 4)
        workers.k = std::max(workers.k, std::min({items, floor_pow2(vectors), 32 / lanes}));
      workers.m = items / workers.k;
      return {{workers.m, 1, workers.k * lanes}, workers, lanes};
    }
    const std::int64_t vectors = ceil_pow2(ceil_div(size.n, lanes));
    if (domain.k != 1 && results < device_items * lanes / (size.k <= small_window ? 8 : 1)) {
      // With few results, narrow tiles spread a long sum over more work-items. 32 bytes still fill a sector of memory.
      const bool is_scarce = size.k > small_window * 8 * lanes && domain.splits == 1 &&
                             results * size.k <= 4 * device_items && results < 32 * target.compute_units;
      const std::int64_t side_by_side = std::min({group_size, (is_scarce ? 8 : 32) / lanes, vectors});
      workers.k = std::min(group_size / side_by_side, ceil_pow2(ceil_div(size.k, 4)));
    }
    const std::int64_t others = group_size / workers.k;
    workers.n = domain.m == 1 ? others : std::min(others, vectors);
    // Narrower tiles waste fewer work-items at the end of a row.
    while (domain.m != 1 && workers.n * lanes > 32 && 8 * size.n < 7 * round_up(size.n, workers.n * lanes))
      workers.n /= 2;
    workers.m = others / workers.n;
    return {{workers.m, workers.n * lanes, workers.k}, workers, lanes};
  }

  /// Keeps `bytes` for each position of a row in registers from loop to loop, with a larger work-group if the row is
  /// long. Of a row that is longer than a compute unit's registers, the end is read again.
  [[nodiscard]] Tiling cache_rows(Tiling tiling, std::int64_t length, std::int64_t bytes) const {
    constexpr std::int64_t spare_bytes = 112;  // that a work-item needs for all else
    constexpr std::int64_t usual_bytes = 128;
    std::int64_t& workers = tiling.workers.k;
    if (workers == group_size) {
      // For the longest rows, fewer work-items leave more of the registers to the row.
      const std::int64_t wanted = ceil_pow2(ceil_div(length * bytes, usual_bytes));
      workers = std::clamp(wanted > 1024 ? 512 : wanted, workers, most_items());
    }
    tiling.tile.k = workers * tiling.vector;
    const std::int64_t room = std::min((unit.register_bytes / std::max<std::int64_t>(workers, 512)) - spare_bytes,
                                       (workers < 512 ? 3 : 4) * unit.item_registers / 2);
    if (length > 256 * tiling.tile.k) return tiling;  // such sums are taken in blocks
    const std::int64_t steps = ceil_div(length, tiling.tile.k);
    // Each single load has an address of its own.
    const std::int64_t most_steps = std::min(room / (bytes * tiling.vector), (unit.item_registers - 48) / 2);
    // A small work-group has little else in flight, so its loop over the rest of the row needs registers too.
    tiling.cached_steps = steps <= most_steps ? steps : workers < 512 ? most_steps / 2 : most_steps;
    return tiling;
  }

  /// A work-group that has its compute unit to itself keeps more of its row in local memory, `bytes` at each position.
  /// Only there does bf16 stay narrow, and if all of such a row leaves room for a second work-group, that is quicker.
  [[nodiscard]] Tiling cache_rest(Tiling tiling, std::int64_t length, std::int64_t bytes) const {
    if (tiling.workers.k < 512 || tiling.cached_steps == 0) return tiling;
    const auto steps_within = [&](std::int64_t room) {
      return (room - exchange_bytes(tiling)) / (bytes * tiling.tile.k);
    };
    const std::int64_t steps = ceil_div(length, tiling.tile.k);
    if (bytes == 2 && steps <= steps_within(std::min(target.local_bytes, (unit.local_bytes / 2) - 1024)))
      tiling.cached_steps = 0;
    tiling.local_steps = std::min(steps - tiling.cached_steps, steps_within(target.local_bytes));
    return tiling;
  }

  /// Likewise for a chunk of columns or a window, if all of it fits.
  [[nodiscard]] Tiling cache_columns(Tiling tiling, std::int64_t length, std::int64_t bytes) const {
    const std::int64_t room = std::min<std::int64_t>(320, 5 * unit.item_registers / 2);
    const std::int64_t steps = ceil_div(length, tiling.tile.k);
    if (steps * bytes * tiling.vector <= room) tiling.cached_steps = steps;
    return tiling;
  }

  [[nodiscard]] std::int64_t most_items() const {
    return floor_pow2(std::min({std::int64_t{1024}, target.max_group_size, target.local_bytes / 32}));
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
