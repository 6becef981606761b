// One launch: either independent tasks, or the stages that take a tile of rows through a resident region.
#pragma once

#include <fusegrad/compiler/tile/task.hpp>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A matrix in local memory.
struct LocalTile {
  ElementType storage = ElementType::float32;
  std::int64_t lines = 0;  ///< With any that pad it, which hold zeros.
  std::int64_t pitch = 0;
  std::int64_t skew = 0;  ///< A line starts `line & skew` elements late, which moves it to other banks.
  std::int64_t offset = 0;

  [[nodiscard]] std::int64_t element_bytes() const {
    return storage == ElementType::bfloat16 ? 2 : std::max<std::int64_t>(bytes_of(storage), 4);
  }
  [[nodiscard]] std::int64_t bytes() const { return round_up(lines * pitch * element_bytes(), 64); }
  [[nodiscard]] bool overlaps(const LocalTile& other) const {
    return offset < other.offset + other.bytes() && other.offset < offset + bytes();
  }
};

/// A value on its way from one stage to later ones. Its sheet has a line for each column, along which the rows run.
struct Slot {
  std::int64_t width = 1;
  ElementType element = ElementType::float32;
  bool rounded = false;   ///< To the precision of products.
  bool summed = false;    ///< Along the rows, so it must hold zeros past the last one.
  std::size_t first = 0;  ///< The stage that writes it.
  std::size_t last = 0;   ///< The last that reads it.
  /// A slot that the first stage reads for the last time, and each element only where it writes this one.
  std::optional<SlotId> replaces{};
  LocalTile tile{};
};

/// A tensor that a work-group copies into local memory once, as lines of `length`.
struct LocalCopy {
  Tensor tensor = nullptr;
  std::int64_t length = 1;
  bool weights = false;  ///< Otherwise it is one plain line, which stands in for the tensor in loads.
  LocalTile tile{};
};

/// Where a resident kernel keeps what.
struct LocalMemoryPlan {
  Size rows;
  MlpConfig config{};
  std::vector<Slot> slots{};
  std::size_t stages = 0;  ///< How many of the kernel's tasks they are. Any others are independent.
  // The target fills in the rest, and the slots' sheets.
  std::vector<LocalCopy> copies{};
  std::int64_t tile_rows = 1;
  std::int64_t most_rows = 1;  ///< The tile that it would take if there were room.
  std::int64_t items = 1;
  bool is_occupancy_limited = false;  ///< Whether the kernel would be much quicker with more room.

  [[nodiscard]] plan::Grid grid() const {
    return {config.accumulates() ? plan::Cut{config.splits, 1} : plan::Cut{rows, tile_rows}};
  }
};

struct Kernel {
  std::vector<Task> tasks{};
  std::vector<Tensor> tensors{};         ///< All that the tasks load and store, in order of first use.
  std::optional<LocalMemoryPlan> mlp{};  ///< Set if the first tasks are stages.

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
  if (const auto* recall = value.as<tile::LocalLoad>()) return {recall->slot};
  if (const auto* apply = value.as<tile::LocalMatmul>()) return {apply->slot};
  if (const auto* outer = value.as<tile::WeightGradient>()) return {outer->left, outer->right};
  return {};
}

/// The check of the terms of `total`, or null. A sum is finite only if they all are, so a resident kernel tests its
/// sums instead, after its loop over the tiles.
inline const tile::Check* check_of_terms(const Task& stage, const Instruction& total) {
  const auto check = std::ranges::find_if(stage.values, [&](const Instruction& value) {
    return total.is<tile::BatchSum>() && value.is<tile::Check>() && value.operands == total.operands;
  });
  return check == stage.values.end() ? nullptr : check->as<tile::Check>();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
