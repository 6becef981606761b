// The part of a product on a GPU that depends on the arithmetic units: how factors lie in local memory, and which
// work-item holds which sums.
#pragma once

#include <fusegrad/opencl/passes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// How one step's worth of a factor lies in local memory.
struct Slab {
  std::string type;
  std::int64_t element_bytes = 4;
  bool along_sum = true;   ///< Lines run along the summed axis, or else along the factor's own...
  std::int64_t pitch = 0;  ///< ...and are this many elements apart.
  std::int64_t lines = 0;
  /// Set, longer lines are cut into this many panels, and each line has its runs of 16 bytes in an order of its own.
  std::optional<std::int64_t> swizzled_panels{};
  std::int64_t planes = 1;  ///< Each holds a piece of every element.

  [[nodiscard]] std::int64_t elements() const {
    return round_up(pitch * lines * swizzled_panels.value_or(1), 16) * planes;
  }
  [[nodiscard]] std::int64_t bytes() const { return elements() * element_bytes; }

  /// The arguments must bind at least as tightly as a product, and a swizzled slab's more tightly.
  [[nodiscard]] std::string at(std::string_view own, std::string_view summed) const {
    const std::string_view line = along_sum ? own : summed;
    const std::string_view position = along_sum ? summed : own;
    if (!swizzled_panels) return fmt::format("{} * {} + {}", line, pitch, position);
    const std::int64_t run = 16 / element_bytes;
    const std::string panel = swizzled_panels == 1 ? "" : fmt::format("({} & ~{}) * {} + ", position, pitch - 1, lines);
    return fmt::format("{}{} * {} + (({} & {}) ^ ({} & 7) / {} * {})", panel, line, pitch, position, pitch - 1, line,
                       8 * run / pitch, run);
  }
};

class Multiplier : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  /// Where in the tile `sum[s]` belongs, for an `s` that is a multiple of `run`; the next ones lie to its right.
  struct Results {
    std::int64_t count;
    std::int64_t run;
    std::string row;
    std::string column;
  };
  /// A work-item's sums lie in `count` rows, which it shares with its peers. Tiles that differ in their columns alone
  /// have the same.
  struct Rows {
    std::int64_t count;
    std::string number;  ///< Among those, of `sum[s]`.
    std::string first;   ///< An `s` in number `r`.
    std::int64_t peers;
    std::string peer;
  };

  Multiplier(const Tiling& tiling, Precision precision) : tiling_(tiling), precision_(precision) {}
  virtual ~Multiplier() = default;

  [[nodiscard]] const Block& tile() const { return tiling_.tile; }
  /// Of the tile, along the factor's own axis.
  [[nodiscard]] std::int64_t breadth(const Factor& factor) const { return factor.is_left() ? tile().m : tile().n; }

  /// To which a tensor must be rounded for slabs to be plain copies of it, if they can be.
  [[nodiscard]] virtual std::optional<Precision> copies() const {
    return precision_ == Precision::fp32 ? std::nullopt : std::optional(precision_);
  }
  /// Whether a result that is not finite may be the wrong one of those, and has to be made again.
  [[nodiscard]] virtual bool needs_finite_factors() const { return false; }
  /// What a tile's depth must be a multiple of.
  [[nodiscard]] virtual std::int64_t grain() const = 0;
  [[nodiscard]] virtual Slab slab(const Factor& factor) const = 0;
  /// Declares `team`, and whatever else says where this work-item stands. It depends on the workers alone.
  virtual void take_position(Writer& out) const = 0;
  /// Writes a run at an address in a slab.
  virtual void put(Writer& out, const Slab& slab, const std::string& place, const Operand& value) const {
    out.line("*(__local {}*)({}) = {};", vector_of(slab.type, value.width), place, narrowed(value));
  }
  /// Comes between this work-item's last write to the slabs and the barrier.
  virtual void publish(Writer& /*out*/, std::string_view /*sum*/) const {}
  /// Adds to the array `sum` this team's share of the product of the slabs that have the factors' names.
  virtual void multiply(Writer& out, const Factor& left, const Factor& right, std::string_view sum) const = 0;
  /// How many products may still be reading their slabs when `multiply` is through...
  [[nodiscard]] virtual std::int64_t lag() const { return 0; }
  /// ...and the wait for them.
  virtual void drain(Writer& /*out*/, std::string_view /*sum*/) const {}
  [[nodiscard]] virtual Results results() const = 0;
  [[nodiscard]] virtual Rows rows() const = 0;
  /// Whether the sums should go through local memory to an epilogue that is a loop over whole vectors.
  [[nodiscard]] virtual bool regroups_sums() const { return false; }

  /// The bytes of a factor's slab, in whichever layout takes more.
  [[nodiscard]] std::int64_t largest_slab(Axis own) const {
    return std::max(slab({.own = own, .fast = own}).bytes(), slab({.own = own}).bytes());
  }

  void declare_sums(Writer& out, ElementType element, std::string_view sum) const {
    out.line("{} {}[{}];", type_of(element), sum, results().count);
    const auto sums = out.unrolled("s", results().count);
    out.line("{}[s] = 0;", sum);
  }

 protected:
  /// `value` as a slab holds it.
  [[nodiscard]] std::string narrowed(const Operand& value) const {
    if (precision_ == Precision::fp32) return value.code;
    const std::string code = fmt::format("{}({})", vector_of("narrow", value.width), value.code);
    return precision_ == Precision::bf16 && value.width == 2 ? "as_ushort2(" + code + ")" : code;
  }

  [[nodiscard]] Precision precision() const { return precision_; }
  [[nodiscard]] const Block& workers() const { return tiling_.workers; }
  [[nodiscard]] std::int64_t slabs() const { return tiling_.stages; }

 private:
  Tiling tiling_;
  Precision precision_;
};

/// `width` elements of an array from `[s]` on, as one value.
inline Operand sums_from_s(std::string_view sum, ElementType element, std::int64_t width) {
  const auto lane = [&](std::int64_t i) { return fmt::format("{}[s + {}]", sum, i); };
  return {"(" + from_lanes(type_of(element), width, lane) + ")", element, width};
}

/// The test for whether a position lies within an axis, unless its tiles are all whole.
inline std::string edge_test(Axis axis, Size extent, std::int64_t tile) {
  return extent.divisible_by(tile) ? "" : fmt::format("{} < {}", name_of(axis), compiler::to_code(extent));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
