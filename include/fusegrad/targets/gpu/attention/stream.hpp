// Brings the operands of one loop of attention through two stages of local memory: one is on its way while the other is
// multiplied. A single stage is instead filled when its turn comes, from operands that have been prefetched to the
// cache.
#pragma once

#include <fusegrad/targets/common/attention.hpp>
#include <fusegrad/targets/gpu/attention/plan.hpp>
#include <fusegrad/targets/gpu/tile_loader.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// The loader for an operand of a score matmul, or the right one of an output's.
inline TileLoader loader_for(Context& context, const Task& task, const AttentionPlan::Product& product,
                             const Operand& operand) {
  const std::int64_t reach = round_up(product.length, product.mma->tile().k);
  return {context, task, *product.mma, operand, in_bounds(operand.inner, operand.inner_extent, reach)};
}

class OperandStream : TaskLowering {
 public:
  using Multiply = std::function<void(const std::vector<StagedOperand>& operands, const Expr& start)>;

  /// `stage` counts through those of the `ring`.
  OperandStream(Context& context, const Task& task, const AttentionPlan& plan, Expr ring, Expr stage, Expr end)
      : TaskLowering(context, task),
        plan_(plan),
        ring_(std::move(ring)),
        stage_(std::move(stage)),
        end_(std::move(end)) {}

  /// Appends a matmul to those of a block. With slices, a score matmul's stationary operand is streamed too.
  void add(const AttentionPlan::Product& product, std::span<const Operand> operands, bool is_loaded) {
    if (turns_.empty() || plan_.staging != Staging::block)
      turns_.push_back({{}, product.length, product.mma->tile().k});
    Step& step = steps_.emplace_back(Step{turns_.size() - 1, {}});
    for (const Operand& operand : operands) {
      const std::int64_t offset = operand.is_lhs() ? product.lhs : product.rhs;
      step.tiles.emplace_back(offset, product.mma->layout(operand));
      if (!is_loaded) turns_.back().transfers.push_back({loader_for(context_, task_, product, operand), offset});
    }
  }

  /// Comes before the loop, whose first block starts at `k`. Returns whether there are asynchronous copies.
  bool start(const Expr& k) {
    share_registers();
    if (!turns_.empty() && !is_single()) fetch(turns_[0], k, 0);
    return std::ranges::any_of(turns_, [](const Turn& turn) {
      return std::ranges::any_of(turn.transfers, &TileLoader::is_async, &Transfer::loader);
    });
  }

  /// Calls `multiply` for each slice of the next matmul. Before the barrier at which a stage is ready, `publish` runs.
  void next(const std::function<void()>& publish, const Multiply& multiply) {
    const Step& step = steps_.at(next_step_++);
    const Turn& turn = turns_[step.turn];
    const bool is_new = next_step_ == 1 || plan_.staging != Staging::block;
    const auto start =
        turn.length > turn.slice ? out_.range("slice", turn.length, turn.slice, Unroll::once) : Builder::Loop(0);
    if (turn.length > turn.slice) context_.renew_item();
    if (is_new) take_turn(step.turn, start, publish);
    std::vector<StagedOperand> operands;
    operands.reserve(step.tiles.size());
    for (const auto& [offset, layout] : step.tiles) operands.push_back({in_stage(stage_, offset, layout), layout});
    multiply(operands, start);
  }

 private:
  struct Transfer {
    TileLoader loader;
    std::int64_t offset;
  };

  /// What fills one stage, once for each slice of a matmul.
  struct Turn {
    std::vector<Transfer> transfers;
    std::int64_t length;
    std::int64_t slice;
  };

  struct Step {
    std::size_t turn;
    std::vector<std::pair<std::int64_t, OperandLayout>> tiles;
  };

  [[nodiscard]] bool is_single() const { return task_.tiling.stages == 1; }

  /// One turn is in flight at a time. A driver cannot tell that, and would keep the registers of all.
  void share_registers() {
    std::map<std::string, std::pair<Type, std::int64_t>> arrays;
    for (Turn& turn : turns_) {
      std::map<std::string, std::int64_t> taken;
      for (auto& [loader, offset] : turn.transfers) {
        if (loader.is_async()) continue;
        if (is_single()) taken.clear();
        const Type type = loader.register_vector();
        const std::string name = "next_" + name_of(type);
        loader.use_registers(variable(type.pointer(Space::thread), name), taken[name]);
        arrays[name] = {type, std::max(arrays[name].second, taken[name] += loader.turns())};
      }
    }
    for (const auto& [name, array] : arrays) out_.array(array.first, name, {array.second});
  }

  [[nodiscard]] Expr in_stage(const Expr& stage, std::int64_t offset, const OperandLayout& layout) const {
    return pointer_to(layout.element, ring_ + (stage * plan_.stage_bytes + offset));
  }

  static std::pair<Expr, Expr> corner(const TileLoader& loader, const Expr& k, const Expr& start) {
    const Axis outer = loader.operand().outer;
    return {outer == Axis::k ? k : var::origin(outer), outer == Axis::n ? k + start : start};
  }

  void fetch(const Turn& turn, const Expr& k, const Expr& start) {
    const auto more = out_.when(k < end_);
    for (const auto& [loader, offset] : turn.transfers) {
      const auto [outer, inner] = corner(loader, k, start);
      is_single() ? loader.prefetch(outer, inner)
                  : loader.fetch(outer, inner, in_stage(stage_ ^ 1, offset, loader.layout()));
    }
  }

  /// For a single stage, the operands pass through the same registers, one after the other.
  void fill(const Turn& turn, const Expr& start) {
    if (!is_single()) out_.assign(stage_, 1, kir::Op::bit_xor);
    for (const auto& [loader, offset] : turn.transfers) {
      const auto [outer, inner] = corner(loader, var::k0(), start);
      if (is_single()) loader.fetch(outer, inner);
      if (is_single() && &loader == &turn.transfers[0].loader) out_.barrier();  // the stage has been read
      loader.store_speculatively(outer, inner, in_stage(stage_, offset, loader.layout()));
    }
  }

  void take_turn(std::size_t number, const Expr& start, const std::function<void()>& publish) {
    const Turn& turn = turns_[number];
    fill(turn, start);
    publish();
    out_.barrier();
    const bool has_slices = turn.length > turn.slice;
    if (has_slices) {
      const auto more = out_.when(start + turn.slice < turn.length);
      fetch(turn, var::k0(), start + turn.slice);
    }
    const auto last = has_slices ? out_.otherwise() : Builder::Scope();
    number + 1 < turns_.size() ? fetch(turns_[number + 1], var::k0(), 0)
                               : fetch(turns_[0], var::k0() + task_.tiling.tile.k, 0);
  }

  const AttentionPlan& plan_;
  Expr ring_;
  Expr stage_;
  Expr end_;
  std::vector<Turn> turns_;
  std::vector<Step> steps_;
  std::size_t next_step_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
