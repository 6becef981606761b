#pragma once

#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/replay_buffer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

inline Dims with_rows(Dims shape, Size rows) {
  shape.front() = rows;
  return shape;
}

/// `numbers` lie in range by their making, so no check is spent on them.
inline Value rows_at(const Value& x, const Value& numbers) {
  const Value positions = laid_along(ir::cast(numbers, ElementType::int32), 0, x->rank());
  return ir::gather(x, ir::broadcast(positions, with_rows(x->shape(), numbers->count())), 0);
}

FUSEGRAD_FUNC std::vector<ir::Update> add_rows(const Ring& ring, std::span<const Value> rows) {
  const Size count = rows.front()->rank() == 0 ? 1 : rows.front()->shape().front();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    require_shape(fmt::format("replay buffer: the rows of field {}", i), rows[i],
                  with_rows(ring.columns[i]->shape(), count));
  }
  if (count == 0) return {};
  const std::int64_t capacity = length_of(ring.columns.front(), 0);
  const Value total = ring.added + ir::size_of(count, ElementType::int64);
  // Each place counts back from that of the newest row, so of two new rows for one place the later stays.
  const Value newest = ir::cast(remainder(total - 1, scalar(capacity, ElementType::int64)), ElementType::int32);
  const Value ahead = newest - ir::iota(capacity, ElementType::int32);
  const Value age = where(ahead < 0, ahead + static_cast<double>(capacity), ahead);
  const Value source = ir::size_of(count, ElementType::int32) - 1 - age;

  std::vector<ir::Update> updates{{ring.added, total}};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Value& column = ring.columns[i];
    const Value stays = laid_along(source < 0, 0, column->rank());
    updates.push_back({column, where(stays, column, rows_at(rows[i], maximum(source, 0)))});
  }
  return updates;
}

FUSEGRAD_FUNC std::vector<Value> sample_rows(const Ring& ring, const Value& key, Size count) {
  const std::int64_t capacity = length_of(ring.columns.front(), 0);
  const Value last = ir::check(minimum(ring.added, static_cast<double>(capacity)) - 1, capacity,
                               "sample: the replay buffer is empty, so its last row");
  // With 48 bits, what the remainder leaves over favours no row by more than 2^-17 of its chance.
  const auto bits = [&] {
    return ir::cast(random_uniform(key, {{count}, ElementType::float32}, {.high = 0x1p24}), ElementType::int64);
  };
  const Value high = bits();
  const Value chosen = remainder((high * 0x1p24) + bits(), maximum(last + 1, 1));
  std::vector<Value> rows;
  rows.reserve(ring.columns.size());
  for (const Value& column : ring.columns) rows.push_back(rows_at(column, chosen));
  return rows;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
