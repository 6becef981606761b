// One launch: independent tasks, or the stages that take a tile of rows through a fused MLP, or both.
#pragma once

#include <fusegrad/compiler/tile/task.hpp>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A matrix in local memory.
struct LocalTile {
  ElementType storage = ElementType::float32;
  std::int64_t lines = 0;  ///< Includes any lines of padding, which hold zeros.
  std::int64_t pitch = 0;
  std::int64_t skew = 0;  ///< A line starts `line & skew` elements late. A target sets it to avoid bank conflicts.
  std::int64_t offset = 0;

  [[nodiscard]] std::int64_t element_bytes() const {
    return storage == ElementType::bfloat16 ? 2 : std::max<std::int64_t>(bytes_of(storage), 4);
  }
  [[nodiscard]] std::int64_t bytes() const { return round_up(lines * pitch * element_bytes(), 64); }
  [[nodiscard]] bool overlaps(const LocalTile& other) const {
    return offset < other.offset + other.bytes() && other.offset < offset + bytes();
  }
};

/// A value that one stage passes to later ones. Its tile has a line for each column, and the rows run along the lines.
struct Slot {
  std::int64_t width = 1;
  ElementType element = ElementType::float32;
  bool rounded = false;   ///< Whether it is rounded to the precision of matmuls.
  bool summed = false;    ///< Whether it is summed along the rows, and so must hold zeros past the last row.
  std::size_t first = 0;  ///< The stage that writes it.
  std::size_t last = 0;   ///< The last stage that reads it.
  /// A slot that this one overwrites in place: stage `first` reads it for the last time, each element only where it
  /// writes.
  std::optional<SlotId> replaces{};
  LocalTile tile{};
};

/// A tensor that a work-group copies into local memory once, as lines of `length`.
struct LocalCopy {
  Tensor tensor = nullptr;
  std::int64_t length = 1;
  bool weights = false;  ///< If false, it is one plain line, which loads read instead of the tensor.
  LocalTile tile{};
};

/// How a fused MLP's kernel uses local memory.
struct LocalMemoryPlan {
  Size rows;
  MlpConfig config{};
  std::vector<Slot> slots{};
  std::size_t stages = 0;  ///< How many of the kernel's tasks are stages. Any others are independent.
  // The target fills in the rest, and the slots' tiles.
  std::vector<LocalCopy> copies{};
  std::int64_t tile_rows = 1;
  std::int64_t most_rows = 1;  ///< The `tile_rows` that it would take if there were room.
  std::int64_t items = 1;
  std::int64_t sum_registers = 0;     ///< In which a work-item keeps its part of the weights' gradients.
  bool is_occupancy_limited = false;  ///< Whether the kernel would be much quicker with more room.

  [[nodiscard]] plan::Grid grid() const {
    return {config.accumulates() ? plan::Cut{config.splits, 1} : plan::Cut{rows, tile_rows}};
  }
};

struct Kernel {
  std::vector<Task> tasks{};
  std::vector<Tensor> tensors{};         ///< All that the tasks load and store, in order of first use.
  std::optional<LocalMemoryPlan> mlp{};  ///< Set if the first tasks are the stages of a fused MLP.
  /// An earlier kernel of the same module that does the same work on other buffers.
  std::optional<std::size_t> equal_to{};
  bool is_repeated = false;  ///< Whether a later kernel is equal to this one.

  [[nodiscard]] std::span<const Task> stages() const { return std::span(tasks).first(mlp ? mlp->stages : 0); }
  [[nodiscard]] std::span<const Task> independent() const {
    return std::span(tasks).first(tasks.size() - (tasks.back().is_fused_pool ? 1 : 0)).subspan(stages().size());
  }

  template <std::predicate<const Instruction&> Test>
  [[nodiscard]] bool any_value(Test test) const {
    return std::ranges::any_of(tasks, [&](const Task& task) { return std::ranges::any_of(task.values, test); });
  }

  [[nodiscard]] bool writes(Tensor tensor) const {
    return any_value([&](const Instruction& value) { return value.writes() && value.tensor() == tensor; });
  }

  /// The result that takes over the buffer of this operand, or else the operand itself.
  [[nodiscard]] Tensor successor_of(Tensor operand) const {
    for (const Instruction& value : tasks[0].values) {
      if (value.is_in_place() && value.as<tile::Store>()->overwrites == operand) return value.tensor();
    }
    return operand;
  }

  void add(Task task) {
    for (const Instruction& value : task.values) {
      const Tensor tensor = value.tensor();
      if (tensor != nullptr && std::ranges::find(tensors, tensor) == tensors.end()) tensors.push_back(tensor);
    }
    tasks.push_back(std::move(task));
  }
};

/// The slots that an instruction reads.
inline std::vector<SlotId> slots_read(const Instruction& value) {
  if (const auto* load = value.as<tile::LocalLoad>()) return {load->slot};
  if (const auto* matmul = value.as<tile::LocalMatmul>()) return {matmul->slot};
  if (const auto* gradient = value.as<tile::WeightGradient>()) return {gradient->left, gradient->right};
  return {};
}

/// The check of the terms of `total`, or null. A sum is finite only if all its terms are, so a fused MLP checks its
/// partial sums instead, after its loop over the tiles.
inline const tile::Check* check_of_terms(const Task& stage, const Instruction& total) {
  const auto check = std::ranges::find_if(stage.values, [&](const Instruction& value) {
    return total.is<tile::BatchSum>() && value.is<tile::Check>() && value.operands == total.operands;
  });
  return check == stage.values.end() ? nullptr : check->as<tile::Check>();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
