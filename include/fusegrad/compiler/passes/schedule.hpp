// Turns a group into a tile program under its schedule.
#pragma once

#include <fusegrad/compiler/analysis/subgraph.hpp>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/patterns/attention/mask.hpp>
#include <fusegrad/compiler/patterns/attention/online.hpp>
#include <fusegrad/compiler/tile/radices.hpp>
#include <fusegrad/compiler/tile/translate.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace scheduling {

inline Task translate(const Group& group, const Domain& domain, const NodeSet& roots, const NodeSet& stored) {
  Translator translator(roots, domain);
  for (const ir::Node* member : group.members) translator.define(*member);
  for (const ir::Node* member : group.members) {
    if (stored.contains(member)) translator.store(*member, member);
  }
  for (const ir::Update& update : group.updates) {
    translator.store(*update.next, update.state.get(), update.learned && is_real(update.state->element()));
  }
  return translator.task();
}

/// The lengths of row that flat pointwise work might have: the ends of its shapes, and then the periods of its indices,
/// which a reshape can hide.
inline std::vector<Size> row_lengths(const Group& group, const Task& flat) {
  constexpr std::int64_t shortest_row = 8;
  std::vector<Size> lengths;
  const auto offer = [&](Size length) {
    if (!length.at_most(shortest_row - 1) && std::ranges::count(lengths, length) == 0) lengths.push_back(length);
  };
  for (const ir::Node* member : group.members) {
    for (std::span shape(visited_shape(*member)); shape.size() > 1;) offer(element_count(shape = shape.subspan(1)));
  }
  for (const std::int64_t radix : radices_of(flat, Axis::n)) {
    if (flat.domain.n != radix) offer(radix);
  }
  return lengths;
}

/// Folds flat pointwise work into the first rows that the target prefers to one flat loop.
inline Task schedule_pointwise(const Group& group, const NodeSet& roots, const NodeSet& stored,
                               const TargetInfo& target) {
  Task flat = translate(group, group.domain, roots, stored);
  if (is_linear(flat) || !target.may_want_rows(flat)) return flat;
  for (const Size columns : row_lengths(group, flat)) {
    Task task = translate(group, {.m = group.domain.n / columns, .n = columns}, roots, stored);
    if (target.wants_rows(task)) return task;
  }
  return flat;
}

/// Puts each reduction, and each effect that varies along K, into the first reduction loop that has all it needs.
/// Updates of state go into the last loop, because the earlier loops read the old value.
inline void form_loops(Task& task) {
  std::vector<std::size_t> ready(task.values.size());  // the first loop in which a value can be used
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

inline TaskTraits traits_of(const Task& task) {
  TaskTraits traits{.element = task.values[(task.loops.empty() ? task.epilogue : task.loops[0])[0]].element,
                    .task = &task};
  for (const Instruction& value : task.values) {
    if (value.is<tile::Scores>()) traits.element = value.element;
  }
  return traits;
}

/// A group is named for the composite operation of its first reduction, or else for that of any member.
inline ir::Origin origin_of(const Group& group) {
  ir::Origin origin{.is_backward = true};
  for (const ir::Node* member : std::views::reverse(group.members)) {
    if (member->origin.operation != nullptr && (origin.operation == nullptr || is_sum(*member)))
      origin.operation = member->origin.operation;
    origin.is_backward = origin.is_backward && member->origin.is_backward;
  }
  return origin;
}

}  // namespace scheduling

/// `stored` holds the roots that must reach memory. There is no task if the group has none of those.
inline std::optional<Task> schedule(const Group& group, const NodeSet& roots, const NodeSet& stored,
                                    const TargetInfo& target) {
  Task task = group.domain.schedule == Schedule::pointwise
                  ? scheduling::schedule_pointwise(group, roots, stored, target)
                  : scheduling::translate(group, group.domain, roots, stored);
  scheduling::form_loops(task);
  if (task.loops.empty() && task.epilogue.empty()) return std::nullopt;

  if (task.domain.schedule == Schedule::attention) task.band = band_of(task);
  task.online = online_softmax_of(task);
  task.tiling = target.tiling(task.domain, scheduling::traits_of(task));
  return task;
}

/// An entry for each of the module's groups. Equal groups are scheduled, and tiled by the target, only once.
inline std::vector<std::optional<Task>> schedule_groups(const Module& module, const NodeSet& roots,
                                                        const TargetInfo& target) {
  NodeSet stored;  // the outputs, and what one group reads of another
  for (const ir::Value& output : module.graph.outputs) stored.insert(output.get());
  for (const Group& group : module.groups) {
    for (const Tensor tensor : group.reads) {
      if (std::ranges::count(group.members, tensor) == 0) stored.insert(tensor);
    }
  }

  SubgraphCache<std::optional<Task>> cache;
  std::vector<std::optional<Task>> tasks(module.groups.size());
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const Group& group = module.groups[i];
    if (group.mlp) continue;
    Subgraph subgraph(group.members, [&](const ir::Node* node) { return roots.contains(node); });
    add_to(subgraph.key, group.domain);
    for (const ir::Node* member : group.members) subgraph.key.add(stored.contains(member));
    for (const auto& [state, next, learned, follows] : group.updates)
      subgraph.key.add(subgraph.nodes.position(next.get()), subgraph.nodes.insert(state.get()).first, state->type,
                       learned);
    std::optional<Task>& task = tasks[i] = cache.get(subgraph, [&](std::size_t number) {
      std::optional<Task> first = schedule(group, roots, stored, target);
      if (first) first->equivalence_class = number;
      return first;
    });
    if (!task) continue;
    task->why_unfused = group.why_unfused;
    task->origin = scheduling::origin_of(group);
  }
  return tasks;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
