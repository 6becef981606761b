// What the compiler needs to know about a device, and what a user may choose.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/shape.hpp>
#include <fusegrad/plan/family.hpp>
#include <fusegrad/plan/tuning.hpp>
#include <optional>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class TargetKind : std::uint8_t {
  cpu,     ///< Work-groups of one, with explicit vectors.
  gpu,     ///< Standard OpenCL C 1.2 with tiles in local memory. Runs on any device.
  nvidia,  ///< Inline PTX for Ampere and later: tensor cores and shuffles.
};

constexpr std::string_view name_of(TargetKind kind) {
  return kind == TargetKind::cpu ? "cpu" : kind == TargetKind::gpu ? "gpu" : "nvidia";
}

/// The least precision that the operands of float matmuls may have. Sums are always float.
enum class Precision : std::uint8_t { fp32, tf32, bf16 };

constexpr std::string_view name_of(Precision precision) {
  return precision == Precision::fp32 ? "fp32" : precision == Precision::tf32 ? "tf32" : "bf16";
}

/// A plan runs on every device of its kind that meets its limits. The vector width, the compute units and the family
/// only affect speed.
struct Target {
  TargetKind kind = TargetKind::gpu;
  std::int64_t max_group_size = 256;   ///< Work-items in a one-dimensional work-group. `nvidia` needs 32 or more.
  std::int64_t local_bytes = 32768;    ///< Local memory of a work-group.
  std::int64_t argument_bytes = 1024;  ///< All of a kernel's arguments together.
  std::int64_t vector_width = 4;       ///< Floats in a native vector, for `cpu`: 4, 8 or 16.
  std::int64_t compute_units = 32;
  /// Whether a barrier may stand in a branch that a whole work-group takes. The standard allows it, but drivers for
  /// CPUs have to turn barriers into loops, and PoCL then loses the guards of stores.
  bool barriers_in_branches = true;
  /// For `nvidia`, the major compute capability, if more than Ampere's is needed. 9 is Hopper, with its own
  /// instructions.
  std::int64_t generation = 0;
  /// How many work-groups are sure to run at the same time, and so may wait for each other.
  std::int64_t resident_groups = 1;
  GpuFamily family = GpuFamily::unknown;

  friend bool operator==(const Target&, const Target&) = default;
};

namespace plan {
/// In kernels for Hopper, this hides an instruction from the first of two builds.
inline constexpr std::string_view hopper_only = "//sm_90a ";
/// The assembly that heads each kernel of a source that needs the second build, which has this exit inside a comment.
inline constexpr std::string_view first_build_exit = R"(//sm_90a /*\n exit;\n//sm_90a */)";

/// What a kernel may declare of the 48 KiB that NVIDIA's driver reports. The driver adds bytes of its own, and then
/// refuses the sum on all chips but Hopper.
inline constexpr std::int64_t nvidia_local_bytes = 47 << 10;
/// The driver builds and runs kernels that declare all that a Hopper chip has for one work-group.
inline constexpr std::int64_t hopper_local_bytes = 227 << 10;
}  // namespace plan

struct CompileOptions {
  Precision precision = Precision::fp32;
  /// A batch size to tune for exactly, and to build for at once. Every other size works too.
  std::optional<std::int64_t> batch{};
  /// Overrides the choice made from the device's properties.
  std::optional<TargetKind> target{};
  /// A limit on work-groups below the device's own.
  std::optional<std::int64_t> max_group_size{};
  /// Off, every operation is a launch of its own: a second opinion on any result.
  bool fuse = true;
  Tuning tuning{};
  /// Off, every call gets the kernels for `batch` and `sizes`, instead of those for its own size class.
  bool size_classes = true;
  /// The same as `batch` for other run-time sizes: `{dyn_dim<"edges"> = 96000}`.
  Sizes sizes{};
};

}  // namespace fusegrad::inline FUSEGRAD_ABI
