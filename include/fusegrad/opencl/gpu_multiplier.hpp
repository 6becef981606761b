// Multiplies slabs with ordinary multiply-adds. A work-item owns squares of 4 x 4 sums, spread over the tile so that
// neighbours read neighbouring vectors of local memory.
#pragma once

#include <fusegrad/opencl/staged_contraction.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class FmaMultiplier final : public Multiplier {
 public:
  FmaMultiplier(const Tiling& tiling, ElementType element)
      : tile_(tiling.tile),
        workers_(tiling.workers),
        element_(element),
        tall_(tile_.rows / workers_.rows),
        wide_(tile_.columns / workers_.columns) {}

  /// One spare vector a line puts the lines on different banks.
  [[nodiscard]] Slab slab(const Factor& factor) const override {
    return {type_of(element_), register_bytes(element_), factor.own, tile_[factor.own] + 4, tile_.depth};
  }

  [[nodiscard]] std::string narrowed(const Operand& value) const override { return value.code; }

  /// The bits of a work-item's number go to the two axes in turn, so that any few neighbours form a square and share
  /// their loads of both factors.
  void take_position(Writer& out) const override {
    std::array<std::vector<std::string>, 2> bits;
    const std::array counts{workers_.columns, workers_.rows};
    for (std::int64_t value = 1, from = 0, to = 0; value < std::max(counts[0], counts[1]); value *= 2, ++to) {
      for (std::size_t axis = 0; axis < 2; ++axis) {
        if (value < counts.at(axis))
          bits.at(axis).push_back(fmt::format("({} & {})", over("item", std::int64_t{1} << (from++ - to)), value));
      }
    }
    const auto joined = [](const auto& terms) {
      return terms.empty() ? "0" : fmt::format("{}", fmt::join(terms, " | "));
    };
    out.line("const int across = {};", joined(bits[0]));
    out.line("const int down = {};", joined(bits[1]));
    if (workers_.depth > 1) out.line("const int team = {};", over("item", workers_.rows * workers_.columns));
  }

  void multiply(Writer& out, const Product& product) const override {
    const auto steps = out.unrolled("step", tile_.depth, workers_.depth);
    const auto read = [&](const Factor& factor, std::string_view name, std::int64_t count, std::string_view position) {
      out.line("{} {}[{}];", type_of(element_), name, count);
      const auto vectors = out.unrolled("i", count, 4);
      out.line("const {0} four = *(__local const {0}*)({1} + {2});", type_of(element_, 4), factor.name,
               slab(factor).at(fmt::format("i * {} + {} * 4", workers_[factor.own], position),
                               workers_.depth == 1 ? "step" : "(step + team)"));
      out.line("{0}[i] = four.x, {0}[i + 1] = four.y, {0}[i + 2] = four.z, {0}[i + 3] = four.w;", name);
    };
    read(product.left, "a", tall_, "down");
    read(product.right, "b", wide_, "across");
    const auto sums = out.unrolled("s", tall_ * wide_);
    if (is_real(element_)) {
      out.line("sum[s] = fma(a[s / {0}], b[s % {0}], sum[s]);", wide_);
    } else {
      out.line("sum[s] += a[s / {0}] * b[s % {0}];", wide_);
    }
  }

  [[nodiscard]] Results results() const override {
    return {tall_ * wide_, 4, fmt::format("s / {} * {} + down * 4 + s / {} % 4", 4 * wide_, 4 * workers_.rows, wide_),
            fmt::format("s % {} / 4 * {} + across * 4", wide_, 4 * workers_.columns)};
  }

 private:
  Block tile_;
  Block workers_;
  ElementType element_;
  std::int64_t tall_;
  std::int64_t wide_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
