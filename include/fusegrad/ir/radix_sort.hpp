// A stable sort of integers, a byte at a time from the least significant on.
#pragma once

#include <algorithm>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

/// Puts each of the integers `x` [rows, n] at its place. Each row of `places` must hold every position once.
inline Value permute(const Value& x, const Value& places) {
  return make(op::Scatter{.kind = Reduction::sum, .axis = 1, .permutes = true}, {places, x}, x->type);
}

namespace radix {

inline constexpr std::int64_t digits = 256;
/// A record is `key * key_unit + position`, so that one scattered store moves both.
inline constexpr std::int64_t key_unit = std::int64_t{1} << 31;

inline Value wide(std::int64_t number) { return constant(number, {{}, ElementType::int64}); }

/// A work-group ranks a block. Long blocks have few counts to add up, and short ones keep a device busy.
inline std::int64_t block_for(Size length) {
  if (!length.is_fixed()) return 4 * digits;
  const std::int64_t usual = std::clamp<std::int64_t>(length.number() / 512 / digits, 4, 16) * digits;
  const std::int64_t blocks = std::max<std::int64_t>((length.number() + usual - 1) / usual, 1);
  return std::max<std::int64_t>((length.number() + (blocks * digits) - 1) / (blocks * digits), 1) * digits;
}

/// Where a stable sort puts `bytes` [rows, blocks, block]: after all smaller ones, and after the equal ones in earlier
/// blocks and in its own.
inline Value places_of(const Value& bytes) {
  const Value ones = constant(1.0, {bytes->shape(), ElementType::int32});
  const Value counts = scatter(Reduction::sum, bytes, ones, 2, digits);
  const Value totals = reduce(Reduction::sum, counts, {1});
  const Value starts = (cumsum(totals, 2) - totals) + (cumsum(counts, 1) - counts);
  return merge_axes(make(op::RadixRank{}, {bytes, gather(starts, bytes, 2)}, ones->type), 1);
}

}  // namespace radix

/// For each row of `keys` [rows, n], its positions in the order of their keys. Those lie below 2^`bits`, which is at
/// most 2^32.
inline Value radix_sort(const Value& keys, std::int64_t bits) {
  using enum ElementType;
  using radix::wide;
  const Size length = keys->shape()[1];
  const std::int64_t block = radix::block_for(length);
  const Size blocks = floor_div(length + (block - 1), block);
  const Value last = pad(cast(keys, int64), 1, 0, (blocks * block) - length, std::numeric_limits<std::uint32_t>::max());
  Value records = (last * wide(radix::key_unit)) + iota(blocks * block, int64);
  for (std::int64_t shift = 0; shift < bits; shift += 8) {
    const Value bytes = cast(records / wide(radix::key_unit << shift), uint8);
    records = permute(records, radix::places_of(reshape(bytes, {keys->shape()[0], blocks, block})));
  }
  records = slice(records, 1, 0, length);
  return cast(records - (records / wide(radix::key_unit) * wide(radix::key_unit)), int32);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
