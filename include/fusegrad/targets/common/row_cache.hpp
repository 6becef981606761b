// Keeps in local memory a part of a row that is too long for registers. Each work-item reads back only what it has
// stored itself, so none waits for another.
#pragma once

#include <fusegrad/targets/common/emitter.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// For one element of a cached load.
inline std::int64_t local_cache_bytes(ElementType element) {
  return element == ElementType::bfloat16 ? 2 : register_bytes(element);
}

/// The start of local memory, which stays free for the workers to combine their sums.
inline std::int64_t exchange_bytes(const Tiling& tiling) { return 8 * tiling.items(); }

class LocalRowCache {
 public:
  /// It begins where the registers end. `row` is the loop over all of the row.
  LocalRowCache(const Task& task, VectorLoop row) : task_(&task), range_(std::move(row)) {
    const Tiling& tiling = task.tiling;
    range_.begin = tiling.cached_steps * tiling.tile.k;
    range_.end = std::min((tiling.cached_steps + tiling.local_steps) * tiling.tile.k, task.domain.k.factor());
  }

  [[nodiscard]] const VectorLoop& range() const { return range_; }

  /// Comes while the registers are still free to keep many loads in flight.
  void fill(const Emitter& row) {
    Context& context = row.context();
    std::int64_t offset = exchange_bytes(task_->tiling);
    for (const ValueId id : task_->cached_loads()) {
      const ElementType element = task_->values[id].element;
      const std::int64_t bytes = task_->tiling.local_steps * task_->tiling.tile.k * local_cache_bytes(element);
      arrays_[id] = context.out.local_array(is_packed(id) ? kir::u16 : register_type(element), numbered("kept", id),
                                            std::exchange(offset, offset + bytes), bytes);
    }
    VectorLoop all = range_;
    all.unroll = kir::unroll_by(8);
    all.emit(context.out, [&](Vector vector) {
      Emitter values = row.nested(vector);
      for (const auto& [id, array] : arrays_) {
        const tile::Load& load = *task_->values[id].as<tile::Load>();
        if (copy_async(context, load, array)) continue;
        const Expr value = is_packed(id) ? MemoryAccess(context, vector).load_raw(load) : values.evaluate(id);
        context.out.assign(element(array), broadcast(value, vector.width));
      }
    });
  }

  /// Inside a loop over `range`.
  void define(Emitter& values) const {
    for (const auto& [id, array] : arrays_) {
      const Expr kept = element(array);
      values.define(id, values.context().out.let(numbered("v", id), is_packed(id) ? widened(kept) : kept));
    }
  }

 private:
  [[nodiscard]] bool is_packed(ValueId id) const { return task_->values[id].element == ElementType::bfloat16; }
  [[nodiscard]] Expr place(const Expr& array) const { return array + (var::k() - range_.begin); }
  [[nodiscard]] Expr element(const Expr& array) const { return vector_at(place(array), range_.vector.width); }

  /// That pays only beside the loads that fill the registers.
  bool copy_async(Context& context, const tile::Load& load, const Expr& array) const {
    const Vector vector = range_.vector;
    const std::int64_t bytes = bytes_of(load.tensor->element());
    const bool is_verbatim = bytes == local_cache_bytes(load.tensor->element()) && load.unless_empty == 1 &&
                             (vector.width == 1 || compiler::is_vectorizable(load.index, vector, task_->domain.k));
    return task_->tiling.cached_steps > 0 && is_verbatim &&
           context.backend.copy_async(context.out, place(array),
                                      address(context.buffer(load.tensor), lower(load.index)), bytes * vector.width);
  }

  static Expr widened(const Expr& bits) {
    const std::int64_t lanes = bits.lanes();
    if (lanes < 4) return from_bfloat16(bits);
    return call(kir::f32.x(lanes), numbered("from_bf16x", lanes), {bitcast(kir::u32.x(lanes / 2), bits)});
  }

  const Task* task_;
  VectorLoop range_;
  std::map<ValueId, Expr> arrays_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
