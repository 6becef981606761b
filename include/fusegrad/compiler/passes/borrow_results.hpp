// Until a large result is written, its buffer can hold an intermediate tensor.
#pragma once

#include <fusegrad/compiler/passes/buffer_assignment.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The tensors without a buffer, largest first, that can go anywhere: those that do not outlive a call, and that no
/// kernel overwrites in place.
inline std::vector<Tensor> movable_tensors(const Module& module, const NodeMap<LiveRange>& ranges,
                                           const SizeValues& sizes) {
  NodeSet fixed = module.buffers.keys();
  fixed.merge(module.hoisted);
  for (const Kernel& kernel : module.kernels) {
    for (const Instruction& value : kernel.tasks[0].values) {
      if (!value.is_in_place()) continue;
      fixed.insert(value.tensor());
      fixed.insert(value.as<tile::Store>()->overwrites);
    }
  }
  std::vector<Tensor> tensors;
  for (const auto& [tensor, range] : ranges) {
    if (!fixed.contains(tensor)) tensors.push_back(tensor);
  }
  std::ranges::stable_sort(tensors, std::greater(), [&](Tensor x) { return byte_count(x->type).at(sizes); });
  return tensors;
}

/// Each result takes the largest tensor that has died by then, and that fits it at every run-time size. A result's
/// buffer is aligned only for its own elements.
inline void borrow_results(Module& module, const SizeValues& sizes) {
  constexpr std::int64_t least_bytes = 4 << 20;
  const auto is_large = [&](const ir::Value& x) { return byte_count(x->type).at(sizes) >= least_bytes; };
  if (std::ranges::none_of(module.graph.outputs, is_large)) return;
  const NodeMap<LiveRange> ranges = live_ranges(module.kernels, {});
  std::vector<Tensor> waiting = movable_tensors(module, ranges, sizes);
  for (const ir::Value& result : std::views::filter(module.graph.outputs, is_large)) {
    const Size room = byte_count(result->type);
    const auto guest = std::ranges::find_if(waiting, [&](Tensor x) {
      const Size bytes = byte_count(x->type);
      return ranges.at(x).last < ranges.at(result.get()).first && bytes.unit() == room.unit() && bytes.at_most(room) &&
             bytes_of(x->element()) <= bytes_of(result->element());
    });
    if (guest == waiting.end()) continue;
    module.buffers[*guest] = plan::Argument(module.buffers.at(result.get()));
    waiting.erase(guest);
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
