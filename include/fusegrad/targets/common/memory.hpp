// Loads and stores of one vector: a single access where its lanes are neighbours, and otherwise one for each lane.
#pragma once

#include <fusegrad/targets/common/context.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// Whether the index moves by 0 or 1 from each lane to the next, as one does that is clamped to a piece of a tensor.
inline bool is_nearly_contiguous(const compiler::Index& index, Vector vector) {
  int moving = 0;
  return std::ranges::all_of(index.terms, [&](const compiler::Term& term) {
    const Stride stride = stride_of(*term.atom, vector);
    if (stride == Stride::uniform) return true;
    return ++moving == 1 && term.scale == 1 &&
           (stride == Stride::contiguous ||
            (term.atom->kind == compiler::Atom::Kind::clamp && is_nearly_contiguous(term.atom->operand, vector)));
  });
}

/// Whether all lanes are finite. It declares variables, and needs a block of its own for a vector. PoCL's `all` would
/// branch for each lane.
inline Expr all_finite(Builder& out, const Expr& x) {
  Expr lanes = fabs(x) < constant(kir::f32, "INFINITY");
  while (lanes.lanes() > 1) {
    const Expr finite = out.let(numbered("finite", lanes.lanes()), lanes);
    lanes = low_half(finite) & high_half(finite);
  }
  return lanes;
}

class MemoryAccess {
 public:
  MemoryAccess(Context& context, Vector vector) : context_(context), out_(context.out), vector_(vector) {}

  [[nodiscard]] std::int64_t lanes_of(const compiler::Index& index) const {
    return stride_of(index, vector_) == Stride::uniform ? 1 : vector_.width;
  }
  [[nodiscard]] bool is_contiguous(const compiler::Index& index) const {
    return stride_of(index, vector_) == Stride::contiguous;
  }
  [[nodiscard]] Expr at_lane(const compiler::Index& index, std::int64_t lane) const {
    return lower(index, vector_, lane);
  }
  [[nodiscard]] Expr exists(std::int64_t lane) const { return vector_.masked ? var::lanes() > lane : true; }

  /// As registers hold it.
  [[nodiscard]] Expr load(const tile::Load& op) const {
    if (op.unless_empty != 1) return unless_empty(op, load({op.tensor, op.index}));
    const ElementType element = op.tensor->element();
    if (element == ElementType::float16) return load_half(op);
    if (is_in_pairs(op.tensor, op.index)) {
      const Expr pairs =
          *pointer_to(kir::u32.x(vector_.width / 2), address(context_.buffer(op.tensor), lower(op.index)));
      return call(kir::f32.x(vector_.width), numbered("from_bf16x", vector_.width), {pairs});
    }
    return element == ElementType::bfloat16 ? from_bfloat16(load_raw(op))
                                            : convert(register_type(element), load_raw(op));
  }

  /// As the buffer holds it. Not for halves.
  [[nodiscard]] Expr load_raw(const tile::Load& op) const {
    if (op.unless_empty != 1) return unless_empty(op, load_raw({op.tensor, op.index}));
    const std::int64_t lanes = lanes_of(op.index);
    const Expr source = context_.source_of(op.tensor);
    if (lanes == 1 || source.type().space == Space::local || !is_contiguous(op.index)) return gather(source, op.index);
    const Expr first = address(source, lower(op.index));
    return source.type().space == Space::global && is_aligned(op.index) ? vector_at(first, lanes) : vload(first, lanes);
  }

  /// From a slot of a fused MLP, for the rows from `row` of the tile on.
  [[nodiscard]] Expr load(const tile::LocalLoad& op, const Expr& row) const {
    const LocalTile& tile = context_.mlp->slots[op.slot].tile;
    const Expr slot = context_.slot(op.slot);
    const bool is_bf16 = tile.storage == ElementType::bfloat16;
    const Expr first = slot + offset_in(tile, lower(op.index), row);
    if (is_bf16 && vector_.width == 2 && lanes_of(op.index) == 1)
      return call(kir::f32.x(2), "from_bf16x2", {*pointer_to(kir::u32, first)});
    const auto element = [&](std::int64_t lane) { return slot[offset_in(tile, at_lane(op.index, lane), row) + lane]; };
    const Expr raw = lanes_of(op.index) > 1 ? make_vector(slot.type().pointee(), vector_.width, element)
                                            : vector_at(first, vector_.width);
    return is_bf16 ? from_bfloat16(raw) : raw;
  }

  void store(const tile::Store& op, const Expr& value, const Expr& condition) {
    if (context_.mlp == nullptr && (vector_.width == 1 || is_contiguous(op.index))) {
      store_lanes(op, value, condition, vector_.width, lower(op.index));
      return;
    }
    for (std::int64_t lane = 0; lane < vector_.width; ++lane)
      store_lanes(op, lane_of(value, lane), condition && exists(lane), 1, at_lane(op.index, lane));
  }

  /// A serial target takes the terms in order, and needs no atomics.
  void scatter(const tile::Accumulate& op, const Expr& value, const Expr& condition) {
    const ElementType element = op.tensor->element();
    const std::string_view atomic = op.kind == ir::Reduction::max   ? "atomic_max"
                                    : element == ElementType::int64 ? "atomic_add_long"
                                                                    : "atomic_add";
    for (std::int64_t lane = 0; lane < vector_.width; ++lane) {
      const Expr place = address(context_.buffer(op.tensor), at_lane(op.index, lane));
      const auto allowed = out_.when(condition);
      context_.is_serial() ? Combiner{op.kind, element}.accumulate(out_, *place, lane_of(value, lane))
                           : out_.evaluate(call(kir::none, atomic, {place, lane_of(value, lane)}));
    }
  }

 private:
  static Expr unless_empty(const tile::Load& op, const Expr& loaded) {
    return select(lower(op.unless_empty) > 0, loaded, cast(loaded.type(), 0));
  }

  /// Only an access through a pointer to a vector becomes one wide instruction on a GPU.
  [[nodiscard]] bool is_aligned(const compiler::Index& index) const {
    return context_.backend.has_aligned_buffers() && compiler::is_aligned(index, vector_);
  }

  /// A GPU moves a vector of bf16 in fewer instructions as words.
  [[nodiscard]] bool is_in_pairs(compiler::Tensor tensor, const compiler::Index& index) const {
    return tensor->element() == ElementType::bfloat16 && vector_.width >= 4 && context_.mlp == nullptr &&
           !context_.is_serial() && is_contiguous(index) && is_aligned(index);
  }

  /// Beside a pad or a roll, only the few vectors that cross the seam need their lanes one by one.
  [[nodiscard]] Expr gather(const Expr& source, const compiler::Index& index) const {
    const std::int64_t lanes = lanes_of(index);
    Expr gathered =
        make_vector(source.type().pointee(), lanes, [&](std::int64_t lane) { return source[at_lane(index, lane)]; });
    if (!context_.is_serial() || lanes < 4 || !is_nearly_contiguous(index, vector_)) return gathered;
    const Expr first = lower(index);
    const Expr last = at_lane(index, lanes - 1);
    return select(eq(last - first, lanes - 1), vload(address(source, first), lanes),
                  select(eq(last, first), broadcast(source[first], lanes), gathered));
  }

  [[nodiscard]] Expr load_half(const tile::Load& op) const {
    const Expr halves = pointer_to(kir::f16, context_.buffer(op.tensor));
    if (vector_.width > 1 && is_contiguous(op.index)) {
      return call(kir::f32.x(vector_.width), kir::with_lanes("vload_half", vector_.width),
                  {0, halves + lower(op.index)});
    }
    return make_vector(kir::f32, lanes_of(op.index), [&](std::int64_t lane) {
      return call(kir::f32, "vload_half", {at_lane(op.index, lane), halves});
    });
  }

  /// A guard only notes its failure, which the kernel reports at its end. That keeps branches out of epilogues.
  void store_lanes(const tile::Store& op, const Expr& value, Expr condition, std::int64_t lanes, const Expr& position) {
    const auto block = out_.block(op.guarded && value.lanes() > 1);
    if (op.guarded) {
      const Expr finite = all_finite(out_, value);
      out_.assign(var::spoiled(), condition && logical_not(finite), kir::Op::bit_or);
      condition = condition && finite;
    }
    const auto allowed = out_.when(condition);
    const Expr& buffer = context_.buffer(op.tensor);
    const ElementType element = op.tensor->element();
    Expr raw = broadcast(value, lanes);
    if (element == ElementType::float16) {
      const Expr first = pointer_to(kir::f16, buffer) + position;
      out_.evaluate(call(kir::none, kir::with_lanes("vstore_half", lanes), {raw, 0, first}));
      return;
    }
    if (is_in_pairs(op.tensor, op.index)) {
      const Type pairs = kir::u32.x(lanes / 2);
      out_.assign(*pointer_to(pairs, address(buffer, position)), call(pairs, numbered("pack_bf16x", lanes), {raw}));
      return;
    }
    if (element == ElementType::bfloat16) raw = bitcast(kir::u32.x(lanes), raw) >> 16;
    raw = convert(memory_type(element), raw);
    const Expr first = address(buffer, position);
    buffer.type().space == Space::global&& is_aligned(op.index) ? out_.assign(vector_at(first, lanes), raw)
                                                                : out_.store(first, raw);
  }

  Context& context_;
  Builder& out_;
  Vector vector_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
