// Removes a task that only copies tensors side by side. The tasks that compute those store them in their places
// instead.
#pragma once

#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/passes/relayouts.hpp>
#include <fusegrad/compiler/passes/results.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class ConcatElider {
 public:
  /// `tasks` has an entry for each of the module's groups.
  ConcatElider(Module& module, const NodeSet& roots, std::span<std::optional<Task>> tasks)
      : module_(&module), roots_(&roots), tasks_(tasks), results_(results_of(module.graph)) {
    for (std::size_t index = 0; const Group& group : module.groups) {
      for (const ir::Node* member : group.members) group_of_[member] = index;
      for (const Tensor tensor : group.reads)
        readers_[tensor] += std::ranges::count(group.members, tensor) == 0 ? 1 : 0;
      ++index;
    }
  }

  void run() {
    for (std::size_t index = 0; index < tasks_.size(); ++index) {
      const Group& group = module_->groups[index];
      if (tasks_[index] && group.members.size() == 1 && group.updates.empty() && elide(group)) tasks_[index].reset();
    }
  }

 private:
  struct Redirect {
    tile::Store* store;
    Index index;
    ir::Value view;  ///< For `Module::pieces`.
  };

  bool elide(const Group& copy) {
    const Tensor whole = copy.members[0];
    const ir::Node* concat = whole;
    while (concat->is<ir::op::Reshape>() || (concat == whole && concat->is<ir::op::Cast>()))
      concat = concat->operands[0].get();
    if (!concat->is<ir::op::Concat>() || copy.reads.size() != concat->operands.size()) return false;
    std::vector<Redirect> redirects;
    Size start = 0;
    for (const ir::Value& piece : concat->operands) {
      if (!redirect(*piece, *concat, start, copy, redirects)) return false;
      start = start + piece->shape()[concat->as<ir::op::Concat>()->axis];
    }
    for (auto& [store, index, view] : redirects) {
      store->tensor = whole;
      store->index = std::move(index);
      module_->pieces[store->root] = std::move(view);
    }
    return true;
  }

  /// Notes where the stores of the tensor behind a piece must go. Returns false if they cannot.
  bool redirect(const ir::Node& piece, const ir::Node& concat, Size start, const Group& copy,
                std::vector<Redirect>& redirects) const {
    std::vector<const ir::Node*> views;
    Tensor source = &piece;
    for (; !roots_->contains(source) && (source->is<ir::op::Reshape, ir::op::Transpose>() || widens(*source));
         source = source->operands[0].get())
      views.push_back(source);
    Task* const task = producer_for(source, copy);
    if (task == nullptr) return false;

    const std::size_t axis = concat.as<ir::op::Concat>()->axis;
    ir::Value shown =
        ir::slice(ir::input("whole", {concat.shape(), source->element()}), axis, start, piece.shape()[axis]);
    for (const ir::Node* view : views) shown = undo_view(*view, shown);
    const std::size_t before = redirects.size();
    for (Instruction& value : task->values) {
      if (!value.writes() || value.tensor() != source) continue;
      auto* const store = std::get_if<tile::Store>(&value.operation);
      if (store == nullptr || store->root != source) return false;
      Coordinates at = unflatten(store->index, source->shape());
      for (const ir::Node* view : std::views::reverse(views)) at = position_in(*view, at);
      at[axis] = at[axis] + constant_index(start);
      redirects.push_back({store, flatten(at, concat.shape()), shown});
      if (!keeps_vectors(store->index, redirects.back().index, task->domain)) return false;
    }
    return redirects.size() > before;
  }

  /// Null unless only the copy reads the tensor, unchanged, and soon: the whole lives from the first piece on.
  [[nodiscard]] Task* producer_for(Tensor source, const Group& copy) const {
    constexpr int longest_wait = 2;
    const std::size_t* const index = group_of_.get(source);
    if (index == nullptr || !copy.reads.contains(source) || readers_.at(source) != 1 || results_.contains(source) ||
        source->is<ir::op::Scatter>() || source->element() != copy.members[0]->element() ||
        module_->hoisted.contains(source) || module_->groups[*index].level + longest_wait < copy.level)
      return nullptr;
    std::optional<Task>& task = tasks_[*index];
    return task ? &*task : nullptr;
  }

  /// Where a view shows the element that its operand has `at` these coordinates.
  static Coordinates position_in(const ir::Node& view, const Coordinates& at) {
    const auto* transpose = view.as<ir::op::Transpose>();
    if (transpose == nullptr) return unflatten(flatten(at, view.operands[0]->shape()), view.shape());
    Coordinates moved(at.size());
    std::ranges::transform(transpose->order, moved.begin(), [&](std::size_t axis) { return at[axis]; });
    return moved;
  }

  static bool keeps_vectors(const Index& before, const Index& after, const Domain& domain) {
    return std::ranges::all_of(
        std::array<Vector, 4>{{{Axis::n, 4}, {Axis::n, 8}, {Axis::k, 4}, {Axis::k, 8}}}, [&](Vector vector) {
          const bool is_kept = stride_of(after, vector) == Stride::contiguous && is_aligned(after, vector);
          return stride_of(before, {vector.axis, 1}) != Stride::contiguous ||
                 (domain.extent(vector.axis).divisible_by(vector.width)
                      ? is_kept
                      : stride_of(after, {vector.axis, 1}) == Stride::contiguous);
        });
  }

  Module* module_;
  const NodeSet* roots_;
  std::span<std::optional<Task>> tasks_;
  NodeSet results_;
  NodeMap<std::size_t> group_of_;
  NodeMap<int> readers_;  ///< The groups, other than its own, that read each tensor.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
