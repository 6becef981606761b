// Lowers a task's pure values and effects at one position, or at one vector of positions. The code around it has
// declared a variable for each axis, and so decides which work-item stands where.
#pragma once

#include <fusegrad/targets/common/memory.hpp>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

namespace var {
/// In a stage of a fused MLP or of a loop, the first of the vector's rows within the tile.
inline Expr row() { return kir::variable(i32, "row"); }
}  // namespace var

class Emitter {
 public:
  Emitter(Context& context, const Task& task, Vector vector = {}) : context_(context), task_(task), vector_(vector) {}

  /// For a block inside this one, which sees its values.
  [[nodiscard]] Emitter nested(Vector vector) const {
    Emitter inner = *this;
    inner.vector_ = vector;
    return inner;
  }

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] const Task& task() const { return task_; }
  [[nodiscard]] Vector vector() const { return vector_; }

  /// Supplies a value that needs a loop, such as the result of a reduction.
  void define(ValueId id, const Expr& result) { known_.insert_or_assign(id, result); }

  /// A scalar if all lanes have the same.
  Expr evaluate(ValueId id) {
    for (const ValueId needed : missing(std::array{id})) define(needed, compute(needed));
    return known_.at(id);
  }
  Expr evaluate_in_all_lanes(ValueId id) { return broadcast(evaluate(id), vector_.width); }
  /// What an effect or a reduction takes.
  Expr operand_of(ValueId id) { return evaluate(task_.values[id].operands[0]); }

  /// Computes, ahead of a loop along the axis, all that its `effects` need and that stays the same in it.
  void hoist(std::span<const ValueId> effects, Axis axis = Axis::k) {
    for (const ValueId id : missing(operands_of(effects))) {
      if (!task_.values[id].axes.contains(axis)) define(id, compute(id));
    }
  }

  /// A task may overwrite state that it reads, so every load must come before the first store.
  void prepare(std::span<const ValueId> effects) {
    for (const ValueId id : operands_of(effects)) evaluate(id);
  }

  /// Does the writes and checks among `effects`, where `condition` holds.
  void perform(std::span<const ValueId> effects, const Expr& condition = true) {
    prepare(effects);
    for (const ValueId id : effects) {
      const Instruction& effect = task_.values[id];
      const Expr& value = known_.at(effect.operands[0]);
      if (const auto* scatter = effect.as<tile::Accumulate>()) memory().scatter(*scatter, value, condition);
      if (const auto* op = effect.as<tile::Check>()) check(*op, value, condition);
      if (const auto* store = effect.as<tile::Store>())
        memory().store(*store, value, effect.updates_state() ? condition && var::healthy() : condition);
    }
  }

 private:
  [[nodiscard]] MemoryAccess memory() const { return {context_, vector_}; }

  [[nodiscard]] std::vector<ValueId> missing(std::span<const ValueId> roots) const {
    std::vector<ValueId> needed = task_.needs(roots, [&](ValueId id) { return known_.contains(id); });
    if (defers_terms_) std::erase_if(needed, [&](ValueId id) { return task_.values[id].axes.contains(Axis::k); });
    return needed;
  }

  [[nodiscard]] std::vector<ValueId> operands_of(std::span<const ValueId> effects) const {
    std::vector<ValueId> operands;
    for (const ValueId id : effects)
      operands.insert(operands.end(), task_.values[id].operands.begin(), task_.values[id].operands.end());
    return operands;
  }

  Expr compute(ValueId id) {
    const Instruction& value = task_.values[id];
    if (const auto* constant = value.as<tile::Constant>()) return literal(constant->value, value.element);
    if (const auto* offset = value.as<tile::Offset>()) {
      const Expr size = lower(offset->index.terms[0].atom->size);
      for (std::int64_t lane = 0; lane < memory().lanes_of(offset->index); ++lane)
        context_.out.bind(memory().at_lane(offset->index, lane),
                          within(lane_of(known_.at(value.operands[0]), lane), size));
      return {};
    }
    if (value.is<tile::RangeSum>()) return sum_range(id);
    const Expr result = expression_for(id);
    return context_.out.let(register_type(value.element, result.lanes()), numbered("v", id), result);
  }

  Expr sum_range(ValueId id) {
    const Instruction& value = task_.values[id];
    Builder& out = context_.out;
    Expr sum = out.var(register_type(value.element, vector_.width), numbered("v", id), 0);
    const auto k = out.loop(var::k(), known_.at(value.operands[1]), known_.at(value.operands[2]), 1, kir::unroll_by(4));
    Emitter terms = *this;
    terms.defers_terms_ = false;
    out.add_to(sum, terms.evaluate_in_all_lanes(value.operands[0]));
    return sum;
  }

  [[nodiscard]] Expr expression_for(ValueId id) const {
    const Instruction& value = task_.values[id];
    if (const auto* load = value.as<tile::Load>()) return memory().load(*load);
    if (const auto* load = value.as<tile::LocalLoad>())
      return context_.load_local ? context_.load_local(*load, vector_) : memory().load(*load, var::row());
    if (const auto* position = value.as<tile::Position>()) return cast_to(value.element, positions(position->index));
    if (const auto* size = value.as<tile::SizeOf>())
      return cast_to(value.element, cast(kir::i64, lower(size->size, kir::i64)));

    std::vector<Expr> x;
    x.reserve(value.operands.size());
    for (const ValueId operand : value.operands) x.push_back(known_.at(operand));
    if (const auto* map = value.as<tile::Map>()) {
      if (Expr own = context_.backend.own_form(context_, task_, id, x)) return own;
      return apply(*map->function, task_.values[value.operands[0]].element, std::move(x), context_.math_calls_for(id));
    }
    if (value.is<tile::Select>()) return choose(x[0], x[1], x[2]);
    if (value.is<tile::Cast>()) return context_.backend.cast(value.element, x[0]);
    if (value.is<tile::Bitcast>()) return bitcast(register_type(value.element, x[0].lanes()), x[0]);
    detail::internal_error("a reduction is used before its loop");
  }

  [[nodiscard]] Expr positions(const compiler::Index& index) const {
    const std::int64_t lanes = memory().lanes_of(index);
    const Type counter = context_.module.limits.wide_indices ? kir::i64 : i32;
    if (lanes > 1 && memory().is_contiguous(index))
      return broadcast(cast(counter, lower(index)), lanes) + lane_numbers(counter, lanes);
    return make_vector(counter, lanes, [&](std::int64_t lane) { return memory().at_lane(index, lane); });
  }

  /// One test clears a whole vector of reals.
  void check(const tile::Check& op, const Expr& value, const Expr& condition) {
    Builder& out = context_.out;
    const bool tests_all = value.type().is_real() && value.lanes() > 1;
    const auto block = out.block(tests_all);
    const auto suspect = out.when(tests_all ? condition && logical_not(all_finite(out, value)) : condition);
    for (std::int64_t lane = 0; lane < value.lanes(); ++lane)
      context_.check(op, lane_of(value, lane), memory().exists(lane));
  }

  Context& context_;
  const Task& task_;
  Vector vector_;
  /// The terms of a `RangeSum` wait for its loop.
  bool defers_terms_ = std::ranges::any_of(task_.values, &Instruction::is<tile::RangeSum>);
  std::unordered_map<ValueId, Expr> known_;
};

/// What each part of a task's lowering works with.
class TaskLowering {
 protected:
  TaskLowering(Context& context, const Task& task) : context_(context), out_(context.out), task_(task) {}

  [[nodiscard]] Emitter emitter_for(Vector vector) const { return {context_, task_, vector}; }
  [[nodiscard]] Combiner combiner(ValueId id) const { return Combiner::of(task_.values[id]); }

  Context& context_;
  Builder& out_;
  const Task& task_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
