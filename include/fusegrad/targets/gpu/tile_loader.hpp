// Brings an operand into local memory, one pipeline stage at a time. Any formula can come through registers. A tensor
// that is stored just as the matrix unit takes it is copied asynchronously, while the work-items go on.
#pragma once

#include <fusegrad/compiler/passes/matmul_operands.hpp>
#include <fusegrad/targets/gpu/mma.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// The load that an operand is, if it is no more than that.
inline const tile::Load* plain_load(const Task& task, const Operand& operand) {
  const Instruction* value = &task.values[operand.value];
  if (value->is<tile::Cast>() && value->element == ElementType::float32) value = &task.values[value->operands[0]];
  return value->operands.empty() ? value->as<tile::Load>() : nullptr;
}

/// Tensor cores truncate a float to tf32, and that bias would add up through a deep network. So floats go unrounded
/// only where both operands come from the caller.
inline bool needs_no_rounding(const Task& task, const tile::Load& load, Precision precision) {
  if (precision == Precision::bf16) return load.tensor->element() == ElementType::bfloat16;
  if (load.tensor->element() != ElementType::float32) return false;
  if (compiler::is_rounded_to_tf32(*load.tensor)) return true;
  if (task.domain.schedule != Schedule::matmul) return false;
  const Matmul matmul(task);
  return std::ranges::all_of(
      std::array{plain_load(task, matmul.lhs), plain_load(task, matmul.rhs)},
      [](const tile::Load* side) { return side != nullptr && compiler::is_given(*side->tensor); });
}

inline bool can_copy_async(const Task& task, const Operand& operand, const Mma& mma) {
  const tile::Load* const load = plain_load(task, operand);
  const OperandLayout layout = mma.layout(operand);
  const std::optional<Precision> precision = mma.copied_precision();
  return load != nullptr && precision && needs_no_rounding(task, *load, *precision) &&
         layout.is_k_major == operand.is_k_major() &&
         compiler::is_vectorizable(load->index, {operand.fast, 16 / layout.element_bytes}, operand.fast_extent());
}

inline void commit_copies(Builder& out) { out.evaluate(call(kir::none, "COMMIT_COPIES")); }
/// Waits until at most `pending` committed groups of copies are left.
inline void await_copies(Builder& out, std::int64_t pending) {
  out.evaluate(call(kir::none, "AWAIT_COPIES", {pending}));
}

/// Stores a vector that runs along K, or else along the outer axis.
inline void store_vector(Builder& out, const Mma& mma, const StagedOperand& to, const Expr& outer, const Expr& inner,
                         const Expr& value, bool is_along_k) {
  if (to.layout.is_k_major == is_along_k) {
    mma.store(out, to.layout, to.at(outer, inner), value);
    return;
  }
  for (std::int64_t lane = 0; lane < value.lanes(); ++lane)
    mma.store(out, to.layout, is_along_k ? to.at(outer, inner + lane) : to.at(outer + lane, inner),
              lane_of(value, lane));
}

class TileLoader : TaskLowering {
 public:
  /// Where `inner_exists` fails, or beyond the operand's outer extent, the stage gets zeros.
  TileLoader(Context& context, const Task& task, const Mma& mma, Operand operand, const Expr& inner_exists)
      : TaskLowering(context, task),
        mma_(mma),
        operand_(std::move(operand)),
        layout_(mma.layout(operand_)),
        load_(plain_load(task, operand_)),
        is_async_(can_copy_async(task, operand_, mma)),
        exists_(in_bounds(operand_.outer, operand_.outer_extent, mma.extent(operand_)) && inner_exists),
        lanes_(is_async_                                ? 16 / layout_.element_bytes
               : operand_.fast_extent().divisible_by(4) ? 4
                                                        : 1),
        vectors_(mma.extent(operand_) * mma.tile().k / lanes_) {}

  [[nodiscard]] const Operand& operand() const { return operand_; }
  [[nodiscard]] const OperandLayout& layout() const { return layout_; }
  [[nodiscard]] bool is_async() const { return is_async_; }

  void declare_registers() {
    const Type type = is_packed() ? kir::u16 : register_type(task_.values[operand_.value].element);
    if (!is_async_) registers_ = out_.array(type.x(lanes_), operand_.name + "_next", {turns()});
  }

  /// Starts to load the stage with this corner. Unless the operand is a formula, no work-item waits for memory yet.
  /// Only an asynchronous copy uses `stage`.
  void fetch(const Expr& outer0, const Expr& inner0, const Expr& stage = {}) const {
    const auto i = out_.unrolled("i", turns());
    const Place place = locate(i);
    out_.bind(var::at(operand_.outer), outer0 + place.outer);
    out_.bind(var::at(operand_.inner), inner0 + place.inner);
    if (is_async_) {
      const auto inside = out_.when(place.is_in_stage);
      const Expr from = address(context_.buffer(load_->tensor), select(exists_, lower(load_->index), 0));
      out_.evaluate(call(kir::none, "COPY_ASYNC",
                         {stage + layout_.offset(place.outer, place.inner), from, select(exists_, 16, 0)}));
      return;
    }
    const Expr is_needed = place.is_in_stage && exists_;
    if (!is_needed.is(1)) out_.assign(registers_[i], 0);
    const auto inside = out_.when(is_needed);
    const Vector vector{operand_.fast, lanes_};
    out_.assign(registers_[i], is_packed() ? MemoryAccess(context_, vector).load_raw(*load_)
                                           : emitter_for(vector).evaluate(operand_.value));
  }

  /// Takes what has come into registers the rest of the way.
  void store(const Expr& stage) const {
    if (is_async_) return;
    const auto i = out_.unrolled("i", turns());
    const Place place = locate(i);
    const auto inside = out_.when(place.is_in_stage);
    store_vector(out_, mma_, {stage, layout_}, place.outer, place.inner,
                 is_packed() ? from_bfloat16(registers_[i]) : registers_[i], operand_.is_k_major());
  }

 private:
  /// Of a vector, within the stage.
  struct Place {
    Expr outer;
    Expr inner;
    Expr is_in_stage;
  };

  /// A load of bf16 is widened only when it is stored. Behind the test of an edge, that would make each load wait for
  /// the one before.
  [[nodiscard]] bool is_packed() const { return load_ != nullptr && load_->tensor->element() == ElementType::bfloat16; }
  [[nodiscard]] std::int64_t turns() const { return ceil_div(vectors_, context_.items()); }

  /// A digit of the vector's number, `item + i * items`. It is this work-item's place plus a constant, which ends up
  /// inside the instructions. Only the top digit's radix may be other than a power of two.
  [[nodiscard]] Expr digit(const Expr& i, std::int64_t below, std::int64_t radix) const {
    const std::int64_t items = context_.items();
    const auto masked = [&](const Expr& number) { return below * radix >= vectors_ ? number : number & (radix - 1); };
    if (below >= items) return masked(i / (below / items));
    if (below * radix <= items) return masked(var::item() / below);
    return var::item() / below + masked(i * (items / below));
  }

  [[nodiscard]] Place locate(const Expr& i) const {
    const bool is_k_major = operand_.is_k_major();
    const std::int64_t length = (is_k_major ? mma_.tile().k : mma_.extent(operand_)) / lanes_;
    const std::int64_t lines = vectors_ / length;
    // Neighbours read along a line. If they must store across lines, they take only 64 bytes, to spread over the banks.
    std::int64_t together = std::gcd(length, std::int64_t{1} << 20);
    if (layout_.is_k_major != is_k_major && lines == floor_pow2(lines)) together = std::min(together, 16 / lanes_);
    const Expr chunk = together < length ? digit(i, together * lines, length / together) * together : 0;
    const Expr along = out_.let(i32, is_k_major ? "inner" : "outer", (chunk + digit(i, 1, together)) * lanes_);
    const Expr line = out_.let(i32, is_k_major ? "outer" : "inner", digit(i, together, lines));
    return {is_k_major ? line : along, is_k_major ? along : line,
            vectors_ % context_.items() == 0 ? true : var::item() + i * context_.items() < vectors_};
  }

  const Mma& mma_;
  Operand operand_;
  OperandLayout layout_;
  const tile::Load* load_;
  bool is_async_;
  Expr exists_;
  std::int64_t lanes_;
  std::int64_t vectors_;  ///< In a stage.
  Expr registers_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
