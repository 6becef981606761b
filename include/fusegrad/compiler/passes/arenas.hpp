// In a small step, the host's time goes to the kernels' buffer arguments: a driver checks each of them at every launch.
// So its intermediate tensors lie side by side in one buffer, or in two if some grow with the batch.
#pragma once

#include <fusegrad/compiler/passes/buffer_assignment.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Comes after the other buffers but the scratch have been assigned.
inline void assign_arenas(Module& module, std::int64_t batch) {
  constexpr std::size_t most_kernels = 16;  // beyond which equal kernels matter more, and offsets make them differ
  constexpr std::int64_t most_bytes = 8 << 20;
  constexpr std::int64_t least_arguments = 24;
  constexpr std::int64_t alignment = 32;  // of the widest vector
  if (module.kernels.size() > most_kernels) return;
  NodeSet excluded = module.buffers.keys();
  excluded.merge(module.hoisted);
  std::array<std::int64_t, 2> ends{};  // by the power of the batch
  NodeMap<Size> offsets;
  std::int64_t arguments = 0;
  for (const Kernel& kernel : module.kernels) {
    for (const Tensor tensor : kernel.tensors) {
      const Size bytes = byte_count(tensor->type);
      if (excluded.contains(tensor) || bytes.power() > 1) continue;
      ++arguments;
      std::int64_t& end = ends.at(static_cast<std::size_t>(bytes.power()));
      if (offsets.emplace(tensor, {end, bytes.power()}).second) end += round_up(bytes.factor(), alignment);
    }
  }
  if (arguments < least_arguments || ends[0] > most_bytes || ends[1] > (most_bytes - ends[0]) / batch) return;

  std::array<plan::Argument, 2> arenas;
  for (std::size_t power = 0; power < ends.size(); ++power) {
    arenas.at(power) = {plan::Argument::Role::scratch, module.scratch.size()};
    if (ends.at(power) > 0)
      module.scratch.push_back({{Size(ends.at(power), static_cast<int>(power))}, "small tensors"});
  }
  for (const auto& [tensor, offset] : offsets) module.buffers[tensor] = arenas.at(tensor->count().is_fixed() ? 0 : 1);
  for (Kernel& kernel : module.kernels) kernel.equal_to.reset();
  module.offsets = std::move(offsets);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
