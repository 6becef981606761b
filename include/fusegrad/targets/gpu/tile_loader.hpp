// Brings an operand into local memory, one pipeline stage at a time. Any formula can come through registers. A tensor
// that is stored just as the matrix unit takes it is copied asynchronously, while the work-items go on.
#pragma once

#include <fusegrad/targets/gpu/mma.hpp>
#include <fusegrad/targets/gpu/plain_load.hpp>
#include <fusegrad/targets/gpu/prefetch.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

inline void commit_copies(Builder& out) { out.evaluate(call(kir::none, "COMMIT_COPIES")); }
/// Waits until at most `pending` committed groups of copies are left.
inline void await_copies(Builder& out, std::int64_t pending) {
  out.evaluate(call(kir::none, "AWAIT_COPIES", {pending}));
}

/// Stores a vector that runs along K, or else along the outer axis.
inline void store_vector(Builder& out, const Mma& mma, const StagedOperand& to, const Expr& outer, const Expr& inner,
                         const Expr& value, bool is_along_k, bool is_moderate = false) {
  if (to.layout.is_k_major == is_along_k) {
    mma.store(out, to.layout, to.at(outer, inner), value, is_moderate);
    return;
  }
  for (std::int64_t lane = 0; lane < value.lanes(); ++lane)
    mma.store(out, to.layout, is_along_k ? to.at(outer, inner + lane) : to.at(outer + lane, inner),
              lane_of(value, lane), is_moderate);
}

class TileLoader : TaskLowering {
 public:
  /// Where `inner_exists` fails, or beyond the operand's outer extent, the stage gets zeros.
  TileLoader(Context& context, const Task& task, const Mma& mma, Operand operand, const Expr& inner_exists)
      : TaskLowering(context, task),
        mma_(mma),
        operand_(std::move(operand)),
        layout_(mma.layout(operand_)),
        plain_(PlainLoad::of(task, operand_)),
        async_bytes_(async_bytes(task, operand_, mma)),
        exists_(in_bounds(operand_.outer, operand_.outer_extent, mma.extent(operand_)) && inner_exists),
        lanes_(is_async()                               ? async_bytes_ / layout_.element_bytes
               : operand_.fast_extent().divisible_by(4) ? 4
                                                        : 1),
        vectors_(mma.extent(operand_) * mma.tile().k / lanes_) {}

  [[nodiscard]] const Operand& operand() const { return operand_; }
  [[nodiscard]] const OperandLayout& layout() const { return layout_; }
  [[nodiscard]] bool is_async() const { return async_bytes_ > 0; }

  /// The array that a stage passes through, unless it is copied asynchronously.
  [[nodiscard]] Type register_vector() const {
    return (is_packed() ? kir::u16 : register_type(task_.values[operand_.value].element)).x(lanes_);
  }
  [[nodiscard]] std::int64_t turns() const { return ceil_div(vectors_, context_.items()); }

  void declare_registers() {
    if (!is_async()) registers_ = out_.array(register_vector(), operand_.name + "_next", {turns()});
  }
  /// Instead, for loaders that take turns: a part of an array.
  void use_registers(Expr array, std::int64_t first) {
    registers_ = std::move(array);
    first_register_ = first;
  }

  /// Starts to load the stage with this corner. Unless the operand is a formula, no work-item waits for memory yet.
  /// Only an asynchronous copy uses `stage`.
  void fetch(const Expr& outer0, const Expr& inner0, const Expr& stage = {}) const {
    const auto i = out_.unrolled("i", turns());
    const Place place = locate(i);
    const Expr exists = move_to(outer0 + place.outer, inner0 + place.inner);
    if (plain_ && is_async()) {
      const auto inside = out_.when(place.is_in_stage);
      const Expr from = address(context_.buffer(plain_->load.tensor), plain_->position());
      const bool is_cached = async_bytes_ < 16 || plain_->has_short_runs(operand_) || plain_->is_small();
      out_.evaluate(call(kir::none, is_cached ? numbered("COPY_ASYNC", async_bytes_) : "COPY_ASYNC_UNCACHED",
                         {stage + layout_.offset(place.outer, place.inner), from, select(exists, async_bytes_, 0)}));
      return;
    }
    load_into(held(i), place.is_in_stage && exists);
  }

  /// Asks for the stage with this corner to come into the cache, if the operand is a plain load.
  void prefetch(const Expr& outer0, const Expr& inner0) const {
    if (!plain_) return;
    const TilePrefetch tile{plain_->load.tensor, plain_->position(), vectors_ / line_length(), line_length() * lanes_};
    tile.emit(context_, [&](const Expr& line, const Expr& position) {
      return operand_.is_k_major() ? move_to(outer0 + line, inner0 + position)
                                   : move_to(outer0 + position, inner0 + line);
    });
  }

  /// Takes what has come into registers the rest of the way.
  void store(const Expr& stage) const {
    if (is_async()) return;
    const auto i = out_.unrolled("i", turns());
    store_at(stage, locate(i), held(i), false);
  }

  /// The same for the stage with this corner. If the MMA prefers it, this takes all elements to be moderate. A
  /// work-item that finds otherwise loads and stores its own again.
  void store_speculatively(const Expr& outer0, const Expr& inner0, const Expr& stage) const {
    if (!mma_.prefers_moderate_operands()) {
      store(stage);
      return;
    }
    const auto block = out_.block();
    const Expr squares = out_.var(kir::f32.x(lanes_), "squares", 0);  // one instruction for each element
    {
      const auto i = out_.unrolled("i", turns());
      out_.assign(squares, multiply_add(widened(held(i)), widened(held(i)), squares));
      store_at(stage, locate(i), held(i), true);
    }
    const auto rare = out_.when(logical_not(all(is_finite(squares))));
    const auto i = out_.range("i", turns(), 1, Unroll::once);
    const Place place = locate(i);
    const Expr again = out_.var(register_vector(), "again", 0);
    load_into(again, place.is_in_stage && move_to(outer0 + place.outer, inner0 + place.inner));
    store_at(stage, place, again, false);
  }

  /// Of a vector, within the stage.
  struct Place {
    Expr outer;
    Expr inner;
    Expr is_in_stage;
  };

  [[nodiscard]] Place locate(const Expr& i) const {
    const bool is_k_major = operand_.is_k_major();
    const std::int64_t length = line_length();
    const std::int64_t lines = vectors_ / length;
    const std::int64_t together = side_by_side();
    const Expr chunk = together < length ? digit(i, together * lines, length / together) * together : 0;
    const Expr along = out_.let(i32, is_k_major ? "inner" : "outer", (chunk + digit(i, 1, together)) * lanes_);
    const Expr line = out_.let(i32, is_k_major ? "outer" : "inner", digit(i, together, lines));
    return {is_k_major ? line : along, is_k_major ? along : line,
            vectors_ % context_.items() == 0 ? true : var::item() + i * context_.items() < vectors_};
  }

  /// A work-item keeps its place along the lines for some turns, and moves on by so many lines in each. If it does not,
  /// this is the number of all lines.
  [[nodiscard]] std::int64_t lines_at_once() const {
    const std::int64_t lines = vectors_ / line_length();
    return context_.items() < side_by_side() ? lines : std::min(lines, context_.items() / side_by_side());
  }

  /// The vector that this work-item has brought in this turn. An asynchronous copy must have arrived in the stage.
  [[nodiscard]] Expr fetched(const Expr& turn, const Place& place, const Expr& stage) const {
    const Expr raw = is_async() ? vector_at(stage + layout_.offset(place.outer, place.inner), lanes_) : held(turn);
    return is_packed() ? from_bfloat16(raw) : bitcast(kir::f32.x(lanes_), raw);
  }

 private:
  /// Binds the operand's axes to this position. Returns whether it has an element there.
  [[nodiscard]] Expr move_to(const Expr& outer, const Expr& inner) const {
    out_.bind(var::at(operand_.outer), outer);
    out_.bind(var::at(operand_.inner), inner);
    if (!plain_ || !plain_->guard) return exists_;
    return out_.let(kir::boolean, "exists", exists_ && emitter_for({}).evaluate(*plain_->guard));
  }

  void load_into(const Expr& registers, const Expr& is_needed) const {
    const Vector vector{operand_.fast, lanes_};
    if (!is_needed.is(1)) out_.assign(registers, 0);
    const auto inside = out_.when(is_needed);
    out_.assign(registers, plain_ && (is_packed() || plain_->guard) ? load(*plain_, vector)
                                                                    : emitter_for(vector).evaluate(operand_.value));
  }

  void store_at(const Expr& stage, const Place& place, const Expr& registers, bool is_moderate) const {
    const auto inside = out_.when(place.is_in_stage);
    store_vector(out_, mma_, {stage, layout_}, place.outer, place.inner, widened(registers), operand_.is_k_major(),
                 is_moderate);
  }

  [[nodiscard]] Expr widened(const Expr& registers) const { return is_packed() ? from_bfloat16(registers) : registers; }

  /// In vectors.
  [[nodiscard]] std::int64_t line_length() const {
    return (operand_.is_k_major() ? mma_.tile().k : mma_.extent(operand_)) / lanes_;
  }

  /// Neighbours read along a line. If they must store across lines, they take only 64 bytes, to spread over the banks.
  [[nodiscard]] std::int64_t side_by_side() const {
    const std::int64_t lines = vectors_ / line_length();
    // Where each line of a step costs a division, a work-item takes few lines, and more of each.
    const bool divides = plain_ && !operand_.is_k_major() && (plain_->guard || plain_->divides(operand_.inner));
    const std::int64_t most = std::gcd(line_length(), divides ? 8 : std::int64_t{1} << 20);
    return layout_.is_k_major != operand_.is_k_major() && lines == floor_pow2(lines) ? std::min(most, 16 / lanes_)
                                                                                     : most;
  }

  /// A load of bf16 is widened only when it is stored. Behind the test of an edge, that would make each load wait for
  /// the one before.
  [[nodiscard]] bool is_packed() const { return plain_ && plain_->load.tensor->element() == ElementType::bfloat16; }
  [[nodiscard]] Expr load(const PlainLoad& plain, Vector vector) const {
    tile::Load shifted = plain.load;
    shifted.index.offset -= plain.shift;
    const MemoryAccess memory(context_, vector);
    return is_packed() ? memory.load_raw(shifted) : broadcast(memory.load(shifted), lanes_);
  }

  [[nodiscard]] Expr held(const Expr& turn) const { return registers_[turn + first_register_]; }

  /// A digit of the vector's number, `item + i * items`. It is this work-item's place plus a constant, which ends up
  /// inside the instructions. Only the top digit's radix may be other than a power of two.
  [[nodiscard]] Expr digit(const Expr& i, std::int64_t below, std::int64_t radix) const {
    const std::int64_t items = context_.items();
    const auto masked = [&](const Expr& number) { return below * radix >= vectors_ ? number : number & (radix - 1); };
    if (below >= items) return masked(i / (below / items));
    if (below * radix <= items) return masked(var::item() / below);
    return var::item() / below + masked(i * (items / below));
  }

  const Mma& mma_;
  Operand operand_;
  OperandLayout layout_;
  std::optional<PlainLoad> plain_;
  std::int64_t async_bytes_;
  Expr exists_;
  std::int64_t lanes_;
  std::int64_t vectors_;  ///< In a stage.
  Expr registers_;
  std::int64_t first_register_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
