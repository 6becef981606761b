// In a small step, the host's time goes to the kernels' buffer arguments: a driver checks each of them at every launch.
// So its intermediate tensors lie side by side in one buffer, or in one for each way in which they grow.
#pragma once

#include <fusegrad/compiler/passes/buffer_assignment.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Comes after the other buffers but the scratch have been assigned.
inline void assign_arenas(Module& module, const SizeValues& sizes) {
  constexpr std::size_t most_kernels = 16;  // beyond which equal kernels matter more, and offsets make them differ
  constexpr std::int64_t most_bytes = 8 << 20;
  constexpr std::int64_t least_arguments = 24;
  constexpr std::int64_t alignment = 32;  // of the widest vector
  if (module.kernels.size() > most_kernels) return;
  NodeSet excluded = module.buffers.keys();
  excluded.merge(module.hoisted);
  std::map<Size, Size> ends;  // by the unit of the sizes
  NodeMap<Size> offsets;
  std::int64_t arguments = 0;
  for (const Kernel& kernel : module.kernels) {
    for (const Tensor tensor : kernel.tensors) {
      const Size bytes = byte_count(tensor->type);
      if (excluded.contains(tensor) || bytes.degree() > 1) continue;
      ++arguments;
      Size& end = ends[bytes.unit()];
      if (offsets.emplace(tensor, end).second) end = end + (bytes.unit() * round_up(bytes.factor(), alignment));
    }
  }
  double total = 0;
  for (const auto& [unit, end] : ends) total += static_cast<double>(end.at(sizes));
  if (arguments < least_arguments || total > most_bytes) return;

  std::map<Size, plan::Argument> arenas;
  for (const auto& [unit, end] : ends) {
    arenas[unit] = {plan::Argument::Role::scratch, module.scratch.size()};
    module.scratch.push_back({{end}, "small tensors"});
  }
  for (const auto& [tensor, offset] : offsets) module.buffers[tensor] = arenas.at(tensor->count().unit());
  module.offsets = std::move(offsets);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
