// Slots share local memory by lifetime.
#pragma once

#include <fusegrad/compiler/tile/kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Whether a stage reads each element of a slot only after its loops, and only where it has its own.
inline bool reads_in_place(const Task& stage, SlotId slot) {
  std::vector<ValueId> sums;
  for (const ReductionLoop& pass : stage.loops) sums.insert(sums.end(), pass.begin(), pass.end());
  const std::vector<ValueId> looped = stage.needs(sums, [](ValueId) { return false; });
  for (ValueId id = 0; id < stage.values.size(); ++id) {
    const Instruction& value = stage.values[id];
    if (std::ranges::count(slots_read(value), slot) == 0) continue;
    if (std::ranges::binary_search(looped, id) || *value.index() != stage.domain[Axis::n]) return false;
  }
  return true;
}

/// Fills in how long each slot lives, and which it may overwrite.
inline void trace_lives(std::span<const Task> stages, std::vector<Slot>& slots) {
  for (std::size_t turn = 0; turn < stages.size(); ++turn) {
    for (const Instruction& value : stages[turn].values) {
      if (const auto* keep = value.as<tile::LocalStore>()) slots[keep->slot].first = turn;
      for (const SlotId slot : slots_read(value)) slots[slot].last = turn;
    }
  }
  std::vector<bool> taken(slots.size());
  for (Slot& slot : slots) {
    for (SlotId id = 0; id < slots.size() && !slot.replaces; ++id) {
      const Slot& old = slots[id];
      const bool alike = old.width == slot.width && old.element == slot.element && old.rounded == slot.rounded;
      if (taken[id] || !alike || old.last != slot.first || !reads_in_place(stages[slot.first], id)) continue;
      slot.replaces = id;
      taken[id] = true;
    }
  }
}

/// Gives the sheets their offsets from `start` on, largest first and as low as they fit. Returns where they end.
inline std::int64_t place_slots(std::vector<Slot>& slots, std::int64_t start) {
  const auto origin_of = [&](SlotId id) {
    for (std::optional<SlotId> older = id; older; older = slots[id].replaces) id = *older;
    return id;
  };
  std::vector<std::size_t> last(slots.size());  // of a slot and all that replace it
  std::vector<SlotId> origins;
  for (SlotId id = 0; id < slots.size(); ++id) {
    last[origin_of(id)] = std::max(last[origin_of(id)], slots[id].last);
    if (!slots[id].replaces) origins.push_back(id);
  }
  std::ranges::sort(origins, {}, [&](SlotId id) { return std::tuple(-slots[id].tile.bytes(), slots[id].first, id); });

  std::int64_t end = start;
  for (auto placed = origins.begin(); placed != origins.end(); ++placed) {
    Slot& slot = slots[*placed];
    const auto collides = [&](SlotId other) {
      return slots[other].first <= last[*placed] && slot.first <= last[other] && slot.tile.overlaps(slots[other].tile);
    };
    slot.tile.offset = start;
    for (auto other = origins.begin(); (other = std::find_if(origins.begin(), placed, collides)) != placed;) {
      slot.tile.offset = slots[*other].tile.offset + slots[*other].tile.bytes();
    }
    end = std::max(end, slot.tile.offset + slot.tile.bytes());
  }
  for (SlotId id = 0; id < slots.size(); ++id) slots[id].tile.offset = slots[origin_of(id)].tile.offset;
  return end;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
