// A loop inside one kernel, in which a work-group takes a tile of rows through the steps. A step is a few levels, with
// a barrier after each. The stages and matmuls of a level read what earlier levels have left in slots of local memory.
#pragma once

#include <fusegrad/compiler/tile/task.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// How the matmuls by one matrix are shared out. The matrix is stored as [panels, depth, panel], padded with zeros.
struct WeightTiling {
  std::int64_t panel = 1;
  std::int64_t depth = 1;
  Block workers{};  ///< Those along K leave partial results, which the readers add up.
  bool in_registers = false;
};

/// A slot is [parts, rows, pitch].
struct SlotLayout {
  std::int64_t parts = 1;
  std::int64_t rows = 1;
  std::int64_t pitch = 1;
  std::int64_t offset = 0;  ///< In bytes.

  [[nodiscard]] std::int64_t elements() const { return parts * rows * pitch; }
};

struct LoopTiling {
  std::int64_t rows = 1;    ///< Of a tile.
  std::int64_t items = 1;   ///< Of a work-group.
  std::int64_t groups = 1;  ///< Of the launch.
  /// So many work-groups share a tile, and wait for each other. Each has a panel of every matrix, and they hand their
  /// products over in global memory. All else each of them computes for itself...
  std::int64_t cluster = 1;
  bool is_spread = false;  ///< ...unless they share that out too. The slots then lie in global memory.
  /// If there are any, the work-groups do not wait. Each step is a launch, which leaves these slots to the next.
  std::vector<SlotId> relayed{};
  std::vector<WeightTiling> weights{};
  std::vector<SlotLayout> slots{};
  std::int64_t slot_bytes = 0;
  std::int64_t exchange_bytes = 0;  ///< Of global memory, for each cluster, or for each row if slots are relayed.
  std::int64_t lead = 0;            ///< How many steps ahead its sequences are prefetched, if they are.
  double cycles = 0;                ///< That a step takes for all rows.

  [[nodiscard]] bool waits() const { return cluster > 1 && relayed.empty(); }
};

/// What a kernel that holds a loop computes in all its steps, for checking.
struct LoopMeaning {
  ir::Graph graph{};              ///< Loop nodes over the kernel's leaves. It keeps the count.
  std::vector<Tensor> written{};  ///< The tensor that holds each output.
};

struct StagedLoop {
  struct Slot {
    std::int64_t width = 1;
    ElementType element = ElementType::float32;
    bool has_rows = true;  ///< Otherwise all rows share it, and each work-group has a copy.
    int first = 0;         ///< The levels at which it is written, and last read.
    int last = 0;
  };
  /// The two slots change places after each step.
  struct State {
    SlotId now;
    SlotId next;
  };
  /// Its task has M rows and N columns, or one row if it has none. It has at most one reduction.
  struct Stage {
    Task task;
    int level = 0;
    bool has_rows = true;
  };
  struct Matmul {
    SlotId operand;
    SlotId product;
    SlotId partials;  ///< For a work-group's own panel of the product, in a cluster.
    std::size_t weights;
    int level = 0;
  };

  Size rows;
  Size length;
  bool backwards = false;
  int levels = 1;
  std::vector<Slot> slots{};
  std::vector<State> states{};
  std::vector<Stage> entering{};  ///< These load the states, and `leaving` stores them.
  std::vector<Stage> stages{};
  std::vector<Stage> leaving{};
  std::vector<Matmul> matmuls{};
  std::vector<ir::Value>
      weights{};  ///< The distinct right operands: expressions at first, and then their packed copies.
  std::vector<ir::Value> last_states{};  ///< The leaves that `leaving` stores.
  LoopTiling tiling{};
  LoopMeaning meaning{};

  /// Whether there may be no rows, and yet something that they would share to take through the steps.
  [[nodiscard]] bool can_lack_rows() const { return !rows.is_fixed() && !std::ranges::all_of(slots, &Slot::has_rows); }

  /// The slots whose contents are still needed after a level.
  [[nodiscard]] std::vector<SlotId> live_after(int level) const {
    std::set<SlotId> live;
    for (const Stage& stage : stages) {
      for (const Instruction& value : stage.task.values) {
        const auto* load = value.as<tile::LocalLoad>();
        const auto* store = value.as<tile::LocalStore>();
        if (load != nullptr && stage.level > level && slots[load->slot].first <= level) live.insert(load->slot);
        if (store != nullptr && stage.level <= level && slots[store->slot].last > level) live.insert(store->slot);
      }
    }
    return {live.begin(), live.end()};
  }

  [[nodiscard]] Domain domain_of(SlotId id) const { return {.m = slots[id].has_rows ? rows : 1, .n = slots[id].width}; }
  [[nodiscard]] Index place_in(SlotId id) const { return domain_of(id).position({Axis::m, Axis::n}); }

  /// A stage that moves the contents of a slot.
  [[nodiscard]] Stage copy(SlotId id, tile::Operation load, tile::Operation store) const {
    const ElementType element = slots[id].element;
    return {{.domain = domain_of(id),
             .values = {{std::move(load), {}, element}, {std::move(store), {0}, element}},
             .epilogue = {1}},
            0,
            slots[id].has_rows};
  }

  void add_leaving(const std::function<ir::Value(const TensorType&)>& new_leaf) {
    for (const auto& [now, next] : states) {
      const Domain domain = domain_of(now);
      const Tensor last = last_states.emplace_back(new_leaf({{domain.m, domain.n}, slots[now].element})).get();
      leaving.push_back(copy(now, tile::LocalLoad{now, domain[Axis::n]}, tile::Store{last, place_in(now), last}));
    }
  }

  /// Gives each slot a place. Slots whose levels do not overlap share memory.
  void lay_out(LoopTiling& own) const {
    own.slots.clear();
    for (const Slot& slot : slots) own.slots.push_back({.rows = slot.has_rows ? own.rows : 1, .pitch = slot.width});
    for (const Matmul& matmul : matmuls) {
      const WeightTiling& way = own.weights[matmul.weights];
      SlotLayout& operand = own.slots[matmul.operand];
      operand.pitch = std::max(operand.pitch, way.depth);
      own.slots[matmul.product].pitch =
          std::max(round_up(slots[matmul.product].width, way.panel), own.cluster * way.panel);
      own.slots[matmul.partials].pitch = own.cluster > 1 ? way.panel : 0;
      own.slots[own.cluster > 1 ? matmul.partials : matmul.product].parts = way.workers.k;
    }
    for (SlotLayout& layout : own.slots) layout.pitch = round_up(layout.pitch, 4);
    for (const auto& [now, next] : states) own.slots[next].pitch = own.slots[now].pitch;

    own.slot_bytes = 0;
    std::vector<std::pair<std::int64_t, SlotId>> placed;  // by offset
    for (SlotId id = 0; id < slots.size(); ++id) {
      std::int64_t& offset = own.slots[id].offset;
      for (const auto& [start, other] : placed) {
        if (slots[other].last < slots[id].first || slots[id].last < slots[other].first) continue;
        if (start < offset + bytes_of_slot(own, id)) offset = std::max(offset, start + bytes_of_slot(own, other));
      }
      placed.insert(std::ranges::upper_bound(placed, std::pair(offset, id)), {offset, id});
      own.slot_bytes = std::max(own.slot_bytes, offset + bytes_of_slot(own, id));
    }
  }

  /// Of one row.
  [[nodiscard]] std::int64_t relayed_bytes(const LoopTiling& own, SlotId id) const {
    return round_up(own.slots[id].pitch * std::max<std::int64_t>(bytes_of(slots[id].element), 4), 32);
  }
  [[nodiscard]] std::int64_t bytes_of_slot(const LoopTiling& own, SlotId id) const {
    return round_up(own.slots[id].elements() * std::max<std::int64_t>(bytes_of(slots[id].element), 4), 64);
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
