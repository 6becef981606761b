// The part of a matmul that depends on the arithmetic units: how the operands lie in local memory, how they are
// multiplied, and which work-item holds which sums.
#pragma once

#include <fusegrad/targets/common/elements.hpp>
#include <fusegrad/targets/common/matmul.hpp>
#include <fusegrad/targets/common/sub_groups.hpp>
#include <fusegrad/targets/gpu/thread_layout.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// How one pipeline stage of an operand lies in local memory.
struct OperandLayout {
  Type element;
  std::int64_t element_bytes = 4;
  bool is_k_major = true;  ///< Lines run along K, or else along the outer axis...
  std::int64_t pitch = 0;  ///< ...and are this many elements apart.
  std::int64_t lines = 0;
  /// If set, longer lines are cut into this many panels, and each line has its 16-byte chunks in an order of its own.
  std::optional<std::int64_t> swizzled_panels{};
  std::int64_t planes = 1;  ///< Each holds a piece of every element.

  friend bool operator==(const OperandLayout&, const OperandLayout&) = default;

  [[nodiscard]] std::int64_t elements() const {
    return round_up(pitch * lines * swizzled_panels.value_or(1), 16) * planes;
  }
  [[nodiscard]] std::int64_t bytes() const { return elements() * element_bytes; }

  [[nodiscard]] Expr offset(const Expr& outer, const Expr& inner) const {
    const Expr& line = is_k_major ? outer : inner;
    const Expr& position = is_k_major ? inner : outer;
    if (!swizzled_panels) return line * pitch + position;
    const std::int64_t chunk = 16 / element_bytes;
    const Expr panel = swizzled_panels == 1 ? 0 : (position & -pitch) * lines;
    return panel + line * pitch + ((position & (pitch - 1)) ^ ((line & 7) / (8 * chunk / pitch) * chunk));
  }
};

/// A pipeline stage of an operand.
struct StagedOperand {
  Expr array;
  OperandLayout layout;

  [[nodiscard]] Expr at(const Expr& outer, const Expr& inner) const { return array + layout.offset(outer, inner); }
};

/// The sums of one work-item, as expressions of its position and of the variables `s` and `r`.
struct Accumulators {
  static Expr s() { return variable(i32, "s"); }
  static Expr r() { return variable(i32, "r"); }

  std::int64_t count;
  std::int64_t lanes;  ///< So many are neighbours along N.
  Expr row;            ///< These two place sum `s` in the tile, if `s` is a multiple of `lanes`.
  Expr column;
  // The rest is the same for tiles that differ along N alone.
  std::int64_t rows;   ///< In which the work-item has sums.
  Expr row_number;     ///< Among those, of sum `s`.
  Expr first_in_row;   ///< An `s` in row number `r`.
  std::int64_t peers;  ///< The work-items that share a row.
  Expr peer;
  PeerBits peer_bits;  ///< Of `peer`, or its lowest ones.

  /// The widest vectors of sums that an axis of this extent never cuts.
  [[nodiscard]] std::int64_t lanes_for(Size extent) const { return extent.divisible_by(lanes) ? lanes : 1; }
  /// Of sum `s`, in a loop that takes `width` at a time.
  [[nodiscard]] Expr column_for(std::int64_t width) const { return width == 1 ? column + s() % lanes : column; }
  Builder::Loop for_each(Builder& out, std::int64_t width) const { return out.unrolled(s()->text, count, width); }

  /// From sum `s` on.
  static Expr vector(const Expr& sums, std::int64_t width) {
    return make_vector(sums.type().pointee(), width, [&](std::int64_t lane) { return sums[s() + lane]; });
  }
};

class Mma : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  explicit Mma(const Tiling& tiling) : tiling_(tiling) {}
  virtual ~Mma() = default;

  [[nodiscard]] const Block& tile() const { return tiling_.tile; }
  /// Of the tile, along the operand's outer axis.
  [[nodiscard]] std::int64_t extent(const Operand& operand) const { return operand.is_lhs() ? tile().m : tile().n; }

  /// What the tile's K must be a multiple of.
  [[nodiscard]] virtual std::int64_t k_unit() const = 0;
  [[nodiscard]] virtual OperandLayout layout(const Operand& operand) const = 0;
  [[nodiscard]] virtual Accumulators accumulators() const = 0;
  /// Set if a tensor of this precision can be copied to local memory as it is. The target then defines `COPY_ASYNC16`,
  /// `8` and `4`, `COPY_ASYNC_UNCACHED` for 16 bytes that pass by the first-level cache, `COMMIT_COPIES` and
  /// `AWAIT_COPIES`. A copy of no bytes stores zeros, and may have any address.
  [[nodiscard]] virtual std::optional<Precision> copied_precision() const { return std::nullopt; }
  /// Whether a result that is not finite may be the wrong one of those, and has to be computed again.
  [[nodiscard]] virtual bool needs_finite_operands() const { return false; }
  /// Whether `store` is so much quicker for a vector that is known to be moderate, that is to have finite squares, that
  /// a test pays.
  [[nodiscard]] virtual bool prefers_moderate_operands() const { return false; }
  /// Whether the sums should go through local memory, to an epilogue that is a loop over whole vectors.
  [[nodiscard]] virtual bool stages_epilogue() const { return false; }
  /// Of the start of local memory, in bytes.
  [[nodiscard]] virtual std::int64_t alignment() const { return 128; }
  /// How many stages it may still be reading when `multiply` is through.
  [[nodiscard]] virtual std::int64_t stages_in_flight() const { return 0; }

  /// Declares `worker(Axis::k)`, and whatever else says where this work-item stands. It depends on the workers alone.
  virtual void declare_position(Builder& out) const = 0;
  /// Stores a vector at an address in a stage.
  virtual void store(Builder& out, const OperandLayout& /*layout*/, const Expr& place, const Expr& value,
                     bool /*is_moderate*/) const {
    out.assign(vector_at(place, value.lanes()), value);
  }
  /// Comes between this work-item's last store to a stage and the barrier.
  virtual void publish(Builder& /*out*/, const Expr& /*sums*/) const {}
  /// Adds this worker's part of the product to the array `sums`.
  virtual void multiply(Builder& out, const StagedOperand& lhs, const StagedOperand& rhs, const Expr& sums) const = 0;
  /// The same for the output of attention, whose sums do not start at zero.
  virtual void accumulate(Builder& out, const StagedOperand& lhs, const StagedOperand& rhs, const Expr& sums) const {
    multiply(out, lhs, rhs, sums);
  }
  /// Whether the left operand can come from the sums of another MMA, and so need not pass through local memory.
  [[nodiscard]] virtual bool takes_registers() const { return false; }
  virtual void multiply_registers(Builder& /*out*/, const Expr& /*lhs*/, const StagedOperand& /*rhs*/,
                                  const Expr& /*sums*/) const {}
  /// The registers that it needs meanwhile, beside the sums, for so many elements of the left operand.
  [[nodiscard]] virtual std::int64_t scratch_registers(std::int64_t /*elements*/) const { return 0; }

  /// Waits for the stages in flight.
  virtual void drain(Builder& /*out*/, const Expr& /*sums*/) const {}

  /// The bytes of one stage of an operand, in whichever layout takes more.
  [[nodiscard]] std::int64_t stage_bytes(Axis outer) const {
    return std::max(layout({.outer = outer, .fast = outer}).bytes(), layout({.outer = outer}).bytes());
  }

  /// They start at zero.
  Expr declare_sums(Builder& out, ElementType element, std::string_view name) const {
    const Accumulators own = accumulators();
    Expr sums = out.array(register_type(element), name, {own.count});
    const auto s = own.for_each(out, 1);
    out.assign(sums[s], 0);
    return sums;
  }

 protected:
  [[nodiscard]] const Block& workers() const { return tiling_.workers; }
  [[nodiscard]] std::int64_t stages() const { return tiling_.stages; }

 private:
  Tiling tiling_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
