// Chooses a product's tile on a CPU: the one that keeps every core equally busy with the least packing, in the cache.
#pragma once

#include <fusegrad/opencl/cpu_registers.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// The rows that are packed together: whole blocks, and whole vectors too if those run along the rows.
inline std::int64_t band_of(const Product& product, std::int64_t tall, std::int64_t vector) {
  return product.left.along_sum() ? tall : std::lcm(tall, vector);
}

class CpuTiler {
 public:
  CpuTiler(const Target& target, const Task& task, const Extents& size)
      : target_(target),
        size_(size),
        depth_(task.domain.k),
        bytes_(register_bytes(Product(task).element)),
        vector_(target.vector_width * 4 / bytes_),
        block_(register_block(target, size.rows, size.columns, vector_)),
        band_(band_of(Product(task), block_.m, vector_)),
        unit_(std::lcm(band_, 4)) {}

  [[nodiscard]] Tiling tiling() const {
    std::vector<Block> tiles;
    for (std::int64_t deepest = 512; deepest >= (tiles.empty() ? 16 : 128); deepest /= 2) list_tiles(deepest, tiles);
    const Block best = tiles.empty() ? Block{unit_, block_.n, 16}
                                     : std::ranges::min(tiles, {}, [&](const Block& tile) { return cycles_of(tile); });
    return {.tile = best, .workers = {best.m / block_.m, best.n / block_.n}, .vector = vector_};
  }

 private:
  /// With equal steps along the depth, which are not too short for a larger batch.
  void list_tiles(std::int64_t deepest, std::vector<Block>& tiles) const {
    constexpr std::int64_t most_rows = 1024;  // a pool that follows finds them in the cache
    const std::int64_t even = round_up(ceil_div(size_.depth, ceil_div(size_.depth, deepest)), 16);
    const std::int64_t depth = depth_.is_fixed() ? even : std::max(even, std::min<std::int64_t>(deepest, 64));
    for (Block tile{unit_, block_.n, depth}; tile.n < size_.columns + block_.n && fits(tile);
         tile = {unit_, tile.n + block_.n, depth}) {
      for (; tile.m < std::min(size_.rows, most_rows) + unit_ && fits(tile); tile.m += unit_) tiles.push_back(tile);
    }
  }

  /// With a single step, only one band has sums at a time. The local memory must do for any batch.
  [[nodiscard]] bool fits(const Block& tile) const {
    constexpr std::int64_t cache_bytes = 640 << 10;
    const auto bytes = [&](bool is_deep) {
      return (((tile.n + band_) * (tile.k + 1)) + ((is_deep ? tile.m : band_) * tile.n) + vector_) * bytes_;
    };
    return bytes(!depth_.at_most(tile.k)) <= std::min(target_.local_bytes, 2 * cache_bytes) &&
           bytes(size_.depth > tile.k) <= cache_bytes;
  }

  /// Of the core that has the most to do, in multiply-adds.
  [[nodiscard]] double cycles_of(const Block& tile) const {
    constexpr std::int64_t packing = 12;  // the multiply-adds that an element costs to pack
    constexpr std::int64_t starting = 8;  // and a sum to start and put away
    const std::int64_t area = tile.m * tile.n;
    return static_cast<double>(ceil_div(size_.tiles(tile), target_.compute_units)) *
           ((static_cast<double>(area + (packing * (tile.m + tile.n))) * static_cast<double>(size_.depth)) +
            static_cast<double>(starting * area * ceil_div(size_.depth, tile.k)));
  }

  Target target_;
  Extents size_;
  Size depth_;
  std::int64_t bytes_;
  std::int64_t vector_;
  Block block_;
  std::int64_t band_;
  std::int64_t unit_;  ///< Of a tile's rows: whole bands, and whole windows of the usual pool.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
