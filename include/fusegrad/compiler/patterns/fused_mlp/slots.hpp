// Slots share local memory by lifetime.
#pragma once

#include <fusegrad/compiler/tile/kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Whether a stage reads a slot only after its loops, and each work-item only the elements at its own position.
inline bool reads_in_place(const Task& stage, SlotId slot) {
  std::vector<ValueId> sums;
  for (const ReductionLoop& loop : stage.loops) sums.insert(sums.end(), loop.begin(), loop.end());
  const std::vector<ValueId> looped = stage.needs(sums, [](ValueId) { return false; });
  for (ValueId id = 0; id < stage.values.size(); ++id) {
    const Instruction& value = stage.values[id];
    if (std::ranges::count(slots_read(value), slot) == 0) continue;
    if (std::ranges::binary_search(looped, id) || *value.index() != stage.domain[Axis::n]) return false;
  }
  return true;
}

/// Fills in the live range of each slot, and which other slot it may overwrite in place.
inline void find_slot_ranges(std::span<const Task> stages, std::vector<Slot>& slots) {
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (const Instruction& value : stages[stage].values) {
      if (const auto* store = value.as<tile::LocalStore>()) slots[store->slot].first = stage;
      for (const SlotId slot : slots_read(value)) slots[slot].last = stage;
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

/// Gives the slots' tiles their offsets from `start` on, largest first and as low as they fit. Returns where they end.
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
