// A driver checks each buffer argument of each launch, which can be most of the host's time for a step. So small
// intermediate tensors lie side by side in one buffer, an arena. Those that outlive a call have an arena of their own.
#pragma once

#include <fusegrad/compiler/passes/buffer_assignment.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Tensors that grow alike, and whose live ranges do not overlap, share a place.
class ArenaLayout {
 public:
  /// `ranges` has the tensors to place, among so many kernels.
  ArenaLayout(const NodeMap<LiveRange>& ranges, std::size_t kernels) {
    constexpr std::int64_t alignment = 32;  // of the widest vector
    std::vector<Tensor> largest_first(ranges.keys().begin(), ranges.keys().end());
    std::ranges::stable_sort(largest_first, std::greater(), [](Tensor x) { return byte_count(x->type).factor(); });
    std::map<Size, std::pair<BufferCalendar, std::vector<Size>>> by_unit;
    for (const Tensor tensor : largest_first) {
      const Size bytes = byte_count(tensor->type);
      auto& [calendar, places] = by_unit.try_emplace(bytes.unit(), kernels, 0).first->second;
      const std::size_t place = calendar.reserve(ranges.at(tensor));
      if (place == places.size())
        places.push_back(std::exchange(end, end + (bytes.unit() * round_up(bytes.factor(), alignment))));
      offsets[tensor] = places[place];
    }
  }

  NodeMap<Size> offsets;
  Size end;
};

/// Leaves the tensors as they are if too few arguments are saved, or if one buffer might not hold them at larger sizes.
inline void assign_arena(Module& module, const NodeMap<LiveRange>& ranges, bool is_persistent,
                         const SizeValues& sizes) {
  constexpr std::int64_t least_arguments = 24;
  constexpr std::int64_t most_bytes = 16 << 20;
  std::int64_t arguments = 0;
  for (const Kernel& kernel : module.kernels)
    arguments += std::ranges::count_if(kernel.tensors, [&](Tensor x) { return ranges.contains(x); });
  if (arguments < least_arguments) return;
  const ArenaLayout layout(ranges, module.kernels.size());
  if (layout.end.at(sizes) > most_bytes) return;
  for (const auto& [tensor, offset] : layout.offsets) {
    module.buffers[tensor] = {plan::Argument::Role::scratch, module.scratch.size()};
    module.offsets[tensor] = offset;
  }
  module.scratch.push_back({{layout.end}, "small tensors", is_persistent});
}

/// Comes after the other buffers but the scratch have been assigned.
inline void assign_arenas(Module& module, const SizeValues& sizes) {
  constexpr std::int64_t largest_tensor = 512 << 10;  // a larger one should borrow memory that lies idle
  const NodeMap<LiveRange> ranges = live_ranges(module.kernels, module.buffers.keys());
  const NodeSet persistent = persistent_tensors(ranges, module.prologue().size());
  NodeMap<LiveRange> temporary;
  NodeMap<LiveRange> lasting;
  for (const auto& [tensor, range] : ranges) {
    const Size bytes = byte_count(tensor->type);
    if (bytes.degree() > 1 || bytes.at(sizes) > largest_tensor) continue;
    if (persistent.contains(tensor)) lasting[tensor] = {0, module.kernels.size() - 1};
    if (!module.hoisted.contains(tensor)) temporary[tensor] = range;
  }
  assign_arena(module, temporary, false, sizes);
  assign_arena(module, lasting, true, sizes);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
