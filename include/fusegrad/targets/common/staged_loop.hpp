// Lowers a loop in stages: the slots, the steps and their levels. A target says which worker takes which positions of a
// stage, and how it multiplies.
#pragma once

#include <fusegrad/compiler/tile/staged_loop.hpp>
#include <fusegrad/targets/common/reduction.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

using compiler::LoopTiling;
using compiler::SlotId;
using compiler::StagedLoop;
using compiler::WeightTiling;

namespace var {
/// These two only in a cluster: see `plan::Loop`.
inline Expr exchange() { return variable(kir::u8.pointer(Space::global), "exchange"); }
inline Expr arrivals() { return variable(kir::u32.pointer(Space::global), "arrivals"); }
}  // namespace var

/// About how many instructions a stage takes for one position.
inline double instructions_of(const LoopTiling& tiling, const Task& task) {
  std::int64_t count = 0;
  for (const Instruction& value : task.values) {
    const auto* load = value.as<tile::LocalLoad>();
    const std::int64_t own = load != nullptr ? 2 * tiling.slots[load->slot].parts : compiler::instructions_for(value);
    count += own * (value.axes.contains(Axis::k) || value.is<tile::Reduce>() ? task.domain.k.factor() : 1);
  }
  return static_cast<double>(count);
}

class StagedLoopLowering : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  StagedLoopLowering(Context& context, const StagedLoop& loop)
      : context_(context), out_(context.out), loop_(loop), tiling_(loop.tiling) {}
  virtual ~StagedLoopLowering() = default;

  void lower() {
    context_.load_local = [this](const tile::LocalLoad& load, Vector vector) { return read(load, vector); };
    declare_group();
    declare_slots();
    for_each_tile([&] { lower_tile(); });
    context_.load_local = nullptr;
  }

 protected:
  using Stage = StagedLoop::Stage;

  /// Comes first in the kernel.
  virtual void declare_group() = 0;
  /// Declares `m0`, the first row of each tile.
  virtual void for_each_tile(const std::function<void()>& body) = 0;
  virtual void begin_steps() {}
  /// Calls `lower_position` for each position, with `row` and `n` declared.
  virtual void lower_stage(const Stage& stage) = 0;
  virtual void multiply(const StagedLoop::Matmul& matmul) = 0;
  virtual void synchronize() {}

  /// The number of steps that have been taken before this one.
  static Expr taken() { return variable(idx, "taken"); }

  virtual void lower_tile() {
    with_states(0, [&] { lower_stages(loop_.entering, 0); });
    begin_steps();
    synchronize();
    {
      const auto steps = out_.loop(taken(), var::begin(), var::end(), 1, Unroll::once);
      declare_step(taken());
      with_states((taken() - var::begin()) & 1, [&] { lower_step(); });
    }
    with_states((var::end() - var::begin()) & 1, [&] { lower_stages(loop_.leaving, 0); });
    synchronize();
  }

  /// After an odd number of steps, the two slots of each state have changed places.
  void with_states(const Expr& parity, const std::function<void()>& body) const {
    const auto block = out_.block();
    // PoCL 7 may compute it again after a barrier, from a count that has moved on.
    const bool is_at_risk = !context_.is_serial() && !context_.backend.target().barriers_in_branches;
    const Expr is_odd = out_.let(is_at_risk ? i32.as_volatile() : i32, "is_odd", parity);
    for (const auto& [now, next] : loop_.states) {
      const std::int64_t apart =
          (tiling_.slots[next].offset - tiling_.slots[now].offset) / register_bytes(loop_.slots[now].element);
      out_.bind(slot(now), memory_of(now) + is_odd * apart);
      out_.bind(slot(next), memory_of(next) - is_odd * apart);
    }
    body();
  }

  void lower_stages(std::span<const Stage> stages, int level, const Expr& condition = true) {
    for (const Stage& stage : stages) {
      if (stage.level != level) continue;
      const auto block = out_.block();
      const auto inside = out_.when(condition && has_work(stage));
      lower_stage(stage);
    }
  }

  void declare_step(const Expr& number) const {
    out_.bind(var::at(Axis::step), loop_.backwards ? var::count() - 1 - number : number);
  }
  /// Rows past the edge repeat the last one.
  void declare_row(const Stage& stage) const {
    if (stage.has_rows) out_.bind(var::m(), least(var::m0() + var::row(), targets::lower(loop_.rows) - 1));
  }

  /// Even without rows, one work-group must take what they would share through the steps.
  [[nodiscard]] Expr rows_or_one() const {
    const Expr rows = targets::lower(loop_.rows);
    return loop_.can_lack_rows() ? select(rows > 0, rows, 1) : rows;
  }
  [[nodiscard]] Expr has_work(const Stage& stage) const {
    return stage.has_rows && loop_.can_lack_rows() ? targets::lower(loop_.rows) > 0 : true;
  }

  [[nodiscard]] Type element_of(SlotId id) const { return register_type(loop_.slots[id].element); }
  [[nodiscard]] Expr slot(SlotId id) const { return variable(element_of(id).pointer(space()), numbered("slot", id)); }
  [[nodiscard]] Expr line_of(SlotId id, const Expr& row, const Expr& part = 0) const {
    const compiler::SlotLayout& layout = tiling_.slots[id];
    return slot(id) + ((part * layout.rows + (loop_.slots[id].has_rows ? row : 0)) * layout.pitch);
  }
  [[nodiscard]] Expr weights_of(std::size_t number) const { return context_.buffer(loop_.weights[number].get()); }

  /// `is_mine` says whether this work-group makes the store to global memory that has this number.
  void lower_position(const Stage& stage, Emitter emitter, const std::function<Expr(std::size_t)>& is_mine) const {
    const Task& task = stage.task;
    const Vector vector = emitter.vector();
    if (!task.loops.empty()) {
      out_.bind(var::k_begin(), 0);
      out_.bind(var::k_end(), targets::lower(task.domain.k));
      ReductionLowering(emitter, {}).lower_loops();
    }
    emitter.prepare(task.epilogue);
    for (const ValueId id : task.epilogue) {
      const auto* store = task.values[id].as<tile::LocalStore>();
      if (store == nullptr) continue;
      const Expr place = line_of(store->slot, var::row()) + (var::n() + store->column);
      const Expr value = broadcast(emitter.operand_of(id), vector.width);
      !context_.is_serial() && store->column % vector.width == 0 ? out_.assign(vector_at(place, vector.width), value)
                                                                 : out_.store(place, value);
    }
    const Expr exists = stage.has_rows ? var::m0() + var::row() < targets::lower(loop_.rows) : eq(var::m0(), 0);
    for (std::size_t number = 0; const ValueId id : task.epilogue) {
      if (task.values[id].is<tile::Store>()) emitter.perform(std::array{id}, exists && is_mine(number++));
    }
  }

  /// Adds up the parts of a slot, in their order.
  [[nodiscard]] Expr read(const tile::LocalLoad& load, Vector vector) const {
    const MemoryAccess memory(context_, vector);
    const std::int64_t lanes = memory.lanes_of(load.index);
    Expr total;
    for (std::int64_t part = 0; part < tiling_.slots[load.slot].parts; ++part) {
      const Expr line = line_of(load.slot, var::row(), part);
      const Expr first = line + targets::lower(load.index);
      const auto element = [&](std::int64_t lane) { return line[memory.at_lane(load.index, lane)]; };
      const Expr own = lanes == 1 || !memory.is_contiguous(load.index)
                           ? make_vector(element_of(load.slot), lanes, element)
                       : !context_.is_serial() && is_aligned(load.index, vector) ? vector_at(first, lanes)
                                                                                 : vload(first, lanes);
      total = total ? total + own : own;
    }
    return total;
  }

  Context& context_;
  Builder& out_;
  const StagedLoop& loop_;
  const LoopTiling& tiling_;

 private:
  [[nodiscard]] Space space() const { return tiling_.is_spread ? Space::global : Space::local; }
  [[nodiscard]] Expr memory_of(SlotId id) const { return variable(slot(id).type(), numbered("memory", id)); }

  void declare_slots() const {
    for (SlotId id = 0; id < loop_.slots.size(); ++id) {
      const auto has = [&](const StagedLoop::State& state) { return state.now == id || state.next == id; };
      const Expr array = std::ranges::any_of(loop_.states, has) ? memory_of(id) : slot(id);
      const std::int64_t offset = tiling_.slots[id].offset;
      if (tiling_.is_spread) {
        out_.bind(array, pointer_to(element_of(id), var::exchange() + offset));
      } else if (tiling_.slots[id].elements() > 0) {
        out_.local_array(element_of(id), array->text, offset, loop_.bytes_of_slot(tiling_, id));
      }
    }
  }

  void lower_step() {
    for (int level = 0; level < loop_.levels; ++level) {
      for (const StagedLoop::Matmul& matmul : loop_.matmuls) {
        const auto block = out_.block(matmul.level == level);
        if (matmul.level == level) multiply(matmul);
      }
      lower_stages(loop_.stages, level);
      synchronize();
    }
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
