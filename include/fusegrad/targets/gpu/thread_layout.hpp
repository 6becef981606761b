// Maps the bits of a work-item's number to its coordinates among the workers of a tile.
#pragma once

#include <bit>
#include <fusegrad/targets/common/sub_groups.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// A work-item's coordinate among the workers.
inline Expr worker(Axis axis) { return variable(i32, "worker_" + var::at(axis)->text); }

class ThreadLayout {
 public:
  /// The numbers of workers are powers of two.
  explicit ThreadLayout(const Block& workers) : workers_(workers) {}

  /// Gives up to `count` of the next bits to `axis`.
  ThreadLayout& assign(Axis axis, std::int64_t count = 32) {
    auto& [value, held] = coordinates_.at(static_cast<std::size_t>(axis));
    const std::int64_t taken = std::ssize(held);
    const std::int64_t bits =
        std::min<std::int64_t>(count, std::countr_zero(static_cast<std::uint64_t>(workers_[axis])) - taken);
    value = value | ((var::item() >> (next_ - taken)) & (((std::int64_t{1} << bits) - 1) << taken));
    for (const std::int64_t end = next_ + bits; next_ < end; ++next_) held.push_back(std::int64_t{1} << next_);
    return *this;
  }

  /// Neighbours then form small squares, and share their reads of both operands of a matmul.
  ThreadLayout& interleave(Axis first, Axis second) {
    return assign(first, 1).assign(second, 1).assign(first, 2).assign(second).assign(first);
  }

  const Expr& operator[](Axis axis) const { return coordinates_.at(static_cast<std::size_t>(axis)).value; }
  [[nodiscard]] const PeerBits& bits(Axis axis) const { return coordinates_.at(static_cast<std::size_t>(axis)).bits; }

 private:
  struct Coordinate {
    Expr value = 0;
    PeerBits bits{};
  };

  Block workers_;
  std::array<Coordinate, 5> coordinates_;
  std::int64_t next_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
