// The targets. A new one has its folder, its `TargetKind`, and a line here.
#pragma once

#include <fusegrad/targets/cpu/backend.hpp>
#include <fusegrad/targets/gpu/backend.hpp>
#include <fusegrad/targets/nvidia/backend.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

struct Registration {
  TargetKind kind;
  std::unique_ptr<Backend> (*make)(const Request&);
  std::vector<Target> (*typical_devices)();  ///< For kernels that are generated at build time.
};

template <std::derived_from<Backend> Own>
constexpr Registration register_target(TargetKind kind) {
  return {kind, [](const Request& request) -> std::unique_ptr<Backend> { return std::make_unique<Own>(request); },
          Own::typical_devices};
}

/// The portable target comes last.
inline constexpr std::array registry{
    register_target<cpu::CpuBackend>(TargetKind::cpu),
    register_target<nvidia::NvidiaBackend>(TargetKind::nvidia),
    register_target<gpu::GpuBackend>(TargetKind::gpu),
};

inline std::unique_ptr<Backend> make_backend(const Request& request) {
  for (const Registration& target : registry) {
    if (target.kind == request.target.kind) return target.make(request);
  }
  detail::internal_error("a target is not registered");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
