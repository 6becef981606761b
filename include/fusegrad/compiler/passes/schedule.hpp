// Turns a group into a tile program under its schedule.
#pragma once

#include <fusegrad/compiler/passes/fuse.hpp>
#include <fusegrad/compiler/patterns/attention/mask.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace scheduling {

inline Task translate(const Group& group, const Domain& domain, const NodeSet& anchors, const NodeSet& stored) {
  Translator translator(anchors, domain);
  for (const ir::Node* member : group.members) translator.define(*member);
  for (const ir::Node* member : group.members) {
    if (stored.contains(member)) translator.store(*member, member);
  }
  for (const ir::Update& update : group.updates) {
    translator.store(*update.next, update.state.get(), update.learned && is_real(update.state->element()));
  }
  return translator.task();
}

/// Whether the index does not divide the column, so that it moves along it in equal steps until it is held.
inline bool is_linear(const Index& index) {
  return std::ranges::all_of(index.terms, [](const Term& term) {
    const Atom& atom = *term.atom;
    return atom.kind == Atom::Kind::clamp ? is_linear(atom.operand) : !axes_of(atom.operand).contains(Axis::n);
  });
}

inline bool is_linear(const Task& task) {
  return std::ranges::all_of(
      task.values, [](const Instruction& value) { return value.index() == nullptr || is_linear(*value.index()); });
}

/// Folds a flat map into the longest rows along which it is linear, if there are any that the machine wants.
inline Task schedule_map(const Group& group, const NodeSet& anchors, const NodeSet& stored, const TargetInfo& machine) {
  Task flat = translate(group, group.domain, anchors, stored);
  const std::optional<std::int64_t> shortest = machine.shortest_row();
  if (!shortest || is_linear(flat)) return flat;
  for (const ir::Node* member : group.members) {
    for (std::span shape(visited_shape(*member)); shape.size() > 1;) {
      shape = shape.subspan(1);
      const Size columns = element_count(shape);
      if (columns.is_fixed() && columns.factor() < *shortest) break;
      Task task = translate(group, {.m = group.domain.n / columns, .n = columns}, anchors, stored);
      if (is_linear(task)) return task;
    }
  }
  return flat;
}

/// Each sum and each effect along the depth goes into the first pass that has all it needs. Only state waits for the
/// last one, because the passes before it read the old value.
inline void form_passes(Task& task) {
  std::vector<std::size_t> ready(task.values.size());  // the first pass in which a value can be used
  ReductionLoop last;
  for (ValueId id = 0; id < task.values.size(); ++id) {
    const Instruction& value = task.values[id];
    for (const ValueId operand : value.operands) ready[id] = std::max(ready[id], ready[operand]);
    const bool sums = value.is<tile::Reduce, tile::Dot>();
    if (!sums && !value.writes() && !value.is<tile::Scan, tile::Check>()) continue;
    if (!sums && !value.axes.contains(Axis::k)) {
      task.epilogue.push_back(id);
      continue;
    }
    task.loops.resize(std::max(task.loops.size(), ready[id] + 1));
    (value.updates_state() ? last : task.loops[ready[id]]).push_back(id);
    if (sums) ++ready[id];
  }
  for (const ValueId id : last) task.loops.back().push_back(id);
}

inline TaskTraits habits_of(const Task& task) {
  TaskTraits habits{.element = task.values[(task.loops.empty() ? task.epilogue : task.loops[0])[0]].element,
                    .scatters = std::ranges::any_of(task.values, &Instruction::is<tile::Accumulate>),
                    .task = &task};
  for (const ValueId id : task.reread()) habits.reread += std::max<std::int64_t>(bytes_of(task.values[id].element), 4);
  for (const Instruction& value : task.values) {
    if (value.is<tile::Scores>()) habits.element = value.element;
  }
  return habits;
}

}  // namespace scheduling

/// `stored` holds the anchors that must reach memory. There is no task if views have cut all of them off.
inline std::optional<Task> schedule(const Group& group, const NodeSet& anchors, const NodeSet& stored,
                                    const TargetInfo& machine) {
  Task task = group.domain.schedule == Schedule::pointwise
                  ? scheduling::schedule_map(group, anchors, stored, machine)
                  : scheduling::translate(group, group.domain, anchors, stored);
  scheduling::form_passes(task);
  if (task.loops.empty() && task.epilogue.empty()) return std::nullopt;
  task.why_unfused = group.cut;
  if (task.domain.schedule == Schedule::attention) task.band = band_of(task);
  task.tiling = machine.tiling(task.domain, scheduling::habits_of(task));
  return task;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
