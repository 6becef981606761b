// A cluster on a GPU whose work-groups may not wait for each other. The end of a launch stands in for the barrier after
// the body's one matmul. So launch number i finishes step i - 1, and takes step i up to its product.
#pragma once

#include <fusegrad/targets/gpu/staged_loop/lowering.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class RelayedLoop final : public GpuStagedLoop {
 public:
  using GpuStagedLoop::GpuStagedLoop;

 private:
  /// The conditions stand inside the levels, so that no barrier is in a branch.
  void lower_tile() override {
    const StagedLoop::Matmul& matmul = loop_.matmuls.at(0);
    const Expr resumes = var::begin() > 0;
    const Expr continues = var::begin() < var::count();
    with_states(1, [&] { lower_stages(loop_.entering, 0, logical_not(resumes)); });
    with_states(0, [&] {
      declare_step(var::begin() - 1);
      for (const SlotId id : tiling_.relayed) restore(id, resumes);
      out_.barrier();
      for (int level = matmul.level + 1; level < loop_.levels; ++level) {
        lower_stages(loop_.stages, level, resumes);
        out_.barrier();
      }
    });
    with_states(1, [&] {
      declare_step(var::begin());
      lower_stages(loop_.leaving, 0, logical_not(continues));
      for (int level = 0; level <= matmul.level; ++level) {
        lower_stages(loop_.stages, level, continues);
        if (level == matmul.level) {
          const auto inside = out_.when(continues);
          multiply_panel(matmul, matmul.partials);
        }
        out_.barrier();
      }
      const auto inside = out_.when(continues);
      for (const SlotId id : tiling_.relayed) id == matmul.product ? publish(matmul) : save(id);
    });
    out_.barrier();
  }

  /// Where this launch leaves the current row of a slot, or where the one before has.
  [[nodiscard]] Expr relayed_row(SlotId id, const Expr& launch) const {
    std::int64_t offset = 0;
    for (const SlotId earlier : std::span(tiling_.relayed.begin(), std::ranges::find(tiling_.relayed, id)))
      offset += loop_.relayed_bytes(tiling_, earlier);
    const Expr row = cast(kir::i64, least(var::m0() + var::row(), targets::lower(loop_.rows) - 1));
    return pointer_to(element_of(id),
                      var::exchange() + ((row * 2 + (launch & 1)) * (tiling_.exchange_bytes / 2) + offset));
  }

  void for_each_vector(SlotId id, const std::function<void(const Expr& in_slot)>& body) const {
    const compiler::SlotLayout& layout = tiling_.slots[id];
    for_each_element(layout.rows, layout.pitch, 4, [&] { body(vector_at(line_of(id, var::row()) + var::n(), 4)); });
  }

  void restore(SlotId id, const Expr& resumes) const {
    const auto inside = out_.when(resumes);
    for_each_vector(id, [&](const Expr& in_slot) {
      out_.assign(in_slot, vector_at(relayed_row(id, var::begin() - 1) + var::n(), 4));
    });
  }

  void save(SlotId id) const {
    const auto is_mine = out_.when(eq(member(), static_cast<std::int64_t>(id) % tiling_.cluster));
    for_each_vector(id, [&](const Expr& in_slot) {
      const auto exists = out_.when(var::m0() + var::row() < targets::lower(loop_.rows));
      out_.assign(vector_at(relayed_row(id, var::begin()) + var::n(), 4), in_slot);
    });
  }

  void publish(const StagedLoop::Matmul& matmul) const {
    for_each_result(matmul, [&](const Expr& column, const Expr& sum) {
      const auto exists = out_.when(var::m0() + var::row() < targets::lower(loop_.rows));
      out_.assign(relayed_row(matmul.product, var::begin())[column], sum);
    });
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
