#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/encodings.hpp>
#include <numbers>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// `features` has those of all the points in `x`, and is given their axes.
inline Value for_points(const Value& x, const Value& features, Size count) {
  Dims shape = x->shape();
  shape.back() = count;
  return converted(ir::reshape(features, std::move(shape)), x->element());
}

FUSEGRAD_FUNC Value frequency_encoding(const Value& x, std::int64_t octaves) {
  require_layout(x->rank() > 0, "frequency_encoding", x, "[..., coordinates]");
  const Value coordinates = ir::reshape(widened(x), {x->count(), 1, 1});
  const ElementType real = coordinates->element();
  const Value powers =
      shift_left(scalar(1.0, ElementType::int32), laid_along(ir::iota(octaves, ElementType::int32), 1, 3));
  // Up to here all is exact, so the highest octave is as accurate as the lowest.
  const Value halves = coordinates * ir::cast(powers, real);
  const Value reduced = halves - (2 * untyped::apply<Round>(halves * 0.5));
  const Value waves = untyped::apply<Sin>((reduced + (ir::iota(2, real) * 0.5)) * std::numbers::pi);
  return for_points(x, waves, x->shape().back() * (2 * octaves));
}

/// [levels, 1, 1, 1]
inline Value grid_resolutions(std::int64_t levels, ElementType real, const HashGridOptions& options) {
  const auto at = [&](std::int64_t level) { return std::floor(options.resolution * std::pow(options.growth, level)); };
  require_option(options.resolution >= 1, "hash_grid: resolution", options.resolution, "at least 1");
  require_option(options.growth >= 1, "hash_grid: growth", options.growth, "at least 1");
  require_option(at(levels - 1) <= 0x1p24, "hash_grid: the finest resolution", at(levels - 1), "at most 2^24");
  std::vector<Value> each(static_cast<std::size_t>(levels));
  for (std::int64_t level = 0; Value & resolution : each) resolution = ir::constant(at(level++), {{1, 1, 1, 1}, real});
  return ir::concat(std::move(each), 0);
}

/// All that follows has the axes [level, point, corner, feature], or some of them. With the levels outermost, a device
/// works on one level's table at a time, which fits its cache.
FUSEGRAD_FUNC Value hash_grid(const Value& x, const Value& table, const HashGridOptions& options) {
  constexpr std::array<double, most_grid_axes> primes{1, 2654435761, 805459861, 3674653429};
  constexpr ElementType word = ElementType::uint32;
  const Size axes = x->rank() == 0 ? 0 : x->shape().back();
  require_layout(axes != 0 && axes.at_most(most_grid_axes), "hash_grid", x, "[..., 1 to 4 coordinates]");
  if (table->rank() != 3 || !std::has_single_bit(static_cast<std::uint64_t>(length_of(table, 1))) ||
      table->count() == 0 || !table->count().at_most(std::numeric_limits<std::int32_t>::max())) {
    throw Error(ErrorCode::shape_mismatch,
                "hash_grid: the table must be [levels, a power of two, features] with fewer "
                "than 2^31 elements, not " +
                    to_string(table->shape()));
  }
  const Size levels = table->shape()[0];
  const Size features = table->shape()[2];
  const auto entries = static_cast<double>(length_of(table, 1));
  const Value points = ir::reshape(widened(x), {1, x->count() / axes, 1, axes});
  const Value resolutions = grid_resolutions(levels.number(), points->element(), options);
  const Value corners = laid_along(ir::iota(std::int64_t{1} << axes.number(), word), 0, 2);

  Value hash;
  Value share;
  for (std::int64_t axis = 0; axis < axes.number(); ++axis) {
    const Value position = ir::slice(points, 3, axis, 1) * resolutions;
    const Value cell = untyped::apply<Floor>(position);
    const Value within = position - cell;
    const Value towards = options.smooth ? within * within * (3 - (2 * within)) : within;
    const Value side = bit_and(shift_right(corners, scalar(axis, word)), scalar(1.0, word));
    const Value term =
        (ir::cast(ir::cast(cell, ElementType::int32), word) + side) * primes.at(static_cast<std::size_t>(axis));
    const Value factor = where(equal(side, 1), towards, 1 - towards);
    hash = hash ? bit_xor(hash, term) : term;
    share = share ? share * factor : factor;
  }
  const Value rows = bit_and(hash, scalar(entries - 1, word));

  Dims shape = rows->shape();
  shape.back() = features;
  const Value indices = ir::reshape(ir::broadcast(rows, shape), {levels, rows->count() / levels, features});
  const Value found = ir::reshape(ir::gather(table, indices, 1, ir::Grain::coarse), std::move(shape));
  const Value blended = ir::reduce(ir::Reduction::sum, widened(found) * share, {2});
  return for_points(x, ir::transpose(blended, {1, 0, 2, 3}), levels * features);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
