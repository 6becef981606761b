// Chooses a matmul's tile: the one that fits the cache and keeps all cores equally busy, with the least packing.
#pragma once

#include <fusegrad/targets/common/matmul.hpp>
#include <fusegrad/targets/cpu/registers.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

/// The rows of the left operand that are packed together: whole register blocks, and whole vectors if those run along
/// M.
inline std::int64_t band_rows(const Matmul& matmul, std::int64_t block_rows, std::int64_t lanes) {
  return matmul.lhs.is_k_major() ? block_rows : std::lcm(block_rows, lanes);
}

class MatmulTiler {
 public:
  MatmulTiler(const Target& target, const Task& task, const Extents& size)
      : target_(target),
        size_(size),
        k_(task.domain.k),
        bytes_(register_bytes(Matmul(task).element)),
        lanes_(target.vector_width * 4 / bytes_),
        block_(choose_register_block(target, size.m, size.n, lanes_)),
        band_(band_rows(Matmul(task), block_.m, lanes_)),
        row_unit_(std::lcm(band_, 4)) {}

  /// The workers are the register blocks, which take turns.
  [[nodiscard]] Tiling tiling() const {
    Cheapest<Block, double> best;
    for (std::int64_t most_k = 512; most_k >= (best.choice ? 128 : 16); most_k /= 2) offer_tiles(most_k, best);
    const Block tile = best.choice.value_or(Block{row_unit_, block_.n, 16});
    return {.tile = tile, .workers = {tile.m / block_.m, tile.n / block_.n}, .vector = lanes_};
  }

 private:
  /// K is cut into equal blocks, which are not too short for a larger batch.
  void offer_tiles(std::int64_t most_k, Cheapest<Block, double>& best) const {
    constexpr std::int64_t most_rows = 1024;  // a pool that follows finds them in the cache
    const std::int64_t even = round_up(ceil_div(size_.k, ceil_div(size_.k, most_k)), 16);
    const std::int64_t k = k_.is_fixed() ? even : std::max(even, std::min<std::int64_t>(most_k, 64));
    for (Block tile{row_unit_, block_.n, k}; tile.n < size_.n + block_.n && fits(tile);
         tile = {row_unit_, tile.n + block_.n, k}) {
      for (; tile.m < std::min(size_.m, most_rows) + row_unit_ && fits(tile); tile.m += row_unit_)
        best.offer(tile, cost_of(tile));
    }
  }

  /// If K is a single block, only one band has sums at a time. The local memory must do for any batch.
  [[nodiscard]] bool fits(const Block& tile) const {
    constexpr std::int64_t cache_bytes = 640 << 10;
    const auto bytes = [&](bool has_several_blocks) {
      return (((tile.n + band_) * (tile.k + 1)) + ((has_several_blocks ? tile.m : band_) * tile.n) + lanes_) * bytes_;
    };
    return bytes(!k_.at_most(tile.k)) <= std::min(target_.local_bytes, 2 * cache_bytes) &&
           bytes(size_.k > tile.k) <= cache_bytes;
  }

  /// For the core that has the most to do, in multiply-adds.
  [[nodiscard]] double cost_of(const Block& tile) const {
    constexpr std::int64_t packing = 12;  // for an element of an operand
    constexpr std::int64_t starting = 8;  // to start a sum and put it away
    const std::int64_t area = tile.m * tile.n;
    return static_cast<double>(ceil_div(size_.tiles(tile), target_.compute_units)) *
           ((static_cast<double>(area + (packing * (tile.m + tile.n))) * static_cast<double>(size_.k)) +
            static_cast<double>(starting * area * ceil_div(size_.k, tile.k)));
  }

  Target target_;
  Extents size_;
  Size k_;
  std::int64_t bytes_;
  std::int64_t lanes_;
  Block block_;
  std::int64_t band_;
  std::int64_t row_unit_;  ///< A tile has whole bands, and whole windows of a pool of four.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
