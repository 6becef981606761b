// Which of the targets that were planned for at build time a device gets.
#pragma once

#include <cmath>
#include <cstdint>
#include <fusegrad/plan/target.hpp>
#include <tuple>

namespace fusegrad::inline FUSEGRAD_ABI::plan {

/// Whether the kernels for `target` are within the limits of the `device`.
constexpr bool runs_on(const Target& target, const Target& device) {
  return (target.kind == device.kind || target.kind == TargetKind::gpu) &&
         target.max_group_size <= device.max_group_size && target.local_bytes <= device.local_bytes &&
         target.argument_bytes <= device.argument_bytes && target.generation <= device.generation &&
         target.resident_groups <= device.resident_groups &&
         (device.barriers_in_branches || !target.barriers_in_branches);
}

/// Of two targets that run on a device, the one with the greater merit suits it better.
inline std::tuple<bool, double, std::int64_t, std::int64_t, double, std::int64_t> merit(const Target& target,
                                                                                        const Target& device) {
  const auto closeness = [&](std::int64_t Target::* field) {
    return -std::abs(std::log(static_cast<double>(target.*field) / static_cast<double>(device.*field)));
  };
  const std::int64_t registers = compute_unit_of(target.family).item_registers;
  return {target.kind == device.kind,
          target.kind == TargetKind::cpu ? closeness(&Target::vector_width) : 0,
          registers <= compute_unit_of(device.family).item_registers ? registers : -registers,
          target.max_group_size,
          closeness(&Target::compute_units),
          target.local_bytes};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::plan
