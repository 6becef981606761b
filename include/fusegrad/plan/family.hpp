// The families of GPUs, and what a compute unit of each has. No OpenCL query tells that. The figures are from the
// makers' programming guides, for the smallest member of a family. Apple and Qualcomm publish few, so theirs are low
// estimates.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class GpuFamily : std::uint8_t {
  unknown,  ///< Taken for a large GPU of today.
  gcn,
  cdna,
  rdna,
  xe,
  sm_60,  ///< Pascal.
  sm_70,  ///< Volta and Turing.
  sm_80,  ///< The A100.
  sm_86,  ///< The rest of Ampere, Ada, and Blackwell's 12.x.
  sm_90,  ///< Hopper, and Blackwell's 10.x.
  apple,
  mali,
  adreno,
};

namespace plan {

/// What runs whole work-groups: an SM, a CU, RDNA's work-group processor, an Xe core, or a shader core.
struct ComputeUnit {
  std::string_view family;
  std::int64_t register_bytes;
  std::int64_t item_registers;  ///< The words that one work-item can have. Any more are spilled to memory.
  std::int64_t sum_registers;   ///< Of those, how many its compiler can leave to sums throughout a long kernel.
  std::int64_t local_bytes;     ///< That its work-groups share.
  std::int64_t resident_items;  ///< The work-items that it takes to hide its waits.
  double multiply_adds;         ///< Of floats, in a cycle.

  static constexpr double memory_bytes = 48;     ///< From global memory, in a cycle.
  static constexpr double memory_latency = 700;  ///< These two in cycles.
  static constexpr double launch = 8000;
};

/// In the order of `GpuFamily`.
inline constexpr auto compute_units = std::to_array<ComputeUnit>({
    {"unknown", 256 << 10, 256, 128, 192 << 10, 1024, 128},
    {"gcn", 256 << 10, 256, 96, 64 << 10, 1024, 64},
    {"cdna", 512 << 10, 256, 96, 64 << 10, 1024, 64},
    {"rdna", 512 << 10, 256, 96, 128 << 10, 1024, 128},
    {"xe", 448 << 10, 128, 64, 64 << 10, 1024, 128},
    {"sm_60", 256 << 10, 256, 128, 64 << 10, 1024, 128},
    {"sm_70", 256 << 10, 256, 128, 64 << 10, 1024, 64},
    {"sm_80", 256 << 10, 256, 128, 163 << 10, 1024, 64},
    {"sm_86", 256 << 10, 256, 128, 99 << 10, 1024, 128},
    {"sm_90", 256 << 10, 256, 128, 227 << 10, 1024, 128},
    {"apple", 192 << 10, 128, 64, 32 << 10, 768, 128},
    {"mali", 128 << 10, 64, 32, 32 << 10, 512, 32},
    {"adreno", 128 << 10, 64, 32, 32 << 10, 512, 128},
});

constexpr const ComputeUnit& compute_unit_of(GpuFamily family) {
  return compute_units.at(static_cast<std::size_t>(family));
}

}  // namespace plan

constexpr std::string_view name_of(GpuFamily family) { return plan::compute_unit_of(family).family; }

}  // namespace fusegrad::inline FUSEGRAD_ABI
