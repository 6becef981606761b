// Gives each intermediate tensor a scratch buffer. Tensors whose lives do not overlap share one.
#pragma once

#include <fusegrad/compiler/pack.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

using Homes = NodeMap<plan::Argument>;

/// Adds a home for each tensor that has none, and returns the buffers.
inline std::vector<plan::Scratch> assign_scratch(std::span<const Kernel> kernels, std::int64_t batch, Homes& homes) {
  NodeMap<const Kernel*> last_user;
  for (const Kernel& kernel : kernels) {
    for (const Tensor tensor : kernel.tensors) {
      if (!homes.contains(tensor)) last_user[tensor] = &kernel;
    }
  }

  std::vector<plan::Scratch> buffers;
  std::vector<std::int64_t> capacities;
  std::multimap<std::int64_t, std::size_t> vacant;  // by capacity
  const auto house = [&](Size bytes) {
    // The tightest fit, or else the buffer that has to grow least.
    auto best = vacant.lower_bound(bytes.at(batch));
    if (best == vacant.end() && !vacant.empty()) --best;
    const std::size_t index = best == vacant.end() ? buffers.size() : vacant.extract(best).mapped();
    buffers.resize(std::max(buffers.size(), index + 1));
    capacities.resize(buffers.size());
    capacities[index] = std::max(capacities[index], bytes.at(batch));
    std::vector<Size>& tenants = buffers[index].tenant_bytes;
    if (std::ranges::none_of(tenants, [&](Size other) { return bytes.at_most(other); })) tenants.push_back(bytes);
    return index;
  };
  for (const Kernel& kernel : kernels) {
    for (const Tensor tensor : kernel.tensors) {
      if (!homes.contains(tensor)) homes[tensor] = {plan::Argument::Role::scratch, house(byte_count(tensor->type))};
    }
    for (const Tensor tensor : kernel.tensors) {
      const std::size_t index = homes[tensor].index;
      if (last_user[tensor] == &kernel) vacant.emplace(capacities[index], index);
    }
  }
  return buffers;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
